package megaflow

import (
	"cmp"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/classifier"
)

// Rules that keep coming with one mask, as learnt ones do, would each cost a scan of
// all the table's lookups. So such a mask gets an index, a few rows with each rule.

const (
	scansPerIndex = 4
	leastIndexed  = 64 // rows
	maxIndexes    = 8
	rowsPerRule   = 2048
	maxCommons    = 256
)

// overlapIndex finds the rows that a rule of one mask may overlap. It hashes each
// row on the bits that it has in common with the mask, and few rows differ in those.
type overlapIndex struct {
	mask    []classifier.Bits
	asked   int
	upkeep  int // rows dropped since it was last asked
	commons [][]uint64
	heads   map[uint64]int32 // a row of each hash
	links   []link           // of the first so many rows
}

// link chains the rows of one hash. No row is -1.
type link struct {
	hash           uint64
	previous, next int32
}

func hashCommon(number int, common, values []uint64) uint64 {
	hash := uint64(number)
	for i, mask := range common {
		hash = classifier.Mix(hash, values[i]&mask)
	}
	return hash
}

// indexFor notes that a mask is asked for, and returns its index, which may hold no rows yet.
func (l *lookups) indexFor(mask []classifier.Bits) *overlapIndex {
	if len(l.rows) < leastIndexed {
		return &noIndex
	}
	at := slices.IndexFunc(l.indexes, func(x *overlapIndex) bool { return slices.Equal(x.mask, mask) })
	if at < 0 {
		if len(l.indexes) == maxIndexes {
			slices.SortFunc(l.indexes, func(a, b *overlapIndex) int { return cmp.Compare(b.asked, a.asked) })
			l.indexes = l.indexes[:maxIndexes-1]
		}
		at, l.indexes = len(l.indexes), append(l.indexes, &overlapIndex{mask: mask, heads: map[uint64]int32{}})
	}
	x := l.indexes[at]
	if x.asked, x.upkeep = x.asked+1, 0; x.asked > scansPerIndex {
		for end := min(len(l.rows), len(x.links)+rowsPerRule); len(x.links) < end && len(x.commons) < maxCommons; {
			x.links = append(x.links, link{})
			x.add(l, int32(len(x.links)-1))
		}
	}
	return x
}

var noIndex overlapIndex

func (x *overlapIndex) add(l *lookups, row int32) {
	common, values := make([]uint64, 0, 16), make([]uint64, 0, 16)
	for _, b := range x.mask {
		var c cell
		if cells := l.column(b.Word); cells != nil {
			c = cells[row]
		}
		common, values = append(common, c.mask&b.Mask), append(values, c.value)
	}
	number := slices.IndexFunc(x.commons, func(other []uint64) bool { return slices.Equal(other, common) })
	if number < 0 {
		number, x.commons = len(x.commons), append(x.commons, slices.Clone(common))
	}
	hash := hashCommon(number, common, values)
	x.links[row] = link{hash, -1, -1}
	if next, found := x.heads[hash]; found {
		x.links[row].next, x.links[next].previous = next, row
	}
	x.heads[hash] = row
}

func (x *overlapIndex) remove(row int32) {
	k := x.links[row]
	if k.next >= 0 {
		x.links[k.next].previous = k.previous
	}
	switch {
	case k.previous >= 0:
		x.links[k.previous].next = k.next
	case k.next >= 0:
		x.heads[k.hash] = k.next
	default:
		delete(x.heads, k.hash)
	}
}

// dropped follows the last row's move into the place of another. It reports whether the index no longer pays.
func (x *overlapIndex) dropped(l *lookups, row, last int32) bool {
	if int(last) < len(x.links) {
		x.remove(last)
		x.links = x.links[:last]
	}
	if int(row) < len(x.links) {
		x.remove(row)
		x.add(l, row)
	}
	x.upkeep++
	return x.upkeep > len(l.rows)
}

// overlapping visits the lookups whose result a rule could change, or did decide. It returns how many it tested.
func (l *lookups) overlapping(rule *classifier.Entry, visit func(*dependency)) (tested int) {
	var buffer [16]test
	tests := buffer[:0]
	// Later stages tell more lookups apart, so they go first.
	for i, b := range slices.Backward(rule.Mask()) {
		if cells := l.column(b.Word); cells != nil {
			tests = append(tests, test{cells, cell{b.Mask, rule.Values()[i]}})
		}
	}
	x, priority := l.indexFor(rule.Mask()), rule.Priority()
	for number, common := range x.commons {
		row, found := x.heads[hashCommon(number, common, rule.Values())]
		for ; found && row >= 0; row = x.links[row].next {
			if tested++; passes(tests, int(row)) && priority >= l.floors[row] {
				visit(l.rows[row])
			}
		}
	}
	for row := len(x.links); row < len(l.rows); row++ {
		if passes(tests, row) && priority >= l.floors[row] {
			visit(l.rows[row])
		}
	}
	return tested + len(l.rows) - len(x.links)
}

// test compares a word of a rule with a column.
type test struct {
	cells []cell
	cell
}

func passes(tests []test, row int) bool {
	for i := range tests {
		if t := &tests[i]; (t.cells[row].value^t.value)&t.cells[row].mask&t.mask != 0 {
			return false
		}
	}
	return true
}
