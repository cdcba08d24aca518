package bench

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/perf/pktgen"
)

// The workloads here take their frames from the generator, over memif.

// readSource reads the whole source address. A hash or a move would not do, since the forwarder can take those over.
const readSource = "push:NXM_OF_IP_SRC[],pop:NXM_NX_REG0[]"

// ownMegaflow are rules under which each source address needs a megaflow of its own.
var ownMegaflow = []string{
	fmt.Sprintf("group_id=1,type=select,selection_method=hash,fields(ip_src),bucket=%s,bucket=dec_ttl,%[1]s", toSink),
	"ip,actions=" + readSource + ",group:1",
}

func loadWorkloads() []Workload {
	kept := []Metric{{Name: "established kept", Unit: "%"}}
	return []Workload{
		{Name: "generator", About: "the generator alone, into net_null: 1,000,000 flows", metrics: rate, alone: true, run: generatorAlone},
		{Name: "1m-flows", About: "1,000 routes, 1,000,000 flows", metrics: rate, lasting: true, run: func(s *subject) []float64 {
			s.addSwitch(2, routes(1000, nextHop)...)
			return s.millionFlows(s.addFeed())
		}, onVPP: func(v *vpp) []float64 { return v.millionFlows(v.startFed(vppRouter(routesFor(eachOnce(1000))))) }},
		{Name: "new-megaflows", About: "nothing but new flows, from cold caches", metrics: []Metric{{Name: "installed", Unit: "k/s"}}, run: newMegaflows},
		// Open vSwitch answers a barrier before it revalidates.
		{Name: "revalidation", About: "a flow mod that changes all of 200,000 megaflows", alone: true, run: revalidation, metrics: []Metric{
			milliseconds("until the barrier's reply"), {Name: "memory of a megaflow", Unit: "bytes", LowerIsBetter: true},
		}},
		{Name: "zero-loss", About: "routing while flows change and are dumped, and metrics are scraped; latency at half the zero-loss rate", Standard: true, scraped: true, run: zeroLoss, metrics: []Metric{
			{Name: "rate", Unit: "Mpps"},
			{Name: "median latency", Unit: "µs", LowerIsBetter: true}, {Name: "99.9% latency", Unit: "µs", LowerIsBetter: true},
		}},
		{Name: "new-flow-flood", About: "1,024 flows at 1 Mpps, beside 250,000 new ones a second", metrics: kept,
			run: func(s *subject) []float64 { return s.besideNewFlows(250_000, ownMegaflow) }},
		{Name: "many-masks", About: "1,024 flows at 1 Mpps, beside 20,000 new ones a second that make 2,047 masks", metrics: kept,
			run: func(s *subject) []float64 { return s.besideNewFlows(20_000, manyMasks()) }},
	}
}

func duration(d time.Duration) string { return fmt.Sprint("--duration=", d) }

func generatorAlone(s *subject) []float64 {
	var r pktgen.Report
	s.generate(&r, "--tx=net_null0,no-rx=1", "--flows=1M", duration(s.window))
	return []float64{r.Rate(r.Offered) / 1e6}
}

// addFeed returns the generator's argument for sending into port 1.
func (s *subject) addFeed() string {
	port, peer := s.memif(1)
	s.addPorts(bridge, port)
	return "--tx=" + peer
}

// addLoop makes a switch whose only sink leads back to the generator, and returns that one's arguments.
func (s *subject) addLoop(rules []string) []string {
	s.addSwitch(0, rules...)
	port, peer := s.memif(firstSink)
	queues := "1"
	if s.stock {
		queues = "2" // its PMD sends on the second
	}
	port.options["n_rxq"] = queues
	s.addPorts(bridge, port)
	return []string{s.addFeed(), "--rx=" + peer, "--rx-queues=" + queues, "--flows=1024", fmt.Sprint("--warm-up=", s.window/2)}
}

// send runs the generator for a while, and returns the millions of frames a second that leave by the sinks.
func (s *subject) send(d time.Duration, args ...string) float64 {
	var r pktgen.Report
	before := s.sent(bridge)
	s.generate(&r, append(slices.Clip(args), duration(d))...)
	return r.Rate(s.sent(bridge)-before) / 1e6
}

func (s *subject) millionFlows(feed string) []float64 {
	send := func() float64 { return s.send(s.window, feed, "--flows=1M") }
	send() // to warm the caches
	return s.repeat(func() float64 { return s.best(send) })
}

func newMegaflows(s *subject) []float64 {
	const burst = 200 * time.Millisecond // too short to reach the limit on megaflows
	var r pktgen.Report
	s.addSwitch(1, ownMegaflow...)
	s.generate(&r, s.addFeed(), endless, "--rate=1M", duration(burst))
	return []float64{r.Rate(s.megaflows()) / 1e3}
}

func (s *subject) megaflows() uint64 {
	found := regexp.MustCompile(`flows: (\d+)`).FindStringSubmatch(s.appctl("dpctl/show"))
	if found == nil {
		s.check(errors.New("dpctl/show counts no flows"))
		return 0
	}
	count, err := strconv.ParseUint(found[1], 10, 64)
	s.check(err)
	return count
}

func revalidation(s *subject) []float64 {
	const flows = 200_000
	s.addSwitch(1, ownMegaflow...)
	feed, empty := s.addFeed(), s.memory()
	s.await("every flow to have a megaflow", func() bool {
		s.generate(new(pktgen.Report), feed, fmt.Sprint("--flows=", flows), "--rate=1M", duration(2*time.Second))
		return s.megaflows() == flows
	})
	each := (s.memory() - empty) * (1 << 20) / flows
	change := timed(func() { s.program(bridge, "ip,actions="+readSource+",set_field:02:00:00:00:01:00->eth_src,group:1") })
	// Each was replaced, and not just removed.
	if count := s.megaflows(); count != flows {
		s.check(fmt.Errorf("there are %d megaflows, not %d", count, flows))
	}
	return []float64{change, each}
}

func zeroLoss(s *subject) []float64 {
	var search pktgen.Search
	args := s.addLoop(routes(1000, func(int) string { return "dec_ttl," + toSink }))
	s.while(func() { s.generate(&search, append(args, "--zero-loss", duration(s.window/2))...) }, s.changeRoutes(200), s.dumpFlows(), s.scrape())
	if s.err != nil || search.HalfLoad.Latency == nil {
		s.check(errors.New("no frame came back at half load"))
		return nil
	}
	return []float64{search.Best.Rate(search.Best.Offered) / 1e6, search.HalfLoad.Latency.Median, search.HalfLoad.Latency.P999}
}

// besideNewFlows returns the share of the established flows' frames that arrive.
func (s *subject) besideNewFlows(perSecond int, rules []string) []float64 {
	args := append(s.addLoop(rules), fmt.Sprint("--rate=", 1_000_000+perSecond), fmt.Sprint("--new-flows=", perSecond), duration(2*s.window))
	var r pktgen.Report
	if s.generate(&r, args...); r.Received == 0 {
		s.check(errors.New("no frame came back"))
	}
	return []float64{100 * float64(r.Received-r.NewReceived) / float64(r.Offered-r.NewOffered)}
}

// manyMasks are rules under which the low bits of a new flow's source choose
// which bits of its destination matter.
func manyMasks() []string {
	const masks = 1<<11 - 1
	rules := []string{"priority=2,ip,nw_src=10.0.0.0/22,actions=" + toSink, "priority=0,actions=" + toSink, "table=1,priority=0,actions=" + toSink}
	for n := 1; n <= masks; n++ {
		bits := fmt.Sprintf("0.0.%d.%d", n>>8, n&0xff)
		rules = append(rules,
			fmt.Sprintf("priority=1,ip,nw_src=%s/0.0.7.255,actions=set_field:%d->reg0,goto_table:1", bits, n),
			fmt.Sprintf("table=1,priority=1,reg0=%d,ip,nw_dst=0.0.0.0/%s,actions=dec_ttl,%s", n, bits, toSink))
	}
	return rules
}
