package conntrack

import (
	"math"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// untracked is the recirculation ID under which Gather keeps its datagrams. No packet has it.
const untracked = math.MaxUint32

// Gather is Reassemble for a datagram that is not to be tracked. If the fate is Tracked,
// it also returns the whole IP packet, unless that is too long. The packet is valid until the worker's next call.
func (w *Worker) Gather(p *flow.Packet) (_ Fate, _ Fragments, whole []byte) {
	id, e, ok := locateFragment(p, 0)
	if !ok {
		return Invalid, Fragments{}, nil
	}
	id.recircID = untracked
	fate, first := w.hold(p, &id, &e, tick(w.table.now.Load()))
	if fate != Tracked {
		return fate, Fragments{}, nil
	}
	whole, _ = join(w.whole, first, id.class.ipv6())
	for f := first; f != nil && whole != nil; f = f.next {
		keepCongestion(whole, f.frame[f.l3:f.data], id.class.ipv6())
	}
	return fate, Fragments{first, first}, whole
}

// keepCongestion marks a whole packet if one of its fragments has met congestion (RFC 3168, section 5.3).
func keepCongestion(whole, fragment []byte, ipv6 bool) {
	const ce4, ce6 = 0x03, 0x30 // in the second byte
	switch {
	case ipv6 && fragment[1]&ce6 == ce6:
		whole[1] |= ce6
	case !ipv6 && fragment[1]&ce4 == ce4:
		marked := [2]byte{whole[0], whole[1] | ce4}
		(*packet.IPv4)(whole).Checksum().Update(packet.Replace(whole[:2], marked[:]))
	}
}
