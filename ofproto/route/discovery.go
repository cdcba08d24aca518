package route

import (
	"net/netip"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// ndHopLimit proves that a neighbour discovery message crossed no router.
const ndHopLimit = 255

// Request returns the ARP request or neighbour solicitation that asks for target.
func Request(mac flow.MAC, src, target netip.Addr) []byte {
	if target.Is4() {
		return packet.ARPFrame(packet.ARPRequest, mac, src.As4(), target.As4())
	}
	t := target.As16()
	group := [16]byte{0: 0xff, 1: 0x02, 11: 0x01, 12: 0xff, 13: t[13], 14: t[14], 15: t[15]}
	message := append([]byte{0: packet.NeighborSolicitation, 7: 0}, t[:]...)
	message = append(append(message, packet.OptionSourceMAC, 1), mac[:]...)
	sum := packet.PseudoHeader(append(src.AsSlice(), group[:]...), packet.ProtoICMPv6, len(message))
	(*packet.Checksum)(message[2:]).Set(sum.AddBytes(message))
	headers := packet.IPHeaders{
		SrcMAC: mac, DstMAC: flow.MAC{0x33, 0x33, 0xff, t[13], t[14], t[15]},
		Src: src, Dst: netip.AddrFrom16(group), Proto: packet.ProtoICMPv6, TTL: ndHopLimit,
	}
	return headers.Frame(message)
}

// Claim is a station's word that it has an address.
type Claim struct {
	Addr netip.Addr
	MAC  flow.MAC
	// To is the address that the station was answering or asking for.
	To netip.Addr
}

// ParseClaim returns the claim in an ARP or neighbour discovery frame.
func ParseClaim(frame []byte) (c Claim, ok bool) {
	var k flow.Key
	k.Extract(frame, flow.MaxVLANs)
	isND := k.IPProto == packet.ProtoICMPv6 && k.IPTTL == ndHopLimit && k.NDTarget != flow.IPv6{}
	switch {
	case k.EthType.Get() == packet.EthARP && (k.IPProto == packet.ARPRequest || k.IPProto == packet.ARPReply):
		c = Claim{netip.AddrFrom4(k.IPv4Src), k.ARPSHA, netip.AddrFrom4(k.IPv4Dst)}
	case isND && k.L4Src.Get() == packet.NeighborSolicitation:
		c = Claim{netip.AddrFrom16(k.IPv6Src), k.ARPSHA, netip.AddrFrom16(k.NDTarget)}
	case isND && k.L4Src.Get() == packet.NeighborAdvertisement:
		c = Claim{netip.AddrFrom16(k.NDTarget), k.ARPTHA, netip.AddrFrom16(k.IPv6Dst)}
	}
	unicast := c.MAC != flow.MAC{} && c.MAC[0]&1 == 0
	return c, unicast && !c.Addr.IsUnspecified() && !c.Addr.IsMulticast()
}
