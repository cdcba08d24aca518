package ci

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// replaceForwarder kills the forwarder, and returns once the next one has its ports.
func replaceForwarder(s *harness.Switch) {
	s.T.Helper()
	killForwarder(s)
	harness.Eventually(s.T, "another forwarder", func() bool { return snapshotOf(s).ForwarderError == "" })
}

func crashBothAndRestart(s *harness.Switch) {
	s.T.Helper()
	s.Daemon.Kill()
	killForwarder(s)
	s.Launch()
}

func TestCountersRunOnThroughCrashesInTurn(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	in, out := s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2)
	s.AddPort("br0", "gone", 3, "type=dummy")
	s.AddPort("br0", "watch", 4, "type=dummy")
	s.Vsctl("--id=@in", "get", "Port", "p1", "--", "--id=@watch", "get", "Port", "watch", "--",
		"--id=@m", "create", "Mirror", "name=m", "select_src_port=@in", "output_port=@watch", "--", "set", "Bridge", "br0", "mirrors=@m")
	s.Ofctl("add-meter", "br0", "meter=1,pktps,stats,band=type=drop,rate=100000")
	s.AddFlows("br0", "udp,actions=ct(table=1)", "table=1,actions=meter:1,controller,3,2")
	frame, passed := harness.UDP{}.Frame(), 0
	for round, crash := range []func(*harness.Switch){crashAndRestart, replaceForwarder, crashAndRestart, replaceForwarder, crashAndRestart} {
		in.Send(frame, frame)
		out.Expect(frame, frame)
		passed += 2
		// Nothing leads to the second megaflow after this.
		s.Ofctl("mod-flows", "br0", fmt.Sprintf("table=0,udp,actions=set_field:%d->reg0,ct(table=1)", round+1))
		s.Vsctl("--if-exists", "del-port", "gone")
		crash(s)
		if flows := s.Ofctl("dump-flows", "br0"); strings.Count(flows, fmt.Sprintf("n_packets=%d,", passed)) != 2 {
			t.Fatalf("round %d: want %d packets in both flows:\n%s", round, passed, flows)
		}
		expectText(t, s.Ofctl("meter-stats", "br0"), fmt.Sprintf("packet_in_count:%d ", passed))
		rx, _ := s.Counters("br0", 1)
		state := snapshotOf(s)
		if got, want := []uint64{uint64(rx.Packets), state.Rx.Packets, state.ToControl}, uint64(passed); !slices.Equal(got, []uint64{want, want, want}) || state.Tx.Packets != 2*want+2 {
			t.Fatalf("round %d: of %d packets, the port, the switch and control took %v, and %d copies left", round, want, got, state.Tx.Packets)
		}
	}
	s.WaitFor("Mirror", "m", "statistics:tx_packets", fmt.Sprint(passed))
}

func TestAPortThatWasBroughtDownStaysDown(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	s.AddPort("br0", "dummy", 1, "type=dummy")
	s.AddPort("br0", "vm", 2, "type=dpdkvhostuser")
	s.AddDPDK("br0", "null", 3, "net_null0,no-rx=1")
	s.AddWire("br0", "wire", 4)
	for _, state := range []string{"down", "up"} {
		for port := range 4 {
			s.Ofctl("mod-port", "br0", fmt.Sprint(port+1), state)
		}
		for _, crash := range []func(*harness.Switch){replaceForwarder, crashBothAndRestart, crashAndRestart, replaceForwarder} {
			crash(s)
			s.Set("dpdk-init=true") // returns once the ports' new status is in force
			for _, name := range []string{"dummy", "vm", "null", "wire"} {
				s.WaitFor("Interface", name, "admin_state", state)
				if shown := s.Ofctl("dump-ports-desc", "br0"); regexp.MustCompile(name+`\).*\n.*PORT_DOWN`).MatchString(shown) != (state == "down") {
					t.Fatalf("%s should be %s:\n%s", name, state, shown)
				}
			}
		}
	}
}

func TestAPortRemovedAsTheForwarderDiesLeavesNoDevice(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	for i, kind := range []string{"internal", "tap", "dpdkvhostuser"} {
		s.AddPort("br0", "p"+kind, i+1, "type="+kind)
	}
	suspendForwarder(s)
	s.Vsctl("--no-wait", "del-port", "pinternal", "--", "del-port", "ptap", "--", "del-port", "pdpdkvhostuser")
	replaceForwarder(s)
	harness.Eventually(t, "the devices and the socket to go", func() bool {
		_, err := os.Stat(s.Path("pdpdkvhostuser"))
		links := s.IP("link")
		return err != nil && !strings.Contains(links, "pinternal") && !strings.Contains(links, "ptap")
	})
}

func TestFlowsOutliveCrashesOnAFullDisk(t *testing.T) {
	t.Parallel()
	s := harness.StartOnSmallDisk(t, 4)
	s.AddBridge("br0")
	var refuges []string
	restart := func(s *harness.Switch) { s.Run(harness.Binary(t), "restart") }
	for round, crash := range []func(*harness.Switch){crashAndRestart, crashBothAndRestart, restart} {
		s.FillDisk()
		s.AddFlows("br0", fmt.Sprintf("table=%d,actions=note:%s", round, strings.Repeat("01", 20_000)))
		refuge, err := os.Readlink(s.Path("switch.journal"))
		if err != nil {
			t.Fatal(err)
		}
		refuges = append(refuges, refuge)
		s.FillDisk()
		crash(s)
		if got := strings.Count(s.Ofctl("dump-flows", "br0"), "note:"); got != round+1 {
			t.Fatalf("%d flows are left of %d", got, round+1)
		}
	}
	s.FreeDisk()
	crashAndRestart(s)
	for _, refuge := range refuges {
		if _, err := os.Stat(refuge); err == nil {
			t.Errorf("%s was left behind", refuge)
		}
	}
}

func TestLogLevelsReachEveryForwarder(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.Appctl("vlog/set", "pmd:dbg")
	s.Set("dpdk-init=true")
	replaceForwarder(s)
	s.Appctl("vlog/set", "info")
	replaceForwarder(s)
	if got := strings.Count(s.Daemon.Log(), "|pmd|DBG|starting DPDK"); got != 2 {
		t.Errorf("%d forwarders logged at the debug level, want the first two", got)
	}
}
