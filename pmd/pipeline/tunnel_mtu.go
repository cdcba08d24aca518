package pipeline

import (
	"math/bits"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// This file is about tunnels' packets that do not fit a link: those that come in fragments, and those that cannot leave.

// reassembleTunnels runs an OpTunnelReassemble, and returns the number of packets that go on, which it leaves at the front.
func (p *Pipeline) reassembleTunnels(op *datapath.Op, group []*flow.Packet, state progress) (kept int) {
	for _, pkt := range group {
		fate, fragments, whole := conntrack.Invalid, conntrack.Fragments{}, []byte(nil)
		if pkt.IsFragment() {
			fate, fragments, whole = p.tracking.worker.Gather(pkt)
		}
		switch fate {
		case conntrack.Invalid:
			group[kept] = pkt
			kept++
			continue
		case conntrack.Repeated:
			p.count(pkt, datapath.DropReassembly)
		case conntrack.Tracked:
			if whole == nil || !p.popWhole(datapath.Operand[datapath.ListenersOperand](op).All(), pkt, whole) {
				p.runOnFragments(op.Next(), pkt, &fragments, state)
			}
		}
		p.tracking.worker.Release(fragments)
		p.free(pkt.Buf)
	}
	return kept
}

// popWhole takes a reassembled packet out of its tunnel, with the metadata of its last fragment. It reports false if it is in none.
func (p *Pipeline) popWhole(listeners []datapath.Listener, last *flow.Packet, whole []byte) bool {
	link := last.Buf.Bytes()[:last.Buf.Layers.L3]
	b := p.io.Alloc(len(link) + len(whole))
	if b == nil {
		return false
	}
	copy(b.Bytes()[copy(b.Bytes(), link):], whole)
	defer func(used int) { p.used = used }(p.used)
	pkt := p.twin(last, b)
	if pkt == nil {
		return true
	}
	group := [1]*flow.Packet{pkt}
	flow.Parse(group[:], p.VLANs)
	i := slices.IndexFunc(listeners, func(l datapath.Listener) bool {
		if !l.Type.OverUDP() {
			return pkt.IPProto == packet.ProtoGRE
		}
		return pkt.IPProto == packet.ProtoUDP && pkt.L4Dst.Get() == l.Port
	})
	if i < 0 {
		p.free(b)
		return false
	}
	p.recirculate(p.popTunnel(listeners[i].Type, group[:]), uint32(datapath.TunnelPort), 0)
	return true
}

// In each answerGap a worker answers a pair of hosts once, and at most answerSlots pairs.
const (
	answerGap   = int64(100 * time.Millisecond)
	answerSlots = 256
)

// Answers are ICMP errors that wait for the end of a burst, each in the tunnel that its sender used.
type Answers struct {
	count  int
	frames [16]*packet.Buffer
	kinds  [16]flow.TunnelType

	period int64
	told   [answerSlots / 64]uint64 // in that period, by a hash that differs in the next
}

// Tell has the sender of the packet in a tunnel told that the outer packet exceeds an MTU.
// IO.Send may call it. The frame stays the caller's.
func (a *Answers) Tell(p *Pipeline, b *packet.Buffer, mtu int) {
	o, ok := b.FindOversize(mtu)
	if !ok || a.count == len(a.frames) {
		return
	}
	if period := p.now / answerGap; period != a.period {
		a.period, a.told = period, [len(a.told)]uint64{}
	}
	slot := flow.Mix(uint64(o.Parties())^saltA, uint64(a.period)^saltB) * saltC >> (64 - bits.TrailingZeros(answerSlots))
	if a.told[slot/64]>>(slot%64)&1 != 0 {
		return
	}
	answer := p.io.Alloc(packet.LongestAnswer)
	if answer == nil {
		return
	}
	answer.SetLen(len(o.AppendAnswer(answer.Bytes()[:0])))
	kind := flow.VXLAN
	if o.GRE {
		kind = flow.GRE
	} else if o.Geneve {
		kind = flow.Geneve
	}
	a.told[slot/64] |= 1 << (slot % 64)
	packet.Store(&a.frames[a.count], answer)
	a.kinds[a.count] = kind
	a.count++
}

// Wait reports whether Send has anything to do.
func (a *Answers) Wait() bool { return a.count > 0 }

// Send lets the ICMP errors arrive by their tunnels. It is called between bursts.
func (a *Answers) Send(p *Pipeline) {
	for ; a.count > 0; p.flush() {
		a.count--
		p.shared.Counters.Injected++
		group := p.popTunnel(a.kinds[a.count], p.admit(datapath.TunnelPort, a.frames[a.count:][:1]))
		for _, pkt := range group {
			pkt.TunFlags[1] |= flow.TunReturned
		}
		p.recirculate(group, uint32(datapath.TunnelPort), 0)
	}
}
