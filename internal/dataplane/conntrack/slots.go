package conntrack

import (
	"sync/atomic"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
)

// slots hands out the places of connections. A retired slot may still be in a
// reader's hands, so it goes through two lists before it is free: those retired
// since the epoch began, and those that wait for the workers to leave older epochs.
type slots struct {
	top                    atomic.Uint32 // slots from here on were never used
	links                  []slot
	retired, waiting, free slot
}

func (p *slots) init() {
	p.links = offheap.Make[slot](maxSlots)
	p.top.Store(1)
}

func (p *slots) retire(s slot) { p.links[s], p.retired = p.retired, s }

// allocate returns a slot with a zeroed connection, or zero if there is none.
// The caller holds the writer's lock.
func (t *Table) allocate() slot {
	p := &t.slots
	if p.free == 0 && p.waiting|p.retired != 0 {
		t.reclaim()
	}
	if s := p.free; s != 0 {
		p.free = p.links[s]
		t.connections[s] = connection{}
		return s
	}
	if p.top.Load() == maxSlots {
		return 0
	}
	return slot(p.top.Add(1) - 1)
}

func (t *Table) reclaim() {
	p, epoch := &t.slots, t.epoch.Load()
	for _, w := range t.workers {
		if entered := w.entered.Load(); entered != 0 && entered < epoch {
			return
		}
	}
	p.free, p.waiting, p.retired = p.waiting, p.retired, 0
	if p.waiting != 0 {
		t.epoch.Add(1)
	}
}
