package vswitch

import (
	"maps"
	"slices"
	"strconv"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// row is nil for a row that does not exist. That reads as empty, and so does a
// column that an older schema lacks.
type row = *ovsdb.Row

func nameOf(r row) string { return r.Text("name") }

func idOf(r row) ovsdb.UUID {
	if r == nil {
		return ovsdb.UUID{}
	}
	return r.UUID()
}

func tableOf(r row) string {
	if r == nil {
		return ""
	}
	return r.Table().Name
}

// label names a row for an operator.
func label(r row) string {
	for _, column := range []string{"name", "target"} {
		if name := r.Text(column); name != "" {
			return tableOf(r) + " " + strconv.Quote(name)
		}
	}
	if tableOf(r) == switchTable {
		return switchTable
	}
	return tableOf(r) + " " + idOf(r).String()
}

// integer returns zero for an empty column.
func integer(r row, column string) int {
	n, _ := r.Int(column)
	return int(n)
}

// isSet reports whether a column holds anything but its default.
func isSet(r row, column string) bool {
	return r.Get(column).Len() > 0 && !r.IsDefault(r.Table().Column(column))
}

// references returns the UUIDs of a set, or the values of a map with integer keys.
func references(r row, column string) []ovsdb.UUID { return uuidsOf(r.Get(column)) }

func uuidsOf(d ovsdb.Datum) []ovsdb.UUID {
	return slices.AppendSeq(ovsdb.Keys[ovsdb.UUID](d), maps.Values(ovsdb.Pairs[int64, ovsdb.UUID](d)))
}

func changedReferences(c ovsdb.Change, column string) (gained, lost []ovsdb.UUID) {
	added, removed := c.New.Get(column).Changes(c.Old.Get(column))
	return uuidsOf(added), uuidsOf(removed)
}

// inertColumns configure nothing, although they are stored.
var inertColumns = []string{"external_ids", "next_cfg", "cur_cfg", "ofport", "error", "bond_active_slave", "datapath_version", "capabilities"}

// configures is false for a change to status alone, such as the echo of our own writes.
func configures(c ovsdb.Change) bool {
	if c.Old == nil || c.New == nil || c.Old.Table() != c.New.Table() || isHeld(c.Old) != isHeld(c.New) {
		return true
	}
	columns := c.New.Table().UserColumns()
	for i := range columns {
		column := &columns[i]
		if !column.Ephemeral && !c.Old.Field(column).Equal(c.New.Field(column)) && !slices.Contains(inertColumns, column.Name) {
			return true
		}
	}
	return false
}

// optional returns the datum that holds value, or the empty one for a zero value.
func optional[T int64 | string](value T) ovsdb.Datum {
	if value == *new(T) {
		return ovsdb.Datum{}
	}
	return ovsdb.Of(value)
}
