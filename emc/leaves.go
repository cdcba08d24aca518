package emc

import (
	"math/bits"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Behind a resident table, the packets of a burst often differ only in the leaves that
// the search gave them. The bits of a leaf that megaflows match are a small serial
// number, so they index a table with no hash. It holds for one value of the other bits.

const (
	leafOffset  = keyOffset + uintptr(flow.WordLeaf)*8
	leafEntries = 1 << 12
	// The bits of a leaf from here on are never matched. An entry has its era there.
	eraShift = 48
	// Fewer packets do not make up for comparing the other bits.
	leastByLeaf = 8
)

type leafEntry struct{ key, value uint64 }

type leafTable struct {
	entries []uint64
	era     uint16 // of the entries that hold
	others  [maxWords]uint64
}

func (t *leafTable) view() *[leafEntries]leafEntry {
	return (*[leafEntries]leafEntry)(unsafe.Pointer(&t.entries[0]))
}

// ForgetLeaves is for when LookupLeaves has given a value that is dead.
func (c *Cache) ForgetLeaves() {
	if t := &c.leaves; t.era+1 != 0 {
		t.era++
	} else {
		clear(t.entries)
		t.era = 1
	}
}

// SuitsLeaves reports whether LookupLeaves and InsertLeaves may be called for some packets.
// Their keys need not have the leaves.
func (c *Cache) SuitsLeaves(memory *Memory, packets []*flow.Packet) bool {
	others, t := c.used-1, &c.leaves
	if len(packets) < leastByLeaf || others < 0 || c.probes[others].offset != leafOffset || c.probes[others].mask>>eraShift != 0 ||
		others > 0 && c.probes[others-1].offset+8 > leafOffset || !c.alikeIn(c.probes[:others], packets) {
		return false
	}
	asBefore := t.era != 0
	for i, probe := range c.probes[:others] {
		word := probe.read(packets[0])
		t.others[i], asBefore = word, asBefore && word == t.others[i]
	}
	if !asBefore {
		c.ForgetLeaves()
		return false
	}
	if words := leafEntries * 2; t.entries == nil && memory.Budget >= 2*words*8 {
		t.entries = offheap.TryAlloc[uint64](memory.Arena, words)
		memory.Budget -= len(t.entries) * 8
	}
	return t.entries != nil
}

// LookupLeaves is Lookup for packets that have these leaves. It reports whether it knew them all.
func (c *Cache) LookupLeaves(leaves, values []uint64) bool {
	entries, mask, era := c.leaves.view(), c.probes[c.used-1].mask, uint64(c.leaves.era)<<eraShift
	shift, differences := bits.TrailingZeros64(mask)%64, uint64(0)
	values = values[:len(leaves)]
	for i, leaf := range leaves {
		key := leaf&mask | era
		e := &entries[key>>shift%leafEntries]
		values[i], differences = e.value, differences|(e.key^key)
	}
	return differences == 0
}

// InsertLeaves remembers the values for some leaves.
func (c *Cache) InsertLeaves(leaves, values []uint64) {
	entries, mask, era := c.leaves.view(), c.probes[c.used-1].mask, uint64(c.leaves.era)<<eraShift
	for i, leaf := range leaves {
		if key := leaf&mask | era; values[i] != 0 {
			entries[key>>bits.TrailingZeros64(mask)%leafEntries] = leafEntry{key, values[i]}
		}
	}
}
