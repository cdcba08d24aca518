package conntrack

// commitment is how an attempt to create a connection ends.
type commitment uint8

const (
	committed     commitment = iota
	refused                  // a limit is reached
	clashed                  // its replies could not be told from another connection's
	misconfigured            // the NAT range is of the other address family
	overtaken                // another worker took one of its tuples first
)

// commit creates the packet's connection.
func (v *visit) commit() commitment {
	if !v.worker.admit(v.request.Zone, v.now) {
		return refused
	}
	result := v.create()
	if result == committed {
		v.worker.counters.Created++
	} else {
		v.dismiss(v.request.Zone)
	}
	return result
}

func (v *visit) create() commitment {
	back, expectation := v.tuple.reversed(), v.findExpectation()
	if result := v.chooseReply(&back, expectation); result != committed {
		return result
	}
	s := v.worker.allocate()
	if s == 0 {
		v.worker.counters.TableFull++
		return refused
	}
	c := &v.connections[s]
	v.storeTuple(s, original, &v.tuple)
	v.storeTuple(s, reply, &back)
	c.seen, c.status = v.now, v.open(s, (unanswered|translation(&v.tuple, &back)).withHelper(v.helper()))
	if expectation != 0 {
		v.inherit(s, expectation)
	}
	c.annotate(v.request)
	v.slot, v.direction, v.again = s, original, false
	return v.worker.add(s, v.class, expectation, v.now)
}

// open starts the state machine of the packet's protocol.
func (v *visit) open(s slot, first status) status {
	switch {
	case v.class.isTCP():
		conversation := conversation{stream: &v.streams[s]}
		conversation.open(v.segment)
		return first.withTCP(conversation.phase)
	case v.class.isSCTP():
		*v.association(s) = association{}
		v.association(s).admit(v.segment, original, false)
		return first.withTimeout(sctpOpening, unsettled)
	case v.class.isICMP():
		return first.withTimeout(ICMPFirst, unsettled)
	}
	return first.withTimeout(UDPFirst, unsettled)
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
	case !v.unused(&v.tuple): // by another worker, since the packet was looked up
		return overtaken
	default:
		v.worker.counters.Clashes++
		return clashed
	}
	if !v.unused(&v.tuple) {
		return overtaken
	}
	v.worker.counters.NATFull++
	return refused
}

func (v *visit) unused(t *tuple) bool {
	if v.foreseeing {
		return true
	}
	s, _ := v.worker.occupant(t, v.now)
	return s == 0
}
