package bench

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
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

// scan is a workload whose frames come from a first source, or a prefix of them, as the generator's --src takes it.
func scan(name, about string, from fmt.Stringer, to netip.Prefix, rules func(dice) []string, commands func(*vpp, dice) []string) Workload {
	args := func(feed string) []string {
		return []string{feed, endless, fmt.Sprint("--src=", from), fmt.Sprint("--dst=", to)}
	}
	w := Workload{Name: name, About: about + "; no flow repeats", metrics: rate, lasting: true, run: func(s *subject) []float64 {
		s.addSwitch(2, rules(newDice())...)
		return s.scan(args(s.addFeed()))
	}}
	if commands != nil {
		w.onVPP = func(v *vpp) []float64 { return v.scan(args(v.startFed(commands(v, newDice())))) }
	}
	return w
}

func scanWorkloads() []Workload {
	first := pktgen.Source(0)
	routed := func(name, about string, count int, from netip.Addr, to netip.Prefix) Workload {
		return scan(name, about, from, to, func(d dice) []string { return d.routes(count, to).rules("", nextHop) }, func(v *vpp, d dice) []string {
			v.heap, v.dropsCount = 1536*hugepages.MiB, to == everywhere // it routes nothing from 224.0.0.0 on
			return vppRouter(d.routes(count, to))
		})
	}
	filtered := func(name, about string, from fmt.Stringer, filters func(dice) []filter) Workload {
		return scan(name, about, from, servers, func(d dice) []string { return filterRules(filters(d), toSink) },
			func(_ *vpp, d dice) []string { return append(vppWire("p1", "p101"), vppFilters(filters(d))...) })
	}
	pipeline := func(name, about string, to netip.Prefix, rules func(dice) []string) Workload {
		return scan(name, about, first, to, rules, nil)
	}
	return []Workload{
		routed("internet", "1,000,000 routes", 1_000_000, first, everywhere),
		routed("internet6", "200,000 IPv6 routes", 200_000, netip.MustParseAddr("2001:2::1"), everywhere6),
		pipeline("vrfs", "256 VRFs of 1,000 routes", shared, dice.vrfs),
		pipeline("next-hops", "300,000 routes, then a table of 1,000 next hops", everywhere, dice.nextHops),
		pipeline("block-list", "100,000 blocked networks, then 300,000 routes", everywhere, func(d dice) []string {
			return slices.Concat(d.blockList("", "drop"), []string{"priority=0,actions=goto_table:1"}, d.routes(300_000, everywhere).rules("table=1,", nextHop))
		}),
		pipeline("resubmits", "the same tables, called by resubmit", everywhere, func(d dice) []string {
			toRegister := func(n int) string { return fmt.Sprintf("set_field:%d->reg1", firstSink+n%2) }
			return slices.Concat([]string{"ip,actions=resubmit(,1),resubmit(,2),resubmit(,3)", "table=3,ip,reg0=0,actions=dec_ttl,output:NXM_NX_REG1[]"},
				d.blockList("table=1,", "set_field:1->reg0"), d.routes(300_000, everywhere).rules("table=2,", toRegister))
		}),
		pipeline("tracked-routes", "300,000 routes behind the connection tracker", everywhere, func(d dice) []string {
			return append(d.routes(300_000, everywhere).rules("table=1,ct_state=+trk-inv,", nextHop), "ip,actions=ct(table=1)")
		}),
		scan("cross", "4,096 networks of sources, then 4,096 routes", clients, shared, dice.crossProduct, nil),
		filtered("acl-scan", "2,000 filters of five fields, under a scan of addresses and ports", clients, dice.filters),
		filtered("port-ranges", "5,000 filters of five fields, with ranges of ports", first, dice.rangeFilters),
		pipeline("conjunctions", "100 conjunctions of 500 sources, 500 destinations and a range of ports", servers, dice.conjunctions),
	}
}

// settling is how long a switch has to adapt to traffic that never repeats.
const settling = 2 * time.Second

const endless = "--flows=1000M"

func (s *subject) scan(args []string) []float64 {
	s.send(settling, args...)
	return s.repeat(func() float64 { return s.best(func() float64 { return s.send(s.window, args...) }) })
}

// connect is scan through the connection tracker. Each measurement begins with an empty table, and ends before that is full.
func (s *subject) connect(feed string, to netip.Prefix, warmUp time.Duration) []float64 {
	const longest = 200 * time.Millisecond
	args := []string{feed, endless, fmt.Sprint("--src=", clients), fmt.Sprint("--dst=", to)}
	s.send(warmUp, args...)
	return s.repeat(func() float64 {
		return s.best(func() float64 {
			s.appctl("dpctl/flush-conntrack")
			return s.send(min(s.window, longest), args...)
		})
	})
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
func (d dice) routes(count int, within netip.Prefix) routeTable {
	hostBits := []int{8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 9, 9, 10, 10, 11, 12, 14, 16}
	t := routeTable{netip.PrefixFrom(within.Addr(), 0).Masked()}
	for seen := make(map[netip.Prefix]bool, count); len(seen) < count; {
		if p := d.network(within, hostBits[d.IntN(len(hostBits))]); !seen[p] {
			seen[p], t = true, append(t, p)
		}
	}
	return t
}

func (d dice) vrfs() (rules []string) {
	for vrf := range 256 {
		rules = append(rules, fmt.Sprintf("ip,nw_src=0.0.0.%d/0.0.0.255,actions=set_field:%[1]d->metadata,goto_table:1", vrf))
		rules = append(rules, d.routes(1000, shared).rules(fmt.Sprintf("table=1,metadata=%d,", vrf), nextHop)...)
	}
	return rules
}

func (d dice) nextHops() []string {
	const hops = 1000
	return append(d.routes(300_000, everywhere).rules("", func(n int) string { return fmt.Sprintf("set_field:%d->reg0,goto_table:1", n%hops) }),
		numbered(hops, func(n int) string { return fmt.Sprintf("table=1,ip,reg0=%d,actions=%s", n, nextHop(n)) })...)
}

// crossProduct gives each pair of a source's network and a route a megaflow of its own.
func (d dice) crossProduct() []string {
	const networks = 4096
	return append(numbered(networks, func(n int) string {
		return fmt.Sprintf("ip,nw_src=%v/20,actions=set_field:%d->ip_dscp,goto_table:1", pktgen.Source(n<<12), n%64)
	}), d.routes(networks, shared).rules("table=1,", nextHop)...)
}

// filters have prefixes of many lengths, and any port, one, or a block of them. One in four denies.
func (d dice) filters() []filter {
	filters := make([]filter, 2000)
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

func (d dice) rangeFilters() []filter {
	hostBits := [][2]int{{0, 0}, {0, 8}, {8, 0}, {8, 8}, {24, 0}, {0, 18}, {4, 4}, {16, 2}, {10, 16}, {24, 8}, {12, 12}}
	filters := make([]filter, 5000)
	for i := range filters {
		shape, low := hostBits[d.IntN(len(hostBits))], d.IntN(60_000)
		to := []ports{anyPort, {low, low + 1}, {low, low + 1}, {1024, 1 << 16}, {low, low + 2 + d.IntN(2000)}}[d.IntN(5)]
		filters[i] = filter{from: d.network(clients, shape[0]), to: d.network(servers, shape[1]), sourcePorts: anyPort, ports: to, denies: i%4 == 0}
	}
	return filters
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
