package ci

import (
	"bytes"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// eachAbsence runs a test with a control process that is stopped, and with one that is killed.
func eachAbsence(t *testing.T, test func(t *testing.T, leave func(*harness.Switch) (comeBack func()))) {
	t.Parallel()
	t.Run("stopped", func(t *testing.T) {
		test(t, func(s *harness.Switch) func() {
			s.Daemon.Signal(syscall.SIGSTOP)
			resume := func() { s.Daemon.Signal(syscall.SIGCONT) }
			t.Cleanup(resume)
			return resume
		})
	})
	t.Run("killed", func(t *testing.T) {
		test(t, func(s *harness.Switch) func() {
			s.Daemon.Kill()
			return func() { s.Launch() }
		})
	})
}

// comesOut sends a frame again and again, until it leaves by a wire.
func comesOut(t *testing.T, in, out *harness.Wire, frame []byte) {
	t.Helper()
	for _, err := out.TryReceive(time.Millisecond); err == nil; _, err = out.TryReceive(time.Millisecond) {
	}
	harness.Eventually(t, fmt.Sprintf("frame %x to come out", frame), func() bool {
		in.Send(frame)
		for {
			if got, err := out.TryReceive(20 * time.Millisecond); err != nil || bytes.Equal(got, frame) {
				return err == nil
			}
		}
	})
}

func TestFailoverFollowsCarrierWhileControlIsAway(t *testing.T) {
	eachAbsence(t, func(t *testing.T, leave func(*harness.Switch) func()) {
		s, w := learningSwitch(t, "", "", "", "")
		s.Ofctl("add-group", "br0", "group_id=1,type=ff,bucket=watch_port:2,2,bucket=watch_port:3,3,bucket=watch_port:4,4")
		s.Ofctl("add-group", "br0", "group_id=2,type=select,bucket=weight:999,watch_port:2,2,bucket=weight:1,watch_port:3,3,bucket=weight:1,watch_port:4,4")
		s.AddFlows("br0", "udp,tp_dst=1,actions=group:1", "udp,tp_dst=2,actions=group:2",
			"udp,tp_dst=3,actions=bundle(eth_src,0,active_backup,ofport,members:2,3,4)",
			"udp,tp_dst=4,actions=bundle_load(eth_src,0,active_backup,ofport,reg0[0..15],members:2,3,4),resubmit(,1)",
			"table=1,udp,tp_src=1000,actions=output:reg0[0..15]")
		leavesBy := func(port int) {
			t.Helper()
			for n := range 4 {
				comesOut(t, w[1], w[port], harness.UDP{DstPort: 1 + n}.Frame())
			}
		}
		leavesBy(2)
		comeBack := leave(s)
		s.IP("link", "set", "p2-w", "down")
		leavesBy(3)
		s.IP("link", "set", "p3-w", "down")
		leavesBy(4)
		s.IP("link", "set", "p3-w", "up")
		w[3] = s.Wire("p3-w")
		leavesBy(3)
		comeBack()
		s.WaitFor("Interface", "p2", "link_state", "down")
		leavesBy(3)
		s.IP("link", "set", "p2-w", "up")
		w[2] = s.Wire("p2-w")
		leavesBy(2)
	})
}

func TestBFDGoesOnAndDrivesFailoverWhileControlIsAway(t *testing.T) {
	eachAbsence(t, func(t *testing.T, leave func(*harness.Switch) func()) {
		peers := tunnelPeers(t)
		ours, stock := peers[0], peers[1]
		for side, s := range peers {
			s.AddPort("br0", "t0", 10, "type=geneve", fmt.Sprint("options:remote_ip=192.0.2.", 2-side), "bfd:enable=true", "bfd:min_rx=100", "bfd:mult=20")
			s.Vsctl("set", "Interface", "phy", "bfd:enable=true", "bfd:min_rx=100", "bfd:mult=20")
		}
		in, backup, far := ours.AddWire("br0", "p1", 1), ours.AddWire("br0", "p2", 2), stock.AddWire("br0", "p1", 1)
		ours.Ofctl("add-group", "br0", "group_id=1,type=ff,bucket=watch_port:10,output:10,bucket=watch_port:2,output:2")
		ours.AddFlows("br0", "in_port=1,actions=group:1")
		stock.AddFlows("br0", "in_port=10,actions=output:1")
		for _, s := range peers {
			s.WaitFor("Interface", "t0", "bfd_status:forwarding", "true")
			s.WaitFor("Interface", "phy", "bfd_status:forwarding", "true")
		}
		harness.Eventually(t, "the peer to speed up", func() bool {
			return strings.Count(ours.Appctl("bfd/show"), "Remote Minimum TX Interval: 100ms") == 2
		})
		frame := harness.UDP{}.Frame()
		comesOut(t, in, far, frame)

		comeBack := leave(ours)
		stock.AddFlows("br-phy", "priority=9,in_port=LOCAL,udp,actions=drop")
		comesOut(t, in, backup, frame) // which takes as long as either session would take to fail
		stock.Ofctl("del-flows", "br-phy", "udp")
		comesOut(t, in, far, frame)
		comeBack()
		ours.WaitFor("Interface", "t0", "bfd_status:flap_count", "3")
		for _, s := range peers {
			if shown := s.Get("Interface", "phy", "bfd_status"); !strings.Contains(shown, `flap_count="1"`) || !strings.Contains(shown, " state=up") {
				t.Errorf("the undisturbed session is %s", shown)
			}
		}
	})
}

func TestABondFailsOverBothWaysWhileControlIsAway(t *testing.T) {
	eachAbsence(t, func(t *testing.T, leave func(*harness.Switch) func()) {
		s, inside, m1, m2 := wiredBond(t, "other_config:bond-primary=m1")
		waitForMembers(t, s, "enabled", "enabled")
		s.AddFlows("br0", "priority=2,in_port=11,udp,tp_dst=9,actions=1", "priority=1,udp,tp_dst=9,actions=drop")
		out, in := stationFrame(1, stationMAC(2)), stationFrame(2, stationMAC(1))
		onlyOnM1 := harness.UDP{SrcMAC: stationMAC(2), DstMAC: stationMAC(1), DstPort: 9}.Frame()
		comesOut(t, inside, m1, out)
		comesOut(t, m1, inside, in)
		comesOut(t, m1, inside, onlyOnM1)
		s.Ofctl("dump-flows", "br0") // what the frames have taught is in the megaflows by now
		comeBack := leave(s)
		s.IP("link", "set", "m1-w", "down")
		comesOut(t, inside, m2, out)
		comesOut(t, m2, inside, in)
		m2.Send(onlyOnM1)
		for got, err := inside.TryReceive(100 * time.Millisecond); err == nil; got, err = inside.TryReceive(100 * time.Millisecond) {
			if bytes.Equal(got, onlyOnM1) {
				t.Error("a flow for one member let a frame in on another")
			}
		}
		comeBack()
		waitForMembers(t, s, "disabled", "enabled")
		comesOut(t, m2, inside, in)
	})
}

func TestLACPGoesOnAndDrivesItsBondWhileControlIsAway(t *testing.T) {
	eachAbsence(t, func(t *testing.T, leave func(*harness.Switch) func()) {
		t.Parallel()
		ours, stock := twoLinksToStock(t)
		var wires []*harness.Wire
		for _, s := range []*harness.Switch{ours, stock} {
			addBond(s, "bond_mode=balance-tcp", "lacp=active", "other_config:lacp-time=fast")
			wires = append(wires, s.AddWire("br0", "p1", 1))
		}
		exchange := func() {
			t.Helper()
			for n := range 16 {
				comesOut(t, wires[n%2], wires[1-n%2], harness.UDP{SrcMAC: stationMAC(1 + n%2), DstMAC: stationMAC(2 - n%2), SrcPort: 1 + n}.Frame())
			}
		}
		waitForMembers(t, ours, "enabled", "enabled")
		waitForMembers(t, stock, "enabled", "enabled")
		exchange()
		exchange()
		comeBack := leave(ours)
		// The link keeps its carrier, so only three seconds without LACP tell that it is dead.
		stock.Vsctl("del-bond-iface", "bond0", "m1")
		exchange()
		comeBack()
		waitForMembers(t, ours, "disabled", "enabled")
		exchange()
		if shown := stock.Appctl("lacp/show", "bond0"); !strings.Contains(shown, "m2: current attached") {
			t.Errorf("stock OVS sees:\n%s", shown)
		}
	})
}

func TestAPermitExpiresWhileControlIsAway(t *testing.T) {
	eachAbsence(t, func(t *testing.T, leave func(*harness.Switch) func()) {
		s, w := learningSwitch(t, "", "")
		lasting, expiring := harness.UDP{DstPort: 1}.Frame(), harness.UDP{DstPort: 2}.Frame()
		s.AddFlows("br0", "priority=1,actions=drop", "udp,tp_dst=1,hard_timeout=3600,actions=2")
		harness.Eventually(t, "a permit that is in time", func() bool {
			s.AddFlows("br0", "udp,tp_dst=2,hard_timeout=2,actions=2")
			w[1].Send(expiring, lasting)
			return bytes.Equal(w[2].Receive(), expiring)
		})
		w[2].Expect(lasting)
		comeBack := leave(s)
		harness.Eventually(t, "the permit to expire", func() bool {
			w[1].Send(expiring, lasting)
			permitted := bytes.Equal(w[2].Receive(), expiring)
			if permitted {
				w[2].Expect(lasting)
			}
			return !permitted
		})
		comeBack()
		harness.Eventually(t, "the flow to go", func() bool { return !strings.Contains(s.Ofctl("dump-flows", "br0"), "tp_dst=2") })
		w[1].Send(expiring, lasting)
		w[2].Expect(lasting)
		w[2].ExpectNothing()
	})
}
