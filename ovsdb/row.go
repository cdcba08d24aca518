package ovsdb

import "slices"

// Row is one immutable version of a row.
//
// Its getters take a column's name. They give a zero result if the row is nil,
// or its schema lacks the column or gives it another type, so one program can
// read files of older and newer schemas.
type Row struct {
	table  *Table
	fields []string // a packed datum for each column
}

// newRow returns a row of defaults.
func newRow(table *Table, id UUID) *Row {
	row := &Row{table, slices.Clone(table.defaults)}
	version := NewUUID()
	both := string(id[:]) + string(version[:])
	row.fields[uuidColumn], row.fields[versionColumn] = both[:len(id)], both[len(id):]
	return row
}

func (r *Row) clone() *Row { return &Row{r.table, slices.Clone(r.fields)} }

// UUID identifies the row.
func (r *Row) UUID() UUID { return unpackUUID(r.fields[uuidColumn]) }

// Table describes the row's table.
func (r *Row) Table() *Table { return r.table }

// Field returns the value of a column of the row's own table.
func (r *Row) Field(c *Column) Datum { return Datum{r.fields[c.position], c.shape} }

// IsDefault reports whether a column of the row's own table has its type's default value.
func (r *Row) IsDefault(c *Column) bool { return r.fields[c.position] == r.table.defaults[c.position] }

// Get returns a column's value.
func (r *Row) Get(column string) Datum {
	if r != nil {
		if c := r.table.Column(column); c != nil {
			return r.Field(c)
		}
	}
	return Datum{}
}

// Text returns a string column, or "" if it is empty.
func (r *Row) Text(column string) string {
	text, _ := First[string](r.Get(column))
	return text
}

// Int returns an integer column, and whether it has a value.
func (r *Row) Int(column string) (int64, bool) { return First[int64](r.Get(column)) }

// Bool returns a Boolean column, or false if it is empty.
func (r *Row) Bool(column string) bool {
	b, _ := First[bool](r.Get(column))
	return b
}

// Ref returns a UUID column, and whether it has a value.
func (r *Row) Ref(column string) (UUID, bool) { return First[UUID](r.Get(column)) }

// Texts returns a set of strings.
func (r *Row) Texts(column string) []string { return Keys[string](r.Get(column)) }

// Ints returns a set of integers.
func (r *Row) Ints(column string) []int64 { return Keys[int64](r.Get(column)) }

// Refs returns a set of UUIDs.
func (r *Row) Refs(column string) []UUID { return Keys[UUID](r.Get(column)) }

// TextMap returns a map from strings to strings.
func (r *Row) TextMap(column string) map[string]string { return Pairs[string, string](r.Get(column)) }

// Lookup returns one value of a map from strings to strings.
func (r *Row) Lookup(column, key string) (string, bool) {
	if d := r.Get(column); d.shape == (shape{String, String}) {
		if _, pair := d.seek(d.packed, key+"\x00"); pair != "" {
			return unpackString(pair[len(key)+1:]), true
		}
	}
	return "", false
}

// Format spells the column of a row for people, as ovs-vsctl does.
func (c *Column) Format(row *Row) string {
	d := row.Field(c)
	if c.Type.Max == 1 && !c.Type.IsMap() && d.packed != "" {
		return d.list()
	}
	return d.String()
}

// project returns bytes that are equal for two rows exactly if the columns are.
func (r *Row) project(columns []*Column) string {
	if len(columns) == 1 {
		return r.fields[columns[0].position]
	}
	var key []byte
	for _, c := range columns {
		field := r.fields[c.position]
		key = append(packInteger(key, int64(len(field))), field...)
	}
	return string(key)
}
