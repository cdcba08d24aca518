package pipeline

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const (
	// RFC 7348 recommends source ports from the dynamic range.
	firstDynamicPort = 0xc000
	// Outer headers up to this long are copied in one move of this size, which
	// spills into the headroom.
	shortHeader = datapath.TemplateTail
)

// pushCommon encapsulates the leading parsed packets that a kernel can, but for IDs and L4 checksums, and returns their number.
func pushCommon(templates operands[datapath.TunnelTemplate], group []*flow.Packet) int {
	if t := templates.of(group[0]); useKernel && t.Type.OverUDP() && !t.IPv6 && t.Len <= shortHeader && t.MaxLen == 0 {
		return pushKernel(group, templates.first, templates.mask, int(t.Len))
	}
	return 0
}

// pushTunnel encapsulates parsed packets, behind so many that pushCommon took. It returns all that had room.
func (p *Pipeline) pushTunnel(templates operands[datapath.TunnelTemplate], group []*flow.Packet, pushed int) []*flow.Packet {
	common := templates.of(group[0])
	rest := p.makeRoom(common, group[pushed:])
	if group = group[:pushed+len(rest)]; len(rest) > 0 {
		encapsulate(templates, rest)
	}
	if common.Identify {
		identify(group)
	}
	if common.Numbered {
		for _, pkt := range group {
			p.sequence(templates.of(pkt), pkt)
		}
	}
	if !common.Checksum {
		return group
	}
	for _, pkt := range group {
		segment := pkt.Buf.Bytes()[common.L4:]
		covered := segment
		if pkt.Buf.Offloaded() { // the cutter sums each piece, where it finds junk in place of zero
			covered = nil
		}
		if common.Type == flow.GRE {
			(*packet.Checksum)(segment[packet.GRELen:]).Set(packet.Sum(0).AddBytes(covered))
		} else {
			(*packet.Checksum)(segment[6:]).SetUDP(templates.of(pkt).PseudoSum.AddUint16(uint16(len(segment))).AddBytes(covered))
		}
	}
	return group
}

// staysWhole reports whether the large segments of a parsed group can enter a tunnel uncut.
func staysWhole(t *datapath.TunnelTemplate, group []*flow.Packet) bool {
	if t.MaxLen != 0 || t.Identify || t.Numbered {
		return false
	}
	for _, pkt := range group {
		if b := pkt.Buf; b.IsLargeSegment() && (!b.OffloadIsOutermost() || b.Len()+int(t.Len) > 0xffff || !b.Reserve(max(int(t.Len), shortHeader))) {
			return false
		}
	}
	return true
}

// lastIPID is shared by all workers, because several may send to one host.
var lastIPID atomic.Uint32

// identify gives IDs to outer headers that may be fragmented, so that a receiver does not join the wrong pieces.
func identify(group []*flow.Packet) {
	last := lastIPID.Add(uint32(len(group)))
	for i, pkt := range group {
		ip := (*packet.IPv4)(pkt.Buf.Bytes()[packet.EthernetLen:])
		binary.BigEndian.PutUint16(ip[4:], uint16(last)-uint16(len(group)-1-i))
		*ip.Checksum() = packet.Checksum{}
		ip.Checksum().Set(ip.Sum())
	}
}

// makeRoom finishes the inner frames, but for large segments, and gives them headroom. It returns those for which that worked.
func (p *Pipeline) makeRoom(t *datapath.TunnelTemplate, group []*flow.Packet) []*flow.Packet {
	room, longest := max(int(t.Len), shortHeader), 0xffff-int(t.Len)
	if t.MaxLen != 0 {
		longest = min(longest, max(int(t.MaxLen), packet.EthernetLen))
	}
	ready := func(pkt *flow.Packet) bool {
		return pkt.Buf.Headroom() >= room && pkt.Buf.Len() <= longest && !pkt.Buf.Offloaded() && pkt.Residue&flow.ResidueMetadata == 0
	}
	kept := 0
	for kept < len(group) && ready(group[kept]) {
		kept++
	}
	for _, pkt := range group[kept:] {
		b := pkt.Buf
		if !b.IsLargeSegment() && !p.finish(pkt) {
			p.free(b)
			continue
		}
		if t.MaxLen != 0 {
			b.SetLen(min(b.Len(), longest))
		}
		if b.Len() > longest || !b.Reserve(room) {
			p.drop(datapath.DropNoHeadroom, pkt)
			continue
		}
		pkt.ClearConntrack()
		group[kept] = pkt
		kept++
	}
	return group[:kept]
}

// encapsulate puts the outer headers in front of frames that have room, and fills in all but IDs and L4 checksums.
func encapsulate(templates operands[datapath.TunnelTemplate], group []*flow.Packet) {
	var hashes [packet.MaxBurst]uint32
	hashConnections(group, hashes[:], 0, false)
	common := templates.of(group[0])
	headerLen, l4, ipv6, overUDP := int(common.Len), int(common.L4), common.IPv6, common.Type.OverUDP()
	for i, pkt := range group {
		b, t := pkt.Buf, templates.of(pkt)
		if headerLen > shortHeader {
			copy(unsafe.Slice((*byte)(unsafe.Add(b.Data(), -headerLen)), headerLen), t.Header())
		} else {
			// In quarters, as a longer move between two pointers would be a call.
			to, from := (*[4][shortHeader / 4]byte)(unsafe.Add(b.Data(), -shortHeader)), (*[4][shortHeader / 4]byte)(unsafe.Pointer(t.Tail()))
			to[0] = from[0]
			to[1] = from[1]
			to[2] = from[2]
			to[3] = from[3]
		}
		b.Prepend(headerLen)
		b.SetEncapsulated()
		outer, length := b.Data(), b.Len()
		l3, l3Len, l4Len := unsafe.Add(outer, packet.EthernetLen), length-packet.EthernetLen, length-l4
		if ipv6 {
			(*packet.IPv6)(l3).SetPayloadLen(l4Len)
		} else {
			(*packet.IPv4)(l3).SetTotalLen(l3Len)
			(*packet.IPv4)(l3).Checksum().Set(t.IPSum.AddUint16(uint16(l3Len)))
		}
		if overUDP {
			udp := (*[packet.UDPLen]byte)(unsafe.Add(outer, l4))
			binary.BigEndian.PutUint16(udp[:], uint16(hashes[i%packet.MaxBurst])|firstDynamicPort)
			binary.BigEndian.PutUint32(udp[4:], uint32(l4Len)<<16)
		}
	}
}
