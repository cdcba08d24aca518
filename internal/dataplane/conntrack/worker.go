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

// Worker is one thread's handle on a table.
type Worker struct {
	table   *Table
	entered atomic.Uint64 // the epoch in which the present call began; zero between calls
	_       [lineSize]byte

	slots     ownSlots
	counters  Counters
	random    rand.PCG
	fragments *fragmentStore

	foreseen  [packet.MaxBurst]uintptr
	hashes    [packet.MaxBurst]uint32
	suspect   uint64 // the packets of the burst that did not pass the screen
	level     uint32 // of the index, in which the burst's connections were guessed
	commits   bool   // some request of the burst so far
	evictions int    // the batches that the burst has looked at
	shortcut  shortcut
	visit     visit
	images    [2]image
	text      [maxAnnouncement]byte
	whole     []byte // a reassembled datagram
}

// NewWorker returns a handle for one more thread.
func (t *Table) NewWorker() *Worker {
	w := &Worker{table: t, random: *rand.NewPCG(rand.Uint64(), rand.Uint64()), fragments: &t.unpinnedFragments, whole: offheap.Make[byte](maxDatagram)}
	w.visit.Table, w.visit.worker = t, w
	w.shortcut.table, w.shortcut.connections = t, unsafe.Pointer(&t.connections[0])
	t.management.Lock()
	defer t.management.Unlock()
	t.workers.Store(new(append(slices.Clone(*t.workers.Load()), w)))
	return w
}

// Pin says, before its first packet, that the worker has a core of its own. It then
// shares no lock with one that has not, and finds memory ready for its first connections.
func (w *Worker) Pin() {
	t := w.table
	w.fragments = &t.pinnedFragments
	offheap.FaultIn(w.whole)
	t.pinned.Add(1)
	t.keeper.Lock()
	defer t.keeper.Unlock()
	t.prepare()
}

// Close gives the handle up.
func (w *Worker) Close() {
	t := w.table
	if w.returnSlots(); w.fragments == &t.pinnedFragments {
		t.pinned.Add(-1)
	}
	offheap.Free(w.whole)
	t.management.Lock()
	defer t.management.Unlock()
	t.earlier.add(&w.counters)
	t.workers.Store(new(slices.DeleteFunc(slices.Clone(*t.workers.Load()), func(other *Worker) bool { return other == w })))
}

func (w *Worker) enter() {
	w.entered.Store(w.table.epoch.Load())
	w.evictions = 0
}

func (w *Worker) leave() { w.entered.Store(0) }

// Verdicts name the packets of a burst that do not simply go on. Bit n stands for packet n.
type Verdicts struct {
	Full      uint64 // to be dropped: there is no room for the connection that it would start
	Clashed   uint64 // to be dropped: its replies would belong to another connection
	Fragments uint64 // untouched, and must go to Reassemble
	Resized   bool   // a helper has changed the length of some packet
}

// Any returns the packets that have a verdict.
func (v Verdicts) Any() uint64 { return v.Full | v.Clashed | v.Fragments }

// Track passes parsed packets through the tracker in order. It sets the
// conntrack fields of their keys, and translates frames and keys alike.
func (w *Worker) Track(r *Request, packets []*flow.Packet) (verdicts Verdicts) {
	if w.begin(packets, []uint16{r.Zone}); r.translatesNew() {
		w.foreseeReplies([]*Request{r}, packets)
	}
	w.trackRun(r, packets, 0, &verdicts)
	w.leave()
	return verdicts
}

// TrackEach is Track with a request for each packet. Their connections are still
// fetched side by side, so it is much faster than a call for each request.
func (w *Worker) TrackEach(requests []*Request, packets []*flow.Packet) (verdicts Verdicts) {
	requests = requests[:len(packets)]
	var zones [packet.MaxBurst]uint16
	highest := NoNAT
	for i, r := range requests {
		zones[i%packet.MaxBurst] = r.Zone
		highest = max(highest, r.NAT.Mode)
	}
	if w.begin(packets, zones[:len(requests)]); highest >= NATSource {
		w.foreseeReplies(requests, packets)
	}
	for first, end := 0, 0; first < len(requests); first = end {
		for end++; end < len(requests) && requests[end] == requests[first]; {
			end++
		}
		w.trackRun(requests[first], packets[:end], first, &verdicts)
	}
	w.leave()
	return verdicts
}

// trackRun serves the packets from index first on, which share a request.
func (w *Worker) trackRun(r *Request, packets []*flow.Packet, first int, verdicts *Verdicts) {
	plain := !r.Force && r.Helper == 0
	w.shortcut.prepare(r)
	w.commits = w.commits || r.Commit
	for i := first; i < len(packets); i++ {
		if plain {
			if i = w.shortcut.trackSettled(packets, i); i == len(packets) {
				break
			}
			if next := w.passStrangers(packets, i); next > i {
				i = next - 1
				continue
			}
		}
		p := packets[i]
		p.Residue |= flow.ResidueMetadata
		switch ethType := p.EthType.Get(); {
		case p.Buf.Layers.L3 == 0 || ethType != packet.EthIPv4 && ethType != packet.EthIPv6:
			markInvalid(&p.Key, r.Zone)
		case p.IsFragment():
			verdicts.Fragments |= 1 << i
		case plain && ethType == packet.EthIPv6 && w.shortcut.trackSettled6(p, w.shortcut.guesses[i]):
		default:
			v, length := &w.visit, p.Buf.Len()
			v.request, v.key, v.buffer = r, &p.Key, p.Buf
			v.screened = w.suspect>>i&1 == 0 && (p.IPProto == packet.ProtoTCP || p.IPProto == packet.ProtoUDP)
			v.guess = slot(w.shortcut.offsets[i%packet.MaxBurst] / lineSize)
			switch v.track(p.Buf.Bytes()[p.Buf.Layers.L3:], ethType == packet.EthIPv6) {
			case Full:
				verdicts.Full |= 1 << i
			case Clashed:
				verdicts.Clashed |= 1 << i
			}
			verdicts.Resized = verdicts.Resized || p.Buf.Len() != length
		}
	}
}

// passStrangers is trackStrangers, if a guess that found nothing can be trusted.
func (w *Worker) passStrangers(packets []*flow.Packet, i int) int {
	if t := w.table; w.commits || t.index.newest.Load() != w.level || t.expectations.Load() != 0 {
		return i
	}
	// The hash zero is that of a free entry too.
	end := i
	for end < len(packets) && w.shortcut.guesses[end] == 0 && w.hashes[end] != 0 && w.suspect>>end&1 == 0 {
		end++
	}
	return w.shortcut.trackStrangers(packets[:end], i)
}

// verified reports whether a packet's checksums need no check: because they are
// yet to be computed, a NIC has checked them, or the tracker has accepted the packet before.
func verified(b *packet.Buffer, k *flow.Key) bool {
	return b.Offloaded() || b.Vouched() || k.CTState[1]&(flow.CTTracked|flow.CTInvalid) == flow.CTTracked
}
