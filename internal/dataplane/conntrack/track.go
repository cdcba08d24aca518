package conntrack

import (
	"encoding/binary"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// visit is one packet's way through the tracker, for any packet. settled.go has a
// short cut for the commonest.
type visit struct {
	*Table
	worker  *Worker
	request *Request
	key     *flow.Key
	now     tick

	datagram
	buffer *packet.Buffer // nil for a datagram that was reassembled
	quoted datagram       // by a complaint
	tuple  tuple          // for a complaint, the reverse of the quoted packet's
	role   role

	slot      slot
	direction direction
	// The packet has been translated by this connection, and is here again.
	again bool
}

// track sets the conntrack fields of the key. It returns Tracked, or why the packet must be dropped.
func (v *visit) track(ip []byte, ipv6 bool) Fate {
	if !v.read(ip, ipv6) {
		return v.invalid()
	}
	for {
		v.lookUp()
		if v.slot != 0 {
			switch v.follow() {
			case rejected:
				return v.invalid()
			case reopened:
				v.evict(v.slot)
			default:
				return v.finish()
			}
		}
		if !v.mayOpen() {
			return v.invalid()
		}
		if !v.request.Commit {
			v.reportUncommitted()
			return Tracked
		}
		switch v.commit() {
		case committed:
			return v.finish()
		case refused:
			return Full
		case clashed:
			return Clashed
		case misconfigured:
			return v.invalid()
		case overtaken:
		}
	}
}

// read parses and verifies the packet.
func (v *visit) read(ip []byte, ipv6 bool) bool {
	if !v.parse(ip, v.request.Zone, ipv6) || !v.wellFormed() {
		return false
	}
	if (v.buffer == nil || !verified(v.buffer, v.key)) && !v.intact() {
		return false
	}
	if v.role = v.readTuple(&v.tuple); v.role != complaint {
		return v.role != untrackable && v.sensible()
	}
	var about tuple
	if !v.quoted.parse(v.segment[packet.ICMPLen:], v.request.Zone, ipv6) {
		return false
	}
	r := v.quoted.readTuple(&about)
	// An error goes to the sender of the packet that it quotes.
	valid := r != untrackable && r != complaint && about.addr[src] == v.tuple.addr[dst]
	v.tuple = about.reversed()
	return valid
}

// sensible reports whether a header could be right in any state of its connection.
func (v *visit) sensible() bool {
	switch v.class.proto() {
	case packet.ProtoTCP:
		return tcpSegment(v.segment).sensible()
	case packet.ProtoSCTP:
		return sctpSegment(v.segment).chunk() != chunkInit || sctpSegment(v.segment).tag() == 0
	}
	return true
}

func (v *visit) lookUp() {
	v.again = false
	if v.key.CTState.Get()&translated != 0 && v.key.CTZone.Get() == v.request.Zone {
		back := v.tuple.reversed()
		if s, d := v.findLive(&back, v.now); s != 0 {
			v.slot, v.direction, v.again = s, d.other(), true
			return
		}
	}
	v.slot, v.direction = v.findLive(&v.tuple, v.now)
}

// mayOpen reports whether the packet can be the first of a connection.
func (v *visit) mayOpen() bool {
	if v.class.proto() == packet.ProtoTCP {
		return tcpSegment(v.segment).control() != tcpSYN|tcpACK
	}
	return v.role == either || v.role == query
}

// follow moves an existing connection on by the packet.
func (v *visit) follow() outcome {
	c, r := &v.connections[v.slot], v.request
	result := accepted
	switch {
	case v.role == complaint:
	case r.Commit && r.Force && v.direction == reply:
		return reopened
	case v.role == query && v.direction == reply, v.role == answer && v.direction == original:
		return rejected
	case !v.again:
		if result = v.step(c); result != accepted {
			return result
		}
		if c.seen != v.now {
			c.seen = v.now
		}
	}
	if wantsHelper := v.helper() != 0 && c.status.helper() == 0; wantsHelper || !c.bears(r) {
		c.guard.lock()
		c.annotate(r)
		if wantsHelper {
			c.status = c.status.withHelper(v.helper())
		}
		c.guard.unlock()
	}
	return result
}

// step runs the state machine of the packet's protocol.
func (v *visit) step(c *connection) outcome {
	proto, before := v.class.proto(), c.status
	if proto == packet.ProtoSCTP {
		return v.stepSCTP(c)
	}
	if proto != packet.ProtoTCP {
		if v.nextStatus(before) != before {
			c.guard.lock()
			c.status = v.nextStatus(c.status)
			c.guard.unlock()
		}
		return accepted
	}
	s, segment, check := &v.streams[v.slot], tcpSegment(v.segment), v.checkSequence.Load()
	if before&settledBoth != 0 && segment.control() == tcpACK {
		if s.carry(segment, v.direction, check) {
			return accepted
		}
		return rejected
	}
	c.guard.lock()
	result := s.update(segment, v.direction, check)
	if result == accepted {
		status, timeout := c.status, s.timeout()
		if v.direction == reply {
			status = status.withAnswer()
		}
		settled := unsettled
		if timeout == TCPEstablished {
			settled = settledBoth
		}
		c.status = status.withTimeout(timeout, settled)
	}
	c.guard.unlock()
	return result
}

// nextStatus is the state machine of every protocol but TCP and SCTP.
func (v *visit) nextStatus(s status) status {
	if v.direction == reply {
		s = s.withAnswer()
	}
	switch {
	case v.class.isICMP() && s.answered():
		return s.withTimeout(ICMPReply, unsettled)
	case v.class.isICMP():
		return s
	case s.answered():
		return s.withTimeout(UDPMultiple, settledBoth)
	}
	return s.withTimeout(UDPSingle, settledOriginal)
}

// finish translates a packet that has a connection, and describes that in the key.
func (v *visit) finish() Fate {
	c := &v.connections[v.slot]
	status := c.status
	state := status.state(v.direction)
	if v.role == complaint {
		state = state&^(flow.CTNew|flow.CTEstablished) | flow.CTRelated
	}
	untranslated := state&translated != 0 && v.request.NAT.Mode == NoNAT && !v.again
	if untranslated {
		state &^= translated
	}
	// A helper reads a packet once, on the visit that translates it.
	if status.helper() != 0 && v.role != complaint && !v.again && !untranslated && !v.help(status.helper()) {
		return v.invalid()
	}
	if state&translated != 0 && !v.again {
		v.translate()
	}
	v.report(state, c, v.slot)
	return Tracked
}

func (v *visit) invalid() Fate {
	markInvalid(v.key, v.request.Zone)
	return Tracked
}

func markInvalid(k *flow.Key, zone uint16) {
	k.ClearConntrack()
	k.CTState.Set(flow.CTTracked | flow.CTInvalid)
	k.CTZone.Set(zone)
}

// reportUncommitted describes a packet that has no connection, though one may be expected.
func (v *visit) reportUncommitted() {
	if s := v.findExpectation(); s != 0 {
		v.report(flow.CTTracked|flow.CTNew|flow.CTRelated, &v.connections[s], s)
		return
	}
	describe(v.key, flow.CTTracked|flow.CTNew, 0, [2]uint64{}, &v.tuple)
}

// report describes a connection in the key. A related one shows its parent's tuple.
func (v *visit) report(state uint8, c *connection, s slot) {
	if c.parent != 0 {
		s = c.parent
	}
	var first tuple
	v.loadTuple(&first, s, original, v.tuple.class)
	mark, label := c.annotations()
	describe(v.key, state, mark, label, &first)
}

func describe(k *flow.Key, state uint8, mark uint32, label [2]uint64, first *tuple) {
	words := k.Words()
	words[flow.WordCT] = stateWord(state, first.class.zone(), mark)
	words[flow.WordCTLabel], words[flow.WordCTLabel+1] = label[0], label[1]
	ports := first.wirePorts()
	if first.class.isICMP() {
		kind := uint32(first.port[dst])
		ports = kind&0xff00 | kind<<24 // the type and the code, each as a port
	}
	words[flow.WordCTTuple] = uint64(first.class.proto()) | uint64(ports)<<32
	if first.class.ipv6() {
		k.CTIPv6Src, k.CTIPv6Dst = first.addr[src], first.addr[dst]
	} else {
		words[flow.WordCTTuple+1] = uint64(binary.LittleEndian.Uint32(first.addr[src][:])) |
			uint64(binary.LittleEndian.Uint32(first.addr[dst][:]))<<32
	}
}
