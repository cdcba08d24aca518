package ci

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/pcapfile"
	"github.com/dpdkswitchd/dpdkswitchd/perf/bench"
	"github.com/dpdkswitchd/dpdkswitchd/perf/pktgen"
)

func runForJSON(h *harness.Host, result any, args ...string) {
	h.T.Helper()
	if err := json.Unmarshal([]byte(h.Run(append([]string{harness.Binary(h.T)}, args...)...)), result); err != nil {
		h.T.Fatal(err)
	}
}

func TestGeneratorCountsWhatTheSwitchDoes(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	s.AddPort("br0", "in", 1, "type=dpdkvhostuser")
	s.AddDPDK("br0", "out", 2, "net_memif0,role=server")
	s.AddFlows("br0", "priority=1,actions=push_vlan:0x8100,output:2", "priority=2,ip,nw_src=10.0.0.3,actions=drop")
	// Fewer frames than a ring holds, so that only the rule loses any.
	args := []string{"pktgen", "--json", "--eal=--no-pci", "--rate=2k", "--duration=400ms",
		"--tx=net_virtio_user0,queue_size=1024,path=" + s.Path("in"), "--rx=net_memif0,role=client"}

	var r pktgen.Report
	runForJSON(s.Host, &r, append(args, "--flows=4", "--size=64,594")...)
	if r.Offered < 4 || r.Offered > 800 || r.Lost() != r.Offered/4 || r.Reordered != 0 || r.Latency == nil || r.Latency.Median <= 0 {
		t.Errorf("with every fourth frame dropped:\n%v", r)
	}

	if err := pcapfile.Write(s.Path("in.pcap"), [][]byte{harness.UDP{}.Frame(), harness.UDP{Src: "10.0.0.3"}.Frame()}); err != nil {
		t.Fatal(err)
	}
	s.WaitFor("Interface", "out", "link_state", "down")
	runForJSON(s.Host, &r, append(args, "--pcap=in.pcap")...)
	if r.Offered < 2 || r.Lost() != r.Offered/2 {
		t.Errorf("with every second frame of a file dropped:\n%v", r)
	}
}

func TestBenchWritesItsReports(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	var report bench.Report
	runForJSON(h, &report, "bench", "geneve", "bond", "new-megaflows", "start", "--window=100ms", "--json=-", "--html=report.html")
	for _, row := range report.Rows {
		if row.Results[0].Median <= 0 {
			t.Errorf("nothing was measured: %+v", row)
		}
	}
	if page, err := os.ReadFile(h.Path("report.html")); err != nil || strings.Count(string(page), "<svg") != 5 {
		t.Errorf("the page does not plot five figures (%v):\n%s", err, page)
	}
}
