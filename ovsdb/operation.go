package ovsdb

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

func (x *execution) insertOp(table *tableStore) (err error) {
	id, err := x.chooseUUID(table, x.member("uuid"), x.member("uuid-name"))
	if err != nil {
		return err
	}
	if x.values, err = x.parser.assignments(x.values[:0], table.Table, x.member("row")); err != nil {
		return err
	}
	x.out = append(AppendUUID(append(x.out, `{"uuid":["uuid",`...), id), "]}"...)
	return x.insert(table.Table, id, x.values)
}

func (x *execution) chooseUUID(table *tableStore, chosen, name jsonrpc.Value) (UUID, error) {
	id := NewUUID()
	if chosen.Exists() {
		var ok bool
		if id, ok = parseUUID(chosen.Text()); !ok {
			return id, syntaxError(chosen, `"uuid" takes %s`, uuidForm)
		}
		if old, _ := x.before(table.Table, id); old != nil || table.get(id) != nil {
			return id, Errorf("duplicate uuid", "a row of the table has this UUID, or had it when the transaction began; choose another").In(chosen)
		}
	}
	if !name.Exists() {
		return id, nil
	} else if !IsIdentifier(name.Text()) {
		return id, syntaxError(name, `"uuid-name" takes %s`, identifierForm)
	}
	s := x.symbol(name.Text())
	if s.inserted {
		return id, Errorf("duplicate uuid-name", "another row of the transaction has that name; give each its own").In(name)
	}
	s.inserted = true
	return s.uuid, nil
}

// where returns the rows that the operation applies to, in scratch space.
func (x *execution) where(table *tableStore) (_ []*Row, err error) {
	if x.conditions, err = x.parser.conditions(x.conditions[:0], table.Table, x.member("where")); err != nil {
		return nil, err
	}
	x.rows = table.query(x.rows[:0], x.conditions)
	return x.rows, nil
}

// ParseColumns reads an array of distinct column names. An absent one means all columns.
func (t *Table) ParseColumns(json jsonrpc.Value) ([]*Column, error) {
	return t.appendColumns(nil, json)
}

func (t *Table) appendColumns(columns []*Column, json jsonrpc.Value) ([]*Column, error) {
	if !json.Exists() {
		for i := range t.Columns {
			columns = append(columns, &t.Columns[i])
		}
	}
	for _, name := range json.Elements() {
		c := t.Column(name.Text())
		if name.Kind() != jsonrpc.String || slices.Contains(columns, c) {
			return nil, syntaxError(json, "list each column once, by its name")
		} else if c == nil {
			return nil, syntaxError(json, "%s", t.lacks(name.Text()))
		}
		columns = append(columns, c)
	}
	return columns, nil
}

func (x *execution) selectOp(table *tableStore) error {
	if slices.Contains(x.lastSelected, table) {
		return Errorf(TagResources, "the results exceed %d bytes; split the transaction", maxResultBytes)
	} else if len(x.out) > maxResultBytes {
		x.lastSelected = append(x.lastSelected, table)
	}
	rows, err := x.where(table)
	if err != nil {
		return err
	}
	columns, err := table.ParseColumns(x.member("columns"))
	if err != nil {
		return err
	}
	if len(rows) > 1 && !slices.Contains(columns, &table.Columns[uuidColumn]) {
		rows = distinct(rows, columns)
	}
	if order := x.member("sort"); order.Exists() {
		keys, err := table.ParseColumns(order)
		if err != nil {
			return err
		}
		slices.SortStableFunc(rows, func(a, b *Row) int { return compareRows(a, b, keys) })
	}
	x.out = append(x.out, `{"rows":[`...)
	for _, row := range rows {
		x.out = row.AppendJSON(jsonrpc.Comma(x.out), columns)
	}
	x.out = append(x.out, "]}"...)
	return nil
}

func distinct(rows []*Row, columns []*Column) []*Row {
	seen := map[string]bool{}
	return slices.DeleteFunc(rows, func(row *Row) bool {
		key := row.project(columns)
		repeated := seen[key]
		seen[key] = true
		return repeated
	})
}

func compareRows(a, b *Row, columns []*Column) int {
	for _, c := range columns {
		x, y := a.Field(c), b.Field(c)
		if order := cmp.Or(x.Len()-y.Len(), cmp.Compare(x.packed, y.packed)); order != 0 {
			return order
		}
	}
	return 0
}

func (x *execution) appendCount(rows []*Row) {
	x.out = append(strconv.AppendInt(append(x.out, `{"count":`...), int64(len(rows)), 10), '}')
}

func (x *execution) updateOp(table *tableStore) (err error) {
	if x.values, err = x.parser.assignments(x.values[:0], table.Table, x.member("row")); err != nil {
		return err
	}
	if err := checkMutable(table.Table, x.values); err != nil {
		return err.In(x.json)
	}
	rows, err := x.where(table)
	for _, row := range rows {
		x.update(row, x.values)
	}
	x.appendCount(rows)
	return err
}

func (x *execution) mutateOp(table *tableStore) error {
	var mutations []mutation
	for _, clause := range x.member("mutations").Elements() {
		m, err := x.parser.mutation(table.Table, clause)
		if err != nil {
			return err
		}
		mutations = append(mutations, m)
	}
	rows, err := x.where(table)
	for _, row := range rows {
		mutated := row.clone()
		for _, m := range mutations {
			d, err := m.apply(mutated.Field(m.column))
			if err != nil {
				return err
			}
			mutated.fields[m.column.position] = d.packed
		}
		x.apply(Change{row, mutated})
	}
	x.appendCount(rows)
	return err
}

func (x *execution) deleteOp(table *tableStore) error {
	rows, err := x.where(table)
	for _, row := range rows {
		x.apply(Change{Old: row})
	}
	x.appendCount(rows)
	return err
}

func (x *execution) waitOp(table *tableStore) error {
	rows, err := x.where(table)
	if err != nil {
		return err
	}
	if x.columns, err = table.appendColumns(x.columns[:0], x.member("columns")); err != nil {
		return err
	}
	timeout := Forever
	if given := x.member("timeout"); given.Exists() {
		ms, _ := given.Float()
		if ms < 0 {
			return syntaxError(given, `"timeout" is in milliseconds from 0 up; leave it out to wait for ever`)
		} else if ms < float64(Forever/time.Millisecond) {
			timeout = time.Duration(ms) * time.Millisecond
		}
	}
	until := x.member("until")
	if until.Text() != "==" && until.Text() != "!=" {
		return syntaxError(until, `a wait lasts until the rows are "==" or "!=" to those given; choose one of these`)
	}
	equal, err := x.sameRows(table.Table, rows, x.member("rows"), x.columns)
	switch waited := x.request.Waited; {
	case err != nil:
		return err
	case equal == (until.Text() == "=="):
		return x.succeed()
	case waited < timeout:
		x.request.Remaining = timeout - waited
		return errBlocked
	case waited >= time.Millisecond:
		return Errorf(TagTimedOut, "in %d ms, table %s did not come to be as the wait requires", waited.Milliseconds(), table.Name)
	default:
		return Errorf(TagTimedOut, "table %s is not as the wait requires", table.Name)
	}
}

// sameRows compares two sets of rows on some columns.
func (x *execution) sameRows(table *Table, actual []*Row, expected jsonrpc.Value, columns []*Column) (bool, error) {
	have, want := map[string]bool{}, map[string]bool{}
	for _, json := range expected.Elements() {
		var err error
		if x.values, err = x.parser.assignments(x.values[:0], table, json); err != nil {
			return false, err
		}
		x.expected.fields = append(x.expected.fields[:0], table.defaults...)
		if x.expected.assign(x.values); len(actual) == 1 && !expected.At(1).Exists() {
			return sameFields(actual[0], &x.expected, columns), nil
		}
		want[x.expected.project(columns)] = true
	}
	for _, row := range actual {
		have[row.project(columns)] = true
	}
	return maps.Equal(have, want), nil
}

func (x *execution) succeed() error {
	x.out = append(x.out, "{}"...)
	return nil
}

// commitOp has nothing to do, since every commit is durable.
func (x *execution) commitOp(*tableStore) error { return x.succeed() }

func (x *execution) abortOp(*tableStore) error {
	return Errorf("aborted", `the transaction holds an "abort", so none of it applies`)
}

func (x *execution) commentOp(*tableStore) error {
	x.Comment(x.member("comment").Text())
	return x.succeed()
}

func (x *execution) assertOp(*tableStore) error {
	if lock := x.member("lock").Text(); x.request.Holds == nil || !x.request.Holds(lock) {
		return Errorf("not owner", "this connection does not own the lock %q; take it first, or wait for it", lock)
	}
	return x.succeed()
}
