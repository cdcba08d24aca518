package packet

import "testing"

func TestOnlyAVerdictOnPlainTCPOrUDPCounts(t *testing.T) {
	const ipv4, fragment, vxlan, l4Bad = 0x10, 0x300, 0x3000, 0x8
	for _, c := range []struct {
		flags uint64
		kind  uint32
		ipLen uint16
		want  bool
	}{
		{ChecksumsGood, ipv4 | TypeTCP, IPv4Len, true},
		{ChecksumsGood, ipv4 | TypeUDP, IPv4Len, true},
		{ChecksumsGood, TypeTCP, IPv6Len, true},
		{ChecksumsGood, TypeUDP, IPv6Len, false},
		{ChecksumsGood, TypeTCP, IPv6Len + 8, false},
		{ChecksumsGood, ipv4 | fragment, IPv4Len, false},
		{ChecksumsGood, ipv4 | TypeUDP | vxlan, IPv4Len, false},
		{ChecksumsGood, 0, IPv4Len, false},
		{ChecksumsGood | l4Bad, TypeTCP, IPv4Len, false},
		{0, TypeTCP, IPv4Len, false},
	} {
		b := Buffer{Flags: c.flags, PacketType: c.kind, Layers: Layers{EthernetLen, EthernetLen + c.ipLen}}
		got := b.Vouched()
		if b.ForgetVerdict(); got != c.want || b.Vouched() {
			t.Errorf("%+v: vouched is %v, or stays so", c, got)
		}
	}
}
