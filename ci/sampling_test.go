package ci

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// collector is a stock nfcapd or sfcapd.
type collector struct {
	*harness.Process
	host *harness.Host
	port int
}

func startCollector(h *harness.Host, program string, port int) collector {
	h.T.Helper()
	folder := h.Path(fmt.Sprint("flows", port))
	if err := os.Mkdir(folder, 0o700); err != nil {
		h.T.Fatal(err)
	}
	h.IP("link", "set", "lo", "up")
	c := collector{h.Start(program, "-w", folder, "-b", "127.0.0.1", "-p", fmt.Sprint(port), "-B", "4000000"), h, port}
	harness.Eventually(h.T, program+" to listen", func() bool { return c.socket() != nil })
	return c
}

// socket returns what ss says of the collector's socket, whose second word is the bytes that wait.
func (c collector) socket() []string {
	if words := strings.Fields(c.host.Run("ss", "-Huln", "sport", fmt.Sprint(c.port))); len(words) > 0 {
		return words
	}
	return nil
}

func (c collector) target() string { return fmt.Sprintf(`targets="127.0.0.1:%d"`, c.port) }

// collected is a flow as nfdump reads it.
type collected struct {
	Src       string `json:"src4_addr"`
	Src6      string `json:"src6_addr"`
	DstPort   int    `json:"dst_port"`
	Packets   int    `json:"in_packets"`
	Bytes     int    `json:"in_bytes"`
	Input     int    `json:"input_snmp"`
	Output    int    `json:"output_snmp"`
	Direction int    `json:"direction"`
	Domain    int    `json:"observationDomainID"`
	Point     int    `json:"observationPointID"`
}

// flows ends the collector, once it has read what was sent, and returns what it stored.
func (c collector) flows() (all []collected) {
	c.host.T.Helper()
	harness.Eventually(c.host.T, "the collector to read all", func() bool { return c.socket()[1] == "0" })
	_ = c.Stop() // what it stored tells
	text := c.host.Run("nfdump", "-R", c.host.Path(fmt.Sprint("flows", c.port)), "-o", "json")
	text = strings.ReplaceAll(text, "Doamin", "Domain") // as some releases spell it
	if err := json.Unmarshal([]byte(text), &all); err != nil {
		c.host.T.Fatalf("%v in:\n%.2000s", err, text)
	}
	return all
}

func totalOf(flows []collected, keep func(collected) bool) (packets, bytes int) {
	for _, f := range flows {
		if keep(f) {
			packets, bytes = packets+f.Packets, bytes+f.Bytes
		}
	}
	return packets, bytes
}

// expectEstimate allows six standard deviations.
func expectEstimate(t *testing.T, what string, got, packets, oneIn int) {
	t.Helper()
	if math.Abs(float64(got-packets)) > 6*math.Sqrt(float64(packets*(oneIn-1))) {
		t.Errorf("%s: the samples stand for %d packets, of %d", what, got, packets)
	}
}

func addCollectorSet(s *harness.Switch, bridge string, id int, columns ...string) {
	s.Vsctl(slices.Concat([]string{"--", "--id=@b", "get", "Bridge", bridge, "--", "--id=@i", "create", "IPFIX"}, columns,
		[]string{"--", "create", "Flow_Sample_Collector_Set", fmt.Sprint("id=", id), "bridge=@b", "ipfix=@i"})...)
}

// addExporter gives br0 a row of "sFlow", "IPFIX" or "NetFlow".
func addExporter(s *harness.Switch, table string, columns ...string) {
	s.Vsctl(slices.Concat([]string{"--", "--id=@x", "create", table}, columns, []string{"--", "set", "Bridge", "br0", strings.ToLower(table) + "=@x"})...)
}

// stopSampling has the switch send every sample that it holds.
func stopSampling(s *harness.Switch, bridge string) {
	s.Vsctl("clear", "Bridge", bridge, "sflow", "ipfix", "netflow", "--", "--all", "destroy", "Flow_Sample_Collector_Set")
}

func TestCollectorsAddUpWhatWasSampled(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	in, out := s.AddTap("br0", "p1", 1), s.AddWire("br0", "p2", 2)
	sflow, ipfix, byFlow := startCollector(s.Host, "sfcapd", 6343), startCollector(s.Host, "nfcapd", 4739), startCollector(s.Host, "nfcapd", 4740)
	addExporter(s, "sFlow", sflow.target(), "sampling=4")
	addExporter(s, "IPFIX", ipfix.target(), "sampling=10", "cache_active_timeout=100", "cache_max_flows=3")
	netflow := startCollector(s.Host, "nfcapd", 2055)
	s.Vsctl("set", "Bridge", "br0", "other_config:netflow-sampling=5")
	addExporter(s, "NetFlow", netflow.target(), "engine_id=3", "add_id_to_interface=true", "active_timeout=1")
	addCollectorSet(s, "br0", 5, byFlow.target())
	s.AddFlows("br0", "udp,udp_dst=1,actions=dec_ttl,output:2", "udp,udp_dst=3,actions=sample(probability=65535,collector_set_id=9),output:2",
		"udp,udp_dst=2,actions=sample(probability=26214,collector_set_id=5,obs_point_id=7),ct(table=1)", "table=1,actions=output:2",
		"udp,udp_dst=4,actions=sample(probability=65535,collector_set_id=5,obs_domain_id=3,obs_point_id=8)")
	const rounds, each = 40, 25
	for round := range rounds {
		if round == rounds/2 {
			s.Vsctl("set", "Bridge", "br0", "other_config:dp-desc=a change that leaves the exporters alone")
		}
		for i := range 4 * each {
			in.Send(harness.UDP{DstPort: 4 - i%4, Payload: append(make([]byte, 57), byte(i/4))}.Frame())
		}
		next := map[byte]byte{}
		for range 3 * each {
			frame := out.Receive()
			if port := frame[37]; port == 4 || frame[len(frame)-1] != next[port] {
				t.Fatalf("frame %d to port %d came out of its turn", frame[len(frame)-1], port)
			}
			next[frame[37]]++
		}
	}
	if shown := s.Ofctl("dump-ipfix-flow", "br0"); !strings.Contains(shown, "id   5: flows=") || !strings.Contains(shown, "tx errs=0") {
		t.Errorf("dump-ipfix-flow:\n%s", shown)
	}
	tool(s.Host, "show", 0, "sflow", "netflow", "set5", "127.0.0.1:4740")
	stopSampling(s, "br0")

	const sent, ipLen = rounds * each, 86
	from, to := s.Get("Interface", "p1", "ifindex"), s.Get("Interface", "p2", "ifindex")
	sflows, records, flowRecords, netflows := sflow.flows(), ipfix.flows(), byFlow.flows(), netflow.flows()
	for port := 1; port <= 4; port++ {
		packets, _ := totalOf(sflows, func(f collected) bool {
			return f.DstPort == port && fmt.Sprint(f.Input) == from && (port%2 == 0 || fmt.Sprint(f.Output) == to)
		})
		expectEstimate(t, fmt.Sprint("sFlow, port ", port), packets, sent, 4)
		packets, bytes := totalOf(records, func(f collected) bool { return f.DstPort == port && f.Direction == 0 })
		if expectEstimate(t, fmt.Sprint("IPFIX in, port ", port), packets, sent, 10); bytes != packets*ipLen {
			t.Errorf("%d packets have %d bytes", packets, bytes)
		}
		packets, _ = totalOf(records, func(f collected) bool { return f.DstPort == port && f.Direction == 1 && fmt.Sprint(f.Output) == to })
		expectEstimate(t, fmt.Sprint("IPFIX out, port ", port), packets, sent*min(4-port, 1), 10)
		packets, bytes = totalOf(netflows, func(f collected) bool {
			return f.Src == "10.0.0.1" && f.DstPort == port && f.Input == 3<<9|1 && f.Output == 3<<9|port%2*2
		})
		if expectEstimate(t, fmt.Sprint("NetFlow, port ", port), packets, sent, 5); bytes != packets*ipLen {
			t.Errorf("%d packets have %d bytes", packets, bytes)
		}
	}
	packets, _ := totalOf(flowRecords, func(f collected) bool { return f.DstPort == 2 && f.Point == 7 })
	expectEstimate(t, "two in five", packets, sent, 3)
	if packets, _ := totalOf(flowRecords, func(f collected) bool { return f.DstPort != 2 && f.Domain == 3 && f.Point == 8 }); packets != sent {
		t.Errorf("%d of %d dropped packets were sampled", packets, sent)
	}
}

// Only Open vSwitch 3.4 and later can send this form of the action, so apply does.
func TestASampleTakesItsIDsFromFieldsAndOutlastsACrash(t *testing.T) {
	s := dummyBridge(t)
	c := startCollector(s.Host, "nfcapd", 4739)
	addCollectorSet(s, "br0", 1, c.target())
	declare(s.Host, `bridges: [{name: br0, flows: ["udp6,actions=load:0x1234->reg20[],`+
		`sample(probability=65535,collector_set_id=1,obs_domain_id=xreg10[32..47],obs_point_id=udp_dst[0..7]),output:2"]}]`)
	tool(s.Host, "apply switch.yaml", 0)
	for _, port := range []int{0x101, 0x102} {
		s.Appctl("netdev-dummy/receive", "p1", fmt.Sprintf("%x", harness.UDP{Src: "fd00::1", Dst: "fd00::2", DstPort: port}.Frame()))
		harness.Eventually(t, "the sample", func() bool { return strings.Contains(s.Ofctl("dump-ipfix-flow", "br0"), "sampled pkts=1,") })
		crashAndRestart(s)
	}
	flows := c.flows()
	for i, f := range flows {
		if f.Src6 != "fd00::1" || f.Domain != 0x1234 || f.Point != 1+i || f.Packets != 1 {
			t.Errorf("record %d is %+v", i, f)
		}
	}
	if len(flows) != 2 {
		t.Errorf("got %d records, want 2", len(flows))
	}
}

func TestSamplesTellOfTunnelsAndCounters(t *testing.T) {
	t.Parallel()
	near, far := harness.Start(t), harness.Start(t)
	near.Veth("under", far.Host, "under")
	var wires []*harness.Wire
	for i, s := range []*harness.Switch{near, far} {
		s.AddBridge("br-phy", "fail_mode=standalone")
		s.AddPort("br-phy", "under", 1)
		s.AddAddress("br-phy", fmt.Sprintf("192.0.2.%d/24", 1+i))
		s.AddBridge("br0", "fail_mode=standalone")
		s.AddPort("br0", "vx", 2, "type=vxlan", fmt.Sprint("options:remote_ip=192.0.2.", 2-i), "options:key=0x123456")
		wires = append(wires, s.AddWire("br0", "p1", 1))
	}
	near.IP("link", "set", "lo", "up")
	dump := near.Start("tcpdump", "-lnvvi", "lo", "udp port 6343")
	dump.WaitForLog("listening on")
	records := near.Start("socat", "-u", "UDP-RECV:4739", "CREATE:"+near.Path("ipfix"))
	addExporter(near, "sFlow", "targets=127.0.0.1", "sampling=1", "polling=1", "agent=br-phy")
	addExporter(near, "IPFIX", "targets=127.0.0.1", "sampling=1", "other_config:virtual_obs_id=tenant-a")
	ends := func(from, to string) []byte {
		return slices.Concat([]byte{1, 3, 0x12, 0x34, 0x56, 17, 0, 0, 0x12, 0xb5}, netip.MustParseAddr(from).AsSlice(), netip.MustParseAddr(to).AsSlice(), []byte("\x08tenant-a"))
	}
	harness.Eventually(t, "records of the tunnel both ways", func() bool {
		for from := range wires {
			frame := stationFrame(1+from, stationMAC(2-from))
			wires[from].Send(frame)
			wires[1-from].Expect(frame)
		}
		got, _ := os.ReadFile(near.Path("ipfix"))
		return records.Running() && bytes.Contains(got, ends("192.0.2.1", "192.0.2.2")) && bytes.Contains(got, ends("192.0.2.2", "192.0.2.1"))
	})
	for _, text := range []string{"IPv4 agent 192.0.2.1", "(1023) length 32", "(1024) length 32", "(1029) length 4", "(1030) length 4", "(1005) length 8"} {
		dump.WaitForLog(text)
	}
	dump.WaitForLog(fmt.Sprintf("ifindex %s, iftype 6", near.Get("Interface", "p1", "ifindex")))
	if log := dump.Log(); strings.Contains(log, "invalid") || strings.Contains(log, "[|sflow]") {
		t.Errorf("tcpdump cannot read all:\n%.3000s", log)
	}
}

func TestOnlySamplesAreLost(t *testing.T) {
	t.Parallel()
	s := startWithMetrics(t)
	in, out := s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2)
	s.AddFlows("br0", "actions=output:2")
	s.IP("link", "set", "lo", "up")
	// One target refuses, one has no route, and one is no address.
	addExporter(s, "sFlow", `targets=["127.0.0.1:9", "192.0.2.9:6343", "collector:6343"]`, "sampling=1", "header=1024", "agent=127.0.0.1")
	if refused := s.Get("Bridge", "br0", "status:refused"); !strings.Contains(refused, `target "collector:6343" is refused`) {
		t.Errorf("the status says %q", refused)
	}
	frames := slices.Repeat([][]byte{harness.UDP{Payload: make([]byte, 1000)}.Frame()}, 50)
	pass := func() {
		in.Send(frames...)
		out.Expect(frames...)
	}
	pass()
	harness.Eventually(t, "doctor to tell", func() bool { return strings.Contains(s.Appctl("switch/doctor"), "the samples of sflow are lost") })
	s.Daemon.Signal(syscall.SIGSTOP)
	for range 50 {
		pass()
	}
	s.Daemon.Signal(syscall.SIGCONT)
	harness.Eventually(t, "every sample to be exported or counted as lost", func() bool {
		_, page := httpGet(s.Host, "http://"+metricsAddress+"/metrics")
		var taken, lost int
		for line := range strings.Lines(page) {
			_, _ = fmt.Sscanf(line, `dpdkswitchd_samples_total{bridge="br0",exporter="sflow"} %d`, &taken) // other lines leave them alone
			_, _ = fmt.Sscanf(line, "dpdkswitchd_samples_lost_total %d", &lost)
		}
		return lost > 0 && taken+lost == 51*len(frames)
	})
}

func TestABridgeThatOnlyACollectorSetKeepsIsDeleted(t *testing.T) {
	s := dummyBridge(t)
	addCollectorSet(s, "br0", 1, "targets=127.0.0.1")
	bridge := s.Get("Bridge", "br0", "_uuid")
	s.Vsctl("clear", "Open_vSwitch", ".", "bridges")
	if _, err := s.TryOfctl("show", "br0"); err == nil || strings.Contains(s.Appctl("dpctl/show"), "p1") {
		t.Errorf("the bridge lives on:\n%s", s.Appctl("dpctl/show"))
	}
	s.Vsctl("add", "Open_vSwitch", ".", "bridges", bridge)
	if shown := s.Ofctl("show", "br0"); !strings.Contains(shown, "1(p1)") {
		t.Errorf("the bridge did not come back:\n%s", shown)
	}
}
