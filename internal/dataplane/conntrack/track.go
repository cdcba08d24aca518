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
	buffer   *packet.Buffer // nil for a datagram that was reassembled
	screened bool           // it is plain IPv4 TCP or UDP, and its checksums are right
	guess    slot           // at its connection, if it is screened
	quoted   datagram       // by a complaint
	tuple    tuple          // for a complaint, the reverse of the quoted packet's
	role     role

	slot      slot
	direction direction
	// The packet has been translated by this connection, and is here again.
	again bool
	// foreseeing takes any tuple to be unused, and looks none up.
	foreseeing bool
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
				v.worker.remove(v.slot, v.tuple.class)
			case contested:
				v.reportUncommitted()
				return Tracked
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
	if !v.screened && (v.buffer == nil || !verified(v.buffer, v.key)) && !v.intact() {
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
	if c := &v.connections[v.guess]; v.screened && c.class() == v.class {
		addrs, ports := v.key.Words()[flow.WordIPv4], uint32(v.key.Words()[flow.WordL4])
		d := when(c.addrs[original] != addrs, reply)
		if c.addrs[d&1] == addrs && c.ports[d&1] == ports && !v.timedOut(c, v.class.zone(), v.now) {
			v.slot, v.direction = v.guess, d
			return
		}
	}
	if v.key.CTState.Get()&translated != 0 && v.key.CTZone.Get() == v.request.Zone {
		back := v.tuple.reversed()
		if s, d := v.worker.occupant(&back, v.now); s != 0 {
			v.slot, v.direction, v.again = s, d.other(), true
			return
		}
	}
	v.slot, v.direction = v.worker.occupant(&v.tuple, v.now)
}

// mayOpen reports whether the packet can be the first of a connection.
func (v *visit) mayOpen() bool {
	if v.class.proto() == packet.ProtoTCP {
		return tcpSegment(v.segment).control() != tcpSYN|tcpACK
	}
	return v.role == either || v.role == query
}

// outcome is what a packet means for its connection.
type outcome uint8

const (
	accepted outcome = iota
	retried          // it passes, but only an answer would show that the connection lives
	ignored          // it passes, and changes nothing
	rejected
	reopened  // it starts a new connection with the same tuple
	contested // it would start one the other way, which ends this one only if it is committed
)

// follow moves an existing connection on by the packet.
func (v *visit) follow() outcome {
	c, r := &v.connections[v.slot], v.request
	switch {
	case v.role == complaint:
	case r.Commit && r.Force && v.direction == reply:
		return reopened
	case v.role == query && v.direction == reply, v.role == answer && v.direction == original:
		return rejected
	case !v.again:
		switch result := v.step(c); {
		case result == contested && c.status&translated != 0:
			return rejected
		case result == contested && r.Commit:
			return reopened
		case result > retried:
			return result
		}
	}
	if h := v.helper(); h != 0 && c.status.helper() == 0 || !c.bears(r) {
		c.annotate(r)
		for old := c.loadStatus(); h != 0 && old.helper() == 0; old = c.loadStatus() {
			c.swapStatus(old, old.withHelper(h))
		}
		v.worker.storeAgain(v.slot, v.tuple.class)
	}
	return accepted
}

// step runs the state machine of the packet's protocol, and notes the time.
func (v *visit) step(c *connection) outcome {
	for {
		before := c.loadStatus()
		next, result := before, accepted
		if v.direction == reply {
			next = next.withAnswer()
		}
		switch {
		case v.class.isTCP():
			next, result = v.stepTCP(next)
		case v.class.isSCTP():
			next, result = v.stepSCTP(next)
		default:
			next = v.nextStatus(next)
		}
		if result > retried {
			return result
		}
		// The time goes first, lest the keeper apply a shorter timeout to the old one.
		if c.seen != v.now && (next.timeout() != before.timeout() || result == accepted && !next.onTrial()) {
			v.touch(v.slot, v.now)
		}
		if !c.swapStatus(before, next) {
			continue
		}
		if next != before {
			v.storeState(v.slot, v.class)
		}
		return result
	}
}

func (v *visit) stepTCP(s status) (status, outcome) {
	conversation, segment, check := conversation{&v.streams[v.slot], s.phase()}, tcpSegment(v.segment), v.checkSequence.Load()
	if s&settledBoth != 0 && segment.control() == tcpACK && conversation.carry(segment, v.direction, check) {
		return s, accepted
	}
	shifted := s.helper() == FTP && conversation.shifts != [2]shift{}
	result := conversation.update(segment, v.direction, check)
	if shifted && conversation.shifts == [2]shift{} {
		v.worker.storeAgain(v.slot, v.class)
	}
	return s.withTCP(conversation.phase), result
}

// nextStatus is the state machine of every protocol but TCP and SCTP.
func (v *visit) nextStatus(s status) status {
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
	var first tuple
	if c.status&related != 0 {
		first = v.parents[s].tuple
	} else {
		v.loadTuple(&first, s, original, v.tuple.class)
	}
	describe(v.key, state, c.mark, c.label, &first)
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
