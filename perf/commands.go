package perf

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

// The commands that top reads.
const (
	ShowCommand  = "switch/show"
	FlowsCommand = "switch/busiest-flows"
)

// Register adds the commands that show a snapshot, each as text or as JSON.
func (m *Monitor) Register(registry *unixctl.Registry) {
	registry.Register(
		unixctl.Command{Name: ShowCommand, Report: func([]string) (fmt.Stringer, error) { return m.Gather(), nil }},
		unixctl.Command{Name: "memory/show", Report: m.showMemory},
	)
	if m.Switch == nil {
		return
	}
	const workerUsage = "[-pmd core] [dp]"
	registry.Register([]unixctl.Command{
		{Name: FlowsCommand, Usage: "[count]", MaxArgs: 1, Report: m.showBusiestFlows},
		{Name: "dpctl/dump-dps", Report: func([]string) (fmt.Stringer, error) { return lines{vswitch.DatapathName}, nil }},
		{Name: "dpctl/show", Usage: "[-s] [dp]", MaxArgs: 2, Report: m.showDatapath},
		{Name: "dpif/dump-dps", Report: m.listBridges},
		{Name: "dpif/show", Report: m.showBridges},
		{Name: "dpif-netdev/pmd-rxq-show", Usage: workerUsage, MaxArgs: 3, Report: m.workerCommand(writeQueues)},
		{Name: "dpif-netdev/pmd-stats-show", Usage: workerUsage, MaxArgs: 3, Report: m.workerCommand(writeStats)},
		{Name: "dpif-netdev/pmd-perf-show", Usage: "[-nh] " + workerUsage, MaxArgs: 4, Report: m.showPerformance},
		{Name: "dpif-netdev/pmd-sleep-show", Usage: workerUsage, MaxArgs: 3, Report: m.showSleep},
		{Name: "dpif-netdev/pmd-stats-clear", Usage: workerUsage, MaxArgs: 3, Run: m.clearWorkers},
		{Name: "netdev-dpdk/get-mempool-info", Usage: "[netdev]", MaxArgs: 1, Report: m.showPools},
		{Name: "qos/show", Usage: "interface", MinArgs: 1, MaxArgs: 1, Report: m.showQoS},
		{Name: "qos/show-types", Usage: "interface", MinArgs: 1, MaxArgs: 1, Report: m.showQoSTypes},
		{Name: "coverage/show", Report: m.showCoverage},
		{Name: "coverage/read-counter", Usage: "counter", MinArgs: 1, MaxArgs: 1, Run: m.readCounter},
	}...)
}

// text builds a reply line by line. Names in it stay text, whatever they hold.
type text struct{ strings.Builder }

func (t *text) line(format string, values ...any) {
	t.WriteString(logging.Printable(fmt.Sprintf(format, values...)))
	t.WriteByte('\n')
}

type lines []string

func (all lines) String() string {
	var out text
	for _, line := range all {
		out.line("%s", line)
	}
	return out.String()
}

// gatherAll fails if the forwarder's part is missing.
func (m *Monitor) gatherAll() (*Snapshot, error) {
	s := m.Gather()
	if s.ForwarderError != "" {
		return nil, errors.New(s.ForwarderError)
	}
	return s, nil
}

func (m *Monitor) listBridges([]string) (fmt.Stringer, error) {
	var names lines
	for _, b := range m.Switch.OpenFlow.Statistics().Bridges {
		names = append(names, "netdev@"+b.Name)
	}
	return names, nil
}

// datapathReport is what dpctl/show prints.
type datapathReport struct {
	Hits, Misses, Lost uint64
	Megaflows          int
	Interfaces         []vswitch.InterfaceState

	withCounters bool
}

func (m *Monitor) datapathReport() (r datapathReport, err error) {
	s, err := m.gatherAll()
	if err != nil {
		return r, err
	}
	return datapathReport{
		Hits:   s.sumOfWorkers(func(w *Worker) uint64 { return w.EMCHits + w.DpclsHits }),
		Misses: s.sumOfWorkers(func(w *Worker) uint64 { return w.Misses }),
		Lost:   s.Drops[datapath.DropMissQueueFull.String()], Megaflows: s.SlowPath.Cache.Flows,
		Interfaces: slices.DeleteFunc(s.Interfaces, func(i vswitch.InterfaceState) bool { return i.OFPort == 0 }),
	}, nil
}

func (m *Monitor) showDatapath(args []string) (fmt.Stringer, error) {
	names := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == "-s" || arg == "--statistics" })
	r, err := m.datapathReport()
	r.withCounters = len(names) < len(args)
	r.Interfaces = slices.DeleteFunc(r.Interfaces, func(i vswitch.InterfaceState) bool { return i.Device == datapath.NoPort })
	slices.SortFunc(r.Interfaces, func(a, b vswitch.InterfaceState) int { return int(a.Device) - int(b.Device) })
	return r, errors.Join(err, vswitch.CheckDatapathName(names))
}

func (r datapathReport) String() string {
	var out text
	out.line("%s:", vswitch.DatapathName)
	out.line("  lookups: hit:%d missed:%d lost:%d", r.Hits, r.Misses, r.Lost)
	out.line("  flows: %d", r.Megaflows)
	for _, i := range r.Interfaces {
		if i.Type == string(datapath.System) {
			out.line("  port %d: %s", i.Device, i.Name)
		} else {
			out.line("  port %d: %s (%s)", i.Device, i.Name, typeAndOptions(&i))
		}
		if r.withCounters {
			out.line("    RX packets:%d errors:%d dropped:%d overruns:%d frame:%d", i.RxPackets, i.RxErrors, i.RxDropped, i.RxOverruns, i.RxFrameErrors)
			out.line("    TX packets:%d errors:%d dropped:%d aborted:? carrier:?", i.TxPackets, i.TxErrors, i.TxDropped)
			out.line("    collisions:%d", i.Collisions)
			out.line("    RX bytes:%d  TX bytes:%d", i.RxBytes, i.TxBytes)
		}
	}
	return out.String()
}

func typeAndOptions(i port) string {
	summary, separator := i.Type, ": "
	for _, key := range slices.Sorted(maps.Keys(i.Options)) {
		summary, separator = summary+separator+key+"="+i.Options[key], ", "
	}
	return summary
}

// bridgesReport is what dpif/show prints.
type bridgesReport datapathReport

func (m *Monitor) showBridges([]string) (fmt.Stringer, error) {
	r, err := m.datapathReport()
	return bridgesReport(r), err
}

// MarshalJSONTo gives the JSON form of Open vSwitch 4.0.
func (r bridgesReport) MarshalJSONTo(to *jsontext.Encoder) error {
	type entry struct {
		OFPort string            `json:"ofport"`
		Device string            `json:"port_no"`
		Type   string            `json:"type"`
		Config map[string]string `json:"config,omitempty"`
	}
	bridges := map[string]map[string]entry{}
	for _, i := range r.Interfaces {
		if bridges[i.Bridge] == nil {
			bridges[i.Bridge] = map[string]entry{}
		}
		bridges[i.Bridge][i.Name] = entry{fmt.Sprint(i.OFPort), deviceLabel(i.Device), i.Type, i.Options}
	}
	return json.MarshalEncode(to, map[string]any{vswitch.DatapathName: map[string]any{
		"bridges": bridges, "stats": map[string]string{"hit": fmt.Sprint(r.Hits), "missed": fmt.Sprint(r.Misses)},
	}})
}

func deviceLabel(device datapath.PortID) string {
	if device == datapath.NoPort {
		return "none"
	}
	return fmt.Sprint(device)
}

func (r bridgesReport) String() string {
	var out text
	out.line("%s: hit:%d missed:%d", vswitch.DatapathName, r.Hits, r.Misses)
	interfaces := slices.SortedFunc(slices.Values(r.Interfaces), func(a, b vswitch.InterfaceState) int {
		return cmp.Or(cmp.Compare(a.Bridge, b.Bridge), cmp.Compare(a.Name, b.Name))
	})
	for n, i := range interfaces {
		if n == 0 || interfaces[n-1].Bridge != i.Bridge {
			out.line("  %s:", i.Bridge)
		}
		out.line("    %s %d/%s: (%s)", i.Name, i.OFPort, deviceLabel(i.Device), typeAndOptions(&i))
	}
	return out.String()
}

type memoryReport map[string]int

func (m *Monitor) showMemory([]string) (fmt.Stringer, error) {
	s := m.Gather()
	r := memoryReport{"ports": len(s.Interfaces), "keys": s.SlowPath.Cache.Flows, "connections": int(s.Conntrack.Connections), "sessions": s.DatabaseSessions}
	for _, b := range s.SlowPath.Bridges {
		r["rules"] += b.Flows
		r["ofconns"] += b.Connections
	}
	for _, db := range s.Databases {
		r["rows"] += db.Rows
	}
	return r, nil
}

func (r memoryReport) String() string {
	var words []string
	for _, name := range slices.Sorted(maps.Keys(r)) {
		words = append(words, fmt.Sprint(name, ":", r[name]))
	}
	return strings.Join(words, " ") + "\n"
}

type poolsReport []datapath.PoolStatus

// showPools takes a port's name as Open vSwitch does, but ports share their pools.
func (m *Monitor) showPools([]string) (fmt.Stringer, error) {
	all, err := m.Switch.Forwarder.Pools()
	return poolsReport(all), err
}

func (r poolsReport) String() string {
	var out text
	total := 0
	for _, p := range r {
		total += p.InUse
	}
	out.line("buffers in use, in all pools: %d", total)
	for _, p := range r {
		out.line("  pool %d: node %d, %d buffers for frames of %d bytes, %d in use", p.Number, p.Node, p.Buffers, p.FrameRoom, p.InUse)
	}
	return out.String()
}

// BusyFlows is the reply to FlowsCommand.
type BusyFlows []ofproto.BusyFlow

// showBusiestFlows measures from the call before, if that was a moment ago, as
// it is under top. Otherwise it watches for a moment itself.
func (m *Monitor) showBusiestFlows(args []string) (fmt.Stringer, error) {
	const maxCount, shortest, longest = 1000, 200 * time.Millisecond, 3 * time.Second
	count, err := strconv.Atoi(append(args, "10")[0])
	if err != nil || count < 1 || count > maxCount {
		return nil, fmt.Errorf("the count must be from 1 to %d", maxCount)
	}
	m.flowsMu.Lock()
	defer m.flowsMu.Unlock()
	if time.Since(m.flowsRead) > longest {
		m.Switch.OpenFlow.BusiestFlows(1, &m.flows)
		m.flowsRead = time.Now()
	}
	time.Sleep(shortest - time.Since(m.flowsRead))
	m.flowsRead = time.Now()
	return BusyFlows(m.Switch.OpenFlow.BusiestFlows(count, &m.flows)), nil
}

func (flows BusyFlows) String() string {
	var out text
	for _, f := range flows {
		out.line("%.0f packets/s: %s, actions:%s", f.PacketsPerSecond, f.Match, f.Actions)
	}
	return out.String()
}
