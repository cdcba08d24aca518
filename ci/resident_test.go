package ci

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

var flowCounts = regexp.MustCompile(`table=\d+, n_packets=[1-9]\d*, n_bytes=\d+|priority=\d+`)

// countedFlows lists the tables, counters and priorities of the flows that have counted, but for the fence.
func countedFlows(s *harness.Switch) (lines []string) {
	for line := range strings.Lines(s.Ofctl("dump-flows", "br0")) {
		if parts := flowCounts.FindAllString(line, -1); len(parts) == 2 && parts[1] != "priority=65535" {
			lines = append(lines, strings.Join(parts, " "))
		}
	}
	slices.Sort(lines)
	return lines
}

// TestResidentTablesGiveWhatOVSDoes keeps every table resident for one seed, and moves them in and out for the next.
func TestResidentTablesGiveWhatOVSDoes(t *testing.T) {
	t.Parallel()
	searched, moves := false, rand.New(rand.NewPCG(*firstSeed, 1))
	differFromOVS(t, func(tw *wiredTwins, _ *generator, seed uint64) {
		if got, want := countedFlows(tw.ours), countedFlows(tw.stock); !slices.Equal(got, want) {
			t.Fatalf("seed %d: the flows counted\n%s\nwant\n%s", seed, strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
		searched = searched || strings.Contains(tw.ours.Appctl("dpctl/dump-flows"), "resident(")
		for table := range randomTables {
			tw.ours.Appctl("classifier/pin", "br0", fmt.Sprint(table), []string{"resident", "cached"}[moves.IntN(2)*int(seed%2)])
		}
	})
	if !searched {
		t.Error("no megaflow led to a resident table")
	}
}

// router has 256 routes to 11.0.N.0/24 over two next hops, which both lead to one wire.
type router struct {
	*harness.Switch
	in, out *harness.Wire
}

func hopOf(route int) string { return fmt.Sprintf("02:00:00:00:01:%02x", route%2) }

func newRouter(t *testing.T, settings ...string) *router {
	r := &router{Switch: harness.Start(t, settings...)}
	r.AddBridge("br0")
	r.in, r.out = r.AddTap("br0", "p1", 1), r.AddWire("br0", "p2", 2)
	var flows []string
	for n := range 256 {
		flows = append(flows, fmt.Sprintf("cookie=%d,send_flow_rem,ip,nw_dst=11.0.%[1]d.0/24,actions=dec_ttl,mod_dl_dst:%s,2", n, hopOf(n)))
	}
	r.AddFlows("br0", flows...)
	return r
}

// route expects a frame for a route to be sent to a next hop.
func (r *router) route(n int, hop string) {
	r.T.Helper()
	frame := harness.UDP{Dst: fmt.Sprintf("11.0.%d.%d", n, 1+rand.IntN(250)), TTL: uint8(40 + n%8)}
	r.in.Send(frame.Frame())
	frame.DstMAC, frame.TTL = hop, frame.TTL-1
	r.out.Expect(frame.Frame())
}

func TestAResidentTableServesNewDestinationsWithoutControl(t *testing.T) {
	t.Parallel()
	r := newRouter(t)
	r.Appctl("classifier/pin", "br0", "0", "resident")
	routeAll := func(routes ...int) {
		for _, n := range routes {
			r.route(n, hopOf(n))
		}
	}
	routeAll(0, 1, 2)
	r.Daemon.Kill()
	routeAll(2, 100, 101, 255)
	r.Launch()
	routeAll(2, 3)
	crashAndRestart(r.Switch)
	routeAll(2)
	expectText(t, r.Ofctl("dump-flows", "br0", "ip,nw_dst=11.0.2.0/24"), "n_packets=4,")
	expectText(t, r.Ofctl("dump-aggregate", "br0"), "packet_count=10 ")
	expectText(t, r.Appctl("upcall/show"), "(current 3)", "misses        : (total 0)")
	expectText(t, r.Appctl("classifier/show"), "br0 table 0: resident (pinned), rules:256,", "in_port(p1)", "1. megaflows:2,", "pipeline.class")
	expectText(t, r.Appctl("ofproto/trace", "br0", "in_port=1,ip,nw_dst=11.0.9.9,nw_ttl=9"), "nw_dst=11.0.9.0/24", "table 0 is resident")

	// A barrier covers the table.
	for n := range 20 {
		r.Ofctl("add-flow", "br0", fmt.Sprintf("priority=40000,ip,nw_dst=11.0.%d.0/24,actions=dec_ttl,mod_dl_dst:%s,2", n, hopOf(n+1)))
		r.route(n, hopOf(n+1))
	}
	r.Appctl("classifier/pin", "br0", "0", "cached")
	routeAll(200)
	expectText(t, r.Ofctl("dump-aggregate", "br0"), "packet_count=31 ")
}

func TestAScanMakesItsTableResident(t *testing.T) {
	t.Parallel()
	r := newRouter(t, "flow-limit=60")
	harness.Eventually(t, "the table to become resident", func() bool {
		for range 10 {
			var frames [][]byte
			for n := range 256 {
				frames = append(frames, harness.UDP{Dst: fmt.Sprintf("11.0.%d.1", n)}.Frame())
			}
			r.in.Send(frames...)
		}
		return strings.Contains(r.Appctl("classifier/show"), "br0 table 0: resident (misses)")
	})
	harness.Eventually(t, "the megaflows to follow the next hops", func() bool {
		r.in.Send(harness.UDP{Dst: "11.0.0.1"}.Frame(), harness.UDP{Dst: "11.0.1.1"}.Frame())
		return strings.Contains(r.Appctl("upcall/show"), "(current 3)")
	})
}

// Each bundle swaps the meaning of a register between two resident tables. A packet that saw a part of one would be dropped.
func TestNoPacketSeesAPartOfABundleInResidentTables(t *testing.T) {
	t.Parallel()
	r := newRouter(t)
	version := func(n int) []string {
		return []string{
			"delete",
			fmt.Sprintf("ip,nw_src=10.0.0.0/%d,actions=load:%d->reg3,goto_table:1", 8+n%9, n+1),
			fmt.Sprintf("table=1,reg3=%d,ip,nw_dst=11.0.0.0/%d,actions=2", n+1, 8+n%7),
			"table=1,priority=1,actions=drop",
		}
	}
	load := func(n int) {
		(&cacheBench{Switch: r.Switch}).ofctlFile("bundle", strings.Split("flow "+strings.Join(version(n), "\nflow "), "\n"))
	}
	load(0)
	r.Appctl("classifier/pin", "br0", "all", "resident")
	done := make(chan struct{})
	go func() {
		defer close(done)
		for n := range 30 {
			load(n + 1)
		}
	}()
	for serial, running := 0, true; running; {
		select {
		case <-done: // one more burst, so that the last version gets its megaflows
			running = false
		default:
		}
		var frames [][]byte
		for range 32 {
			serial++
			frames = append(frames, harness.UDP{Src: "10.0.0.1", Dst: "11.0.0.1", Payload: fmt.Append(nil, serial)}.Frame())
		}
		r.in.Send(frames...)
		for range frames {
			r.out.Receive()
		}
	}
	expectText(t, r.Appctl("dpctl/dump-flows"), "resident(", "reg3=0x1f")
}
