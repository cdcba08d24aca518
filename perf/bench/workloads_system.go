package bench

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
)

func systemWorkloads() []Workload {
	scaling := []Metric{{Name: "rate", Unit: "Mpps"}, {Name: "over one PMD", Unit: "times"}}
	twoCores := func(m machine) string { return unless(len(m.cores) > 1, "needs two cores") }
	return []Workload{
		{Name: "guest", About: "4,096 flows through testpmd over vhost-user, and then 100 routes", metrics: rate, run: guest, missing: needsTestpmd},
		{Name: "devices", About: "testpmd between the devices of port-to-port, which is that one's limit", metrics: rate, alone: true, run: devices, missing: needsTestpmd},
		{Name: "ovn", About: "4,096 flows through OVN: two switches, a router and a stateful ACL", metrics: rate, run: ovn,
			missing: func(machine) string {
				_, northd := exec.LookPath("ovn-northd")
				_, controller := exec.LookPath("ovn-controller")
				return unless(northd == nil && controller == nil, "needs ovn-central and ovn-host")
			}},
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
	argv := []string{"dpdk-testpmd", fmt.Sprintf("--lcores=0@%d,1@%d", s.control, core), "--no-pci", "--in-memory", "--single-file-segments"}
	for _, device := range devices {
		argv = append(argv, "--vdev="+device)
	}
	s.spawn(append(argv, "--", "--total-num-mbufs=16384", "--no-mlockall", "--port-topology=chained", "--stats-period=1")...)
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

func ovn(s *subject) []float64 {
	const integration = "br-int"
	for _, db := range []string{"nb", "sb"} {
		s.execute("ovsdb-tool", "create", s.path(db+".db"), "/usr/share/ovn/ovn-"+db+".ovsschema")
		s.spawn("ovsdb-server", s.path(db+".db"), "--remote=punix:"+s.path("ovn"+db+"_db.sock"))
	}
	nbctl := func(commands string) {
		s.execute(append([]string{"ovn-nbctl", "--timeout=60"}, strings.Split(commands, " ")...)...)
	}
	s.await("OVN's databases", func() bool {
		return s.command("ovn-nbctl", "init").Run() == nil && s.command("ovn-sbctl", "init").Run() == nil
	})
	// The generator's frames come from 10.0.0.0/8, for a router at 02:00:00:00:00:02.
	nbctl("lr-add router -- lr-route-add router 198.18.0.0/15 172.16.0.2")
	for name, addresses := range map[string][3]string{
		"in":  {"02:00:00:00:00:02 10.255.255.254/8", "02:00:00:00:00:01", "10.0.0.1"},
		"out": {"02:00:00:00:00:03 172.16.0.1/24", "02:00:00:00:00:04", "172.16.0.2"},
	} {
		nbctl(fmt.Sprintf("ls-add %s-net -- lrp-add router to-%[1]s %s -- lsp-add %[1]s-net %[1]s -- lsp-add %[1]s-net %[1]s-up"+
			" -- set Logical_Switch_Port %[1]s-up type=router addresses=router options:router-port=to-%[1]s", name, addresses[0]))
		s.execute("ovn-nbctl", "lsp-set-addresses", name, addresses[1]+" "+addresses[2])
	}
	nbctl("acl-add in-net from-lport 1000 udp allow-related")
	s.spawn("ovn-northd")
	s.addBridge(integration)
	s.apply(client.Update(rootTable, client.Row{"external_ids": client.Map(options{
		"system-id": "bench", "ovn-remote": "unix:" + s.path("ovnsb_db.sock"), "ovn-encap-type": "geneve", "ovn-encap-ip": "192.0.2.1",
	})}))
	s.spawn("ovn-controller", "unix:"+s.path("db.sock"))
	in, out := s.source(1, eachOnce(4096)), sink(firstSink)
	in.externalIDs, out.externalIDs = options{"iface-id": "in"}, options{"iface-id": "out"}
	s.addPorts(integration, in, out)
	nbctl("wait-until Logical_Switch_Port in up=true -- wait-until Logical_Switch_Port out up=true")
	nbctl("--wait=hv sync")
	return []float64{s.steadyRate(integration)}
}
