package bench

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
)

// In the workloads here stock OVN makes the rules.

func ovnWorkloads() []Workload {
	return []Workload{
		{Name: "ovn", About: "4,096 flows through OVN: two switches, a router and a stateful ACL", metrics: rate, run: ovn, missing: needsOVN},
		{Name: "ovn-guests", About: "4,096 connections through OVN from one port to 64 guests, each in its own zone", metrics: rate, lasting: true, run: ovnGuests,
			missing: func(m machine) string { return cmp.Or(needsOVN(m), needsTestpmd(m)) }},
		{Name: "ovn-scan", About: "OVN with 1,000 ports, 20 address sets of 500, stateful ACLs and 1,000 load balancers; each frame begins a connection",
			metrics: rate, lasting: true, run: ovnScan, missing: needsOVN},
	}
}

func needsOVN(machine) string {
	_, northd := exec.LookPath("ovn-northd")
	_, controller := exec.LookPath("ovn-controller")
	return unless(northd == nil && controller == nil, "needs ovn-central and ovn-host")
}

// nbctl runs commands of ovn-nbctl as one transaction. A + stands for a space within a word.
func (s *subject) nbctl(commands ...string) {
	argv := []string{"ovn-nbctl", "--timeout=60"}
	for _, command := range commands {
		argv = append(argv, "--")
		for word := range strings.FieldsSeq(command) {
			argv = append(argv, strings.ReplaceAll(word, "+", " "))
		}
	}
	s.execute(argv...)
}

// startOVN makes a logical network, and has OVN take the bridge.
func (s *subject) startOVN(network ...string) {
	for _, db := range []string{"nb", "sb"} {
		s.execute("ovsdb-tool", "create", s.path(db+".db"), "/usr/share/ovn/ovn-"+db+".ovsschema")
		s.spawn("ovsdb-server", s.path(db+".db"), "--remote=punix:"+s.path("ovn"+db+"_db.sock"))
	}
	s.await("OVN's databases", func() bool {
		return s.command("ovn-nbctl", "init").Run() == nil && s.command("ovn-sbctl", "init").Run() == nil
	})
	s.nbctl(network...)
	s.spawn("ovn-northd")
	s.addBridge(bridge)
	s.apply(client.Update(rootTable, client.Row{"external_ids": client.Map(options{
		"system-id": "bench", "ovn-remote": "unix:" + s.path("ovnsb_db.sock"), "ovn-encap-type": "geneve", "ovn-encap-ip": tunnelLocal, "ovn-bridge": bridge,
	})}))
}

// addLogical adds ports, each as the logical port of its name.
func (s *subject) addLogical(ports ...iface) {
	for i, port := range ports {
		ports[i].externalIDs = options{"iface-id": port.name}
	}
	s.addPorts(bridge, ports...)
}

// bind adds the last logical ports, starts OVN's controller, and waits for its rules.
func (s *subject) bind(ports ...iface) {
	s.addLogical(ports...)
	s.spawn("ovn-controller", "unix:"+s.path("db.sock"))
	s.nbctl(numbered(len(ports), func(n int) string { return "wait-until Logical_Switch_Port " + ports[n].name + " up=true" })...)
	s.execute("ovn-nbctl", "--timeout=60", "--wait=hv", "sync")
}

// station is the addresses of the logical port that sink n is.
func station(n int) (net.HardwareAddr, netip.Addr) {
	return net.HardwareAddr{2, 0, 0, 4, byte(n >> 8), byte(n)}, netip.AddrFrom4([4]byte{172, 16, 1 + byte(n>>8), byte(n)})
}

// logicalPorts puts so many sinks on the logical switch "out".
func logicalPorts(count int) []string {
	commands := []string{"ls-add out"}
	for n := range count {
		mac, address := station(n)
		name := sink(firstSink + n).name
		commands = append(commands, "lsp-add out "+name, fmt.Sprintf("lsp-set-addresses %s %v+%v", name, mac, address))
	}
	return commands
}

// routedNetwork has port 1 on the switch "in", a router, and logicalPorts.
// The generator's frames come from 10.0.0.0/8, for a router at 02:00:00:00:00:02.
func routedNetwork(sinks int) []string {
	commands := append(logicalPorts(sinks), "ls-add in", "lsp-add in p1", "lsp-set-addresses p1 02:00:00:00:00:01+10.0.0.1", "lr-add router")
	for _, side := range [][2]string{{"in", "02:00:00:00:00:02 10.255.255.254/8"}, {"out", "02:00:00:00:00:03 172.16.0.1/16"}} {
		commands = append(commands, fmt.Sprintf("lrp-add router to-%s %s", side[0], side[1]), fmt.Sprintf("lsp-add %s %[1]s-up", side[0]),
			fmt.Sprintf("set Logical_Switch_Port %s-up type=router addresses=router options:router-port=to-%[1]s", side[0]))
	}
	return commands
}

func ovn(s *subject) []float64 {
	_, gateway := station(0)
	s.startOVN(append(routedNetwork(1), fmt.Sprint("lr-route-add router 198.18.0.0/15 ", gateway), "acl-add in from-lport 1000 udp allow-related")...)
	s.bind(s.source(1, eachOnce(4096)), sink(firstSink))
	return []float64{s.steadyRate(bridge)}
}

func ovnGuests(s *subject) []float64 {
	const guests, connections, ring, mostPortsOfDPDK = 64, 64, 1024, 32
	var (
		ports    []iface
		devices  []string
		requests [][][]byte // to each guest
	)
	for n := range guests {
		name, t := sink(firstSink+n).name, traffic(connections)
		port := iface{name: name, kind: "dpdkvhostuserclient", number: firstSink + n, options: options{"vhost-server-path": s.path(name)}}
		mac, address := station(n)
		t.DstMAC, t.Destinations = [6]byte(mac), netip.PrefixFrom(address, address.BitLen())
		ports, requests = append(ports, port), append(requests, t.Frames(connections))
		devices = append(devices, fmt.Sprintf("net_virtio_user%d,server=1,queue_size=%d,path=%s", n, ring, s.path(port.name)))
	}
	s.startOVN(append(logicalPorts(guests), "lsp-add out p1", "lsp-set-addresses p1 02:00:00:00:00:01", "acl-add out to-lport 1000 udp allow-related")...)
	for some := range slices.Chunk(devices, mostPortsOfDPDK) {
		s.spawnTestpmdWith(s.generator, some, "--total-num-mbufs=40000", fmt.Sprint("--rxd=", ring), "--forward-mode=rxonly", "--disable-link-check")
	}
	for _, port := range ports { // testpmd makes a socket when the one before is connected, and a switch is slow to try again
		s.await("a guest's socket", func() bool { _, err := os.Stat(s.path(port.name)); return err == nil })
		s.addLogical(port)
	}
	s.bind(s.source(1, shuffled(slices.Concat(requests...))))
	s.await("every guest to empty its ring", func() bool {
		return !slices.ContainsFunc(s.sentByEach(bridge), func(sent uint64) bool { return sent <= ring })
	})
	for n, frames := range requests {
		s.inject(firstSink+n, answers(frames)...) // which establish the connections
	}
	return s.repeat(func() float64 { return s.steadyRate(bridge) })
}

// ovnScan balances over the ports that are on this host.
func ovnScan(s *subject) []float64 {
	const stations, local, groups, setSize, balancers = 1000, 20, 20, 500, 1000
	services, d, network := netip.MustParsePrefix("100.64.0.0/22"), newDice(), routedNetwork(stations)
	for g := range groups {
		members := numbered(stations/groups, func(n int) string { return sink(firstSink + g + n*groups).name })
		blocked := slices.Compact(slices.Sorted(slices.Values(numbered(setSize, func(int) string { return d.network(clients, 0).Addr().String() }))))
		acl := func(priority int, match, verdict string) string {
			return fmt.Sprintf("acl-add group%d to-lport %d outport==@group%[1]d&&%[3]s %s", g, priority, match, verdict)
		}
		network = append(network, fmt.Sprintf("pg-add group%d %s", g, strings.Join(members, " ")),
			fmt.Sprintf("create Address_Set name=set%d addresses=%s", g, strings.Join(blocked, ",")),
			acl(1002, fmt.Sprintf("ip4.src==$set%d&&udp.dst>=40000&&udp.dst<=50000", g), "drop"),
			acl(1001, fmt.Sprintf("ip4.src==%v&&udp", clients), "allow-related"), acl(1000, "ip4", "drop"))
	}
	for n, service := 0, services.Addr(); n < balancers; n, service = n+1, service.Next() {
		_, first := station(n % local)
		_, second := station((n + 1) % local)
		network = append(network, fmt.Sprintf("lb-add service%d %v %v,%v", n, service, first, second), fmt.Sprint("ls-lb-add in service", n))
	}
	s.startOVN(network...)
	feed, peer := s.memif(1)
	ports := []iface{feed}
	for n := range local {
		ports = append(ports, sink(firstSink+n))
	}
	s.bind(ports...)
	return s.connect("--tx="+peer, services, settling)
}
