package bench

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/perf/pktgen"
)

// In the workloads here no flow has a second frame, so that no cache of flows helps.

var (
	everywhere = netip.MustParsePrefix("0.0.0.0/0")
	shared     = netip.MustParsePrefix("100.64.0.0/10")
	servers    = netip.MustParsePrefix("100.64.0.0/14")
	// The generator varies only the last 32 bits of an address.
	everywhere6 = netip.MustParsePrefix("2001:db8::/96")
	clients     = netip.MustParsePrefix("10.0.0.0/8")
)

func scanWorkloads() []Workload {
	scanFrom := func(name, about, from string, to netip.Prefix, rules func(dice) []string) Workload {
		return Workload{Name: name, About: about + "; no flow repeats", metrics: rate, run: func(s *subject) []float64 {
			s.addSwitch(2, rules(newDice())...)
			return s.scan(from, to)
		}}
	}
	scan := func(name, about string, to netip.Prefix, rules func(dice) []string) Workload {
		if to.Addr().Is6() {
			return scanFrom(name, about, "2001:2::1", to, rules)
		}
		return scanFrom(name, about, pktgen.Source(0).String(), to, rules)
	}
	return []Workload{
		scan("internet", "1,000,000 routes", everywhere, func(d dice) []string { return d.routes("", 1_000_000, everywhere, nextHop) }),
		scan("internet6", "200,000 IPv6 routes", everywhere6, func(d dice) []string { return d.routes("", 200_000, everywhere6, nextHop) }),
		scan("vrfs", "256 VRFs of 1,000 routes", shared, dice.vrfs),
		scan("next-hops", "300,000 routes, then a table of 1,000 next hops", everywhere, dice.nextHops),
		scan("block-list", "100,000 blocked networks, then 300,000 routes", everywhere, func(d dice) []string {
			return slices.Concat(d.blockList("", "drop"), []string{"priority=0,actions=goto_table:1"}, d.routes("table=1,", 300_000, everywhere, nextHop))
		}),
		scan("resubmits", "the same tables, called by resubmit", everywhere, func(d dice) []string {
			toRegister := func(n int) string { return fmt.Sprintf("set_field:%d->reg1", firstSink+n%2) }
			return slices.Concat([]string{"ip,actions=resubmit(,1),resubmit(,2),resubmit(,3)", "table=3,ip,reg0=0,actions=dec_ttl,output:NXM_NX_REG1[]"},
				d.blockList("table=1,", "set_field:1->reg0"), d.routes("table=2,", 300_000, everywhere, toRegister))
		}),
		scan("tracked-routes", "300,000 routes behind the connection tracker", everywhere, func(d dice) []string {
			return append(d.routes("table=1,ct_state=+trk-inv,", 300_000, everywhere, nextHop), "ip,actions=ct(table=1)")
		}),
		scanFrom("cross", "4,096 networks of sources, then 4,096 routes", clients.String(), shared, dice.crossProduct),
		scanFrom("acl-scan", "2,000 filters of five fields, under a scan of addresses and ports", clients.String(), servers, func(d dice) []string {
			return filterRules(d.filters(2000), toSink)
		}),
		scan("port-ranges", "5,000 filters of five fields, with ranges of ports", servers, dice.rangeFilters),
		scan("conjunctions", "100 conjunctions of 500 sources, 500 destinations and a range of ports", servers, dice.conjunctions),
	}
}

// settling is how long a switch has to adapt to traffic that never repeats.
const settling = 2 * time.Second

// send has the generator send new flows for a while, and returns the millions a second that leave by the sinks.
func (s *subject) send(d time.Duration, args ...string) float64 {
	var r pktgen.Report
	before := s.sent(bridge)
	s.generate(&r, append(args, "--flows=1000M", duration(d))...)
	return r.Rate(s.sent(bridge)-before) / 1e6
}

func (s *subject) scan(from string, to netip.Prefix) []float64 {
	args := []string{s.addFeed(), "--src=" + from, fmt.Sprint("--dst=", to)}
	s.send(settling, args...)
	return []float64{s.best(func() float64 { return s.send(s.window, args...) })}
}

// connect is scan through the connection tracker. Each measurement begins with an empty table, and ends before that is full.
func (s *subject) connect(feed string, to netip.Prefix, warmUp time.Duration) []float64 {
	const longest = 200 * time.Millisecond
	args := []string{feed, fmt.Sprint("--src=", clients), fmt.Sprint("--dst=", to)}
	s.send(warmUp, args...)
	return []float64{s.best(func() float64 {
		s.appctl("dpctl/flush-conntrack")
		return s.send(min(s.window, longest), args...)
	})}
}

// dice draws rules, the same each time.
type dice struct{ *rand.Rand }

func newDice() dice { return dice{rand.New(rand.NewPCG(1, 1))} }

// network returns a prefix within another, which leaves so many bits to its hosts. At most 32 bits are drawn.
func (d dice) network(within netip.Prefix, hostBits int) netip.Prefix {
	b := within.Addr().AsSlice()
	last := b[len(b)-4:]
	binary.BigEndian.PutUint32(last, binary.BigEndian.Uint32(last)|uint32(d.Uint64N(1<<(8*len(b)-within.Bits()))))
	address, _ := netip.AddrFromSlice(b)
	return netip.PrefixFrom(address, address.BitLen()-hostBits).Masked()
}

// routes are a default and distinct prefixes, most of which have 256 hosts, as on the Internet.
func (d dice) routes(head string, count int, within netip.Prefix, actions func(int) string) []string {
	hostBits := []int{8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 9, 9, 10, 10, 11, 12, 14, 16}
	family, field := "ip", "nw_dst"
	if within.Addr().Is6() {
		family, field = "ipv6", "ipv6_dst"
	}
	rules := []string{fmt.Sprintf("%spriority=0,%s,actions=%s", head, family, actions(0))}
	for seen := map[netip.Prefix]bool{}; len(seen) < count; {
		if p := d.network(within, hostBits[d.IntN(len(hostBits))]); !seen[p] {
			seen[p] = true
			rules = append(rules, fmt.Sprintf("%spriority=%d,%s,%s=%v,actions=%s", head, p.Bits(), family, field, p, actions(len(seen))))
		}
	}
	return rules
}

func (d dice) vrfs() (rules []string) {
	for vrf := range 256 {
		rules = append(rules, fmt.Sprintf("ip,nw_src=0.0.0.%d/0.0.0.255,actions=set_field:%[1]d->metadata,goto_table:1", vrf))
		rules = append(rules, d.routes(fmt.Sprintf("table=1,metadata=%d,", vrf), 1000, shared, nextHop)...)
	}
	return rules
}

func (d dice) nextHops() []string {
	const hops = 1000
	return append(d.routes("", 300_000, everywhere, func(n int) string { return fmt.Sprintf("set_field:%d->reg0,goto_table:1", n%hops) }),
		numbered(hops, func(n int) string { return fmt.Sprintf("table=1,ip,reg0=%d,actions=%s", n, nextHop(n)) })...)
}

// crossProduct gives each pair of a source's network and a route a megaflow of its own.
func (d dice) crossProduct() []string {
	const networks = 4096
	return append(numbered(networks, func(n int) string {
		return fmt.Sprintf("ip,nw_src=%v/20,actions=set_field:%d->ip_dscp,goto_table:1", pktgen.Source(n<<12), n%64)
	}), d.routes("table=1,", networks, shared, nextHop)...)
}

// filters have prefixes of many lengths, and any port, one, or a block of them. One in four denies.
func (d dice) filters(count int) []filter {
	filters := make([]filter, count)
	for i := range filters {
		size := []int{1, 1, 64, 1024, 1 << 15}[d.IntN(5)]
		first := (1<<15 + d.IntN(1<<15)) &^ (size - 1) // the generator's ports are in the upper half
		filters[i] = filter{
			from: d.network(clients, []int{0, 8, 12, 16, 20}[d.IntN(5)]), to: d.network(servers, []int{0, 4, 8, 12}[d.IntN(4)]),
			sourcePorts: anyPort, ports: ports{first, first + size}, denies: i%4 == 0,
		}
	}
	return filters
}

// blockList blocks destinations, as the generator takes its sources in order.
func (d dice) blockList(head, actions string) []string {
	return numbered(100_000, func(n int) string {
		return fmt.Sprintf("%spriority=1,ip,nw_dst=%v,actions=%s", head, d.network(everywhere, 4*(n%3)), actions)
	})
}

func (d dice) rangeFilters() []string {
	hostBits := [][2]int{{0, 0}, {0, 8}, {8, 0}, {8, 8}, {24, 0}, {0, 18}, {4, 4}, {16, 2}, {10, 16}, {24, 8}, {12, 12}}
	filters := make([]filter, 5000)
	for i := range filters {
		shape, low := hostBits[d.IntN(len(hostBits))], d.IntN(60_000)
		to := []ports{anyPort, {low, low + 1}, {low, low + 1}, {1024, 1 << 16}, {low, low + 2 + d.IntN(2000)}}[d.IntN(5)]
		filters[i] = filter{from: d.network(clients, shape[0]), to: d.network(servers, shape[1]), sourcePorts: anyPort, ports: to, denies: i%4 == 0}
	}
	return filterRules(filters, toSink)
}

func (d dice) conjunctions() []string {
	rules := []string{"priority=0,actions=" + toSink}
	for id := 1; id <= 100; id++ {
		hosts := func(field string, within netip.Prefix) []string {
			return numbered(500, func(int) string { return fmt.Sprint(field, "=", d.network(within, 0)) })
		}
		for i, clause := range [][]string{hosts("nw_src", clients), hosts("nw_dst", servers), ports{1024, 2000 + d.IntN(60_000)}.matches("tp_dst")} {
			for _, match := range clause {
				rules = append(rules, fmt.Sprintf("priority=%d,udp,%s,actions=conjunction(%[1]d,%[3]d/3)", id, match, i+1))
			}
		}
		rules = append(rules, fmt.Sprintf("priority=%d,conj_id=%[1]d,udp,actions=output:%d", id, firstSink+1))
	}
	return rules
}
