package conntrack

import (
	"encoding/binary"
	"hash/crc32"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
)

// Format 1 of the store. It must never change: a later format gets another magic
// line and types of its own, and these stay to read this one. Numbers are
// little-endian; addresses, ports and labels are in network order. Each checksum
// is a CRC-32C.
//
// The file is a header, two areas for the settings, and any number of segments.
// It is sparse: a part of a segment that no connection needs takes no memory.
const (
	storeMagic = "dpdkswitchd connections 1\n"

	settingsAt   = 1 << 16
	settingsRoom = 1 << 24 // for each of two copies
	segmentsAt   = settingsAt + 2*settingsRoom
	segmentSlots = 1 << 12
)

type storedHeader struct {
	magic    [32]byte
	counters [6]uint64 // see Counters.list
	check    uint32    // of the counters
}

// settingsHeader is followed by the JSON of a storedSettings. The intact copy with the higher serial counts.
type settingsHeader struct {
	check  uint32 // of the rest, and the JSON
	length uint32
	serial uint64
}

// segment holds each part of its connections in an array of its own.
type segment struct {
	states [segmentSlots]stateCell
	// When each last had a valid packet, in seconds of CLOCK_MONOTONIC.
	seconds   [segmentSlots]uint32
	records   [segmentSlots]record
	windows   [segmentSlots]storedWindows
	addresses [segmentSlots][2][2][16]byte // for IPv6: by direction, then source and destination
	annexes   [segmentSlots]annex
}

// stateCell is zero for a free slot. Else its low half is a storedState, and its high half
// is the digest of the connection's image, XOR that state times stateFactor. It is
// written last, in one store. So a crash leaves each connection whole or detectably
// not, and a change of state, the commonest, cannot be caught halfway.
type stateCell uint64

const stateFactor = 0x9e3779b1

func cellOf(state storedState, digest uint32) stateCell {
	return stateCell(digest^uint32(state)*stateFactor)<<32 | stateCell(state)
}

func (c stateCell) state() storedState { return storedState(c) }
func (c stateCell) digest() uint32     { return uint32(c>>32) ^ uint32(c)*stateFactor }

// storedState is what changes as a connection goes on.
type storedState uint32

const (
	storedPresent    storedState = 1 << 0
	storedAnswered   storedState = 1 << 1
	storedTranslated storedState = 1 << 2
	storedMidstream  storedState = 1 << 3
	storedCrossed    storedState = 1 << 4
	storedDoubted    storedState = 1 << 5

	storedHelperAt  = 6  // two bits: none, FTP, TFTP
	storedTimeoutAt = 8  // eight bits: the number of a Timeout
	storedEndsAt    = 16 // a byte for each end of TCP: three bits of TCPState, four of scale, and whether it offered one
)

// record is what every connection has.
type record struct {
	flags recordFlags
	proto uint8
	zone  uint16
	mark  uint32
	label [16]byte
	// By direction, then source and destination. An ICMP query has its identifier as
	// the asker's port, and the request's type and code as the other's.
	ports [2][2][2]byte
	addrs [2][2][4]byte // for IPv4
}

type recordFlags uint8

const (
	recordIPv6     recordFlags = 1 << 0
	recordExpected recordFlags = 1 << 1 // by a helper; it is no connection yet
	recordRelated  recordFlags = 1 << 2 // it was
	recordAnnex    recordFlags = 1 << 3
)

// annex is for connections that have to do with a helper, and for SCTP.
type annex struct {
	// The original tuple of the parent. IPv4 uses the first four bytes of an address.
	parentAddrs [2][16]byte
	parentPorts [2][2]byte
	// By direction. For FTP: the last sequence number that was changed, and the shifts up
	// to it and behind it. For SCTP: the tag, and the first and the latest that were offered.
	numbers [2][3]uint32
	_       uint32
}

// storedWindows are those of a TCP connection at rest. They hold only while second is still its last.
type storedWindows struct {
	check  uint32 // of the rest, begun with the connection's digest
	second uint32
	ends   [2][3]uint32 // behind the last byte sent, behind the last that it grants, and its largest window
}

// image is a connection's parts, as the store has them.
type image struct {
	record
	addresses [2][2][16]byte
	annex     annex
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// digest is the checksum of the parts that an image has, begun with the number of its slot.
func (m *image) digest(s slot) uint32 {
	sum := crc32.Update(uint32(s), castagnoli, offheap.Bytes(&m.record))
	if m.flags&recordIPv6 != 0 {
		sum = crc32.Update(sum, castagnoli, offheap.Bytes(&m.addresses))
	}
	if m.flags&recordAnnex != 0 {
		sum = crc32.Update(sum, castagnoli, offheap.Bytes(&m.annex))
	}
	return sum
}

func (w *storedWindows) sum(digest uint32) uint32 {
	return crc32.Update(digest, castagnoli, offheap.Bytes(w)[unsafe.Sizeof(w.check):])
}

// stateOf returns the state of the connection in a slot.
func (t *Table) stateOf(s slot, of class) storedState {
	status := t.connections[s].loadStatus()
	state := storedPresent | storedState(status.helper())<<storedHelperAt | storedState(status.timeout())<<storedTimeoutAt |
		when(status.answered(), storedAnswered) | when(status&translated != 0, storedTranslated)
	if !of.isTCP() {
		return state
	}
	phase := status.phase()
	for d := range t.streams[s].senders {
		from := &t.streams[s].senders[d]
		state |= (storedState(phase.state(direction(d))) | storedState(from.scale)<<3 | when[storedState](from.offered, 1<<7)) << (storedEndsAt + 8*d)
	}
	return state | when(phase.is(midstream), storedMidstream) | when(phase.is(crossed), storedCrossed) |
		when(phase.is(doubted), storedDoubted)
}

func when[T ~uint8 | ~uint32 | ~uint64](set bool, flag T) T {
	if set {
		return flag
	}
	return 0
}

// encode fills in the parts that the connection in a slot has.
func (t *Table) encode(m *image, s slot, of class) {
	c := &t.connections[s]
	status := c.loadStatus()
	m.proto, m.zone, m.mark = of.proto(), of.zone(), c.mark
	m.flags = when(of.ipv6(), recordIPv6) | when(of.expected(), recordExpected) | when(status&related != 0, recordRelated) |
		when(partsOf(of, status).has(partAnnex), recordAnnex)
	for d := range 2 {
		binary.LittleEndian.PutUint64(m.label[8*d:], c.label[d])
		binary.LittleEndian.PutUint32(offheap.Bytes(&m.ports[d]), c.ports[d])
		binary.LittleEndian.PutUint64(offheap.Bytes(&m.addrs[d]), when(!of.ipv6(), c.addrs[d]))
	}
	if of.ipv6() {
		m.addresses = t.addresses6[s]
	}
	if m.flags&recordAnnex == 0 {
		return
	}
	m.annex = annex{}
	if m.flags&(recordExpected|recordRelated) != 0 {
		m.annex.parentAddrs = t.parents[s].addr
		binary.LittleEndian.PutUint32(offheap.Bytes(&m.annex.parentPorts), t.parents[s].wirePorts())
	}
	for d := range m.annex.numbers {
		if of.isTCP() {
			shift := &t.streams[s].shifts[d]
			m.annex.numbers[d] = [3]uint32{shift.at, uint32(shift.before), uint32(shift.since)}
		} else if of.isSCTP() {
			a := t.association(s)
			m.annex.numbers[d] = [3]uint32{a.tags[d], a.offered[d][0], a.offered[d][1]}
		}
	}
}

// decode fills a slot but for its class, which it returns, and its time. It returns zero if the state is impossible.
func (t *Table) decode(s slot, m *image, state storedState) class {
	of := classOf(m.zone, m.proto, m.flags&recordIPv6 != 0) | when(m.flags&recordExpected != 0, classExpected)
	helper, timeout := Helper(state>>storedHelperAt&3), Timeout(state>>storedTimeoutAt)
	if state&storedPresent == 0 || timeout >= NumTimeouts || helper != 0 && !helper.suits(of) {
		return 0
	}
	c := &t.connections[s]
	*c = connection{mark: m.mark}
	var tuples [2]tuple
	for d := range tuples {
		c.label[d] = binary.LittleEndian.Uint64(m.label[8*d:])
		tuples[d].class = of
		tuples[d].setWirePorts(binary.LittleEndian.Uint32(offheap.Bytes(&m.ports[d])))
		if of.ipv6() {
			tuples[d].addr = m.addresses[d]
		} else {
			*(*[4]byte)(tuples[d].addr[src][:]), *(*[4]byte)(tuples[d].addr[dst][:]) = m.addrs[d][src], m.addrs[d][dst]
		}
		t.storeTuple(s, direction(d), &tuples[d])
	}
	status := (unanswered | translation(&tuples[original], &tuples[reply]) | when(m.flags&recordRelated != 0, related)).withHelper(helper)
	if state&storedAnswered != 0 {
		status = status.withAnswer()
	}
	if m.flags&recordAnnex == 0 {
		m.annex = annex{}
	}
	if m.flags&(recordExpected|recordRelated) != 0 {
		t.parents[s].tuple = tuple{addr: m.annex.parentAddrs, class: of &^ classExpected}
		t.parents[s].setWirePorts(binary.LittleEndian.Uint32(offheap.Bytes(&m.annex.parentPorts)))
	}
	switch {
	case of.isTCP():
		phase, possible := t.streams[s].decode(state, &m.annex)
		if status = status.withPhase(phase); !possible {
			return 0
		}
	case of.isSCTP():
		a := t.association(s)
		*a = association{}
		for d, numbers := range m.annex.numbers {
			a.tags[d], a.offered[d] = numbers[0], [2]uint32(numbers[1:])
		}
	}
	c.status = status.withTimeout(timeout, when(timeout == UDPMultiple, settledBoth)|when(timeout == UDPSingle, settledOriginal))
	return of
}

// decode leaves the windows to be learnt again.
func (s *stream) decode(state storedState, a *annex) (p phase, possible bool) {
	*s = stream{}
	p = unsure | when(state&storedMidstream != 0, midstream) | when(state&storedCrossed != 0, crossed) |
		when(state&storedDoubted != 0, doubted)
	for d, numbers := range a.numbers {
		end := uint8(state >> (storedEndsAt + 8*d))
		p, s.senders[d].scale, s.senders[d].offered = p.with(direction(d), TCPState(end&7)), min(end>>3&15, maxScale), end>>7 != 0
		s.shifts[d] = shift{at: numbers[0], before: int32(numbers[1]), since: int32(numbers[2])}
	}
	return p, max(p.state(original), p.state(reply)) <= Reset
}
