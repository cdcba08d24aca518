package ci

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// BenchmarkLinksUnderLoad fails if a session with a stock switch flaps, with BFD at 3 x 100 ms and fast
// LACP. It is no test, as a machine that is shared may keep either switch from running for that long.
func BenchmarkLinksUnderLoad(b *testing.B) {
	const flows, absence = 1_000_000, 30 * time.Second
	ours, stock := harness.Start(b), harness.StartOVS(b)
	ours.Veth("phy", stock.Host, "phy")
	peers := []*harness.Switch{ours, stock}
	for _, s := range peers {
		s.AddBridge("br0")
		s.AddPort("br0", "phy", 1, "bfd:enable=true", "bfd:min_rx=100")
		s.Vsctl("set", "Port", "phy", "lacp=active", "other_config:lacp-time=fast")
	}
	for _, s := range peers {
		s.WaitFor("Interface", "phy", "bfd_status:forwarding", "true")
		s.WaitFor("Interface", "phy", "lacp_current", "true")
	}
	harness.Eventually(b, "the peer to speed up", func() bool {
		return strings.Contains(ours.Appctl("bfd/show"), "Remote Minimum TX Interval: 100ms")
	})
	during := func(what string, work func()) {
		began := time.Now()
		work()
		for _, s := range peers {
			if shown := s.Appctl("bfd/show") + s.Appctl("lacp/show-stats"); s.Get("Interface", "phy", "bfd_status:flap_count") != "1" ||
				!strings.Contains(shown, "Forwarding: true") || !strings.Contains(shown, "Link Expired: 0") {
				b.Fatalf("after %s:\n%s", what, shown)
			}
		}
		b.Logf("%s took %v", what, time.Since(began).Round(time.Millisecond))
	}

	during("a flood of packet-ins", func() {
		wire := ours.AddWire("br0", "p2", 2)
		ours.AddFlows("br0", "in_port=2,actions=controller")
		for end, frame := time.Now().Add(3*time.Second), (harness.UDP{}).Frame(); time.Now().Before(end); {
			_ = wire.TrySend(frame) // a full queue is the point
		}
	})
	during("an absence", func() {
		forwarder := slices.DeleteFunc(ours.Pids(), func(pid int) bool { return pid == ours.Daemon.Pid })[0]
		ours.Daemon.Signal(syscall.SIGSTOP)
		defer ours.Daemon.Signal(syscall.SIGCONT)
		before := memoryOf(b, forwarder, "RssAnon")
		time.Sleep(absence)
		b.ReportMetric(float64(memoryOf(b, forwarder, "RssAnon")-before), "B-grown")
	})
	during("a bundle", func() {
		scaleOpenFlow(ofExperimenter, func(i int) string {
			if i == flows {
				return onf + "000008fc 00000001 0004 0001"
			}
			return fmt.Sprintf(onf+"000008fd 00000001 0000 0001 040e 0048 %08x", i) + scaleFlow(i)
		})(ours, flows+1)
	})
	during("a dump", func() { ours.Run("sh", "-c", "ovs-ofctl -O OpenFlow13 dump-flows br0 >/dev/null") })
	during("a restart", func() { ours.Run(harness.Binary(b), "restart") })
	if shown := ours.Ofctl("dump-aggregate", "br0"); !strings.Contains(shown, fmt.Sprint("flow_count=", flows+1)) {
		b.Errorf("the switch has %s", shown)
	}
}
