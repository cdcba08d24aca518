package perf

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	dto "github.com/prometheus/client_model/go"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

var update = flag.Bool("update", false, "rewrite the table in docs/metrics.md")

const oddName = "a\"b\\c\n\x1b[2J日本"

func sampleSnapshot() *Snapshot {
	s := &Snapshot{Version: "v1", Pools: []datapath.PoolStatus{{Buffers: 8}}, Databases: []Database{{Name: "db"}}}
	s.Interfaces = []vswitch.InterfaceState{
		{Name: oddName, Bridge: oddName, Type: "dpdk", OFPort: 1, Device: 2, Drops: vswitch.Drops{"meter": 3}, Options: map[string]string{oddName: oddName}},
		{Name: "bad", Bridge: oddName, Type: oddName, Error: oddName},
	}
	s.SlowPath.Bridges = []ofproto.BridgeStatistics{{Name: oddName, Controllers: []ofproto.ControllerStatistics{{Target: oddName}}}}
	s.Workers = []Worker{{Number: 1, IsPMD: true, Core: 3, Queues: []Queue{{Interface: oddName}}}, {}}
	s.Workers[0].Packets, s.Workers[0].BurstSizes[0], s.Workers[0].BurstSizes[2] = 6, 2, 1
	return s
}

func TestMetrics(t *testing.T) {
	// Gatherers checks that the series are consistent and unique.
	checked := prometheus.Gatherers{prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) { return sampleSnapshot().families(), nil })}
	if problems, err := testutil.GatherAndLint(checked); err != nil || len(problems) > 0 {
		t.Errorf("the linter says %v, %v", problems, err)
	}
	want := `# HELP dpdkswitchd_interface_dropped_packets_total Packets dropped. A series appears with its first drop.
# TYPE dpdkswitchd_interface_dropped_packets_total counter
dpdkswitchd_interface_dropped_packets_total{bridge=ODD,interface=ODD,reason="meter"} 3
`
	want = strings.ReplaceAll(want, "ODD", `"a\"b\\\\c\\n\\x1b[2J日本"`)
	if err := testutil.GatherAndCompare(checked, strings.NewReader(want), "dpdkswitchd_interface_dropped_packets_total"); err != nil {
		t.Error(err)
	}
}

func TestNamesStayTextInATerminal(t *testing.T) {
	s := sampleSnapshot()
	for _, report := range []fmt.Stringer{
		s, datapathReport{Interfaces: s.Interfaces}, bridgesReport{Interfaces: s.Interfaces}, workersReport{s.Workers, writeQueues},
		qosReport{Interface: oddName}, BusyFlows{{Match: oddName}},
	} {
		if text := report.String(); strings.Contains(text, "\x1b") || !strings.Contains(text, `c\n\x1b[2J日本`) {
			t.Errorf("%T printed %q", report, text)
		}
	}
}

func TestTablesAlignByWidthOnScreen(t *testing.T) {
	table := Table{{"NAME", ">N", "NOTE"}}
	table.Add("日本語", 1, "")
	table.Add("a", 100, "x")
	if got, want := table.Lines(), []string{"NAME      N  NOTE", "日本語    1", "a       100  x"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCountersSinceABaseline(t *testing.T) {
	w := Worker{WorkerCounters: datapath.WorkerCounters{Packets: 10, BurstSizes: [7]uint64{4}, LongestGapNanos: 5}}
	got := w.Since(datapath.WorkerCounters{Packets: 3, BurstSizes: [7]uint64{1}, LongestGapNanos: 4})
	if got.Packets != 7 || got.BurstSizes[0] != 3 || got.LongestGapNanos != 5 {
		t.Errorf("got %+v", got)
	}
	if got := w.Since(datapath.WorkerCounters{Packets: 11, BurstSizes: [7]uint64{1}}); got.WorkerCounters != w.WorkerCounters {
		t.Errorf("a new forwarder's counters became %+v", got)
	}
}

func TestTheReferenceIsCurrent(t *testing.T) {
	const path, heading = "../docs/metrics.md", "## Reference\n\n"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	prose, table, _ := strings.Cut(string(page), heading)
	if *update {
		err = os.WriteFile(path, []byte(prose+heading+metricsReference()), 0o644)
	} else if table != metricsReference() {
		t.Error(`run "go test ./perf -update"`)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestAlertsNameRealMetrics(t *testing.T) {
	rules, err := os.ReadFile("../monitoring/alerts.yml")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range regexp.MustCompile(metricPrefix+`\w+`).FindAllString(string(rules), -1) {
		if !slices.ContainsFunc(metrics, func(m *metric) bool { return m.name == strings.TrimSuffix(name, "_bucket") }) {
			t.Errorf("there is no metric %s", name)
		}
	}
}

// metricsReference lists the metrics as a Markdown table.
func metricsReference() string {
	var out strings.Builder
	out.WriteString("| Name, after `" + metricPrefix + "` | Type | Labels | Meaning |\n|---|---|---|---|\n")
	for _, m := range metrics {
		fmt.Fprintf(&out, "| `%s` | %s | %s | %s |\n", strings.TrimPrefix(m.name, metricPrefix), strings.ToLower(m.kind.String()), strings.Join(m.labels, ", "), m.help)
	}
	return out.String()
}
