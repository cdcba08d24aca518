package server

import (
	"unique"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// noUpdates is the encoding of changes that a monitor does not care about.
const noUpdates = "{}"

// encodings holds one commit's <table-updates>, by the key of the selection.
type encodings map[unique.Handle[string]][]byte

// encode returns <table-updates> for changes that came from ovsdb.ByTable. A row that appears is that event.
func (s *selection) encode(changes []ovsdb.Change, appears event) []byte {
	var table *ovsdb.Table
	var t tableSelection
	out := ovsdb.AppendByTable([]byte{'{'}, changes, func(out []byte, c ovsdb.Change) []byte {
		if c.Row().Table() != table {
			table = c.Row().Table()
			t = s.tables[table]
		}
		e := modified
		switch was, is := t.filter.Passes(c.Old), t.filter.Passes(c.New); {
		case !was && !is:
			return out
		case !was:
			e = appears
		case !is:
			e = deleted
		}
		switch {
		case !t.selected[e] || e == modified && !anyDiffers(c, t.columns[e]):
			return out
		case s.format == update:
			return appendRowUpdate(out, c, e, t.columns[e])
		default:
			return appendRowUpdate2(out, c, e, t.columns[e])
		}
	})
	return append(out, '}')
}

func differs(c ovsdb.Change, column *ovsdb.Column) bool {
	return !c.Old.Field(column).Equal(c.New.Field(column))
}

func anyDiffers(c ovsdb.Change, columns []*ovsdb.Column) bool {
	for _, column := range columns {
		if differs(c, column) {
			return true
		}
	}
	return false
}

func appendRowUpdate(out []byte, c ovsdb.Change, e event, columns []*ovsdb.Column) []byte {
	if e == deleted {
		return append(c.Old.AppendJSON(append(out, `{"old":`...), columns), '}')
	}
	out = c.New.AppendJSON(append(out, `{"new":`...), columns)
	if e != modified {
		return append(out, '}')
	}
	out = append(out, `,"old":{`...)
	for _, column := range columns {
		if differs(c, column) {
			out = column.AppendMember(out, c.Old.Field(column))
		}
	}
	return append(out, "}}"...)
}

func appendRowUpdate2(out []byte, c ovsdb.Change, e event, columns []*ovsdb.Column) []byte {
	if e == deleted {
		return append(out, `{"delete":null}`...)
	}
	out = append(append(append(out, `{"`...), eventNames[e]...), `":{`...)
	for _, column := range columns {
		if e == modified && differs(c, column) {
			out = column.AppendMember(out, column.Diff(c.Old, c.New))
		} else if e != modified && !c.New.IsDefault(column) {
			out = column.AppendMember(out, c.New.Field(column))
		}
	}
	return append(out, "}}"...)
}
