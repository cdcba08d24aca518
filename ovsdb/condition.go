package ovsdb

import (
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// condition is one clause of a "where". A literal has no column, and "true" or "false" as its function.
type condition struct {
	column   *Column
	function string
	argument Datum
}

func (p *datumParser) conditions(conditions []condition, t *Table, json jsonrpc.Value) ([]condition, error) {
	for _, clause := range json.Elements() {
		c, err := p.condition(t, clause)
		if err != nil {
			return nil, err
		}
		conditions = append(conditions, c)
	}
	return conditions, nil
}

// triple splits a condition or a mutation.
func triple(t *Table, json jsonrpc.Value) (c *Column, verb string, argument jsonrpc.Value, err error) {
	if json.Len() != 3 || json.At(0).Kind() != jsonrpc.String || json.At(1).Kind() != jsonrpc.String {
		return nil, "", argument, syntaxError(json, "a condition or mutation is an array of a column's name, an operator and a value")
	}
	if c = t.Column(json.At(0).Text()); c == nil {
		return nil, "", argument, unknownColumn(t, json.At(0).Text(), json)
	}
	return c, json.At(1).Text(), json.At(2), nil
}

func operatorMismatch(c *Column, operator string, json jsonrpc.Value) error {
	return syntaxError(json, "column %s is of type %v, for which %q is not defined", c.Name, &c.Type, operator)
}

func (p *datumParser) condition(t *Table, json jsonrpc.Value) (condition, error) {
	if json.Kind() == jsonrpc.Bool {
		return condition{function: json.Raw()}, nil
	}
	c, function, argument, err := triple(t, json)
	if err != nil {
		return condition{}, err
	}
	argumentType := c.Type
	switch function {
	case "==", "!=":
	case "<", "<=", ">", ">=":
		if !c.Type.isNumeric() || c.Type.Max != 1 {
			return condition{}, operatorMismatch(c, function, json)
		}
		argumentType.Min = 1
	case "includes":
		if !c.Type.IsScalar() {
			argumentType.Min = 0
		}
	case "excludes":
		if !c.Type.IsScalar() {
			argumentType = c.Type.Sized(0, Unlimited)
		}
	default:
		return condition{}, Errorf("unknown function", "%q is not a test; use ==, !=, <, <=, >, >=, includes or excludes", function)
	}
	if function == "includes" && c.Type.IsScalar() {
		function = "==" // which an index can serve
	}
	d, err := p.parse(&argumentType, argument)
	return condition{c, function, d}, err
}

func (c *condition) matches(row *Row) bool {
	if c.column == nil {
		return c.function == "true"
	}
	field, argument := row.fields[c.column.position], c.argument.packed
	switch c.function {
	case "==":
		return field == argument
	case "!=":
		return field != argument
	case "includes":
		return row.Field(c.column).count(c.argument) == c.argument.Len()
	case "excludes":
		return row.Field(c.column).count(c.argument) == 0
	}
	switch field {
	case "":
		return false
	case argument:
		return strings.HasSuffix(c.function, "=")
	default:
		return field < argument == (c.function[0] == '<')
	}
}

// query fills the empty slice rows with those that meet every condition.
func (t *tableStore) query(rows []*Row, conditions []condition) []*Row {
candidates:
	for _, row := range t.candidates(rows, conditions) {
		for i := range conditions {
			if !conditions[i].matches(row) {
				continue candidates
			}
		}
		rows = append(rows, row)
	}
	return rows
}

// candidates narrows the search by UUID or by an index, where the conditions allow.
func (t *tableStore) candidates(scratch []*Row, conditions []condition) []*Row {
	if id, fixed := requiredValue(conditions, &t.Columns[uuidColumn]); fixed {
		return t.appendRows(scratch, unpackUUID(id))
	}
indexes:
	for i, columns := range t.indexes {
		probe := Row{fields: make([]string, len(t.Columns))}
		for _, c := range columns {
			value, fixed := requiredValue(conditions, c)
			if !fixed {
				continue indexes
			}
			probe.fields[c.position] = value
		}
		return t.appendRows(scratch, t.byKey[i].find(probe.project(columns))...)
	}
	return t.rows
}

func requiredValue(conditions []condition, column *Column) (packed string, fixed bool) {
	i := slices.IndexFunc(conditions, func(c condition) bool { return c.column == column && c.function == "==" })
	if i < 0 {
		return "", false
	}
	return conditions[i].argument.packed, true
}

func (t *tableStore) appendRows(rows []*Row, ids ...UUID) []*Row {
	for _, id := range ids {
		if row := t.get(id); row != nil {
			rows = append(rows, row)
		}
	}
	return rows
}

// Filter is the "where" of a conditional monitor, which a row passes by meeting
// any one condition. A nil Filter passes every row.
type Filter struct {
	equals []valueSet // OVN lists thousands of UUIDs
	others []condition
}

type valueSet struct {
	column *Column
	values map[string]struct{}
}

// ParseFilter reads arrays of conditions, as if they were one. An empty array passes every row.
func (t *Table) ParseFilter(wheres ...jsonrpc.Value) (*Filter, error) {
	filter, passesAll := new(Filter), len(wheres) == 0
	for _, where := range wheres {
		if where.Kind() != jsonrpc.Array {
			return nil, syntaxError(where, `write "where" as an array, with one element for each condition`)
		}
		conditions, err := new(datumParser).conditions(nil, t, where)
		if err != nil {
			return nil, err
		}
		passesAll = passesAll || len(conditions) == 0
		for _, c := range conditions {
			passesAll = passesAll || c.function == "true"
			filter.add(c)
		}
	}
	if passesAll {
		filter = nil
	}
	return filter, nil
}

func (f *Filter) add(c condition) {
	if c.function != "==" {
		c.function = strings.Clone(c.function) // it would keep the whole request alive
		f.others = append(f.others, c)
		return
	}
	i := slices.IndexFunc(f.equals, func(set valueSet) bool { return set.column == c.column })
	if i < 0 {
		i, f.equals = len(f.equals), append(f.equals, valueSet{c.column, map[string]struct{}{}})
	}
	f.equals[i].values[c.argument.packed] = struct{}{}
}

// Passes reports whether the row exists and passes.
func (f *Filter) Passes(row *Row) bool {
	if row == nil || f == nil {
		return row != nil
	}
	for _, set := range f.equals {
		if _, ok := set.values[row.fields[set.column.position]]; ok {
			return true
		}
	}
	for i := range f.others {
		if f.others[i].matches(row) {
			return true
		}
	}
	return false
}
