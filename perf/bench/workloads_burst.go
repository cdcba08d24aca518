package bench

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/perf/pktgen"
)

// In the workloads here a burst is short, or its packets have little in common.

const hostsOfTenant = 8

// tenant returns a network of the generator's sources.
func tenant(n int) netip.Prefix { return netip.PrefixFrom(pktgen.Source(n*hostsOfTenant), 29) }

func burstWorkloads() []Workload {
	own := func(name, what string, action func(n int) string, frames func([][]byte) [][]byte) Workload {
		const rules = 4000
		return Workload{Name: name, About: "4,000 rules that each set their own " + what + "; 32,000 flows", metrics: rate, run: func(s *subject) []float64 {
			s.addSwitch(2, numbered(rules, func(n int) string {
				return fmt.Sprintf("udp,nw_src=%v,actions=%s,output:%d", tenant(n), action(n), firstSink+n%2)
			})...)
			return s.replay(frames(shuffled(eachOnce(rules * hostsOfTenant))))
		}}
	}
	return []Workload{
		{Name: "short-bursts", About: "1,000 routes, in bursts of one to four frames from 16 ports", metrics: rate, run: shortBursts},
		{Name: "mixed", About: "1,000 routes of each family, 16,384 flows, of which 10% have a VLAN tag, IPv6 or an IP option", metrics: rate, run: mixed},
		{Name: "zones", About: "8,192 tracked connections in 1,024 zones, both ways", metrics: rate, run: zones},
		own("own-address", "source address", func(n int) string { return fmt.Sprintf("set_field:172.16.%d.%d->ip_src", n>>8, n&0xff) }, slices.Clone),
		own("own-port", "UDP port", func(n int) string { return fmt.Sprintf("set_field:%d->udp_dst", 1024+n) }, slices.Clone),
		own("own-dscp", "DSCP", func(n int) string { return fmt.Sprintf("set_field:%d->ip_dscp", 1+n%63) }, slices.Clone),
		own("own-vlan", "VLAN", func(n int) string { return fmt.Sprint("mod_vlan_vid:", 10+n) }, inVLAN),
	}
}

// shortBursts has a few frames circle through each of its ports, which receive what they send.
// So the PMD is never idle, and yet no poll finds more than those few.
func shortBursts(s *subject) []float64 {
	const loops, longest = 16, 4
	s.addSwitch(0, routes(1000, func(n int) string { return rewriteMACs(n) + ",in_port" })...)
	ports := make([]iface, loops)
	for i := range ports {
		ports[i] = dpdkPort(firstSink+i, "ring", "")
		ports[i].options["n_rxq"] = "2" // Open vSwitch's PMD sends on the second
	}
	s.addPorts(bridge, ports...)
	frames := eachOnce(loops * longest)
	for i, port := range ports {
		s.inject(port.number, frames[i*longest:][:1+i%longest]...)
	}
	return []float64{s.steadyRate(bridge)}
}

func mixed(s *subject) []float64 {
	const flows, each = 1 << 14, 1 << 14 / 30
	frames := scattered(flows)
	s.addSwitch(2, slices.Concat(routesFor(frames[:1000]).rules("", nextHop), routesFor(overIPv6(frames[:1000])).rules("", nextHop))...)
	return s.replay(shuffled(slices.Concat(overIPv6(frames[:each]), inVLAN(frames[each:2*each]), withOption(frames[2*each:3*each]), frames[3*each:])))
}

func zones(s *subject) []float64 {
	const count, zone = 1024, "zone=NXM_NX_REG0[0..15]"
	rules := []string{"table=1,ip,ct_state=+trk+new,actions=ct(commit," + zone + ")," + toSink, "table=1,ip,ct_state=+trk+est,actions=" + toSink}
	for n := range count {
		for port, field := range []string{"nw_src", "nw_dst"} {
			rules = append(rules, fmt.Sprintf("in_port=%d,ip,%s=%v,actions=set_field:%d->reg0,ct(table=1,%s)", 1+port, field, tenant(n), 1+n, zone))
		}
	}
	s.addSwitch(1, rules...)
	frames := shuffled(eachOnce(count * hostsOfTenant))
	return s.replay(frames, answers(frames))
}
