package bench

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
)

func systemWorkloads() []Workload {
	scaling := []Metric{{Name: "rate", Unit: "Mpps"}, {Name: "over one PMD", Unit: "times"}}
	twoCores := func(m machine) string { return unless(len(m.cores) > 1, "needs two cores") }
	return []Workload{
		{Name: "guest", About: "4,096 flows through testpmd over vhost-user, and then 100 routes", metrics: rate, run: guest, missing: needsTestpmd},
		{Name: "devices", About: "testpmd between the devices of port-to-port, which is that one's limit", metrics: rate, alone: true, run: devices, missing: needsTestpmd},
		{Name: "two-pmds", About: "routing on two PMDs, each with its own ports", metrics: scaling, missing: twoCores,
			run: func(s *subject) []float64 { return s.scale(false) }},
		{Name: "two-pmds-ct", About: "the same with connection tracking", metrics: scaling, missing: twoCores,
			run: func(s *subject) []float64 { return s.scale(true) }},
		{Name: "start", About: "from nothing to the first forwarded frame of a two-port switch, and its memory with huge pages", Standard: true, run: start,
			metrics: []Metric{milliseconds("first frame"), {Name: "memory", Unit: "MiB", LowerIsBetter: true}}},
	}
}

func unless(condition bool, reason string) string {
	if condition {
		return ""
	}
	return reason
}

func start(s *subject) []float64 {
	s.addBridge(bridge)
	s.addPorts(bridge, dpdkPort(1, "null", "size=64"), sink(firstSink))
	s.program(bridge, "in_port=1,actions="+toSink)
	s.await("the first frame", func() bool { return s.sent(bridge) > 0 })
	took := time.Since(s.began)
	s.sleep(s.window)
	return []float64{took.Seconds() * 1000, s.memory()}
}

// scale measures one PMD and then two, on two streams that share no port.
func (s *subject) scale(tracked bool) []float64 {
	const flows = 4096
	rules := routes(100, func(int) string { return "dec_ttl,goto_table:1" })
	if tracked {
		rules = routes(100, func(int) string { return "dec_ttl,ct(commit,table=1)" })
	}
	s.addSwitch(2, append(rules, numbered(2, func(n int) string { return fmt.Sprintf("table=1,in_port=%d,actions=output:%d", 1+n, firstSink+n) })...)...)
	frames, cores := eachOnce(2*flows), s.cores[len(s.cores)-2:]
	one := s.replay(frames[:flows], frames[flows:])[0]
	s.set(options{"pmd-cpu-mask": mask(cores...), "pmd-rxq-isolate": "false", "pmd-rxq-assign": "group"})
	for i, core := range cores {
		affinity := client.Map(options{"pmd-rxq-affinity": fmt.Sprint("0:", core)})
		s.apply(client.Update("Interface", client.Row{"other_config": affinity}, named(fmt.Sprint("p", 1+i))))
	}
	two := s.steadyRate(bridge)
	return []float64{two, two / one}
}

func needsTestpmd(m machine) string {
	_, err := exec.LookPath("dpdk-testpmd")
	return unless(err == nil && m.root && freeHugePages() > 0, "needs dpdk-dev, root and huge pages")
}

// spawnTestpmd has it pass frames between the devices on a core, and log its rates each second.
func (s *subject) spawnTestpmd(core int, devices ...string) {
	s.spawnTestpmdWith(core, devices, "--total-num-mbufs=16384", "--port-topology=chained")
}

func (s *subject) spawnTestpmdWith(core int, devices []string, flags ...string) {
	argv := []string{"dpdk-testpmd", fmt.Sprintf("--lcores=0@%d,1@%d", s.control, core), "--no-pci", "--in-memory", "--single-file-segments"}
	for _, device := range devices {
		argv = append(argv, "--vdev="+device)
	}
	s.spawn(append(append(argv, "--", "--no-mlockall", "--stats-period=1"), flags...)...)
}

func guest(s *subject) []float64 {
	s.addSwitch(2, append(routes(100, nextHop), "priority=99,in_port=1,actions=output:50")...)
	s.addPorts(bridge, iface{name: "guest", kind: "dpdkvhostuserclient", number: 50, options: options{"vhost-server-path": s.path("guest")}})
	s.spawnTestpmd(s.generator, "net_virtio_user0,server=1,queue_size=1024,path="+s.path("guest"))
	return s.replay(eachOnce(4096))
}

func devices(s *subject) []float64 {
	s.spawnTestpmd(s.pmd, s.source(1, eachOnce(1024)).options["dpdk-devargs"], sink(firstSink).options["dpdk-devargs"])
	var rates [][][]byte
	s.await("testpmd's rates", func() bool {
		log, _ := os.ReadFile(s.path("log")) // or else the next try reads it
		rates = regexp.MustCompile(`Tx-pps: +([1-9]\d*)`).FindAllSubmatch(log, -1)
		return len(rates) > 1
	})
	if s.err != nil {
		return nil
	}
	perSecond, err := strconv.ParseFloat(string(rates[1][1]), 64)
	s.check(err)
	return []float64{perSecond / 1e6}
}
