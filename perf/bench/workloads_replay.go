package bench

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/perf/pktgen"
)

// The workloads here replay frames from net_pcap into net_null, so that they
// need no second core and measure little but the switch.

const (
	bridge = "br0"
	// replayed is the most frames that OVS-DPDK's pool of buffers can replay with ease.
	replayed = 1 << 16
)

var rate = []Metric{{Name: "rate", Unit: "Mpps"}}

func traffic(flows int, sizes ...int) pktgen.Traffic {
	t := pktgen.DefaultTraffic()
	if t.Flows = flows; len(sizes) > 0 {
		t.Sizes = sizes
	}
	return t
}

// eachOnce returns one frame of each flow.
func eachOnce(flows int, sizes ...int) [][]byte { return traffic(flows, sizes...).Frames(flows) }

func numbered(count int, format func(int) string) []string {
	lines := make([]string, count)
	for i := range lines {
		lines[i] = format(i)
	}
	return lines
}

func nextHop(n int) string {
	return fmt.Sprintf("dec_ttl,set_field:02:00:00:00:01:00->eth_src,set_field:02:00:00:00:02:%02x->eth_dst,output:%d", n%16, firstSink+n%2)
}

// routes are prefixes of nine lengths among the generator's destinations, and a default.
func routes(count int, actions func(int) string) []string {
	destinations := eachOnce(count)
	return append(numbered(count, func(n int) string {
		const destinationAt = 30
		prefix := netip.PrefixFrom(netip.AddrFrom4([4]byte(destinations[n][destinationAt:])), 20+n%9).Masked()
		return fmt.Sprintf("priority=%d,ip,nw_dst=%v,actions=%s", prefix.Bits(), prefix, actions(n))
	}), "priority=1,ip,actions="+actions(0))
}

// filters are rules of four shapes, one for each flow.
func filters(count int) []string {
	shapes := []string{"ip", "udp", "ip,nw_dst=198.18.0.0/15", "udp,tp_dst=0x8000/0x8000"}
	return numbered(count, func(n int) string {
		return fmt.Sprintf("priority=%d,%s,nw_src=%v,actions=%s", 1+n%len(shapes), shapes[n%len(shapes)], pktgen.Source(n), nextHop(n))
	})
}

var (
	toSink   = fmt.Sprint("output:", firstSink)
	firewall = []string{
		"ip,actions=ct(table=1)",
		"table=1,ip,ct_state=+trk+new,actions=ct(commit)," + toSink,
		"table=1,ip,ct_state=+trk+est,actions=" + toSink,
	}
)

// answers returns the frames with their addresses and ports exchanged.
func answers(frames [][]byte) (replies [][]byte) {
	for _, f := range frames {
		replies = append(replies, slices.Concat(f[6:12], f[:6], f[12:26], f[30:34], f[26:30], f[36:38], f[34:36], f[38:]))
	}
	return replies
}

// addSwitch makes the bridge with so many sinks, and programs it.
func (s *subject) addSwitch(sinks int, rules ...string) {
	s.addBridge(bridge)
	ports := make([]iface, sinks)
	for i := range ports {
		ports[i] = sink(firstSink + i)
	}
	s.addPorts(bridge, ports...)
	s.program(bridge, rules...)
}

// replay gives each list of frames a port, and returns the rate.
func (s *subject) replay(sources ...[][]byte) []float64 {
	ports := make([]iface, len(sources))
	for i, frames := range sources {
		ports[i] = s.source(1+i, frames)
	}
	s.addPorts(bridge, ports...)
	return []float64{s.steadyRate(bridge)}
}

func replayWorkloads() []Workload {
	// edit is a workload of 1,024 flows.
	edit := func(name, about string, rules ...string) Workload {
		return Workload{Name: name, About: about, metrics: rate, run: func(s *subject) []float64 {
			s.addSwitch(4, rules...)
			return s.replay(eachOnce(1024))
		}}
	}
	routed := func(name, about string, frames func() [][]byte) Workload {
		return Workload{Name: name, About: "1,000 routes, " + about, metrics: rate, run: func(s *subject) []float64 {
			s.addSwitch(2, routes(1000, nextHop)...)
			return s.replay(frames())
		}}
	}
	filtered := func(name, about string, count int) Workload {
		return Workload{Name: name, About: about + " rules of four shapes; 65,536 flows, each with its own", metrics: rate, run: func(s *subject) []float64 {
			s.addSwitch(2, filters(count)...)
			return s.replay(eachOnce(replayed))
		}}
	}
	standard := func(w Workload) Workload {
		w.Standard = true
		return w
	}
	buckets := ""
	for i := range 4 {
		buckets += fmt.Sprint(",bucket=output:", firstSink+i)
	}
	return []Workload{
		standard(edit("port-to-port", "one rule", "in_port=1,actions="+toSink)),
		standard(routed("routing", "16,384 flows", func() [][]byte { return eachOnce(1 << 14) })),
		standard(routed("imix", "4,096 flows of 64, 594 and 1,518 bytes", func() [][]byte { return eachOnce(4096, pktgen.IMIX...) })),
		routed("1518", "4,096 flows of 1,518 bytes", func() [][]byte { return eachOnce(4096, 1518) }),
		routed("skewed", "65,536 frames drawn from 1,000,000 flows by Zipf's law", func() [][]byte {
			t := traffic(1_000_000)
			t.Skew = 1
			return t.Frames(replayed)
		}),
		edit("vlan", "a VLAN tag pushed", "ip,actions=push_vlan:0x8100,set_field:4196->vlan_vid,"+toSink),
		edit("mpls", "an MPLS label pushed", "ip,actions=push_mpls:0x8847,set_field:100->mpls_label,"+toSink),
		edit("l4-rewrite", "an address and both ports rewritten", "udp,actions=set_field:192.0.2.1->ip_dst,set_field:53->udp_dst,set_field:7->udp_src,"+toSink),
		edit("select-group", "a select group of four buckets", "group_id=1,type=select"+buckets, "ip,actions=group:1"),
		edit("meter", "a meter that is never exceeded", "meter=1,pktps,band=type=drop,rate=1000000000", "ip,actions=meter:1,"+toSink),
		edit("flood", "each frame flooded to four ports; counts the copies", "actions=NORMAL"),
		{Name: "mirror", About: "each frame also mirrored; counts the copies", metrics: rate, run: func(s *subject) []float64 {
			s.addSwitch(1, "in_port=1,actions="+toSink)
			s.addMirror(bridge, sink(firstSink+1))
			return s.replay(eachOnce(1024))
		}},
		{Name: "bond", About: "256 stations into a balance-slb bond", metrics: rate, run: func(s *subject) []float64 {
			s.addSwitch(0, "actions=NORMAL")
			s.addBond(bridge, "balance-slb", sink(firstSink), sink(firstSink+1))
			frames := eachOnce(1024)
			for i, frame := range frames {
				frame[10] = byte(i) // of the source address
			}
			return s.replay(frames)
		}},
		{Name: "firewall", About: "8,192 tracked connections, both ways", Standard: true, metrics: rate, run: func(s *subject) []float64 {
			s.addSwitch(1, firewall...)
			return s.replay(eachOnce(8192), answers(eachOnce(8192)))
		}},
		{Name: "32-ports", About: "16 ports routed to 16 others, 256 flows each", metrics: rate, run: func(s *subject) []float64 {
			s.addSwitch(16, routes(100, func(n int) string { return fmt.Sprint("dec_ttl,output:", firstSink+n%16) })...)
			return s.replay(slices.Collect(slices.Chunk(eachOnce(4096), 256))...)
		}},
		filtered("100k-rules", "100,000", 100_000),
		filtered("1m-rules", "1,000,000", 1_000_000),
	}
}
