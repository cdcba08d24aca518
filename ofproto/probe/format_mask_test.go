package probe

import (
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

func TestAMaskNamesItsPortsWithOrWithoutTheProtocol(t *testing.T) {
	var m flow.Match
	m.Key.EthType.Set(0x0800)
	m.Mask.EthType.Set(0xffff)
	m.Mask.L4Dst.Set(0xc000)
	if got, want := Mask(&m), "eth_type,l4.dst/0xc000"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	m.Key.IPProto, m.Mask.IPProto = 17, 0xff
	if got, want := Mask(&m), "eth_type,ipv4.proto,udp.dst/0xc000"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
