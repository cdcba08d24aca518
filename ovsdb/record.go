package ovsdb

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/internal/journal"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// recordBatch is the records of transactions that are written together.
type recordBatch struct {
	framed  []byte
	durable bool
	cluster *cluster // as of the last record; nil for a standalone file
	body    []byte   // scratch
}

// add appends a transaction's record, unless only ephemeral columns changed.
func (b *recordBatch) add(changes []Change, comments []string, lazy bool) {
	if !slices.ContainsFunc(changes, isPersistent) {
		return
	}
	changes = ByTable(changes)
	isDiff := !slices.ContainsFunc(changes, isMisreadAsDiff)
	b.body = beginRecord(b.body[:0], strings.Join(comments, "\n"))
	if isDiff {
		b.body = append(b.body, `,"_is_diff":true`...)
	}
	b.body = AppendByTable(b.body, changes, func(out []byte, c Change) []byte { return appendRowRecord(out, c, isDiff) })
	b.body = append(b.body, '}')
	if b.durable = b.durable || !lazy; b.cluster == nil {
		b.framed = journal.Standalone.AppendRecord(b.framed, b.body)
		return
	}
	b.cluster = b.cluster.next()
	b.framed = journal.Clustered.AppendRecord(b.framed, b.cluster.entry(b.body))
}

func beginRecord(out []byte, comment string) []byte {
	out = append(out, '{')
	if comment != "" {
		out = append(jsonrpc.AppendString(append(out, `"_comment":`...), comment), ',')
	}
	return strconv.AppendInt(append(out, `"_date":`...), time.Now().UnixMilli(), 10)
}

func isPersistent(c Change) bool {
	if c.Old == nil || c.New == nil {
		return true
	}
	for i := range c.New.table.Columns {
		if !c.New.table.Columns[i].Ephemeral && c.Old.fields[i] != c.New.fields[i] {
			return true
		}
	}
	return false
}

// isMisreadAsDiff finds a change whose difference Open vSwitch cannot read. It
// takes one from a default that is not empty for the new value, and refuses one
// with more elements than the column may hold.
func isMisreadAsDiff(c Change) bool {
	if c.Old == nil || c.New == nil {
		return false
	}
	for i := range c.Old.table.Columns {
		column := &c.Old.table.Columns[i]
		if column.Type.Max == 1 || c.Old.fields[i] == c.New.fields[i] {
			continue
		}
		if column.Type.Min > 0 && c.Old.IsDefault(column) || column.Type.Max != Unlimited && column.Diff(c.Old, c.New).Len() > column.Type.Max {
			return true
		}
	}
	return false
}

func appendRowRecord(out []byte, c Change, isDiff bool) []byte {
	if c.New == nil {
		return append(out, "null"...)
	} else if !isPersistent(c) {
		return out
	}
	table, before := c.New.table, c.New.table.defaults
	if c.Old != nil {
		before = c.Old.fields
	}
	out = append(out, '{')
	for i := firstUserColumn; i < len(before); i++ {
		switch column := &table.Columns[i]; {
		case column.Ephemeral || before[i] == c.New.fields[i]:
		case isDiff && c.Old != nil:
			out = column.AppendMember(out, column.Diff(c.Old, c.New))
		default:
			out = column.AppendMember(out, c.New.Field(column))
		}
	}
	return append(out, '}')
}

// ByTable returns the changes with those of each table together, otherwise in their order.
func ByTable(changes []Change) []Change {
	order := func(a, b Change) int { return a.Row().table.position - b.Row().table.position }
	if slices.IsSortedFunc(changes, order) {
		return changes
	}
	var tables [][]Change
	for _, c := range changes {
		position := c.Row().table.position
		for len(tables) <= position {
			tables = append(tables, nil)
		}
		tables[position] = append(tables[position], c)
	}
	return slices.Concat(tables...)
}

// AppendByTable appends `"table":{"uuid":…}` members to an open JSON object, as
// files and notifications have them. The changes must come from ByTable. A row
// for which appendRow appends nothing is left out, and so is a table without rows.
func AppendByTable(out []byte, changes []Change, appendRow func([]byte, Change) []byte) []byte {
	var open *Table
	for _, c := range changes {
		row, start := c.Row(), len(out)
		if row.table != open {
			if open != nil {
				out = append(out, '}')
			}
			out = append(append(append(jsonrpc.Comma(out), '"'), row.table.Name...), `":{`...)
		}
		out = append(AppendUUID(jsonrpc.Comma(out), row.UUID()), ':')
		before := len(out)
		if out = appendRow(out, c); len(out) == before {
			out = out[:start]
		} else {
			open = row.table
		}
	}
	if open != nil {
		out = append(out, '}')
	}
	return out
}

// snapshot is every row at one moment, by table.
type snapshot struct {
	schema *Schema
	tables [][]*Row
}

func (s *store) snapshot() snapshot {
	taken := snapshot{schema: s.schema}
	for i := range s.tables {
		taken.tables = append(taken.tables, slices.Clone(s.tables[i].rows))
	}
	return taken
}

// contents returns a compact file, standalone if c is nil. The rows make one
// record, since a reader collects garbage after each.
func (s snapshot) contents(c *cluster) journal.Contents {
	var changes []Change
	for _, rows := range s.tables {
		for _, row := range rows {
			changes = append(changes, Change{New: row})
		}
	}
	rows := AppendByTable(beginRecord(nil, journal.SnapshotComment), changes,
		func(out []byte, c Change) []byte { return appendRowRecord(out, c, false) })
	bodies := [][]byte{[]byte(s.schema.JSON()), append(rows, '}')}
	if c != nil {
		return journal.Contents{Format: journal.Clustered, Bodies: [][]byte{c.header(bodies[0], bodies[1])}}
	} else if len(changes) == 0 {
		bodies = bodies[:1]
	}
	return journal.Contents{Format: journal.Standalone, Bodies: bodies}
}
