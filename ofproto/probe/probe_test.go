package probe

import "testing"

var rewrites = map[string]string{
	"in_port(1),eth(src=00:00:00:00:00:01),eth_type(0x1234)":                   "in_port=1,dl_src=00:00:00:00:00:01,dl_type=0x1234",
	"recirc_id(0),eth(),eth_type(0x0800),ipv4(proto=6,tos=0x11),tcp(dst=80)":   "dl_type=0x0800,nw_proto=6,nw_tos=16,nw_ecn=1,tcp_dst=80",
	"eth_type(0x8100),vlan(vid=9,pcp=7),encap(eth_type(0x0806),arp(op=1))\r\n": "dl_vlan=9,dl_vlan_pcp=7,dl_type=0x0806,arp_op=1",
}

func TestMatchText(t *testing.T) {
	for key, want := range rewrites {
		if got, err := MatchText(key); got != want || err != nil || !IsDatapathKey(key) || IsDatapathKey(want) {
			t.Errorf("%s gave %q, %v; want %q", key, got, err, want)
		}
	}
	for _, key := range []string{"eth(src=1", "eth(),oops", "nsh(flags=1)", "recirc_id(5)", "ipv4(tos=256)", "vlan(vid=1),encap(vlan(vid=2))"} {
		if got, err := MatchText(key); err == nil {
			t.Errorf("%s gave %q, want an error", key, got)
		}
	}
}

func FuzzMatchText(f *testing.F) {
	for key := range rewrites {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		if text, err := MatchText(key); err == nil && len(text) > 16*len(key) {
			t.Errorf("%q grew to %q", key, text)
		}
	})
}
