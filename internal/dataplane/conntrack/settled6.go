package conntrack

import (
	"encoding/binary"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// trackSettled6 is the short cut for one IPv6 packet, whose likely connection
// lies at offset. It reports false if the packet needs a visit.
func (s *shortcut) trackSettled6(p *flow.Packet, offset uintptr) bool {
	b, c := p.Buf, (*connection)(unsafe.Add(s.connections, offset))
	if c.class() != classOf(s.class.zone(), p.IPProto, true) || b.Layers.L4-b.Layers.L3 != packet.IPv6Len || p.CTState[1]&translated != 0 {
		return false
	}
	words, addrs, d := p.Words(), &s.table.addresses6[offset/lineSize], original
	if p.IPv6Src != addrs[original][src] {
		d = reply
	}
	if addrs[d&1] != [2]address{p.IPv6Src, p.IPv6Dst} || c.ports[d&1] != uint32(words[flow.WordL4]) ||
		!c.status.allowsShortCut(d) || s.annotation != nil && !c.bears(s.annotation) {
		return false
	}
	// The addresses and the segment are neighbours, and so are summed in one go.
	covered := b.Bytes()[int(b.Layers.L3)+8 : int(b.Layers.L4)+b.IPv6().PayloadLen()]
	segment := covered[len(addrs[d&1])*len(address{}):]
	if p.IPProto == packet.ProtoUDP && (udpLength(segment) != len(segment) || binary.LittleEndian.Uint16(segment[udpChecksumAt:]) == 0) {
		return false
	}
	if !verified(b, &p.Key) && !packet.PseudoHeader(covered, p.IPProto, len(segment)).Valid() || !s.refresh(p.IPProto, segment, c, d) {
		return false
	}
	state := c.status.state(d) & s.states
	words[flow.WordCT], *(*[2]uint64)(words[flow.WordCTLabel:]) = stateWord(state, s.class.zone(), c.mark), c.label
	words[flow.WordCTTuple] = uint64(p.IPProto) | uint64(c.ports[original])<<32
	p.CTIPv6Src, p.CTIPv6Dst = addrs[original][src], addrs[original][dst]
	if state&translated != 0 {
		back, ports := &addrs[d.other()&1], c.ports[d.other()&1]<<16|c.ports[d.other()&1]>>16
		b.SetIPv6Src(p.IPProto, &back[dst])
		b.SetIPv6Dst(p.IPProto, &back[src])
		b.SetPorts(p.IPProto, ports)
		p.IPv6Src, p.IPv6Dst, words[flow.WordL4] = back[dst], back[src], words[flow.WordL4]>>32<<32|uint64(ports)
	}
	return true
}
