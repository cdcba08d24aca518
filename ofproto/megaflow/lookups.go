package megaflow

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/grow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/classifier"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// lookups holds the distinct lookups that megaflows made in one table. They lie
// in columns, one for each word of the key that any of them read, so that finding
// those that a rule overlaps is a scan of little memory.
type lookups struct {
	table   *table.Table
	rows    []*dependency
	floors  []uint16
	columns []column
	byHash  hashTable[*dependency]
	indexes []*overlapIndex
}

type column struct {
	word  flow.Word
	cells []cell
}

type cell struct{ mask, value uint64 }

func (l *lookups) column(word flow.Word) []cell {
	for i := range l.columns {
		if l.columns[i].word == word {
			return l.columns[i].cells
		}
	}
	return nil
}

func (l *lookups) intern(lookup *xlate.Lookup) *dependency {
	hash := uint64(lookup.Floor)
	for _, term := range lookup.Terms {
		hash = classifier.Mix(classifier.Mix(hash+uint64(term.Word), term.Mask), term.Value)
	}
	if d := l.byHash.find(uint32(hash), func(d *dependency) bool { return l.equal(d, lookup) }); d != nil {
		return d
	}
	d := newDependency(&l.byHash, hash)
	d.visit, d.lookups, d.row = lookup.Visit, l, int32(len(l.rows))
	l.rows, l.floors = grow.Append(l.rows, d), grow.Append(l.floors, lookup.Floor)
	for i := range l.columns {
		l.columns[i].cells = grow.Append(l.columns[i].cells, cell{})
	}
	for _, term := range lookup.Terms {
		cells := l.column(term.Word)
		if cells == nil {
			cells = make([]cell, len(l.rows))
			l.columns = append(l.columns, column{term.Word, cells})
		}
		cells[d.row] = cell{term.Mask, term.Value}
	}
	return d
}

// equal reports whether a row can stand for a lookup: it has the same result, and
// every rule that overlaps the lookup overlaps the row.
func (l *lookups) equal(d *dependency, lookup *xlate.Lookup) bool {
	if d.visit != lookup.Visit || l.floors[d.row] != lookup.Floor {
		return false
	}
	for _, column := range l.columns {
		if c := column.cells[d.row]; c.mask != 0 && !slices.Contains(lookup.Terms, flow.Term{Word: column.word, Mask: c.mask, Value: c.value}) {
			return false
		}
	}
	return true
}

// drop removes a row, and returns how many are left.
func (l *lookups) drop(d *dependency) int {
	l.byHash.remove(uint32(d.hash), d)
	last := len(l.rows) - 1
	l.rows[d.row], l.floors[d.row], l.rows[last].row = l.rows[last], l.floors[last], d.row
	l.rows[last], l.rows, l.floors = nil, l.rows[:last], l.floors[:last]
	for i, column := range l.columns {
		column.cells[d.row] = column.cells[last]
		l.columns[i].cells = column.cells[:last]
	}
	l.indexes = slices.DeleteFunc(l.indexes, func(x *overlapIndex) bool { return x.dropped(l, d.row, int32(last)) })
	return last
}
