package conntrack

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/prefetch"
)

// A scan or a flood fills any table in seconds, and would then lock every new connection out
// until its own time out. So in a full table, connections that never got going give way. A hand
// goes round the slots, which are used again behind it, so the oldest go first.

const (
	// LeastEvictingLimit is the lowest limit of a table in which any give way. A lower one is a quota, like a zone's.
	LeastEvictingLimit = 1 << 16
	// Each has had at least a whole tick for its answer.
	graceTicks = 2
	// A burst looks at only so many batches, lest a table with nothing to evict slow the connections that it has.
	batchesPerBurst = 16
)

// givesWay reports whether a connection may be evicted.
func (t *Table) givesWay(c *connection, now tick) bool {
	of, status := c.class(), c.loadStatus()
	if !of.published() || of.expected() || now.since(c.seen) < graceTicks {
		return false
	}
	return !status.answered() || status.timeout() == TCPSynRecv || t.timedOut(c, of.zone(), now)
}

// batchAt returns the first slot of the batch that the hand points to after so many moves.
func (t *Table) batchAt(moves uint64) slot {
	return slot(moves % uint64(t.pool.top.Load()/batchSlots) * batchSlots)
}

// hasRoom reports whether the table's limit would admit a connection.
func (t *Table) hasRoom(now tick) bool {
	limit := t.limit.Load()
	if t.count.Load() < limit || limit < LeastEvictingLimit {
		return t.count.Load() < limit
	}
	for n := range uint64(batchesPerBurst) {
		for s, i := t.batchAt(t.hand.Load()+n+1), slot(0); i < batchSlots; i++ {
			if t.givesWay(&t.connections[s+i], now) {
				return true
			}
		}
	}
	return false
}

// takeRoom counts another connection in the table, if there is room or some can be made.
func (w *Worker) takeRoom(now tick) bool {
	t := w.table
	for limit := t.limit.Load(); !takeOne(&t.count, limit); w.evictions++ {
		if limit < LeastEvictingLimit || w.evictions == batchesPerBurst {
			return false
		}
		w.evictFrom(t.batchAt(t.hand.Add(1)), now)
	}
	return true
}

func (w *Worker) evictFrom(first slot, now tick) {
	t := w.table
	var classes [batchSlots]class
	var offsets [2 * batchSlots]uintptr
	buckets, level := offsets[:0], t.index.level(t.index.newest.Load())
	for i := range classes {
		if c := &t.connections[first+slot(i)]; t.givesWay(c, now) {
			classes[i] = c.class()
			both := t.entries(first+slot(i), classes[i])
			buckets = append(buckets, level.offsetOf(both.original.hash()), level.offsetOf(both.reply.hash()))
		}
	}
	prefetch.ToWrite(unsafe.Pointer(&level[0]), buckets)
	for i, of := range classes {
		if s := first + slot(i); of.published() && !w.expire(s, of, now) && w.remove(s, of) {
			w.counters.Evicted++
		}
	}
}
