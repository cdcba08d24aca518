package conntrack

import (
	"encoding/binary"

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

// helper returns the helper that the request asks for, if it suits the packet.
func (v *visit) helper() Helper {
	h, proto := v.request.Helper, v.class.proto()
	if v.request.Commit && (h == FTP && proto == packet.ProtoTCP || h == TFTP && proto == packet.ProtoUDP) {
		return h
	}
	return 0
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
			v.writer.lock()
			v.expect(back.port[dst], v.tuple.port[src])
			v.writer.unlock()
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
// another connection awaits the same. The caller holds the writer's lock.
func (v *visit) expect(public, port uint16) slot {
	var awaitedTuple, back tuple
	v.loadTuple(&awaitedTuple, v.slot, v.direction.other(), v.class|classExpected)
	v.loadTuple(&back, v.slot, v.direction, v.class|classExpected)
	awaitedTuple.port, back.port = [2]uint16{0, public}, [2]uint16{port, 0}
	if s := v.occupant(&awaitedTuple, v.now); s != 0 {
		if !v.announced(s) {
			return 0
		}
		v.remove(s)
	}
	s := v.allocate()
	if s == 0 {
		return 0
	}
	c := &v.connections[s]
	if c.parent = v.copyTuple(v.slot); c.parent == 0 {
		v.slots.retire(s)
		return 0
	}
	v.storeTuple(s, original, &awaitedTuple)
	v.storeTuple(s, reply, &back)
	c.seen, c.status = v.now, translation(&awaitedTuple, &back).withTimeout(awaited, unsettled)
	c.mark, c.label = v.connections[v.slot].annotations()
	v.publish(s, awaitedTuple.class)
	return s
}

// announced reports whether a slot holds an expectation that the packet's connection made.
func (v *visit) announced(s slot) bool {
	if v.connections[s].class() != v.class|classExpected {
		return false
	}
	var parent, own tuple
	v.loadTuple(&parent, v.connections[s].parent, original, v.class)
	v.loadTuple(&own, v.slot, original, v.class)
	return parent == own
}

// copyTuple returns a new slot with the original tuple of another, or zero.
func (v *visit) copyTuple(from slot) slot {
	s := v.allocate()
	if s != 0 {
		var first tuple
		v.loadTuple(&first, from, original, v.class)
		v.storeTuple(s, original, &first)
	}
	return s
}

// inherit makes a new connection the one that an expectation awaited.
func (v *visit) inherit(c *connection, expectation slot) {
	e := &v.connections[expectation]
	c.parent, c.mark, c.label = v.copyTuple(e.parent), e.mark, e.label
	c.status |= related
	v.remove(expectation)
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
func (s *shift) grow(seq uint32, by int) {
	if *s == (shift{}) || after(seq, s.at) {
		*s = shift{at: seq, before: s.since, since: s.since + int32(by)}
	}
}

// renumber applies the shifts to a segment, and reports whether there are any.
func (s *stream) renumber(segment tcpSegment, d direction) bool {
	if s.shifts == [2]shift{} {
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
