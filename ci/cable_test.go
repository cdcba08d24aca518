package ci

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/perf/cable"
)

// "make check-nics" does the same with PCI devices, which have offloads.
func TestBenchTriesTwoPortsOnACable(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	h.IP("link", "add", "cable", "up", "type", "bridge", "mcast_snooping", "0")
	for _, end := range []string{"a", "b"} {
		h.Veth(end, h, end+"-far")
		h.IP("link", "set", end+"-far", "master", "cable")
	}
	const dropOver1510 = "4,128 0 0 0,37 0 1 1510,6 0 0 2,6 0 0 0" // classic BPF
	h.Run("tc", "qdisc", "add", "dev", "b-far", "clsact")
	h.Run("tc", "filter", "add", "dev", "b-far", "egress", "bpf", "da", "bytecode", dropOver1510)

	out, err := h.Try(harness.Binary(t), "bench", "--eal=--no-pci", "--window=20ms", "--json=report", "--nic=net_af_packet0,iface=a,net_af_packet1,iface=b")
	var report cable.Report
	if err == nil || !strings.Contains(out, "0 of 1 frames arrived") || json.Unmarshal([]byte(h.Run("cat", "report")), &report) != nil {
		t.Fatalf("a cable that loses long frames gives %v:\n%s", err, out)
	}
	outcomes := map[string]cable.Outcome{}
	for _, c := range report.Checks {
		outcomes[c.Name] = c.Outcome
	}
	for name, want := range map[string]cable.Outcome{
		"VLAN tags, A to B": cable.Failed, "VLAN tags, B to A": cable.Passed, "short frames, A to B": cable.Passed, "TCP checksum over IPv4, A to B": cable.Unsupported,
	} {
		if outcomes[name] != want {
			t.Errorf("%s is %q in:\n%s", name, outcomes[name], out)
		}
	}
	if report.Failures() != 2 || len(report.Rates) == 0 || report.Rates[0].Received == 0 {
		t.Errorf("the report is:\n%s", out)
	}
}

func TestDPDKPortsGoDownAndDevicesDetachByCommand(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "dpdk-extra=--no-pci --vdev net_null7")
	s.AddBridge("br0")
	s.AddTap("br0", "p1", 1)
	s.AddPort("br0", "vm", 2, "type=dpdkvhostuser")
	s.Appctl("netdev-dpdk/set-admin-state", "down")
	s.Appctl("netdev-dpdk/set-admin-state", "p1", "up")
	wantColumns(t, s, "Interface", "p1", "admin_state=up")
	wantColumns(t, s, "Interface", "vm", "admin_state=down")
	for command, want := range map[[3]string]string{
		{"netdev-dpdk/set-admin-state", "br0", "up"}: "no DPDK interface",
		{"--", "netdev-dpdk/detach", "net_tap_p1"}:   `in use by port "p1"`,
	} {
		if _, err := s.TryAppctl(command[:]...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v gives %v", command, err)
		}
	}
	expectText(t, s.Appctl("netdev-dpdk/detach", "net_null7"), "has been detached")
	expectText(t, s.Appctl("netdev-dpdk/detach", "net_null7"), "is not attached")
}

func TestABondLosesALinkWhileAnotherPortIsStuck(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	bond := []string{"add-bond", "br0", "bond", "m1", "m2"}
	for _, name := range []string{"m1", "m2"} {
		bond = append(bond, "--", "set", "Interface", name, "type=dpdk", `options:dpdk-devargs="net_tap_`+name+",iface="+name+`"`)
	}
	s.Vsctl(bond...)
	waitForBond(s, "m2: enabled")
	defer addStuckPort(s)()
	s.IP("link", "set", "m2", "down")
	waitForBond(s, "m2: disabled")
}

func waitForBond(s *harness.Switch, want string) {
	s.T.Helper()
	harness.Eventually(s.T, want, func() bool { return strings.Contains(s.Appctl("bond/show", "bond"), want) })
}

// addStuckPort adds a port whose driver waits, as it is attached, for a reader of its pipe.
func addStuckPort(s *harness.Switch) (release func()) {
	s.T.Helper()
	s.Run("mkfifo", "pipe")
	s.Vsctl("--no-wait", "add-port", "br0", "stuck", "--", "set", "Interface", "stuck", "type=dpdk", `options:dpdk-devargs="net_pcap0,tx_pcap=`+s.Path("pipe")+`"`)
	harness.Eventually(s.T, "the driver to wait", func() bool {
		return slices.ContainsFunc(s.Pids(), func(pid int) bool {
			_, err := s.Try("sh", "-c", fmt.Sprintf("grep -qE 'wait_for_partner|fifo_open' /proc/%d/task/*/wchan", pid))
			return err == nil
		})
	})
	return func() {
		// Unlike a plain reader, this one stays when the driver closes the pipe and opens it again.
		s.Start("sh", "-c", "exec cat <>pipe")
		s.Vsctl("del-port", "stuck")
	}
}
