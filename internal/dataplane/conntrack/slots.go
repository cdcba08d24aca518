package conntrack

import (
	"sync/atomic"
	"time"
)

// Workers take and return slots a batch at a time, so that they seldom meet.
const batchSlots = 64

// slotPool holds the slots that no worker has.
type slotPool struct {
	top atomic.Uint32 // slots from here on were never used
	// A stack of free batches: the first slot of the uppermost, below a count of changes.
	batches atomic.Uint64
}

// ownSlots are a worker's lists of slots. A retired slot may still be in a reader's
// hands, so it waits until every worker has left the epoch in which it was retired.
type ownSlots struct {
	free, retired, waiting slot
	retirements            uint32
	waitingFor             uint64 // an epoch
}

// nextBatch links free batches, through a field that a free connection does not need.
func (c *connection) nextBatch() *uint32 { return &c.mark }

// allocate returns a slot with a zeroed connection, or zero if there is none.
func (w *Worker) allocate() slot {
	if w.slots.free == 0 {
		w.reclaim()
		w.slots.free = w.table.takeBatch()
	}
	s := w.slots.free
	if s != 0 {
		c := &w.table.connections[s]
		w.slots.free, *c = c.next, connection{}
	}
	return s
}

func (w *Worker) retire(s slot) {
	if w.table.loaded != nil { // its free slots are gathered once it is loaded
		w.table.loaded[s].state = 0
		return
	}
	w.table.connections[s].next, w.slots.retired = w.slots.retired, s
	if w.slots.retirements++; w.slots.retirements%batchSlots == 0 {
		w.reclaim()
	}
}

// reclaim moves retired slots a step towards the pool.
func (w *Worker) reclaim() {
	t, own := w.table, &w.slots
	if own.waiting != 0 && t.allReached(own.waitingFor) {
		t.giveBack(own.waiting)
		own.waiting = 0
	}
	if own.waiting == 0 && own.retired != 0 {
		own.waiting, own.retired, own.waitingFor = own.retired, 0, t.epoch.Add(1)
	}
}

// returnSlots gives back all that a worker has. It sleeps, so it is not for the packet path.
func (w *Worker) returnSlots() {
	for w.reclaim(); w.slots.waiting != 0; w.reclaim() {
		w.table.await(w.slots.waitingFor)
	}
	w.table.giveBack(w.slots.free)
	w.slots.free = 0
}

// allReached reports whether no worker is in a call that began before an epoch.
func (t *Table) allReached(epoch uint64) bool {
	for _, w := range *t.workers.Load() {
		if entered := w.entered.Load(); entered != 0 && entered < epoch {
			return false
		}
	}
	return true
}

func (t *Table) await(epoch uint64) {
	for !t.allReached(epoch) {
		time.Sleep(50 * time.Microsecond)
	}
}

// giveBack puts a list of free slots in the pool.
func (t *Table) giveBack(list slot) {
	for list != 0 {
		first, last := list, &t.connections[list]
		for n := 1; n < batchSlots && last.next != 0; n++ {
			last = &t.connections[last.next]
		}
		list, last.next = last.next, 0
		for pushed := false; !pushed; {
			old := t.pool.batches.Load()
			*t.connections[first].nextBatch() = uint32(old)
			pushed = t.pool.batches.CompareAndSwap(old, (old>>32+1)<<32|uint64(first))
		}
	}
}

// takeBatch returns a list of free slots, which is empty if there are none.
func (t *Table) takeBatch() slot {
	for old := t.pool.batches.Load(); slot(old) != 0; old = t.pool.batches.Load() {
		if t.pool.batches.CompareAndSwap(old, (old>>32+1)<<32|uint64(*t.connections[slot(old)].nextBatch())) {
			return slot(old)
		}
	}
	for first := t.pool.top.Load(); first < maxSlots; first = t.pool.top.Load() {
		if t.pool.top.CompareAndSwap(first, first+batchSlots) {
			for s := slot(first); s < slot(first)+batchSlots-1; s++ {
				t.connections[s].next = s + 1
			}
			return slot(first)
		}
	}
	return 0
}
