package conntrack

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/prefetch"
)

// A table takes over a store in three steps: Attach, Load and Own. The first two
// only read, so the last process may still be using it. No packet may be tracked
// between Attach and Own.

// stamp is what the store said of a slot when it was loaded. The state is zero if it was not.
type stamp struct {
	state  stateCell
	second uint32
}

// Attach gives a new table a file in memory, which it closes with itself. An empty one becomes a store.
func (t *Table) Attach(file *os.File) error {
	t.keeper.Lock()
	defer t.keeper.Unlock()
	if err := t.store.open(file); err != nil {
		return err
	}
	t.loaded = offheap.MakeDense[stamp](maxSlots)
	return nil
}

// Recovery counts what a store held.
type Recovery struct {
	Connections uint32
	Damaged     uint64 // these were dropped
}

// Load brings the table up to date with its store, at a time of Clock. Each call
// after the first costs little more than what has changed.
func (t *Table) Load(now time.Duration) Recovery {
	t.keeper.Lock()
	defer t.keeper.Unlock()
	t.setClock(now)
	if t.loaded == nil {
		return Recovery{Connections: t.count.Load()}
	}
	t.loadSettings()
	size, _ := t.store.size() // what cannot be measured counts as empty
	var stored, damaged atomic.Uint64
	// All that has ended goes first, as its tuples may be in use again.
	t.eachSegment(size, func(l *loader) { stored.Add(l.unloadChanged()) })
	if wanted := t.levelFor(uint32(stored.Load())); t.count.Load() == 0 && t.expectations.Load() == 0 && wanted > t.index.newest.Load() {
		t.index.oldest.Store(wanted)
		t.index.newest.Store(wanted)
	}
	t.eachSegment(size, func(l *loader) { damaged.Add(l.loadMissing()) })
	t.prepare()
	return Recovery{t.count.Load(), damaged.Load()}
}

// Own makes this process the one that writes the store. It follows a Load since
// which no other has written, or else Disown.
func (t *Table) Own() {
	t.keeper.Lock()
	defer t.keeper.Unlock()
	st := &t.store
	if st.file == nil || st.owned {
		return
	}
	size, _ := st.size() // as in Load
	for first := slot(0); first < size && (first < st.provided[partBase] || st.segments[first/segmentSlots].provide(partBase) == nil); first += segmentSlots {
		g, _ := st.at(first)
		for i := range g.states {
			if g.states[i] != 0 && (t.loaded == nil || t.loaded[first+slot(i)].state == 0) {
				g.states[i] = 0
			}
		}
	}
	t.management.Lock()
	if st.owned = true; t.loaded != nil {
		t.earlier = st.counters()
	} else {
		st.noteGap()
	}
	t.storeSettings()
	t.management.Unlock()
	if t.loaded != nil {
		t.gatherFreeSlots()
	}
	t.prepare()
	t.fillGaps()
}

// Disown leaves the store to the next process. No packet may be tracked until Own is called again.
func (t *Table) Disown() {
	t.keeper.Lock()
	defer t.keeper.Unlock()
	st := &t.store
	t.prepare()
	t.fillGaps()
	st.putCounters(t.Status().Counters)
	for p := range st.ready {
		st.ready[p].Store(0)
	}
	t.management.Lock()
	defer t.management.Unlock()
	st.owned = false
}

func (t *Table) gatherFreeSlots() {
	var free slot
	for s := slot(t.pool.top.Load()) - 1; s >= batchSlots; s-- {
		if t.loaded[s].state == 0 {
			t.connections[s].next, free = free, s
		}
	}
	t.giveBack(free)
	offheap.Free(t.loaded)
	t.loaded = nil
}

// loader loads one segment at a time.
type loader struct {
	*Worker
	segment  *segment
	first    slot
	provided parts // of the segment
	batch    [batchSlots]struct {
		entries entryPair
		class   class
	}
	windows storedWindows
	offsets [2 * batchSlots]uintptr
}

// eachSegment shares the segments that can be read among some threads.
func (t *Table) eachSegment(size slot, do func(*loader)) {
	const mostThreads = 8
	var next atomic.Uint32
	var unread atomic.Bool
	var threads sync.WaitGroup
	for range min(runtime.NumCPU(), mostThreads, int(size/segmentSlots)) {
		threads.Go(func() {
			l := &loader{Worker: t.NewWorker()}
			defer l.Close()
			for {
				if l.first = slot(next.Add(segmentSlots) - segmentSlots); l.first >= size {
					return
				}
				l.segment, _ = t.store.at(l.first)
				if l.provided = when(l.first < t.store.provided[partBase], parts(1<<partBase)); l.canRead(partBase) {
					do(l)
				} else {
					unread.Store(true)
				}
			}
		})
	}
	if threads.Wait(); !unread.Load() {
		t.store.provided[partBase] = size
	}
}

func (l *loader) canRead(p part) bool {
	if !l.provided.has(p) && (l.first < l.table.store.provided[p] || l.segment.provide(p) == nil) {
		l.provided |= 1 << p
	}
	return l.provided.has(p)
}

// unloadChanged removes the connections that the store no longer has as they were
// loaded, and returns how many it has.
func (l *loader) unloadChanged() (stored uint64) {
	t, g := l.table, l.segment
	var states stateCell
	for i := range slot(segmentSlots) {
		s, state := l.first+i, g.states[i]
		states |= state
		stored += uint64(state & stateCell(storedPresent))
		switch had, c := &t.loaded[s], &t.connections[s]; {
		case had.state == 0:
		case had.state != state:
			l.remove(s, c.class())
		case had.second != g.seconds[i]:
			had.second = g.seconds[i]
			if c.seen = lastTickOf(had.second, tick(t.now.Load())); c.class().isTCP() {
				t.forgetWindows(s)
			}
		}
	}
	t.need(when(states.state()&storedTranslated != 0, parts(1<<partTwoEntries)))
	return stored
}

// loadMissing loads what the table lacks, and returns how much of that was damaged.
func (l *loader) loadMissing() (damaged uint64) {
	t, now := l.table, tick(l.table.now.Load())
	for first := max(l.first, batchSlots); first < l.first+segmentSlots; first += batchSlots {
		count := 0
		for s := first; s < first+batchSlots; s++ {
			state := stateCell(atomic.LoadUint64(t.store.cell(s)))
			if state == 0 || t.loaded[s].state != 0 {
				continue
			}
			if of := l.read(s, state, now); of == 0 {
				damaged++
			} else if !t.timedOut(&t.connections[s], of.zone(), now) {
				t.loaded[s].state = state
				l.batch[count].entries, l.batch[count].class = t.entries(s, of), of
				count++
			}
		}
		if count > 0 {
			damaged += l.publishBatch(count, now)
			for top := t.pool.top.Load(); top < uint32(first+batchSlots); top = t.pool.top.Load() {
				t.pool.top.CompareAndSwap(top, uint32(first+batchSlots))
			}
		}
	}
	return damaged
}

// read fills a slot from the store, and returns its class, or zero if it is damaged.
func (l *loader) read(s slot, state stateCell, now tick) class {
	t, g, i, m := l.table, l.segment, s-l.first, &l.images[0]
	if m.record = g.records[i]; m.flags&recordIPv6 != 0 {
		if !l.canRead(partIPv6) {
			return 0
		}
		m.addresses = g.addresses[i]
	}
	if m.flags&recordAnnex != 0 {
		if !l.canRead(partAnnex) {
			return 0
		}
		m.annex = g.annexes[i]
	}
	if m.digest(s) != state.digest() {
		return 0
	}
	of, c := t.decode(s, m, state.state()), &t.connections[s]
	if of == 0 {
		return 0
	}
	t.need(partsOf(of, c.status))
	t.loaded[s].second = g.seconds[i]
	if c.seen = lastTickOf(t.loaded[s].second, now); of.isTCP() && c.status.timeout() == TCPEstablished && l.canRead(partStream) {
		if l.windows = g.windows[i]; l.windows.second == t.loaded[s].second && l.windows.check == l.windows.sum(state.digest()) {
			t.recallWindows(s, &l.windows)
		}
	}
	return of
}

// lastTickOf errs on the late side, so that no connection ends early.
func lastTickOf(second uint32, now tick) tick {
	return tick(min((uint64(second)+1)*ticksPerSecond-1, uint64(now)))
}

func (t *Table) recallWindows(s slot, w *storedWindows) {
	for d, end := range w.ends {
		from := &t.streams[s].senders[d]
		from.end, from.granted, from.maxWindow, from.granting = end[0], end[1], end[2], true
	}
	c := &t.connections[s]
	c.status = c.status.withTCP(c.status.phase() &^ unsure)
}

func (t *Table) forgetWindows(s slot) {
	senders, c := &t.streams[s].senders, &t.connections[s]
	senders[original].granting, senders[reply].granting = false, false
	c.status = c.status.withTCP(c.status.phase() | unsure)
}

// publishBatch returns how many of the batch had a tuple of another connection.
// Limits do not apply, as lowering one removes nothing either.
func (l *loader) publishBatch(count int, now tick) (rejected uint64) {
	t := l.table
	level := t.index.level(t.index.newest.Load())
	for i, next := range l.batch[:count] {
		l.offsets[2*i], l.offsets[2*i+1] = level.offsetOf(next.entries.original.hash()), level.offsetOf(next.entries.reply.hash())
	}
	prefetch.Lines(unsafe.Pointer(&level[0]), l.offsets[:2*count])
	var zone uint16
	var uncounted uint32 // in that zone
	settle := func() {
		t.count.Add(uncounted)
		t.zones[zone].count.Add(uncounted)
		uncounted = 0
	}
	defer settle()
	for _, next := range l.batch[:count] {
		switch {
		case l.propose(next.entries, next.class, now) != committed || !t.publish(next.entries.original.slot(), next.class):
			l.withdraw(next.entries)
			rejected++
		case next.class.expected():
			t.expectations.Add(1)
		case next.class.zone() != zone:
			settle()
			zone = next.class.zone()
			fallthrough
		default:
			uncounted++
		}
	}
	return rejected
}
