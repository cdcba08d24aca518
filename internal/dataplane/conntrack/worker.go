package conntrack

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// MaxBurst is the most packets that Track takes.
const MaxBurst = 64

// Worker is one thread's handle on a table.
type Worker struct {
	table   *Table
	entered atomic.Uint64 // the epoch in which the present call began; zero between calls
	random  rand.PCG

	hashes   [MaxBurst]uint32
	shortcut shortcut
	visit    visit
	text     [maxAnnouncement]byte
	whole    []byte // a reassembled datagram
}

// NewWorker returns a handle for one more thread.
func (t *Table) NewWorker() *Worker {
	w := &Worker{table: t, random: *rand.NewPCG(rand.Uint64(), rand.Uint64()), whole: offheap.Make[byte](maxDatagram)}
	w.visit.Table, w.visit.worker = t, w
	w.shortcut.table, w.shortcut.connections = t, unsafe.Pointer(&t.connections[0])
	t.editWorkers(func(workers []*Worker) []*Worker { return append(workers, w) })
	return w
}

// Close gives the handle up.
func (w *Worker) Close() {
	w.table.editWorkers(func(workers []*Worker) []*Worker {
		return slices.DeleteFunc(workers, func(other *Worker) bool { return other == w })
	})
	offheap.Free(w.whole)
}

// editWorkers works on a copy, as nobody may allocate while holding the spin lock.
func (t *Table) editWorkers(edit func([]*Worker) []*Worker) {
	t.management.Lock()
	defer t.management.Unlock()
	workers := edit(slices.Clone(t.workers))
	t.writer.lock()
	t.workers = workers
	t.writer.unlock()
}

func (w *Worker) enter() { w.entered.Store(w.table.epoch.Load()) }
func (w *Worker) leave() { w.entered.Store(0) }

// Track passes parsed packets through the tracker in order. It sets the
// conntrack fields of their keys, and translates frames and keys alike.
//
// Bit n of a result stands for packet n. A refused packet would start a
// connection for which there is no room, and must be dropped. A fragment is
// untouched, and must go to Reassemble.
func (w *Worker) Track(r *Request, packets []*flow.Packet) (refused, fragments uint64) {
	t, v := w.table, &w.visit
	w.enter()
	v.request, v.now = r, tick(t.now.Load())
	w.prefetch(r.Zone, packets)
	plain := !r.Force && r.Helper == 0
	if plain {
		w.shortcut.prepare(r, v.now)
		w.shortcut.offsets = w.shortcut.guesses
		screen(packets, w.shortcut.offsets[:])
	}
	for i := 0; i < len(packets); i++ {
		if plain {
			if i = w.shortcut.trackSettled(packets, i); i == len(packets) {
				break
			}
		}
		p := packets[i]
		p.Residue |= flow.ResidueMetadata
		switch ethType := p.EthType.Get(); {
		case p.Buf.Layers.L3 == 0 || ethType != packet.EthIPv4 && ethType != packet.EthIPv6:
			markInvalid(&p.Key, r.Zone)
		case p.IPFrag != 0:
			fragments |= 1 << i
		case plain && ethType == packet.EthIPv6 && w.shortcut.trackSettled6(p, w.shortcut.guesses[i]):
		default:
			v.key, v.buffer = &p.Key, p.Buf
			if !v.track(p.Buf.Bytes()[p.Buf.Layers.L3:], ethType == packet.EthIPv6) {
				refused |= 1 << i
			}
		}
	}
	w.leave()
	return refused, fragments
}

// verified reports whether a packet's checksums need no check: because they are
// yet to be computed, or because the tracker has accepted the packet before.
func verified(b *packet.Buffer, k *flow.Key) bool {
	return b.Offloaded() || k.CTState[1]&(flow.CTTracked|flow.CTInvalid) == flow.CTTracked
}
