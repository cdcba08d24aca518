package conntrack

import (
	"encoding/binary"
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/spin"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Limits of reassembly.
const (
	MaxFragments = 5000
	// LeastMinFragment is the lowest FamilySettings.MinFragment.
	LeastMinFragment = 400

	fragmentTicks  = 15 * ticksPerSecond
	maxPieces      = 256 // of one datagram: enough for the longest, at an MTU of 300
	maxCopies      = 256 // of one datagram that wait at once
	maxDatagram    = packet.IPv6Len + math.MaxUint16
	fragmentHeader = 8
	assemblyChains = 1 << 13
)

// fragmentStore holds copies of fragments until their datagrams are whole, so
// that no port's buffers are tied up.
type fragmentStore struct {
	lock     spin.Lock // guards everything but the atomics
	used     atomic.Bool
	counters [2]FragmentCounters // IPv4, then IPv6

	fragments     []fragment
	assemblies    []assembly
	chains        []*assembly // by hash
	freeFragments *fragment
	freeAssembly  *assembly
	fresh         struct{ fragments, assemblies int } // the first that were never used
	oldest, last  *assembly
	held          int

	// Fragments that were given up, until a worker has counted them.
	lost     *fragment
	deadline atomic.Uint64 // one more than the tick at which there is something to give up; zero for never
}

// fragment is a copy of a frame. Only as much of it as the frame needs is ever committed.
type fragment struct {
	next *fragment // by offset
	extent
	inPort   uint32
	frameLen int
	frame    [math.MaxUint16]byte
}

// extent says where a fragment's parts lie in its frame, and its data in the datagram.
type extent struct {
	l3, typeAt, data int // typeAt is of the byte that announces IPv6's fragment header
	offset, length   int
	more             bool
}

func (e *extent) end() int { return e.offset + e.length }

// datagramID is what the fragments of one datagram share.
type datagramID struct {
	addr     [2]address
	id       uint32
	recircID uint32 // one datagram may pass the tracker several times
	class    class
}

// assembly is a datagram of which some fragments have come.
type assembly struct {
	datagramID
	chain, older, newer *assembly
	hash                uint32
	started             tick
	first               *fragment
	pieces, received    int
	total               int // zero until the last fragment has come
}

// FragmentCounters count the fragments of one address family.
type FragmentCounters struct{ Accepted, Completed, Expired, TooSmall, Overlapped, Purged uint64 }

func (s *fragmentStore) init() {
	// Workers hold whole datagrams outside the limit while they send them on.
	s.fragments = offheap.Make[fragment](2 * MaxFragments)
	s.assemblies = offheap.Make[assembly](MaxFragments + 1)
	s.chains = offheap.Make[*assembly](assemblyChains)
}

func (s *fragmentStore) free() {
	offheap.Free(s.fragments)
	offheap.Free(s.assemblies)
	offheap.Free(s.chains)
}

// faultIn gives pages, enough for common frames, to the fragments that a limit
// allows. It returns how many have them.
func (s *fragmentStore) faultIn(done, limit int) int {
	const commonFrame = 2048
	if done == 0 {
		offheap.FaultIn(s.assemblies)
		offheap.FaultIn(s.chains)
	}
	for ; done < limit+maxPieces; done++ {
		offheap.FaultIn(offheap.Bytes(&s.fragments[done])[:unsafe.Offsetof(fragment{}.frame)+commonFrame])
	}
	return done
}

// addTo reads the counts without the lock, which a thread that may lose its core must not take.
//
//go:norace
func (s *fragmentStore) addTo(status *Status) {
	status.HeldFragments += s.held
	for i := range s.counters {
		to, c := &status.Fragments[i], &s.counters[i]
		*to = FragmentCounters{
			to.Accepted + c.Accepted, to.Completed + c.Completed, to.Expired + c.Expired,
			to.TooSmall + c.TooSmall, to.Overlapped + c.Overlapped, to.Purged + c.Purged,
		}
	}
}

func family(c class) int {
	if c.ipv6() {
		return 1
	}
	return 0
}

// locateFragment reads a parsed fragment, and reports whether it can be part of a datagram.
func locateFragment(p *flow.Packet, zone uint16) (id datagramID, e extent, ok bool) {
	frame := p.Buf.Bytes()
	id.recircID, e.l3 = p.RecircID.Get(), int(p.Buf.Layers.L3)
	limit := math.MaxUint16
	if isIPv6(p) {
		ip := frame[e.l3 : e.l3+packet.IPv6Len+p.Buf.IPv6().PayloadLen()]
		at, typeAt := skipExtensions(ip, true)
		if at == 0 {
			return id, e, false
		}
		place := int(binary.BigEndian.Uint16(ip[at+2:]))
		id.addr, id.id, id.class = [2]address{p.IPv6Src, p.IPv6Dst}, binary.BigEndian.Uint32(ip[at+4:]), classOf(zone, 0, true)
		e.typeAt, e.data = e.l3+typeAt, e.l3+at+fragmentHeader
		e.offset, e.length, e.more = place&^7, len(ip)-at-fragmentHeader, place&1 != 0
		limit -= at - packet.IPv6Len
	} else {
		ip := p.Buf.IPv4()
		copy(id.addr[src][:], ip.Src()[:])
		copy(id.addr[dst][:], ip.Dst()[:])
		id.id, id.class = uint32(binary.BigEndian.Uint16(ip[4:])), classOf(zone, ip.Proto(), false)
		e.data, e.offset, e.length, e.more = e.l3+ip.HeaderLen(), ip.FragmentOffset(), ip.TotalLen()-ip.HeaderLen(), ip.MoreFragments()
		limit -= ip.HeaderLen()
		if !packet.Sum(0).AddBytes(frame[e.l3:e.data]).Valid() {
			return id, e, false
		}
	}
	// The first fragment must show the whole L4 header, or rules could be slipped past (RFC 7112).
	hidesHeader := e.offset == 0 && p.Buf.Layers.L4 == 0
	return id, e, e.length > 0 && e.end() <= limit && (!e.more || e.length%8 == 0) && !hidesHeader && len(frame) <= math.MaxUint16
}

// add stores a copy of a fragment. If that completes its datagram, it also returns
// all the fragments, which the caller gives back to recycle. The caller holds the lock.
func (s *fragmentStore) add(all *FragmentSettings, p *flow.Packet, id *datagramID, hash uint32, e *extent, now tick) (Fate, *fragment) {
	settings, counters := &all.Families[family(id.class)], &s.counters[family(id.class)]
	limit := int(all.MaxFragments)
	switch {
	case settings.Disabled || limit == 0:
		return Invalid, nil
	case e.more && e.data-e.l3+e.length < int(settings.MinFragment) && s.held >= limit/2:
		// Small fragments are the cheapest way to fill the store, so they get only half of it.
		counters.TooSmall++
		return Invalid, nil
	}
	for s.held >= limit {
		victims := &s.counters[family(s.oldest.class)]
		victims.Purged += s.abandon(s.oldest)
	}
	a, copies := s.lacking(id, hash, e, p.InPort.Get())
	if a == nil && copies >= maxCopies {
		return Repeated, nil
	} else if a == nil {
		a = s.newAssembly(id, hash, now)
	}
	place, fit := a.place(e)
	var f *fragment
	if fit == fits {
		f = s.newFragment()
	}
	if f == nil {
		if fit == conflicts {
			counters.Overlapped++
		}
		counters.Purged += s.abandon(a)
		return Invalid, nil
	}
	f.extent, f.inPort, f.frameLen = *e, p.InPort.Get(), copy(f.frame[:], p.Buf.Bytes())
	f.next, *place = *place, f
	s.held++
	counters.Accepted++
	a.pieces++
	if a.received += e.length; !e.more {
		a.total = e.end()
	}
	if a.received != a.total {
		return Held, nil
	}
	counters.Completed += uint64(a.pieces)
	return Tracked, s.detach(a)
}

type fitting uint8

const (
	fits fitting = iota
	repeats
	conflicts // which spoils the whole datagram (RFC 5722)
	exceeds
)

// place returns the link at which a fragment belongs.
func (a *assembly) place(e *extent) (**fragment, fitting) {
	link, reached := &a.first, 0
	for ; *link != nil && (*link).offset < e.offset; link = &(*link).next {
		reached = (*link).end()
	}
	switch next := *link; {
	case next != nil && next.offset == e.offset && next.length == e.length && next.more == e.more:
		return link, repeats
	case reached > e.offset, next != nil && (next.offset < e.end() || !e.more), a.total != 0 && e.end() > a.total:
		return link, conflicts
	case a.pieces == maxPieces:
		return link, exceeds
	}
	return link, fits
}

func (s *fragmentStore) newFragment() (f *fragment) {
	if f = s.freeFragments; f != nil {
		s.freeFragments = f.next
	} else if s.fresh.fragments < len(s.fragments) {
		f = &s.fragments[s.fresh.fragments]
		s.fresh.fragments++
		s.used.Store(true)
	}
	return f
}

// prepend moves a list of fragments to the front of another.
func prepend(to **fragment, list *fragment) {
	for list != nil {
		f := list
		list, f.next = f.next, *to
		*to = f
	}
}

// lacking returns the copy of a datagram that a fragment belongs to, if any, and
// how many copies have it already. Flows may send a datagram through one zone
// several times. The copies of each fragment then come in the same order, so each
// goes to the oldest that lacks it, and to one from its own port before any other.
func (s *fragmentStore) lacking(id *datagramID, hash uint32, e *extent, inPort uint32) (best *assembly, copies int) {
	for a := s.chains[hash%assemblyChains]; a != nil; a = a.chain { // newest first
		if a.datagramID != *id {
			continue
		}
		if _, fit := a.place(e); fit == repeats {
			copies++
		} else if best == nil || a.first.inPort == inPort || best.first.inPort != inPort {
			best = a
		}
	}
	return best, copies
}

func (s *fragmentStore) newAssembly(id *datagramID, hash uint32, now tick) *assembly {
	chain := &s.chains[hash%assemblyChains]
	a := s.freeAssembly
	if a != nil {
		s.freeAssembly = a.chain
	} else {
		a = &s.assemblies[s.fresh.assemblies]
		s.fresh.assemblies++
	}
	*a = assembly{datagramID: *id, chain: *chain, older: s.last, hash: hash, started: now}
	if s.last != nil {
		s.last.newer = a
	} else {
		s.oldest = a
	}
	*chain, s.last = a, a
	return a
}

// detach forgets an assembly, and returns its fragments.
func (s *fragmentStore) detach(a *assembly) *fragment {
	link := &s.chains[a.hash%assemblyChains]
	for *link != a {
		link = &(*link).chain
	}
	*link = a.chain
	if a.older != nil {
		a.older.newer = a.newer
	} else {
		s.oldest = a.newer
	}
	if a.newer != nil {
		a.newer.older = a.older
	} else {
		s.last = a.older
	}
	a.chain, s.freeAssembly = s.freeAssembly, a
	s.held -= a.pieces
	return a.first
}

// abandon gives a datagram up, and returns the number of its fragments.
func (s *fragmentStore) abandon(a *assembly) uint64 {
	prepend(&s.lost, s.detach(a))
	return uint64(a.pieces)
}

// unlock first notes when ReapFragments will next have work.
func (s *fragmentStore) unlock(now tick) {
	switch {
	case s.lost != nil:
		s.deadline.Store(uint64(now) + 1)
	case s.oldest != nil:
		s.deadline.Store(uint64(s.oldest.started+fragmentTicks) + 1)
	default:
		s.deadline.Store(0)
	}
	s.lock.Unlock()
}

func (s *fragmentStore) due(now tick) bool {
	deadline := s.deadline.Load()
	return deadline != 0 && now.since(tick(deadline-1)) >= 0
}

// overdue returns the store that has something to give up, if any: the worker's
// own, or that of the PMDs once none is left.
func (w *Worker) overdue() *fragmentStore {
	t := w.table
	switch now := tick(t.now.Load()); {
	case w.fragments.due(now):
		return w.fragments
	case t.pinned.Load() == 0 && t.pinnedFragments.due(now):
		return &t.pinnedFragments
	}
	return nil
}

// ReapDue reports whether ReapFragments has work.
func (w *Worker) ReapDue() bool { return w.overdue() != nil }

// ReapFragments discards some fragments whose datagrams have timed out or were
// given up, and returns the input port of each, in the room that the caller gives.
func (w *Worker) ReapFragments(room []uint32) []uint32 {
	s, now, ports := w.overdue(), tick(w.table.now.Load()), room[:0]
	if s == nil {
		return ports
	}
	s.lock.Lock()
	for len(ports) < len(room) {
		if s.lost == nil {
			if s.oldest == nil || now.since(s.oldest.started) < fragmentTicks {
				break
			}
			counters := &s.counters[family(s.oldest.class)]
			counters.Expired += s.abandon(s.oldest)
			continue
		}
		f := s.lost
		s.lost, f.next, s.freeFragments = f.next, s.freeFragments, f
		ports = append(ports, f.inPort)
	}
	s.unlock(now)
	return ports
}
