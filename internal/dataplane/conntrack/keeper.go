package conntrack

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// part is something that a connection may need memory for. What none needs takes none.
type part uint8

const (
	partBase   part = iota
	partStream      // TCP's windows, or SCTP's tags
	partIPv6
	partAnnex // a parent's tuple, or what a helper or SCTP must have stored
	numParts

	partTwoEntries = numParts // in the index
)

// parts is a set of them.
type parts uint32

func (ps parts) has(p part) bool { return ps>>p&1 != 0 }

func partsOf(of class, s status) parts {
	ps := parts(1 << partBase)
	if of.proto() == packet.ProtoTCP || of.proto() == packet.ProtoSCTP {
		ps |= 1 << partStream
	}
	if of.ipv6() {
		ps |= 1 << partIPv6
	}
	if of.expected() || s&related != 0 || s.helper() == FTP || of.proto() == packet.ProtoSCTP {
		ps |= 1 << partAnnex
	}
	if s&translated != 0 {
		ps |= 1 << partTwoEntries
	}
	return ps
}

func (t *Table) need(ps parts) {
	if parts(t.needs.Load())&ps != ps {
		t.needs.Or(uint32(ps))
	}
}

// keeper is the state of the upkeep that workers are spared.
type keeper struct {
	sync.Mutex // guards the rest
	worker     *Worker
	prepared   [numParts]slot // the table has pages for the slots below
	fragments  int            // and for so many fragments of PMDs
	swept      tick
	sweepNext  slot
}

// Workers cannot wake the keeper without a system call, so it polls. It keeps more
// slots ready than they can take during its longest rest.
const (
	shortestRest = time.Millisecond
	longestRest  = 8 * time.Millisecond
	leastReserve = 1 << 15
	mostReserve  = 1 << 18
)

// Clock returns the time that tables go by. All processes agree on it until the next boot.
func Clock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // Linux always has this clock
	return time.Duration(now.Nano())
}

// Keep tends the table until ctx ends. It calls report when the store cannot grow, and with nil when it can again.
func (t *Table) Keep(ctx context.Context, report func(error)) {
	rest, troubled := longestRest, false
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		}
		top := t.pool.top.Load()
		if err := t.Tend(Clock()); troubled != (err != nil) {
			troubled = !troubled
			report(err)
		}
		switch rest = min(2*rest, longestRest); {
		case t.pool.top.Load() != top:
			rest = shortestRest
		case t.count.Load() == 0 && t.pinned.Load() == 0:
			rest = TickInterval / 2
		}
		timer.Reset(rest)
	}
}

// Tend is one round of Keep, at a time of Clock. It returns why the store cannot grow, if it cannot.
func (t *Table) Tend(now time.Duration) error {
	t.keeper.Lock()
	defer t.keeper.Unlock()
	t.setClock(now)
	if t.loaded != nil {
		return nil
	}
	t.prepare()
	t.growIndex(t.count.Load() + uint32(t.expectations.Load()))
	t.fillGaps()
	if k := &t.keeper; k.swept != tick(t.now.Load()) {
		k.swept = tick(t.now.Load())
		t.sweep(k.swept)
		t.store.putCounters(t.Status().Counters)
	}
	t.management.Lock()
	defer t.management.Unlock()
	return cmp.Or(t.store.trouble, t.store.settingsTrouble)
}

func (t *Table) setClock(now time.Duration) { t.now.Store(uint32(now / TickInterval)) }

// prepare gives pages to the slots that are next to be used.
func (t *Table) prepare() {
	k, top, needs, pinned := &t.keeper, slot(t.pool.top.Load()), parts(t.needs.Load()), t.pinned.Load() > 0
	var goals [numParts]slot
	for p := range numParts {
		if needs.has(p) {
			goals[p] = min(top+min(max(top, leastReserve), mostReserve), maxSlots) &^ (segmentSlots - 1)
		} else if pinned && p != partAnnex {
			goals[p] = leastReserve
		}
		if from := k.prepared[p]; from < goals[p] {
			t.faultIn(p, from, goals[p])
			k.prepared[p] = goals[p]
		}
	}
	t.store.extend(goals, tick(t.now.Load()))
	if s := &t.pinnedFragments; s.used.Load() {
		k.fragments = s.faultIn(k.fragments, int(t.fragmentSettings.Load().MaxFragments))
	}
}

func (t *Table) faultIn(p part, from, to slot) {
	switch p {
	case partBase:
		if offheap.FaultIn(t.connections[from:to]); from == 0 {
			offheap.FaultIn(t.index.level(t.index.newest.Load()))
			offheap.FaultIn(t.zones)
		}
	case partStream:
		offheap.FaultIn(t.streams[from:to])
	case partIPv6:
		offheap.FaultIn(t.addresses6[from:to])
	case partAnnex:
		offheap.FaultIn(t.parents[from:to])
	}
}

// levelFor returns the level of the index that suits so many connections.
func (t *Table) levelFor(connections uint32) uint32 {
	if parts(t.needs.Load()).has(partTwoEntries) {
		return levelFor(2 * uint64(connections))
	}
	return levelFor(uint64(connections))
}

// growIndex begins a larger level if one is due, and ends all but the newest.
func (t *Table) growIndex(connections uint32) {
	const slice = 1 << firstLevel // buckets between two looks at the reserve of slots
	x, w := &t.index, t.keeper.worker
	if wanted := t.levelFor(connections); wanted > x.newest.Load() {
		for rest := x.level(wanted); len(rest) > 0; rest = rest[slice:] {
			offheap.FaultIn(rest[:slice])
			t.prepare()
		}
		for n := x.newest.Load(); n < wanted; n = x.newest.Load() {
			x.newest.CompareAndSwap(n, wanted)
		}
	}
	for n := x.oldest.Load(); n < x.newest.Load(); n++ {
		t.await(t.epoch.Add(1)) // for those who still add to it
		for rest := x.level(n); len(rest) > 0; rest = rest[slice:] {
			w.enter()
			x.copyForward(rest[:slice])
			w.leave()
			t.prepare()
		}
		x.oldest.Store(n + 1)
		t.await(t.epoch.Add(1)) // and for those who still read it
		offheap.Discard(x.level(n))
	}
}

// The pace of expiry. Lookups ignore a connection from the moment that it times
// out, so this decides only how soon its memory, and its share of a limit, is free.
const (
	sweepTicks   = 8 * ticksPerSecond // for one pass over a large table
	sweepAtLeast = 1 << 14            // slots in a tick
)

// sweep looks at a tick's share of the slots.
func (t *Table) sweep(now tick) {
	k, top := &t.keeper, slot(t.pool.top.Load())
	if t.needs.Load() == 0 {
		return
	}
	for due := min(top, max(top/sweepTicks, sweepAtLeast)); due > 0; {
		first := k.sweepNext % top
		k.sweepNext = min(first+due, top)
		due -= k.sweepNext - first
		k.worker.visitSlots(first, k.sweepNext, func(s slot, of class) {
			if !k.worker.expire(s, of, now) && of.proto() == packet.ProtoTCP {
				t.storeWindows(s, now)
			}
		})
	}
	k.worker.returnSlots()
}

// visitSlots calls visit for each published connection in a range. It leaves the
// epoch now and then, as no slot can be reused meanwhile.
func (w *Worker) visitSlots(first, end slot, visit func(slot, class)) {
	const slice = 1024
	for ; first < end; first += slice {
		w.enter()
		for s := first; s < min(first+slice, end); s++ {
			if of := w.table.connections[s].class(); of.published() {
				visit(s, of)
			}
		}
		w.leave()
	}
}
