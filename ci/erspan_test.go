package ci

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// Stock OVS takes GRE packets for one type of port only, so each gets a switch of its own.
func TestERSPANInteroperatesWithStockOVS(t *testing.T) {
	t.Parallel()
	for kind, network := range map[string]string{"erspan": "192.0.2.", "ip6erspan": "fd00::"} {
		t.Run(kind, func(t *testing.T) { exchangeERSPAN(t, kind, network) })
	}
}

func exchangeERSPAN(t *testing.T, kind, network string) {
	peers := tunnelPeers(t)
	var wires [2]*harness.Wire
	var frames [][]byte
	for side, s := range peers {
		wires[side], frames = s.AddWire("br0", "p1", 1), nil
		for i, c := range []struct{ options, set, match string }{
			{"erspan_ver=1,erspan_idx=abcde", "", "tun_erspan_ver=1,tun_erspan_idx=0xabcde"},
			{"erspan_ver=2,erspan_dir=1,erspan_hwid=2b", "", "tun_erspan_ver=2,tun_erspan_dir=1,tun_erspan_hwid=0x2b"},
			{"erspan_ver=flow", "set_field:1->tun_erspan_ver,set_field:7->tun_erspan_idx,", "tun_erspan_ver=1,tun_erspan_idx=7"},
		} {
			n := 10 + i
			s.AddPort("br0", fmt.Sprint("t", n), n, "type="+kind, fmt.Sprintf(`options={remote_ip="%s%d",key=%d,%s}`, network, 2-side, 900+n, c.options))
			s.AddFlows("br0", fmt.Sprintf("in_port=1,udp,tp_dst=%[1]d,actions=%[2]soutput:%[1]d", n, c.set), fmt.Sprintf("in_port=%d,%s,actions=output:1", n, c.match))
			frames = append(frames, harness.UDP{DstPort: n}.Frame())
		}
	}
	peers[1].Appctl("revalidator/wait")
	for _, frame := range frames {
		for from := range wires {
			wires[from].Send(frame)
			wires[1-from].Expect(frame)
		}
	}
}

// OVN makes a remote mirror of such a port, with a filter if the mirror has one.
func TestAMirrorFeedsNumberedERSPANPackets(t *testing.T) {
	s, inside, outside := wiredTunnel(t, "options:remote_ip=192.0.2.9")
	s.Appctl("tnl/neigh/set", "br-phy", "192.0.2.2", stationMAC(9))
	s.AddFlows("br0", "in_port=1,actions=drop")
	s.AddPort("br0", "p3", 3, "type=erspan", "options={remote_ip=192.0.2.2,key=5,erspan_idx=5,erspan_ver=1}")
	mirrorBothWays(s)
	setFilter(s, "udp")
	frame := harness.UDP{}.Frame()
	expect := func(format string) {
		t.Helper()
		inside.Send(harness.TCP{}.Frame(), frame, frame, frame)
		for n := range 3 {
			want := strings.ReplaceAll(fmt.Sprintf(format, n, frame), " ", "")
			if got := hex.EncodeToString(nextTunnelled(outside)[34:]); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	}
	expect("100088be %08x 10000005 00000005 %x")
	s.Vsctl("set", "Interface", "p3", "type=gre", "options={remote_ip=192.0.2.2,key=5,seq=true}")
	expect("30006558 00000005 %08x %x")

	for option, want := range map[string]string{"erspan_ver=3": "from 1 to 2", "erspan_idx=100000": "to fffff", "key=1024": "10 bits"} {
		s.Vsctl("set", "Interface", "p3", "type=erspan", "options={remote_ip=192.0.2.2,"+option+"}")
		if got := s.Get("Interface", "p3", "error"); !strings.Contains(got, want) {
			t.Errorf("%s: error is %q, want %q in it", option, got, want)
		}
	}
}
