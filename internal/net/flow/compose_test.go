package flow

import (
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

func TestComposedFramesGiveTheirKeys(t *testing.T) {
	ipv4, ipv6 := U16{0x08, 0x00}, U16{0x86, 0xdd}
	for name, want := range map[string]Key{
		"bare":  {EthDst: MAC{1, 5: 2}, EthSrc: MAC{2, 5: 3}, EthType: U16{0x12, 0x34}},
		"802.3": {EthType: U16{0x05, 0xff}},
		"arp":   {EthType: U16{0x08, 0x06}, IPProto: 2, ARPSHA: MAC{4}, ARPTHA: MAC{6}, IPv4Src: IPv4{1}, IPv4Dst: IPv4{2}},
		"mpls":  {EthType: U16{0x88, 0x47}, MPLS: [MaxLabels]U32{{0, 1, 0, 9}, {0, 2, 1, 8}}},
		"tcp in two tags": {
			EthType: ipv4, VLANTPID: U16{0x88, 0xa8}, VLANTCI: U16{0x10, 7}, InnerTPID: U16{0x81}, InnerVLANTCI: U16{0x30, 8},
			IPProto: packet.ProtoTCP, IPTOS: 4, IPTTL: 9, IPv4Src: IPv4{1}, IPv4Dst: IPv4{2}, L4Src: U16{1, 2}, L4Dst: U16{3, 4}, TCPFlags: U16{0, 0x12},
		},
		"icmp":           {EthType: ipv4, IPProto: packet.ProtoICMP, L4Src: U16{0, 3}, L4Dst: U16{0, 1}},
		"sctp":           {EthType: ipv4, IPProto: packet.ProtoSCTP, L4Src: U16{1, 3}, L4Dst: U16{1, 1}},
		"later fragment": {EthType: ipv4, IPProto: packet.ProtoUDP, IPFrag: FragAny | FragLater},
		"first fragment": {
			EthType: ipv6, IPProto: packet.ProtoUDP, IPFrag: FragAny, IPTOS: 0xb9, IPv6Label: U32{0, 1, 2, 3},
			IPv6Src: IPv6{1}, IPv6Dst: IPv6{2}, L4Src: U16{1, 2}, L4Dst: U16{3, 4},
		},
		"solicitation": {EthType: ipv6, IPProto: packet.ProtoICMPv6, L4Src: U16{0, packet.NeighborSolicitation}, NDTarget: IPv6{9}, ARPSHA: MAC{4}},
	} {
		if NeedsIP.Holds(&want, nil) {
			want.SetTTL(want.IPTTL)
		}
		for _, payload := range []int{0, 63} {
			var got Key
			frame := want.Frame(payload)
			if got.Extract(frame, MaxVLANs); got != want {
				t.Errorf("%s: frame %x has another key", name, frame)
			}
		}
	}
}
