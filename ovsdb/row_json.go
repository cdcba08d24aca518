package ovsdb

import (
	"cmp"
	"fmt"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// AppendMember appends `"column":value` to an open JSON object.
func (c *Column) AppendMember(out []byte, value Datum) []byte {
	return value.AppendJSON(append(jsonrpc.Comma(out), c.label...))
}

// AppendJSON appends the given columns as a JSON object.
func (r *Row) AppendJSON(out []byte, columns []*Column) []byte {
	out = append(out, '{')
	for _, c := range columns {
		out = c.AppendMember(out, r.Field(c))
	}
	return append(out, '}')
}

// Diff returns the difference that an update2 notification, or a file, gives
// for a change to the column: the new value if it holds at most one element,
// else the elements to toggle, with the new value for a key that stays.
func (c *Column) Diff(old, now *Row) Datum {
	d := now.Field(c)
	if c.Type.Max == 1 {
		return d
	}
	var diff []byte
	for was, is := range d.differences(old.fields[c.position], d.packed) {
		diff = append(diff, cmp.Or(is, was)...)
	}
	return Datum{string(diff), c.shape}
}

// assignment is a value for a column.
type assignment struct {
	column *Column
	packed string
}

func unknownColumn(t *Table, name string, json jsonrpc.Value) error {
	return Errorf("unknown column", "%s", t.lacks(name)).In(json)
}

func (t *Table) lacks(column string) string {
	return fmt.Sprintf("table %s has no column %.100q; get_schema lists its columns", t.Name, column)
}

const rowForm = "write a row as an object, with a member for each column"

// assignments appends the members of a <row> to into.
func (p *datumParser) assignments(into []assignment, t *Table, json jsonrpc.Value) ([]assignment, error) {
	if json.Kind() != jsonrpc.Object {
		return nil, syntaxError(json, rowForm)
	}
	for name, value := range json.Members() {
		c := t.Column(name)
		if c == nil {
			return nil, unknownColumn(t, name, json)
		}
		d, err := p.parse(&c.Type, value)
		if err != nil {
			return nil, err
		}
		into = append(into, assignment{c, d.packed})
	}
	return into, nil
}

func (r *Row) assign(values []assignment) {
	for _, value := range values {
		r.fields[value.column.position] = value.packed
	}
}

// ParseRow reads a <row>. The columns that it leaves out are as in base, or at
// their defaults if base is nil. With isDiff, values are differences from
// base, as Column.Diff gives them.
func (t *Table) ParseRow(id UUID, base *Row, json jsonrpc.Value, isDiff bool) (*Row, error) {
	return new(datumParser).row(t, id, base, json, isDiff)
}

func (p *datumParser) row(t *Table, id UUID, base *Row, json jsonrpc.Value, isDiff bool) (row *Row, err error) {
	if json.Kind() != jsonrpc.Object {
		return nil, syntaxError(json, rowForm)
	}
	if base == nil {
		row, isDiff = newRow(t, id), false
	} else {
		row = base.clone()
	}
	for name, value := range json.Members() {
		c := t.Column(name)
		if c == nil {
			return nil, unknownColumn(t, name, json)
		}
		var d Datum
		if isDiff && c.Type.Max > 1 {
			d, err = p.applyDiff(c, row.Field(c), value)
		} else {
			d, err = p.parse(&c.Type, value)
		}
		if err != nil {
			return nil, err
		}
		row.fields[c.position] = d.packed
	}
	return row, nil
}

func (p *datumParser) applyDiff(c *Column, old Datum, json jsonrpc.Value) (Datum, error) {
	anySize := c.Type.Sized(0, Unlimited)
	diff, err := p.parse(&anySize, json)
	if err != nil {
		return Datum{}, err
	}
	d := old.edit(diff, func(have, edit string) string {
		if have == edit {
			return ""
		}
		return edit
	})
	return d, c.Type.checkSize(d)
}
