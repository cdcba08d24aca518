package xlate_test

import (
	"fmt"
	"strings"
	"testing"
)

// An upgrade must not move a connection to another path.
func TestHashesNeverChange(t *testing.T) {
	const (
		tcp  = "tcp,dl_src=02:00:00:00:00:07,vlan_tci=0x1005,nw_src=10.0.0.1,nw_dst=192.0.2.9,tp_src=4000,tp_dst=80"
		udp6 = "udp6,ipv6_src=2001:db8::1,ipv6_dst=fd00::2,tp_src=53,tp_dst=9000"
	)
	multipath := func(fields, algorithm string) string {
		return fmt.Sprintf("actions=multipath(%s,9,%s,0,pkt_mark),3", fields, algorithm)
	}
	selection := func(fields string) string {
		group := "group_id=1,type=select,selection_method=hash,selection_method_param=5" + fields
		for n := range 200 {
			group += fmt.Sprintf(",bucket=load:%d->pkt_mark,3", n)
		}
		return group + "; actions=load:7->reg2,group:1"
	}
	for _, c := range []struct{ flows, want string }{
		{multipath("eth_src", "modulo_n,60000"), "0xcc25 0x9c76 0x9c76"},
		{multipath("nw_src", "hash_threshold,60000"), "0x9a25 0x1a89 3"},
		{multipath("nw_dst", "iter_hash,60000"), "0x3787 0x739c 0x3da8"},
		{multipath("symmetric_l3", "hrw,64"), "0x2e 0x11 0x30"},
		{multipath("symmetric_l4", "hrw,60000"), "0xdec7 0x3897 0xcb43"},
		{multipath("symmetric_l3l4", "modulo_n,60000"), "0x7cf3 0x1799 0x9d31"},
		{multipath("symmetric_l3l4+udp", "modulo_n,60000"), "0x7cf3 0x60b8 0x9d31"},
		{"actions=bundle_load(symmetric_l4,1,hrw,ofport,pkt_mark,members:2,3,4),3", "0x2 0x3 0x2"},
		{selection(""), "0x32 0x14 0xab"},
		{selection(",fields(ip_dst=255.0.0.15,ipv6_src,in_port,vlan_vid,nw_proto,tcp_src,udp_dst,reg2)"), "0xa4 0xc3 0x49"},
	} {
		var got []string
		for _, packet := range []string{tcp, udp6, "arp"} {
			s := newTwoBridges(t, c.flows)
			_, actions := s.describe(s.packet(packet))
			mark, _, _ := strings.Cut(strings.TrimPrefix(actions, "set(skb_mark("), ")")
			got = append(got, mark)
		}
		if got := strings.Join(got, " "); got != c.want {
			t.Errorf("%.150s chose %q, want %q", c.flows, got, c.want)
		}
	}
}
