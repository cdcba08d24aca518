package ci

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// mirrorBothWays has p3 show what crosses p1.
func mirrorBothWays(s *harness.Switch) {
	s.Vsctl("--id=@1", "get", "Port", "p1", "--", "--id=@3", "get", "Port", "p3",
		"--", "--id=@m", "create", "Mirror", "name=m", "select_src_port=@1", "select_dst_port=@1", "output_port=@3",
		"--", "set", "Bridge", "br0", "mirrors=@m")
}

func TestAMirrorsOutputTakesNoInputUnderAnyFlows(t *testing.T) {
	s, w := learningSwitch(t, "", "", "")
	mirrorBothWays(s)
	s.AddFlows("br0", "actions=2")
	w[3].Send(stationFrame(3, broadcastMAC))
	w[1].Send(stationFrame(1, broadcastMAC))
	w[2].Expect(stationFrame(1, broadcastMAC))
	w[2].ExpectNothing()
}

func TestMirrorsShowRepliesThatFlowsMake(t *testing.T) {
	s, w := learningSwitch(t, "", "", "")
	mirrorBothWays(s)
	request, reply := harness.UDP{SrcPort: 1, DstPort: 2}.Frame(), harness.UDP{SrcPort: 2, DstPort: 1}.Frame()
	for _, actions := range []string{
		"mod_tp_src:2,mod_tp_dst:1,in_port",
		"push:udp_src,move:udp_dst->udp_src,pop:udp_dst,in_port",
		"clone(mod_tp_src:2,mod_tp_dst:1,in_port),2",
	} {
		s.AddFlows("br0", "udp,actions="+actions)
		w[1].Send(request)
		w[1].Expect(reply)
		w[3].Expect(request, reply)
	}
	s.AddFlows("br0", "udp,actions=load:1->reg0,in_port")
	w[1].Send(request)
	w[3].Expect(request)
	w[3].ExpectNothing()
}

func TestMirrorsShowTheSwitchsOwnProtocols(t *testing.T) {
	s, w := learningSwitch(t, "trunks=10", "", "")
	mirrorBothWays(s)
	s.Vsctl("set", "Port", "p1", "lacp=active", "other_config:lacp-time=fast", "--", "set", "Interface", "p1", "bfd:enable=true")
	for _, ethType := range []uint16{packet.EthSlow, packet.EthIPv4} {
		var sent []byte
		harness.Eventually(t, "a copy of what the switch sends", func() bool {
			sent = w[3].Receive()
			return binary.BigEndian.Uint16(sent[12:]) == ethType
		})
		copy(sent[6:], harness.MAC(stationMAC(1)))
		w[1].Send(sent)
		harness.Eventually(t, "a copy of what the switch takes", func() bool { return slices.Equal(w[3].Receive(), sent) })
	}
}

// setFilter does without ovs-vsctl, whose older versions lack the column.
func setFilter(s *harness.Switch, filter string) {
	s.Run("ovsdb-client", "transact", `["Open_vSwitch",{"op":"update","table":"Mirror","where":[],"row":{"filter":"`+filter+`"}}]`)
	s.Vsctl("set", "Open_vSwitch", ".", "external_ids:changed="+strconv.Itoa(rand.Int())) // returns once the switch has caught up
}

func TestMirrorFilters(t *testing.T) {
	s, w := learningSwitch(t, "", "", "")
	s.AddFlows("br0", "actions=2")
	mirrorBothWays(s)
	setFilter(s, "udp,nw_dst=10.0.0.0/24,tp_dst=53")
	dns, other := harness.UDP{DstPort: 53}.Frame(), harness.UDP{DstPort: 54}.Frame()
	frames := [][]byte{other, dns, harness.TCP{DstPort: 53}.Frame(), harness.UDP{Dst: "10.0.1.1", DstPort: 53}.Frame(), other, dns}
	copied := func(want ...[]byte) {
		t.Helper()
		for _, frame := range frames {
			w[1].Send(frame)
			w[2].Expect(frame)
		}
		w[3].Expect(want...)
		w[3].ExpectNothing()
	}
	copied(dns, dns)
	setFilter(s, "udp,tp_dst=54")
	copied(other, other)
	setFilter(s, "reg0=1")
	copied()
	for _, refused := range []string{"in_port=1", "tp_dst=53", "no_such_field=1"} {
		setFilter(s, refused)
		w[3].Send(dns)
		copied()
	}
	s.Daemon.WaitForLog("use select_src_port")
	setFilter(s, "")
	copied(frames...)
}
