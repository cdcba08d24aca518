package flow

import "github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"

// UnpaddedLen returns the length of the longest wire frame that a parsed packet
// stands for, without the bytes that trail its IP datagram or ARP message.
func (p *Packet) UnpaddedLen() int {
	b := p.Buf
	if l3 := int(b.Layers.L3); l3 != 0 && !b.IsLargeSegment() {
		switch p.EthType.Get() {
		case packet.EthIPv4:
			return l3 + b.IPv4().TotalLen()
		case packet.EthIPv6:
			return l3 + packet.IPv6Len + b.IPv6().PayloadLen()
		case packet.EthARP, packet.EthRARP:
			return l3 + packet.ARPLen
		}
	}
	return b.SegmentLen()
}
