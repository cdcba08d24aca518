package bench

import (
	"encoding/binary"
	"fmt"
	"net"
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
	s.addPorts(bridge, s.sources(sources)...)
	return s.repeat(func() float64 { return s.steadyRate(bridge) })
}

// router is a workload that VPP has too.
func router(name, about string, table func() routeTable, frames func() [][]byte) Workload {
	return Workload{
		Name: name, About: about, metrics: rate,
		run: func(s *subject) []float64 {
			s.addSwitch(2, table().rules("", nextHop)...)
			return s.replay(frames())
		},
		onVPP: func(v *vpp) []float64 { return v.replay(vppRouter(table()), toVPP(frames())) },
	}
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
		return router(name, "1,000 routes, "+about, func() routeTable { return routesFor(eachOnce(1000)) }, frames)
	}
	filtered := func(name, about string, count int) Workload {
		return Workload{Name: name, About: about + " rules of four shapes; 65,536 flows, each with its own", metrics: rate, lasting: true, run: func(s *subject) []float64 {
			s.addSwitch(2, filters(count)...)
			return s.replay(eachOnce(replayed))
		}}
	}
	// ownActions is a workload in which few packets of a burst have the same actions.
	ownActions := func(name, about, format string, frames func([][]byte) [][]byte) Workload {
		return Workload{Name: name, About: "1,000 routes that each " + about + "; 8,192 flows", metrics: rate, run: func(s *subject) []float64 {
			s.addSwitch(2, routes(1000, func(n int) string { return fmt.Sprintf(format, 100+n, nextHop(n)) })...)
			return s.replay(frames(eachOnce(8192)))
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
	wire := edit("port-to-port", "one rule", "in_port=1,actions="+toSink)
	wire.onVPP = func(v *vpp) []float64 { return v.replay([]string{"test l2patch rx p1 tx p101"}, eachOnce(1024)) }
	return []Workload{
		standard(wire),
		standard(routed("routing", "16,384 flows", func() [][]byte { return eachOnce(1 << 14) })),
		standard(routed("imix", "4,096 flows of 64, 594 and 1,518 bytes", func() [][]byte { return eachOnce(4096, pktgen.IMIX...) })),
		router("10k-routes", "10,000 routes, 65,536 flows", func() routeTable { return routesFor(scattered(10_000)) }, func() [][]byte { return scattered(replayed) }),
		{Name: "route-churn", About: "the same, while 500 routes a second come and go", metrics: rate, run: func(s *subject) (rates []float64) {
			s.addSwitch(2, routesFor(scattered(10_000)).rules("", nextHop)...)
			s.while(func() { rates = s.replay(scattered(replayed)) }, s.changeRoutes(500))
			return rates
		}},
		router("ipv6", "2,000 IPv6 routes, 16,384 flows",
			func() routeTable { return routesFor(overIPv6(scattered(2000))) }, func() [][]byte { return overIPv6(scattered(1 << 14)) }),
		filteredRoutes(),
		stations(),
		routed("1518", "4,096 flows of 1,518 bytes", func() [][]byte { return eachOnce(4096, 1518) }),
		routed("skewed", "65,536 frames drawn from 1,000,000 flows by Zipf's law", func() [][]byte {
			t := traffic(1_000_000)
			t.Skew = 1
			return t.Frames(replayed)
		}),
		edit("vlan", "a VLAN tag pushed", "ip,actions=push_vlan:0x8100,set_field:4196->vlan_vid,"+toSink),
		edit("mpls", "an MPLS label pushed", "ip,actions=push_mpls:0x8847,set_field:100->mpls_label,"+toSink),
		ownActions("route-push", "push a VLAN tag of their own", "push_vlan:0x8100,set_field:0x1%03x->vlan_vid,%s", slices.Clone),
		ownActions("route-vlan", "move tagged frames to a VLAN of their own", "mod_vlan_vid:%d,%s", inVLAN),
		ownActions("route-dnat", "rewrite the destination address in their own way", "load:%#x->NXM_OF_IP_DST[],%s", slices.Clone),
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
		}, onVPP: func(v *vpp) []float64 { return v.replay(vppFirewall(), eachOnce(8192), answers(eachOnce(8192))) }},
		{Name: "nat", About: "8,192 tracked connections, whose destination is translated", metrics: rate, run: func(s *subject) []float64 {
			s.addSwitch(1, "ip,actions=ct(table=1,nat)",
				"table=1,priority=2,ip,ct_state=+trk+new-dnat,actions=ct(commit,nat(dst=192.0.2.1-192.0.2.16)),"+toSink, "table=1,priority=1,actions="+toSink)
			return s.replay(eachOnce(8192))
		}, onVPP: func(v *vpp) []float64 { return v.replay(vppNAT(eachOnce(8192)), toVPP(eachOnce(8192))) }},
		{Name: "32-ports", About: "16 ports routed to 16 others, 256 flows each", metrics: rate, run: func(s *subject) []float64 {
			s.addSwitch(16, routes(100, func(n int) string { return fmt.Sprint("dec_ttl,output:", firstSink+n%16) })...)
			return s.replay(slices.Collect(slices.Chunk(eachOnce(4096), 256))...)
		}},
		filtered("100k-rules", "100,000", 100_000),
		filtered("1m-rules", "1,000,000", 1_000_000),
	}
}

func filteredRoutes() Workload {
	const filters, routes, flows = 1000, 100, 1 << 14
	return Workload{
		Name: "acl", About: "1,000 filters of five fields and then 100 routes, 16,384 flows", metrics: rate,
		run: func(s *subject) []float64 {
			s.addSwitch(2, append(filterRules(accessList(eachOnce(filters)), "goto_table:1"), routesFor(eachOnce(routes)).rules("table=1,", nextHop)...)...)
			return s.replay(eachOnce(flows))
		},
		onVPP: func(v *vpp) []float64 {
			return v.replay(append(vppRouter(routesFor(eachOnce(routes))), vppFilters(accessList(eachOnce(filters)))...), toVPP(eachOnce(flows)))
		},
	}
}

func stations() Workload {
	// between returns the frames, and tells where their destinations are.
	between := func(place func(station, port string)) [][]byte {
		frames := eachOnce(500)
		for i, frame := range frames {
			binary.BigEndian.PutUint16(frame[3:], uint16(i))
			binary.BigEndian.PutUint16(frame[9:], uint16(i))
			place(net.HardwareAddr(frame[:6]).String(), sink(firstSink+i%2).name)
		}
		return frames
	}
	return Workload{
		Name: "stations", About: "NORMAL from 500 learnt stations to 500 static ones", metrics: rate,
		run: func(s *subject) []float64 {
			s.addSwitch(2, "actions=NORMAL")
			return s.replay(between(func(station, port string) { s.appctl("fdb/add", bridge, port, "0", station) }))
		},
		onVPP: func(v *vpp) []float64 {
			commands := []string{"set interface l2 bridge p1 1", "set interface l2 bridge p101 1", "set interface l2 bridge p102 1"}
			frames := between(func(station, port string) { commands = append(commands, "l2fib add "+station+" 1 "+port+" static") })
			return v.replay(commands, frames)
		},
	}
}
