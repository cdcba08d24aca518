package ci

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func TestAFXDPPortsCarryTCPWithDefaultOffloads(t *testing.T) {
	t.Parallel()
	s := startWithMetrics(t)
	s.AddFlows("br0", "actions=NORMAL")
	client := s.AddHost("br0", "near", 1, "10.0.0.1/24", "type=afxdp", "options:n_rxq=1", "options:use-need-wakeup=true")
	server := s.AddHost("br0", "far", 2, "10.0.0.2/24", "type=afxdp-nonpmd", "options:xdp-mode=generic")
	wantColumns(t, s, "Interface", "near", "status:xdp-mode=native", "status:offloads_left_on=", "status:refused_settings=", "link_state=up")
	wantColumns(t, s, "Interface", "far", "status:xdp-mode=generic", "status:offloads_left_on=", "status:refused_settings=")
	echoOverBothIPs(t, client, server, "eth0")

	_, metrics := httpGet(s.Host, "http://"+metricsAddress+"/metrics")
	ask := func(command string) string { return s.Run(harness.Binary(t), command, "--rundir", s.Dir) }
	for text, want := range map[string]string{
		s.Appctl("dpif-netdev/pmd-rxq-show"): "near", ask("show"): "afxdp-nonpmd", ask("export"): "xdp-mode: generic", metrics: `type="afxdp"`,
	} {
		if !strings.Contains(text, want) {
			t.Errorf("this lacks %q:\n%s", want, text)
		}
	}

	s.Vsctl("set", "Interface", "near", "options:xdp-mode=generic", "--", "set", "Interface", "far", "options:xdp-mode=best-effort")
	s.WaitFor("Interface", "far", "status:xdp-mode", "native")
	client.Ping("10.0.0.2")
	killForwarder(s)
	client.Ping("10.0.0.2")
	s.Vsctl("del-port", "near")
	if features := client.Run("ethtool", "-k", "eth0"); !strings.Contains(features, "tx-checksumming: on") {
		t.Errorf("the other end did not get its offloads back:\n%s", features)
	}
}

func TestAnAFXDPPortSaysWhyItCannotOpen(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	s.Veth("p1", s.Host, "p2")
	s.IP("link", "set", "p2", "mtu", "9000")
	_, _ = s.TryVsctl("add-port", "br0", "p1", "--", "set", "Interface", "p1", "type=afxdp-nonpmd", "options:xdp-mode=native-with-zerocopy",
		"--", "add-port", "br0", "p2", "--", "set", "Interface", "p2", "type=afxdp-nonpmd",
		"--", "add-port", "br0", "p3", "--", "set", "Interface", "p3", "type=afxdp-nonpmd")
	wantFailed(t, s, "p1", "remove options:xdp-mode")
	wantFailed(t, s, "p2", "at most 3818")
	wantFailed(t, s, "p3", "No such device")
}

// BenchmarkAFXDP sends 64-byte frames round and round a veth pair whose ends are both ports, so that
// one core does all the work, the kernel's too. The devices' limit is what testpmd makes of them.
func BenchmarkAFXDP(b *testing.B) {
	const circling = 256
	through := func(s *harness.Switch) *harness.Host {
		s.Set("pmd-cpu-mask=2")
		s.AddBridge("br0")
		s.Veth("a", s.Host, "b")
		s.AddPort("br0", "a", 1, "type=afxdp")
		s.AddPort("br0", "b", 2, "type=afxdp")
		s.AddFlows("br0", "in_port=2,actions=1")
		for range circling / 32 {
			s.Ofctl("packet-out", "br0", fmt.Sprintf("in_port=controller packet=%x actions=1%s", harness.UDP{}.Frame(), strings.Repeat(",1", 31)))
		}
		return s.Host
	}
	for _, c := range []struct {
		name  string
		start func(testing.TB) *harness.Host
	}{
		{"dpdkswitchd", func(b testing.TB) *harness.Host { return through(harness.Start(b)) }},
		{"ovs", func(b testing.TB) *harness.Host { return through(harness.StartOVS(b)) }},
		{"testpmd", func(b testing.TB) *harness.Host {
			h := harness.NewHost(b)
			h.Veth("a", h, "b")
			h.Start("stdbuf", "-oL", "dpdk-testpmd", "-l", "0,1", "--no-pci", "--no-huge", "--no-shconf", "--no-telemetry", "-m", "256",
				"--vdev=net_af_xdp0,iface=a,busy_budget=0", "--vdev=net_af_xdp1,iface=b,busy_budget=0",
				"--", "--total-num-mbufs=16384", "--tx-first", "--burst=64").WaitForLog("Press enter")
			return h
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			h := c.start(b)
			received := func() (frames int) {
				for line := range strings.Lines(h.Run("cat", "/sys/class/net/a/statistics/tx_packets", "/sys/class/net/b/statistics/tx_packets")) {
					n, _ := strconv.Atoi(strings.TrimSpace(line))
					frames += n
				}
				return frames
			}
			harness.Eventually(b, "the frames to circle", func() bool { return received() > 100*circling })
			before := received()
			for b.Loop() {
				time.Sleep(time.Second)
			}
			b.ReportMetric(float64(received()-before)/b.Elapsed().Seconds()/1e6, "Mpps")
		})
	}
}
