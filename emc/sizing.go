package emc

import (
	"time"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
)

// A cache needs no ageing: when it is full it starts again, larger if it filled
// quickly and smaller if it did not. One that can grow no more and still mostly
// misses steps aside for a while, so that it never costs more than it saves.
const (
	leastEntries = 64
	growth       = 4
	quickFill    = int64(10 * time.Second)
	// The cache rests for this many times the lookups that it wasted.
	restFactor = 32
	// A page fault can clear this much, which is all that one burst should wait for.
	touchStep = 2 << 20 / 8
)

// DefaultBudget is the memory, in bytes, that all the caches of a worker may share.
const DefaultBudget = 192 << 20

// RecordSize is the size of an element of Memory.Records.
const RecordSize = 32

// Memory is what the caches of one worker allocate from.
type Memory struct {
	Arena *offheap.Arena
	// Budget is the bytes that are left. One cache takes at most half.
	Budget int
	// Records, unless nil, is an array that the low half of a value indexes. A lookup
	// may prefetch the elements, as its caller will read them next.
	Records unsafe.Pointer

	rows [MaxBurst]row
}

func (m *Memory) release(entries []uint64) {
	m.Budget += len(entries) * 8
	offheap.Release(m.Arena, entries)
}

type sizing struct {
	capacity        int
	filled          int
	lookups, misses int // since the cache last started
	started         int64
	restUntil       int // in lookups

	next         []uint64 // the coming entries, while their pages are touched
	nextCapacity int
	touched      int
}

// adapt counts misses and resizes the cache. It reports whether to insert.
func (c *Cache) adapt(memory *Memory, misses int, now int64) bool {
	c.misses += misses
	switch {
	case c.stride == 0 || c.lookups < c.restUntil:
		return false
	case c.next != nil:
	case c.entries == nil:
		c.prepare(memory, leastEntries)
	case c.filled <= c.capacity*3/8:
		return true
	case now-c.started > quickFill:
		c.prepare(memory, max(c.capacity/2, leastEntries))
	case !c.prepare(memory, c.capacity*growth) && !c.prepare(memory, c.capacity*2):
		return c.overflow(memory)
	}
	c.touch(memory, now)
	return c.entries != nil && c.next == nil
}

// prepare allocates the coming entries, if the budget allows.
func (c *Cache) prepare(memory *Memory, capacity int) bool {
	// The last windows run past the end, and a row views more words than an entry has.
	words := (capacity+window)*int(c.stride/8) + maxWords
	if words*8 > (memory.Budget+len(c.entries)*8)/2 {
		return false
	}
	memory.Budget -= words * 8
	c.next, c.nextCapacity, c.touched = offheap.Alloc[uint64](memory.Arena, words), capacity, 0
	return true
}

// touch faults in a part of the coming entries, and moves to them once they are all there.
func (c *Cache) touch(memory *Memory, now int64) {
	if c.next == nil {
		return
	}
	c.next[c.touched] = 0
	if c.touched += touchStep; c.touched < len(c.next) {
		return
	}
	memory.release(c.entries)
	c.entries, c.places = c.next, uintptr(c.nextCapacity-1)*c.stride&^(cacheLine-1)
	c.sizing = sizing{capacity: c.nextCapacity, started: now}
}

// overflow handles a cache that cannot grow.
func (c *Cache) overflow(memory *Memory) bool {
	if c.lookups < 4*c.capacity {
		return true
	}
	if c.misses < c.lookups/2 {
		c.lookups, c.misses = c.lookups/2, c.misses/2
		return true
	}
	memory.release(c.entries)
	c.entries, c.sizing = nil, sizing{restUntil: c.lookups * restFactor}
	return false
}
