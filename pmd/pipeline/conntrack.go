package pipeline

import (
	"math/bits"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// tracking is a worker's share of the connection tracker.
type tracking struct {
	table    *conntrack.Table
	worker   *conntrack.Worker
	requests [packet.MaxBurst]*conntrack.Request // scratch
	borrow   func(zone uint16, pkt *flow.Packet) // set only in a Rehearsal, whose groups have one packet
}

// track runs an OpConntrack, and returns the number of packets that go on, which it leaves at the
// front, and whether they still have all the bytes. The fragments of a datagram that became whole run the following ops by themselves.
func (p *Pipeline) track(op *datapath.Op, group []*flow.Packet, state progress) (kept int, sameBytes bool) {
	requests := operandsOf[conntrack.Request](op, &state)
	if p.tracking.borrow != nil && group[0].Buf.Layers.L3 != 0 {
		p.tracking.borrow(requests.of(group[0]).Zone, group[0])
	}
	var verdicts conntrack.Verdicts
	if requests.alike() {
		verdicts = p.tracking.worker.Track(requests.first, group)
	} else {
		own := &p.tracking.requests
		for i, pkt := range group {
			own[i%packet.MaxBurst] = requests.of(pkt)
		}
		verdicts = p.tracking.worker.TrackEach(own[:], group)
	}
	if verdicts.Any() == 0 {
		return len(group), !verdicts.Resized
	}
	first := bits.TrailingZeros64(verdicts.Any())
	kept = first
	for i, pkt := range group[first:] {
		switch bit := uint64(1) << (first + i); {
		case verdicts.Full&bit != 0:
			p.drop(datapath.DropConntrackFull, pkt)
		case verdicts.Clashed&bit != 0:
			p.drop(datapath.DropConntrackClash, pkt)
		case verdicts.Fragments&bit != 0 && p.reassemble(op, pkt, state):
		default:
			group[kept] = pkt
			kept++
		}
	}
	return kept, false
}

// reassemble reports whether it has taken the fragment.
func (p *Pipeline) reassemble(op *datapath.Op, pkt *flow.Packet, state progress) bool {
	fate, whole := p.tracking.worker.Reassemble(operandsOf[conntrack.Request](op, &state).of(pkt), pkt)
	switch fate {
	case conntrack.Invalid:
		return false
	case conntrack.Repeated:
		p.count(pkt, datapath.DropReassembly)
	case conntrack.Full:
		for whole.Next() != nil {
			p.count(pkt, datapath.DropConntrackFull)
		}
	case conntrack.Clashed:
		for whole.Next() != nil {
			p.count(pkt, datapath.DropConntrackClash)
		}
	case conntrack.Tracked:
		p.runOnFragments(op.Next(), pkt, &whole, state)
	}
	p.tracking.worker.Release(whole)
	p.free(pkt.Buf)
	return true
}

// runOnFragments runs ops on each fragment, with the metadata of the one that came last.
func (p *Pipeline) runOnFragments(op *datapath.Op, last *flow.Packet, whole *conntrack.Fragments, state progress) {
	var room [packet.MaxBurst]*flow.Packet
	for frame := whole.Next(); frame != nil; {
		twins, used := room[:0], p.used
		for ; frame != nil && len(twins) < packet.MaxBurst; frame = whole.Next() {
			b := p.io.Alloc(len(frame))
			if b == nil {
				p.count(last, datapath.DropNoBuffer)
				continue
			}
			copy(b.Bytes(), frame)
			if twin := p.twin(last, b); twin != nil {
				twins = append(twins, twin)
			}
		}
		p.run(op, twins, state.unparsed())
		p.used = used
	}
}

// Pin says that the worker has a core of its own.
func (p *Pipeline) Pin() { p.tracking.worker.Pin() }

// ExpiryDue reports whether fragments, or the counts of the last burst, wait for Expire.
func (p *Pipeline) ExpiryDue() bool { return p.searcher.Unsettled() || p.tracking.worker.ReapDue() }

// Expire counts for the last burst, and drops a few fragments whose datagrams were given up.
func (p *Pipeline) Expire() {
	if p.searcher.Settle(); !p.tracking.worker.ReapDue() {
		return
	}
	var room [packet.MaxBurst]uint32
	for _, port := range p.tracking.worker.ReapFragments(room[:]) {
		p.shared.Ports[port%datapath.MaxPorts].Drops[datapath.DropReassembly]++
	}
}
