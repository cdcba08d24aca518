package pipeline

import (
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

func TestHashSpreadsConnectionsAndCanIgnoreDirection(t *testing.T) {
	hash := func(s spec, symmetric bool) uint32 {
		group, hashes := []*flow.Packet{{Buf: packet.NewBuffer(s.frame(t))}}, make([]uint32, 1)
		flow.Parse(group, 1)
		hashConnections(group, hashes, 0, symmetric)
		return hashes[0]
	}
	for _, ipv6 := range []bool{false, true} {
		var buckets [4]int
		for n := range 2000 {
			s := udp
			s.ipv6, s.dstPort = ipv6, uint16(n)
			buckets[hash(s, false)%4]++
		}
		if least := min(buckets[0], buckets[1], buckets[2], buckets[3]); least < 400 {
			t.Errorf("IPv6 %v: 2,000 ports spread as %v", ipv6, buckets)
		}
		there, back := udp, udp
		there.ipv6, there.dstPort = ipv6, 7
		back.ipv6, back.dstPort, back.src, back.dst = ipv6, 7, there.dst, there.src
		if hash(there, true) != hash(back, true) || hash(there, false) == hash(back, false) {
			t.Errorf("IPv6 %v: only the symmetric hash should give both directions one value", ipv6)
		}
	}
}
