package bench

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
)

func systemWorkloads() []Workload {
	scaling := []Metric{{Name: "rate", Unit: "Mpps"}, {Name: "over one PMD", Unit: "times"}}
	twoCores := func(m machine) string { return unless(len(m.cores) > 1, "needs two cores") }
	return []Workload{
		{Name: "geneve", About: "4,096 flows into a Geneve tunnel", metrics: rate, run: geneve,
			missing: func(m machine) string { return unless(m.root, "needs root") }},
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
			metrics: []Metric{{Name: "first frame", Unit: "ms", LowerIsBetter: true}, {Name: "memory", Unit: "MiB", LowerIsBetter: true}}},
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

func geneve(s *subject) []float64 {
	const underlay, local, remote = "phy", "192.0.2.1", "192.0.2.2"
	s.addBridge(underlay)
	s.addPorts(underlay, sink(firstSink))
	s.program(underlay, "in_port=LOCAL,udp,actions="+toSink)
	if s.err == nil {
		s.check(addAddress(s.daemon, underlay, local+"/24"))
	}
	s.addBridge(bridge)
	s.addPorts(bridge, iface{name: "tunnel", kind: "geneve", number: 50, options: options{"remote_ip": remote, "key": "flow"}})
	s.program(bridge, "in_port=1,actions=set_field:7->tun_id,output:50")
	s.appctl("tnl/neigh/set", underlay, remote, "02:00:00:00:00:09")
	s.addPorts(bridge, s.source(1, eachOnce(4096)))
	return []float64{s.steadyRate(underlay)}
}

// addAddress sets up a device in the network namespace of a process.
func addAddress(pid int, device, prefix string) error {
	namespace, err := netns.GetFromPid(pid)
	if err != nil {
		return err
	}
	defer namespace.Close()
	kernel, err := netlink.NewHandleAt(namespace)
	if err != nil {
		return err
	}
	defer kernel.Close()
	link, noLink := kernel.LinkByName(device)
	address, noAddress := netlink.ParseAddr(prefix)
	if err := errors.Join(noLink, noAddress); err != nil {
		return err
	}
	return errors.Join(kernel.AddrAdd(link, address), kernel.LinkSetUp(link))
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
