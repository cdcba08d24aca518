package conntrack

import "github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"

// commitment is how an attempt to create a connection ends.
type commitment uint8

const (
	committed     commitment = iota
	refused                  // a limit is reached
	clashed                  // its replies could not be told from another connection's
	misconfigured            // the NAT range is of the other address family
	overtaken                // another worker created it first
)

// commit creates the packet's connection.
func (v *visit) commit() commitment {
	v.writer.lock()
	result := v.create()
	v.writer.unlock()
	return result
}

func (v *visit) create() commitment {
	if v.occupant(&v.tuple, v.now) != 0 {
		return overtaken
	}
	if !v.admit(v.request.Zone) {
		return refused
	}
	back, expectation := v.tuple.reversed(), v.findExpectation()
	if result := v.chooseReply(&back, expectation); result != committed {
		return result
	}
	s := v.allocate()
	if s == 0 {
		v.counters.TableFull++
		return refused
	}
	c := &v.connections[s]
	v.storeTuple(s, original, &v.tuple)
	v.storeTuple(s, reply, &back)
	c.seen = v.now
	c.status = (unanswered | translation(&v.tuple, &back)).withHelper(v.helper()).withTimeout(v.open(s), unsettled)
	if expectation != 0 {
		v.inherit(c, expectation)
	}
	c.annotate(v.request)
	v.publish(s, v.class)
	v.slot, v.direction, v.again = s, original, false
	return committed
}

// open starts the state machine of the packet's protocol.
func (v *visit) open(s slot) Timeout {
	switch {
	case v.class.proto() == packet.ProtoTCP:
		v.streams[s].open(v.segment)
		return v.streams[s].timeout()
	case v.class.proto() == packet.ProtoSCTP:
		*v.association(s) = association{}
		v.association(s).admit(v.segment, original, false)
		return sctpOpening
	case v.class.isICMP():
		return ICMPFirst
	}
	return UDPFirst
}

// chooseReply settles the tuple that replies will have, which starts as the packet's reverse.
func (v *visit) chooseReply(back *tuple, expectation slot) commitment {
	nat := &v.request.NAT
	switch {
	case expectation != 0 && nat.Mode != NoNAT && v.connections[expectation].status&translated != 0:
		port := back.port[dst]
		v.loadTuple(back, expectation, reply, v.class)
		if back.port[dst] = port; v.unused(back) || v.varyPort(back, dst) {
			return committed
		}
	case nat.Mode == NATSource || nat.Mode == NATDestination:
		if nat.AddrMin != (address{}) && nat.IPv6 != v.class.ipv6() {
			return misconfigured
		}
		if v.chooseFromRange(back, nat) {
			return committed
		}
	case v.unused(back):
		return committed
	default:
		v.counters.Clashes++
		return clashed
	}
	v.counters.NATFull++
	return refused
}

func (v *visit) unused(back *tuple) bool { return v.occupant(back, v.now) == 0 }
