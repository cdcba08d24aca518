package emc

import (
	"time"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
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

	rows [packet.MaxBurst]row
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
	wanted          int // the capacity for which memory is awaited, or zero
}

// adapt counts misses and resizes the cache. It reports whether to insert.
func (c *Cache) adapt(memory *Memory, misses int, now int64) bool {
	c.misses += misses
	switch {
	case c.stride == 0 || c.lookups < c.restUntil:
		return false
	case c.wanted != 0:
	case c.entries == nil:
		c.wanted = leastEntries
	case c.filled <= c.mostFilled():
		return true
	case now-c.started > quickFill:
		c.wanted = max(c.capacity/2, leastEntries)
	case c.affords(memory, c.capacity*growth):
		c.wanted = c.capacity * growth
	case c.affords(memory, c.capacity*2):
		c.wanted = c.capacity * 2
	default:
		return c.overflow(memory)
	}
	return c.restart(memory, now)
}

// Huge reports whether the cache is so large that nearly every lookup waits for main memory.
func (c *Cache) Huge() bool { return len(c.entries)*8 >= 48<<20 }

// mostFilled keeps a small cache so sparse that hardly an entry lies beyond its first line, where it costs a wrong guess of a branch.
func (c *Cache) mostFilled() int {
	const small = 1 << 15
	if c.capacity <= small {
		return c.capacity / 8
	}
	return c.capacity * 3 / 8
}

func (c *Cache) wordsFor(capacity int) int {
	// The last windows run past the end, and a row views more words than an entry has.
	return (capacity+window)*int(c.stride/8) + maxWords
}

func (c *Cache) affords(memory *Memory, capacity int) bool {
	return c.wordsFor(capacity)*8 <= (memory.Budget+len(c.entries)*8)/2
}

// restart empties the cache at the wanted capacity, and reports whether it had the memory for that.
func (c *Cache) restart(memory *Memory, now int64) bool {
	if !c.affords(memory, c.wanted) {
		c.wanted = 0
		return false
	}
	entries := offheap.TryAlloc[uint64](memory.Arena, c.wordsFor(c.wanted))
	if entries == nil {
		return false
	}
	memory.release(c.entries)
	memory.Budget -= len(entries) * 8
	c.entries, c.places = entries, uintptr(c.wanted-1)*c.stride&^(cacheLine-1)
	c.sizing = sizing{capacity: c.wanted, started: now}
	return true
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
