package ci

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/perf/bench"
	"github.com/dpdkswitchd/dpdkswitchd/perf/pktgen"
)

func runForJSON(h *harness.Host, result any, args ...string) {
	h.T.Helper()
	if err := json.Unmarshal([]byte(h.Run(append([]string{harness.Binary(h.T)}, args...)...)), result); err != nil {
		h.T.Fatal(err)
	}
}

// writeCapture puts 100 ms between the frames.
func writeCapture(h *harness.Host, kind layers.LinkType, frames ...[]byte) {
	var file strings.Builder
	w := pcapgo.NewWriter(&file)
	_ = w.WriteFileHeader(1<<16, kind) // a Builder takes all
	for i, frame := range frames {
		_ = w.WritePacket(gopacket.CaptureInfo{Timestamp: time.UnixMilli(int64(1000 + 100*i)), CaptureLength: len(frame), Length: len(frame)}, frame)
	}
	if err := os.WriteFile(h.Path("in.pcap"), []byte(file.String()), 0o600); err != nil {
		h.T.Fatal(err)
	}
}

// generatorLoop returns a switch, and the arguments for a generator that sends into its port 1 and receives from port 2.
func generatorLoop(t *testing.T, flows ...string) (*harness.Switch, string) {
	s := harness.Start(t)
	s.AddBridge("br0")
	s.AddPort("br0", "in", 1, "type=dpdkvhostuser")
	s.AddDPDK("br0", "out", 2, "net_memif0,role=server")
	s.AddFlows("br0", flows...)
	return s, "pktgen --json --eal=--no-pci --tx=net_virtio_user0,queue_size=1024,path=" + s.Path("in") + " --rx=net_memif0,role=client,rsize=12 "
}

// Fewer frames than a ring holds, so that only a rule loses any.
const fewFrames = "--rate=2k --duration=400ms "

func TestGeneratorCountsWhatTheSwitchDoes(t *testing.T) {
	t.Parallel()
	s, args := generatorLoop(t, "priority=1,actions=push_vlan:0x8100,output:2", "priority=2,ip,nw_src=10.0.0.3,actions=drop")
	var r pktgen.Report
	runForJSON(s.Host, &r, strings.Fields(args+fewFrames+"--flows=4 --size=64,594")...)
	if r.Offered < 4 || r.Offered > 800 || r.Lost() != r.Offered/4 || r.Reordered != 0 || r.Latency == nil || r.Latency.Median <= 0 {
		t.Errorf("with every fourth frame dropped:\n%v", r)
	}

	writeCapture(s.Host, layers.LinkTypeEthernet, harness.UDP{}.Frame(), harness.UDP{Src: "10.0.0.3"}.Frame(), harness.UDP{}.Frame(), harness.UDP{Src: "10.0.0.3"}.Frame())
	for flags, good := range map[string]func() bool{
		fewFrames:      func() bool { return r.Offered >= 2 && r.Lost() == r.Offered/2 && r.Changed == r.Received },
		"--once":       func() bool { return r.Offered == 4 && r.Received == 2 },
		"--own-timing": func() bool { return r.Offered == 4 && r.Received == 2 && r.Seconds >= 0.3 },
	} {
		s.WaitFor("Interface", "out", "link_state", "down")
		if runForJSON(s.Host, &r, strings.Fields(args+"--pcap=in.pcap "+flags)...); !good() {
			t.Errorf("with every second frame of a file dropped, and %s:\n%v\n%s", flags, r, s.Appctl("switch/show"))
		}
	}
}

func TestGeneratorReportsNoWrongResult(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		flags  string
		kind   layers.LinkType
		status int
		want   string
	}{
		"duplicates hide no loss":       {flags: "--flows=2"},
		"nor do those of a capture":     {flags: "--pcap=in.pcap", kind: layers.LinkTypeEthernet},
		"losing all is a failure":       {flags: "--dst-mac=02:00:00:00:00:09", status: 1, want: "no frame came back"},
		"a cooked capture has no frame": {flags: "--pcap=in.pcap", kind: layers.LinkTypeLinuxSLL, status: 1, want: "no Ethernet headers"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, args := generatorLoop(t, "dl_dst=02:00:00:00:00:02,ip,nw_src=10.0.0.0,actions=output:2,output:2")
			writeCapture(s.Host, test.kind, harness.UDP{Src: "10.0.0.0"}.Frame(), harness.UDP{}.Frame())
			var r pktgen.Report
			if out := tool(s.Host, args+fewFrames+test.flags, test.status, test.want); test.status == 0 {
				if err := json.Unmarshal([]byte(out), &r); err != nil || r.Lost() != r.Offered/2 || r.Duplicates != r.Received || r.Received == 0 {
					t.Errorf("with half of the frames dropped, and the others doubled: %v\n%v", err, r)
				}
			}
		})
	}
}

// TestGeneratorTalksToARouter has Linux route between two kernel devices, which it does only for neighbours that answer.
func TestGeneratorTalksToARouter(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ near, far, stream string }{
		"IPv4": {"10.0.0.254/24", "198.18.0.254/24", "dst: 198.18.0.4/30"},
		"IPv6": {"2001:2::ff/64", "2001:2:0:1::ff/64", "dst: '2001:2:0:1::4/126'"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tester, router := harness.NewHost(t), harness.NewHost(t)
			tester.Veth("near", router, "left")
			tester.Veth("far", router, "right")
			router.AddAddress("left", c.near)
			router.AddAddress("right", c.far)
			router.Sysctl("net/ipv4/ip_forward", "1")
			router.Sysctl("net/ipv6/conf/all/forwarding", "1")
			src := map[string]string{"IPv4": "10.0.0.1", "IPv6": "2001:2::1"}[name]
			declare(tester, fmt.Sprintf("- {name: bulk, share: 3, tcp: true, size: 1518, %s}\n- {name: voice, %[1]s}\n", c.stream))
			var r pktgen.Report
			runForJSON(tester, &r, strings.Fields(fmt.Sprintf("pktgen --json --eal=--no-pci --tx near --rx far --gateway %s --rx-gateway %s --src %s --flows 4 "+
				"--streams switch.yaml --bidirectional --core=-1,-1 --line-rate 10M --rate 50%% --warm-up 300ms --duration 500ms --html report.html",
				netip.MustParsePrefix(c.near).Addr(), netip.MustParsePrefix(c.far).Addr(), src))...)
			if len(r.Streams) != 4 || r.Lost() != 0 || r.Out.Percent > 50.1 || r.In != r.Out || r.Streams[3].Name != "voice back" || r.Streams[3].Received == 0 ||
				r.Streams[0].Received < 2*r.Streams[2].Received {
				t.Errorf("got:\n%v", r)
			}
			if page, _ := os.ReadFile(tester.Path("report.html")); !strings.Contains(string(page), "voice back") || strings.Contains(tester.IP("link"), "PROMISC") {
				t.Errorf("got the devices %s, and the page:\n%s", tester.IP("link"), page)
			}
		})
	}
}

// TestRFC2544FindsAMeter checks only the bounds that hold at any speed. docs/pktgen.md says how close it comes on an idle machine.
func TestRFC2544FindsAMeter(t *testing.T) {
	t.Parallel()
	const limit, burst = 2000, 100
	s, args := generatorLoop(t)
	s.Ofctl("add-meter", "br0", fmt.Sprintf("meter=1 pktps burst bands=type=drop rate=%d burst_size=%d", limit, burst))
	s.AddFlows("br0", "actions=meter:1,output:2")
	var result pktgen.Result
	runForJSON(s.Host, &result, strings.Fields(args+"--rfc2544 --tests latency --size 128 --rate 4k --duration 200ms --loss-tolerance 1% --html report.html")...)
	best := result.Sizes[0].Throughput.Best
	// A switch that is held up earns its rate for longer than the generator sends, by at most the time that frames are waited for.
	if best.Received == 0 || best.LossPercent() > 1 || float64(best.Received) > burst+limit*(best.Seconds+best.Latency.Max/1e6)*1.02 ||
		best.OfferedBytes != 128*best.Offered || result.Sizes[0].Latency == nil {
		t.Errorf("got:\n%v", &result)
	}
	if page, err := os.ReadFile(s.Path("report.html")); err != nil || strings.Count(string(page), "<td>throughput") != len(result.Trials)-1 {
		t.Errorf("the page does not list %d trials (%v):\n%s", len(result.Trials), err, page)
	}
}

func TestBenchWritesItsReports(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	var report bench.Report
	runForJSON(h, &report, "bench", "geneve", "bond", "new-megaflows", "short-connections", "start", "--window=100ms", "--json=-", "--html=report.html")
	for _, row := range report.Rows {
		if row.Results[0].Median <= 0 {
			t.Errorf("nothing was measured: %+v", row)
		}
	}
	if page, err := os.ReadFile(h.Path("report.html")); err != nil || strings.Count(string(page), `class="result"`) != 6 || !strings.Contains(string(page), "<h2>Forwarding rate") {
		t.Errorf("the page does not show six figures (%v):\n%s", err, page)
	}
}
