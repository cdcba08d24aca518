package ci

import (
	"encoding/json"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// ovsWithDPDK is where Debian's openvswitch-switch-dpdk puts its daemon.
const ovsWithDPDK = "/usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk"

// startOVSWithTSO runs stock Open vSwitch with userspace TSO, which needs its DPDK build.
func startOVSWithTSO(b testing.TB) *harness.Switch {
	s := harness.StartOVS(b)
	_ = s.Daemon.Stop() // the signal counts as a failure
	s.Vsctl("--no-wait", "set", "Open_vSwitch", ".", "other_config:dpdk-init=true", "other_config:userspace-tso-enable=true",
		`other_config:dpdk-extra="--no-pci --in-memory"`)
	s.Daemon = s.Start(ovsWithDPDK, "--pidfile", "--disable-system")
	return s
}

// BenchmarkTCPOverVeths runs iperf3 between two namespaces. Open vSwitch passes
// TCP only with userspace TSO, or with the veths' offloads turned off, as AF_XDP needs too.
func BenchmarkTCPOverVeths(b *testing.B) {
	for _, c := range []struct {
		name     string
		start    func(testing.TB) *harness.Switch
		offloads string
		portType string
	}{
		{"dpdkswitchd", func(b testing.TB) *harness.Switch { return harness.Start(b) }, "on", "system"},
		{"ovs-tso", startOVSWithTSO, "on", "system"},
		{"ovs-afxdp", func(b testing.TB) *harness.Switch { return harness.StartOVS(b) }, "off", "afxdp"},
		{"ovs-no-offloads", func(b testing.TB) *harness.Switch { return harness.StartOVS(b) }, "off", "system"},
	} {
		b.Run(c.name, func(b *testing.B) {
			s := c.start(b)
			s.AddBridge("br0", "fail_mode=standalone")
			client, server := s.AddHost("br0", "near", 1, "10.0.0.1/24", "type="+c.portType), s.AddHost("br0", "far", 2, "10.0.0.2/24", "type="+c.portType)
			for _, host := range []*harness.Host{client, server} {
				host.Run("ethtool", "-K", "eth0", "tx", c.offloads)
			}
			measureTCP(b, client, server)
		})
	}
	b.Run("no-switch", func(b *testing.B) {
		client, server := harness.NewHost(b), harness.NewHost(b)
		client.Veth("eth0", server, "eth0")
		client.AddAddress("eth0", "10.0.0.1/24")
		server.AddAddress("eth0", "10.0.0.2/24")
		measureTCP(b, client, server)
	})
}

func measureTCP(b *testing.B, client, server *harness.Host) {
	client.Ping("10.0.0.2")
	server.Start("iperf3", "--server", "--forceflush").WaitForLog("listening")
	total := 0.0
	for b.Loop() {
		var report struct {
			End struct {
				Received struct {
					Rate float64 `json:"bits_per_second"`
				} `json:"sum_received"`
			}
		}
		if err := json.Unmarshal([]byte(client.Run("iperf3", "--client=10.0.0.2", "--time=2", "--json")), &report); err != nil {
			b.Fatal(err)
		}
		total += report.End.Received.Rate
	}
	b.ReportMetric(total/float64(b.N)/1e9, "Gbit/s")
}
