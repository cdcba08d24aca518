package ci

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func TestNewPortsCarryNothingBeforeTheirSettingsHold(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	s.AddBridge("br1")
	in := s.AddWire("br0", "p1", 1)
	s.Vsctl("set", "Port", "p1", "protected=true")
	s.AddFlows("br0", "in_port=1,actions=flood")
	s.AddFlows("br1", "actions=drop")
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for frame := stationFrame(1, broadcastMAC); ; {
			select {
			case <-stop:
				return
			default:
				_ = in.TrySend(frame) // a full queue only thins the stream
			}
		}
	}()
	const ports = 40
	var args []string
	for n := range ports {
		args = append(args, strings.Fields(fmt.Sprintf("-- add-port br0 a%[1]d protected=true -- set Interface a%[1]d type=patch options:peer=b%[1]d "+
			"-- add-port br1 b%[1]d -- set Interface b%[1]d type=patch options:peer=a%[1]d", n))...)
	}
	s.Vsctl(args...)
	s.Vsctl("set", "Interface", "a0", "ofport_request=99")
	close(stop)
	<-stopped
	if flows := s.Ofctl("dump-flows", "br1"); !strings.Contains(flows, "n_packets=0,") {
		t.Errorf("frames passed between protected ports:\n%s", flows)
	}
}

func TestPatchAndTunnelPortsCanBeShut(t *testing.T) {
	s, inside, outside := wiredTunnel(t, "options:remote_ip=192.0.2.2")
	s.Appctl("tnl/neigh/set", "br-phy", "192.0.2.2", stationMAC(9))
	s.AddBridge("br1")
	far := s.AddWire("br1", "p2", 2)
	s.AddPort("br0", "a", 20, "type=patch", "options:peer=b")
	s.AddPort("br1", "b", 20, "type=patch", "options:peer=a")
	s.AddFlows("br0", "in_port=1,actions=10,20", "in_port=20,actions=1")
	s.AddFlows("br1", "actions=flood")
	for i, state := range []string{"up", "down", "up"} {
		s.Ofctl("mod-port", "br0", "10", state)
		s.Ofctl("mod-port", "br0", "20", state)
		frame := harness.UDP{SrcPort: 1 + i}.Frame()
		inside.Send(frame)
		far.Send(frame)
		outside.Send(vxlanFrame(0, 4789, frame))
		if state == "down" {
			expectSilence(inside, far)
			continue
		}
		inside.Expect(frame, frame)
		far.Expect(frame)
		if got := nextTunnelled(outside); !slices.Equal(got[vxlanOverhead:], frame) {
			t.Errorf("got %x, want %x in a tunnel", got, frame)
		}
	}
}

func TestAQuietControllerTakesTheBridgeBack(t *testing.T) {
	s := dummyBridge(t)
	s.Vsctl("set", "Bridge", "br0", "fail_mode=standalone", "--", "set-controller", "br0", "punix:"+s.Path("br0.quiet"),
		"--", "set", "Controller", "br0", "type=primary", "inactivity_probe=60000")
	s.Appctl("time/warp", "181000")
	waitForFlow(s, "NORMAL")
	p := dialOpenFlow(s, "br0.quiet")
	p.send(ofEchoRequest, "")
	p.await(ofEchoRequest + 1)
	harness.Eventually(t, "the bridge to be handed back", func() bool {
		s.Appctl("time/warp", "1000")
		return !strings.Contains(s.Ofctl("dump-flows", "br0"), "NORMAL")
	})
}

func TestLengthChecksIgnorePadding(t *testing.T) {
	s, w := learningSwitch(t, "", "", "")
	s.AddFlows("br0", "actions=check_pkt_larger(200)->NXM_NX_REG0[0],resubmit(,1)", "table=1,reg0=0,actions=2", "table=1,reg0=1,actions=3")
	for _, src := range []string{"10.0.0.1", "fd00::1"} {
		datagram := harness.UDP{Src: src, Dst: src, Payload: make([]byte, 100)}
		datagram.Payload = make([]byte, 300-len(datagram.Frame()))
		padded := append(datagram.Frame(), make([]byte, 30)...)
		datagram.Payload = append(datagram.Payload, 0)
		w[1].Send(padded, datagram.Frame())
		w[2].Expect(padded)
		w[3].Expect(datagram.Frame())
	}
}

func TestOneLeaveDoesNotCutOffASwitch(t *testing.T) {
	s, w := learningSwitch(t, "", "other_config:mcast-snooping-flood-reports=true")
	s.Vsctl("set", "Bridge", "br0", "mcast_snooping_enable=true", "other_config:mcast-snooping-disable-flood-unregistered=true")
	w[2].Send(igmpFrame(2, 0x16, "239.0.0.1"), igmpFrame(3, 0x16, "239.0.0.1"), igmpFrame(3, 0x17, "239.0.0.1"), igmpFrame(3, 0x16, "239.0.0.2"))
	harness.Eventually(t, "the last report", func() bool { return strings.Contains(s.Appctl("mdb/show", "br0"), "239.0.0.2") })
	data := harness.UDP{DstMAC: "01:00:5e:00:00:01", Dst: "239.0.0.1"}.Frame()
	w[1].Send(data)
	w[2].Expect(data)
}
