package conntrack

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
)

// store is a mapped file in which each connection has the slot that it has in the
// table. Workers write it as they go, so the death of the process loses nothing.
// Packets are served from the table alone, and damage to the file cannot reach them.
//
// Touching a page that the file system cannot supply would kill the process. So
// workers write only where the keeper has provided pages, and leave the rest to it.
type store struct {
	segments *[maxSlots / segmentSlots]segment
	// The slots below these may be written. All are zero unless this process has the store.
	ready [numParts]atomic.Uint32
	gaps  atomic.Bool // some connections are not in it

	// The keeper's.
	file     *os.File // nil if there is no store
	mapping  []byte
	owned    bool
	provided [numParts]slot
	trouble  error // why there are no more pages
	failed   tick  // when that was last tried
	grown    bool  // since gaps were last filled

	// Guarded by Table.management, which is also held to change owned.
	settingsSerial  uint64
	settingsTrouble error
}

const segmentSize = int(unsafe.Sizeof(segment{}))

// ErrForeignStore means that a file is not a store that this version can read.
var ErrForeignStore = errors.New("the file is damaged, or of a later version")

var errSettingsTooLarge = errors.New("the limits and timeout policies are too many to store")

// open maps a file, and makes it a store if it is empty.
func (st *store) open(file *os.File) error {
	var header storedHeader
	copy(header.magic[:], storeMagic)
	magic := header.magic
	info, err := file.Stat()
	if err == nil && info.Size() == 0 {
		_, err = file.WriteAt(offheap.Bytes(&header), 0)
	} else if n, _ := file.ReadAt(offheap.Bytes(&header), 0); err == nil && (n < len(offheap.Bytes(&header)) || header.magic != magic) {
		err = ErrForeignStore
	}
	if err != nil {
		return err
	}
	st.mapping, err = unix.Mmap(int(file.Fd()), 0, segmentsAt+len(st.segments)*segmentSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_NORESERVE)
	if err != nil {
		return fmt.Errorf("map the file: %w", err)
	}
	_ = unix.Madvise(st.mapping, unix.MADV_DONTDUMP) // a core dump would fill its holes
	st.file, st.segments = file, (*[maxSlots / segmentSlots]segment)(unsafe.Pointer(&st.mapping[segmentsAt]))
	return nil
}

func (st *store) close() {
	if st.file != nil {
		_ = unix.Munmap(st.mapping) // fails only on a bad range
		st.file.Close()
	}
}

func (st *store) header() *storedHeader { return (*storedHeader)(unsafe.Pointer(&st.mapping[0])) }

func (h *storedHeader) sum() uint32 { return crc32.Checksum(offheap.Bytes(&h.counters), castagnoli) }

func (st *store) putCounters(counters Counters) {
	if st.owned {
		h := st.header()
		for i, counter := range counters.list() {
			h.counters[i] = *counter
		}
		h.check = h.sum()
	}
}

func (st *store) counters() (counters Counters) {
	if h := st.header(); h.check == h.sum() {
		for i, counter := range counters.list() {
			*counter = h.counters[i]
		}
	}
	return counters
}

// size returns how many slots the file has.
func (st *store) size() (slot, error) {
	var info unix.Stat_t
	if err := unix.Fstat(int(st.file.Fd()), &info); err != nil {
		return 0, err
	}
	return slot(min(max(info.Size-segmentsAt, 0)/int64(segmentSize), int64(len(st.segments)))) * segmentSlots, nil
}

// provide gives pages to one part of a segment that the file has.
func (g *segment) provide(p part) error {
	start, end := uintptr(0), unsafe.Offsetof(g.windows)
	switch p {
	case partStream:
		start, end = end, unsafe.Offsetof(g.addresses)
	case partIPv6:
		start, end = unsafe.Offsetof(g.addresses), unsafe.Offsetof(g.annexes)
	case partAnnex:
		start, end = unsafe.Offsetof(g.annexes), unsafe.Sizeof(*g)
	}
	err := offheap.Provide(offheap.Bytes(g)[start:end])
	if errors.Is(err, unix.EFAULT) { // in place of SIGBUS
		return unix.ENOSPC
	}
	return err
}

// extend lets workers write each part up to a slot. The first segment is always
// ready, so that the first connections need not wait for the keeper. Until the
// store is this process's own, it only maps the pages that are there.
func (st *store) extend(goals [numParts]slot, now tick) {
	if st.file == nil || st.trouble != nil && now == st.failed {
		return
	}
	st.trouble, st.failed = nil, now
	for p := range numParts {
		if goal := max(goals[p], segmentSlots); st.provided[p] < goal && st.trouble == nil {
			st.trouble = st.extendPart(p, goal)
		}
		if ready := when(st.owned, uint32(st.provided[p])); st.ready[p].Load() != ready {
			st.ready[p].Store(ready)
			st.grown = true
		}
	}
}

func (st *store) extendPart(p part, goal slot) error {
	size, err := st.size()
	if !st.owned {
		goal = min(goal, size)
	} else if err == nil && size < goal {
		err = st.file.Truncate(int64(segmentsAt + int(goal/segmentSlots)*segmentSize))
	}
	for err == nil && st.provided[p] < goal {
		if err = st.segments[st.provided[p]/segmentSlots].provide(p); err == nil {
			st.provided[p] += segmentSlots
		}
	}
	return err
}

func (st *store) has(s slot, p part) bool { return uint32(s) < st.ready[p].Load() }

func (st *store) at(s slot) (*segment, slot) { return &st.segments[s/segmentSlots], s % segmentSlots }

func (st *store) cell(s slot) *uint64 {
	g, i := st.at(s)
	return (*uint64)(&g.states[i])
}

func (st *store) erase(s slot) {
	if st.has(s, partBase) {
		*st.cell(s) = 0
	}
}

func (st *store) noteGap() {
	if !st.gaps.Load() {
		st.gaps.Store(true)
	}
}

// touch notes a valid packet.
func (t *Table) touch(s slot, now tick) {
	c := &t.connections[s]
	before := c.seen
	if c.seen = now; before.second() != now.second() && t.store.has(s, partBase) {
		g, i := t.store.at(s)
		g.seconds[i] = now.second()
	}
}

// writeImage stores all of a connection but its state, and returns the digest. It reports false if there is no room.
func (w *Worker) writeImage(s slot, of class) (digest uint32, written bool) {
	t, st, m := w.table, &w.table.store, &w.images[0]
	t.need(partsOf(of, t.connections[s].loadStatus()))
	if !st.has(s, partBase) {
		return 0, false
	}
	t.encode(m, s, of)
	g, i := st.at(s)
	if m.flags&recordIPv6 != 0 {
		if !st.has(s, partIPv6) {
			return 0, false
		}
		g.addresses[i] = m.addresses
	}
	if m.flags&recordAnnex != 0 {
		if !st.has(s, partAnnex) {
			return 0, false
		}
		g.annexes[i] = m.annex
	}
	g.records[i], g.seconds[i] = m.record, t.connections[s].seen.second()
	return m.digest(s), true
}

// storeNew stores a connection that no other worker can see yet.
func (w *Worker) storeNew(s slot, of class) bool {
	digest, written := w.writeImage(s, of)
	if written {
		*w.table.store.cell(s) = uint64(cellOf(w.table.stateOf(s, of), digest))
	}
	return written
}

// storeState follows a change of a connection's status. It never brings back one that was erased.
func (t *Table) storeState(s slot, of class) {
	if !t.store.has(s, partBase) {
		return
	}
	for cell := t.store.cell(s); ; {
		old := atomic.LoadUint64(cell)
		if old == 0 || atomic.CompareAndSwapUint64(cell, old, uint64(cellOf(t.stateOf(s, of), stateCell(old).digest()))) {
			return
		}
	}
}

// storeAgain follows any other change. Others may be doing the same, so it goes on
// until the connection has stayed the same from before it wrote until after.
func (w *Worker) storeAgain(s slot, of class) {
	t := w.table
	for {
		digest, written := w.writeImage(s, of)
		if !written {
			t.store.erase(s)
			t.store.noteGap()
			return
		}
		state := t.stateOf(s, of)
		atomic.StoreUint64(t.store.cell(s), uint64(cellOf(state, digest)))
		if t.connections[s].class() != of {
			t.store.erase(s)
			return
		}
		w.images[1] = w.images[0]
		if t.encode(&w.images[1], s, of); w.images[1] == w.images[0] && t.stateOf(s, of) == state {
			return
		}
	}
}

// fillGaps stores the connections for which there was no room when they began.
func (t *Table) fillGaps() {
	st, w := &t.store, t.keeper.worker
	if !st.owned || st.trouble != nil && !st.grown || !st.gaps.Swap(false) {
		return
	}
	st.grown = false
	w.visitSlots(0, slot(t.pool.top.Load()), func(s slot, of class) {
		if !st.has(s, partBase) || atomic.LoadUint64(st.cell(s)) == 0 {
			w.storeAgain(s, of)
		}
	})
}

// storeWindows stores those of an established TCP connection that has come to rest.
// One that is busy has none stored, as it shows them again within a round trip.
func (t *Table) storeWindows(s slot, now tick) {
	const rest = 2 // seconds, so that its next packet is sure to change the stored time
	c, st := &t.connections[s], &t.store
	second := c.seen.second()
	if status := c.loadStatus(); int32(now.second()-second) < rest || status.timeout() != TCPEstablished || status.phase().is(unsettling) ||
		!st.has(s, partBase) || !st.has(s, partStream) {
		return
	}
	g, i := st.at(s)
	if w, digest := &g.windows[i], g.states[i].digest(); w.second != second || w.check != w.sum(digest) {
		for d := range w.ends {
			from := &t.streams[s].senders[d]
			w.ends[d] = [3]uint32{from.end, from.granted, from.maxWindow}
		}
		w.second = second
		w.check = w.sum(digest)
	}
}
