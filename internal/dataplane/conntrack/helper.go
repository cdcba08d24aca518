package conntrack

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

func (h Helper) String() string {
	switch h {
	case FTP:
		return "ftp"
	case TFTP:
		return "tftp"
	}
	return ""
}

func (h Helper) suits(of class) bool {
	return h == FTP && of.proto() == packet.ProtoTCP || h == TFTP && of.proto() == packet.ProtoUDP
}

// helper returns the helper that the request asks for, if it suits the packet.
func (v *visit) helper() Helper {
	return when(v.request.Commit && v.request.Helper.suits(v.class), v.request.Helper)
}

// help reads the payload for announcements, and reports false if it needs a
// change that cannot be made.
func (v *visit) help(h Helper) bool {
	if h == FTP {
		return v.helpFTP()
	}
	const readRequest, writeRequest = 1, 2
	if payload := v.segment[packet.UDPLen:]; v.direction == original && len(payload) >= 2 {
		// The server answers a request from a port of its choice.
		if opcode := binary.BigEndian.Uint16(payload); opcode == readRequest || opcode == writeRequest {
			var back tuple
			v.loadTuple(&back, v.slot, reply, v.class)
			v.expect(back.port[dst], v.tuple.port[src])
		}
	}
	return true
}

// An expectation is a record of classExpected. Its original tuple is that of the
// awaited packet, and its reply tuple holds the translation; the port that the
// peer will choose is zero in both.

// findExpectation returns the expectation that the packet fulfils, or zero.
func (v *visit) findExpectation() slot {
	if v.expectations.Load() == 0 {
		return 0
	}
	key := v.tuple
	key.port[src], key.class = 0, key.class|classExpected
	if s, d := v.findLive(&key, v.now); d == original {
		return s
	}
	return 0
}

// expect awaits a connection from the packet's receiver to its sender, who
// listens on port and is seen there on the public one. It returns zero if
// another connection awaits the same.
func (v *visit) expect(public, port uint16) slot {
	var awaitedTuple, back tuple
	v.loadTuple(&awaitedTuple, v.slot, v.direction.other(), v.class|classExpected)
	v.loadTuple(&back, v.slot, v.direction, v.class|classExpected)
	awaitedTuple.port, back.port = [2]uint16{0, public}, [2]uint16{port, 0}
	if s, _ := v.worker.occupant(&awaitedTuple, v.now); s != 0 && !v.cancelExpectation(s) {
		return 0
	}
	s := v.worker.allocate()
	if s == 0 {
		return 0
	}
	c, announcer := &v.connections[s], &v.connections[v.slot]
	v.loadTuple(&v.parents[s].tuple, v.slot, original, v.class)
	v.storeTuple(s, original, &awaitedTuple)
	v.storeTuple(s, reply, &back)
	c.seen, c.status = v.now, (related|translation(&awaitedTuple, &back)).withTimeout(awaited, unsettled)
	c.mark, c.label = announcer.mark, announcer.label
	v.expectations.Add(1)
	if v.worker.add(s, awaitedTuple.class, 0, v.now) != committed {
		v.expectations.Add(-1)
		return 0
	}
	return s
}

// cancelExpectation reports whether a slot holds an expectation that the packet's connection made, and then removes it.
func (v *visit) cancelExpectation(s slot) bool {
	var own tuple
	v.loadTuple(&own, v.slot, original, v.class)
	if v.connections[s].class() != v.class|classExpected || v.parents[s].tuple != own {
		return false
	}
	v.worker.remove(s, v.class|classExpected)
	return true
}

// inherit makes a new connection the one that an expectation awaited.
func (v *visit) inherit(s, expectation slot) {
	c, e := &v.connections[s], &v.connections[expectation]
	v.parents[s], c.mark, c.label = v.parents[expectation], e.mark, e.label
	c.status |= related
}

// shift records how much a helper has lengthened one direction of a TCP stream.
type shift struct {
	at            uint32 // the sequence number of the last segment that it changed
	before, since int32  // what to add up to that segment, and behind it
}

func (s *shift) apply(seq uint32) uint32 {
	if after(seq, s.at) {
		return seq + uint32(s.since)
	}
	return seq + uint32(s.before)
}

// undo maps an acknowledgement back to the numbers that the sender knows.
func (s *shift) undo(ack uint32) uint32 {
	if after(ack-uint32(s.before), s.at) {
		return ack - uint32(s.since)
	}
	return ack - uint32(s.before)
}

// grow records that the segment at seq changed length. A retransmission counts once.
// After each of its stores, undo is still right for all that was sent before.
func (s *shift) grow(seq uint32, by int) {
	if *s == (shift{}) || after(seq, s.at) {
		atomic.StoreInt32(&s.before, s.since)
		atomic.StoreUint32(&s.at, seq)
		atomic.StoreInt32(&s.since, s.since+int32(by))
	}
}

// renumber applies the shifts to a segment, and reports whether there are any.
// A SYN belongs to a new stream.
func (s *stream) renumber(segment tcpSegment, d direction) bool {
	if s.shifts == [2]shift{} || segment.control() == tcpSYN {
		return false
	}
	binary.BigEndian.PutUint32(segment[4:], s.shifts[d].apply(segment.seq()))
	if segment.control()&tcpACK != 0 {
		back := &s.shifts[d.other()]
		binary.BigEndian.PutUint32(segment[8:], back.undo(segment.ack()))
		for edges := segment.option(optionSACK); len(edges) >= 4; edges = edges[4:] {
			binary.BigEndian.PutUint32(edges, back.undo(binary.BigEndian.Uint32(edges)))
		}
	}
	return true
}
