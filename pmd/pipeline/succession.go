package pipeline

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// ShowParked describes each parked packet in turn, which stays parked. It allocates.
func (p *Pipeline) ShowParked(visit func(*datapath.ParkedPacket)) {
	for k, n := &p.parked, p.parked.oldest; n < k.next; n++ {
		s := k.slot(n)
		if s.Buf == nil {
			continue
		}
		parked := &datapath.ParkedPacket{
			Frame: s.Buf.Bytes(), Queue: s.Buf.Queue, Recirculations: uint8(s.depth % searchDepth), Searches: uint8(s.depth / searchDepth),
		}
		if datapath.GetKey(s.Used(), &parked.Key); s.Buf.Offloaded() {
			start, offset, segmentSize := s.Buf.Partial()
			parked.ChecksumStart, parked.ChecksumOffset, parked.SegmentSize = uint16(start), uint16(offset), uint16(segmentSize)
		}
		visit(parked)
	}
}

// Repark parks the packets of another forwarder, and releases those that have a megaflow here.
func (p *Pipeline) Repark(packets []*datapath.ParkedPacket) {
	group, pkt := p.burst[:1], p.burst[0]
	for _, parked := range packets {
		pkt.Key, pkt.Residue = parked.Key, residueOf(parked)
		if pkt.Buf = p.io.Alloc(len(parked.Frame)); pkt.Buf == nil {
			p.shared.Ports[portOf(pkt)%datapath.MaxPorts].Drops[datapath.DropNoBuffer]++ // there is no buffer to capture
			continue
		}
		copy(pkt.Buf.Bytes(), parked.Frame)
		if pkt.Buf.Queue = parked.Queue; !acceptOffload(pkt.Buf, parked) {
			p.drop(datapath.DropBadOffload, pkt)
			continue
		}
		flow.Parse(group, p.VLANs)
		p.depth = min(int(parked.Searches)*searchDepth+int(parked.Recirculations), maxDepth)
		p.park(group...)
	}
	p.sweepAll()
	p.flush()
}

func acceptOffload(b *packet.Buffer, parked *datapath.ParkedPacket) bool {
	return parked.ChecksumStart == 0 || b.AcceptPartial(int(parked.ChecksumStart), int(parked.ChecksumOffset), int(parked.SegmentSize))
}

// residueOf names no more than it must, as the length of a miss follows it.
func residueOf(parked *datapath.ParkedPacket) flow.Residue {
	residue := flow.ResidueAll | flow.ResidueOptions
	unused := func(from, to int) bool {
		return !slices.ContainsFunc(parked.Key.Words()[from:to], func(word uint64) bool { return word != 0 })
	}
	if parked.Searches == 0 {
		residue &^= flow.ResiduePipeline
	}
	if unused(int(flow.WordTunOpts), flow.DatapathWords) {
		residue &^= flow.ResidueOptions
	}
	if unused(int(flow.WordTunID), flow.DatapathWords) {
		residue &^= flow.ResidueTunnel
	}
	if parked.Recirculations == 0 && unused(int(flow.WordCT), int(flow.WordPktMark)+1) && unused(int(flow.WordPriority), int(flow.WordTunID)) {
		residue &^= flow.ResidueMetadata
	}
	return residue
}
