package ci

import (
	"flag"
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

var upgradeRounds = flag.Int("upgrade.rounds", 1, "how often the tests of the handover upgrade the forwarder, and kill it")

// changeEAL gives the switch other EAL settings than the last call did.
func changeEAL(s *harness.Switch) {
	s.T.Helper()
	s.Set(fmt.Sprint("vhost-postcopy-support=", s.Get("Open_vSwitch", ".", "other_config:vhost-postcopy-support") != "true"))
}

// expectHandover checks that something ends the forwarder, and that the next one takes over from it.
func expectHandover(s *harness.Switch, cause func()) {
	s.T.Helper()
	const said = "took over from the old forwarder"
	before, handovers := forwarderOf(s), strings.Count(s.Daemon.Log(), said)
	if cause(); forwarderOf(s) == before || strings.Count(s.Daemon.Log(), said) != handovers+1 {
		s.T.Fatal("there was no handover")
	}
}

func programOf(pid int) string {
	path, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)) // or else it is none
	return path
}

// addGuestLane sends what a new wire receives through a testpmd, and back.
func addGuestLane(s *harness.Switch, name string, port int, kind string) *harness.Wire {
	wire, device := s.AddWire("br0", name, port), "queue_size=1024,path="+s.Path(name+"-vm")
	if kind == "dpdkvhostuser" {
		s.AddPort("br0", name+"-vm", port+1, "type="+kind)
	} else {
		s.AddPort("br0", name+"-vm", port+1, "type="+kind, "options:vhost-server-path="+s.Path(name+"-vm"))
		device += ",server=1"
	}
	s.AddFlows("br0", fmt.Sprintf("priority=50000,in_port=%d,actions=%d", port, port+1), fmt.Sprintf("priority=50000,in_port=%d,actions=%d", port+1, port))
	startGuest(harness.NewHost(s.T), 1, device)
	awaitReturn(s.T, wire, "through "+name)
	return wire
}

func TestAHandoverLosesNoFrameAndNoCount(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "max-idle=3600000").Upgradable()
	s.AddBridge("br0")
	s.AddAddress("br0", "10.9.9.9/24")
	s.Ofctl("add-meter", "br0", "meter=1,pktps,stats,band=type=drop,rate=1000000")
	s.Ofctl("add-meter", "br0", "meter=2,pktps,stats,band=type=drop,rate=1")
	s.AddFlows("br0", "udp,actions=ct(commit,table=1)", "table=1,udp,nw_dst=10.0.0.0/24,actions=meter:1,goto_table:2",
		"table=2,in_port=1,actions=2", "table=2,in_port=3,actions=4", "table=2,in_port=LOCAL,actions=5")
	s.Appctl("classifier/pin", "br0", "1", "resident")
	s.AddPort("br0", "tap", 5, "type=tap")
	s.IP("link", "set", "tap", "up")
	lanes := map[string][2]*harness.Wire{
		"system ports": {s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2)},
		"afxdp ports":  {s.AddWire("br0", "p3", 3, "type=afxdp"), s.AddWire("br0", "p4", 4, "type=afxdp-nonpmd")},
		"TAP devices":  {s.Wire("br0"), s.Wire("tap")},
	}
	var counted, guests []*stream
	for i, kind := range []string{"dpdkvhostuser", "dpdkvhostuserclient"} {
		wire := addGuestLane(s, fmt.Sprint("g", i), 10+2*i, kind)
		guests = append(guests, startStream(t, kind, wire, wire, streamWindow))
	}
	for name, wires := range lanes {
		counted = append(counted, startStream(t, name, wires[0], wires[1], streamWindow))
	}
	flow := func() {
		for _, lane := range append(counted, guests...) {
			lane.flows()
		}
	}
	flow()
	resets := s.Vsctl("--columns=name,link_resets", "list", "Interface", "g0-vm", "g1-vm", "p1")
	for range *upgradeRounds {
		installed := s.Install()
		expectHandover(s, func() { must(t, s.TryRestart()) })
		if flow(); programOf(forwarderOf(s)) != installed {
			t.Errorf("the forwarder runs %s", programOf(forwarderOf(s)))
		}
		expectText(t, s.Appctl("upcall/show"), "misses        : (total 0)")
		expectHandover(s, func() { changeEAL(s) })
		flow()
		expectText(t, s.Appctl("upcall/show"), "misses        : (total 0)")
	}
	forwarder := forwarderOf(s)
	if must(t, s.TryRestart()); forwarderOf(s) != forwarder {
		t.Error("a forwarder that ran the binary on disk was replaced")
	}

	total := 0
	for _, lane := range counted {
		total += lane.end()
	}
	for _, lane := range guests {
		lane.end()
	}
	if flows := s.Ofctl("dump-flows", "br0", "udp"); strings.Count(flows, fmt.Sprintf("n_packets=%d,", total)) != 2 {
		t.Errorf("want %d packets in both flows:\n%s", total, flows)
	}
	expectText(t, s.Ofctl("meter-stats", "br0", "meter=1"), fmt.Sprintf("packet_in_count:%d ", total))
	expectText(t, s.Appctl("classifier/show"), "table 1: resident")
	received := 0
	for _, port := range []int{1, 3, 65534} {
		rx, _ := s.Counters("br0", port)
		received += rx.Packets
	}
	if received != total {
		t.Errorf("of %d frames, the ports received %d", total, received)
	}
	harness.Eventually(t, "the packets to balance", func() bool {
		came, went := cameAndWent(new(snapshotOf(s)))
		return came == went
	})
	if now := s.Vsctl("--columns=name,link_resets", "list", "Interface", "g0-vm", "g1-vm", "p1"); now != resets {
		t.Errorf("the links were:\n%s\nand are:\n%s", resets, now)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestParkedPacketsMoveToTheNextForwarder(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "max-idle=3600000").Upgradable()
	s.AddBridge("br0")
	first, second := s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2, "type=afxdp")
	late, out := s.AddWire("br0", "p3", 3), s.AddWire("br0", "p4", 4)
	s.AddFlows("br0", "ip,actions=ct(commit,zone=7,exec(set_field:9->ct_mark),table=1)",
		"table=1,ct_mark=9,udp,tp_dst=1,actions=4", "table=1,ct_mark=9,udp,tp_dst=2,actions=4", "table=1,ct_mark=9,tcp,actions=4")
	for _, in := range []*harness.Wire{first, second} {
		in.Send(serialFrame(0, 0))
		out.Expect(serialFrame(0, 0))
	}
	large := harness.TCP{Payload: patterned(3000)}.Frame()
	// Those of the first two ports wait behind the connection tracker, and those of the third at once.
	for i, in := range []*harness.Wire{first, second, late} {
		s.Daemon.Kill()
		var parked [][]byte
		for n := range 200 {
			parked = append(parked, serialFrame(1, n))
		}
		if in.Send(parked...); in == late {
			in.SendLarge(large, 34, 1400)
		}
		first.Send(serialFrame(0, i))
		out.Expect(serialFrame(0, i))
		s.Install()
		s.Launch()
		out.Expect(parked...)
	}
	if got := out.Receive(); len(got) != len(large) {
		t.Errorf("a large segment came out with %d of its %d bytes", len(got), len(large))
	}
	expectText(t, s.Ofctl("dump-flows", "br0", "table=1,udp,tp_dst=2"), "n_packets=600,")
}

// slowDevice is a port whose driver starts only while somebody reads a pipe.
type slowDevice struct {
	*harness.Switch
	reader *os.File
}

func (d *slowDevice) allow() {
	var err error
	d.reader, err = os.OpenFile(d.Path("pipe"), os.O_RDWR, 0)
	must(d.T, err)
	d.T.Cleanup(func() { d.reader.Close() })
}

// killSuccessor waits until the next forwarder has begun to open the device, and the old one has closed it.
func (d *slowDevice) killSuccessor(old int) {
	harness.Eventually(d.T, "the old forwarder to close the device", func() bool {
		return !strings.Contains(d.Run("sh", "-c", fmt.Sprintf("ls -l /proc/%d/fd 2>&1; true", old)), d.Path("pipe"))
	})
	for _, pid := range forwardersOf(d.Switch) {
		if pid != old {
			must(d.T, syscall.Kill(pid, syscall.SIGKILL))
		}
	}
	d.allow()
}

func TestTheOldForwarderGoesOnIfTheNewOneFails(t *testing.T) {
	t.Parallel()
	s := harness.Start(t).Upgradable()
	s.AddBridge("br0")
	s.Run("mkfifo", "pipe")
	slow := slowDevice{Switch: s}
	slow.allow()
	s.AddDPDK("br0", "slow", 3, "net_pcap0,tx_pcap="+s.Path("pipe"))
	s.AddFlows("br0", "udp,in_port=1,actions=ct(commit,table=1)", "table=1,udp,actions=2")
	wire := addGuestLane(s, "g", 10, "dpdkvhostuser")
	kernel, guest := startStream(t, "system ports", s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2), streamWindow), startStream(t, "a guest", wire, wire, streamWindow)
	old := forwarderOf(s)
	goesOn := func(err error, words ...string) {
		t.Helper()
		expectText(t, fmt.Sprint(err), words...)
		kernel.flows()
		guest.flows()
		wantColumns(t, s, "Interface", "slow", "ofport=3", "error=")
		if forwarderOf(s) != old || programOf(s.Daemon.Pid) != programOf(old) {
			t.Fatal("the old version is gone")
		}
	}

	s.Set("dpdk-extra=--no-pci --nonesuch")
	goesOn(fmt.Errorf("%s", s.Daemon.Log()), "goes on with its earlier DPDK settings", "nonesuch")
	s.Install()
	goesOn(s.TryRestart(), "the old version goes on", "nonesuch")
	s.Set("dpdk-extra=--no-pci")

	for _, cause := range []func() error{s.TryRestart, func() error { changeEAL(s); return fmt.Errorf("%s", s.Daemon.Log()) }} {
		slow.reader.Close()
		var killing sync.WaitGroup
		killing.Go(func() { slow.killSuccessor(old) })
		err := cause()
		killing.Wait()
		goesOn(err, "the forwarder died")
	}
	expectHandover(s, func() { must(t, s.TryRestart()) })
	guest.end()
	if total, flows := kernel.end(), s.Ofctl("dump-flows", "br0", "udp"); strings.Count(flows, fmt.Sprintf("n_packets=%d,", total)) != 2 {
		t.Errorf("want %d packets in both flows:\n%s", total, flows)
	}
}

func TestGuestsWaitForADPDKThatCannotStartBesideTheOld(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "dpdk-extra=--no-pci --vdev net_null7,no-rx=1").Upgradable()
	s.AddBridge("br0")
	s.AddDPDK("br0", "null", 3, "net_null7")
	s.AddFlows("br0", "in_port=1,actions=2,3")
	guest := addGuestLane(s, "g", 10, "dpdkvhostuser")
	kernel := startStream(t, "system ports", s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2), streamWindow)
	for _, cause := range []func(){s.Upgrade, func() { changeEAL(s) }} {
		expectHandover(s, cause)
		awaitReturn(t, guest, fmt.Sprint("after a handover from ", forwarderOf(s))) // this guest never connects again
		_, before := s.Counters("br0", 3)
		harness.Eventually(t, "the device to send", func() bool {
			_, now := s.Counters("br0", 3)
			return now.Packets > before.Packets
		})
	}
	kernel.end()
	expectText(t, s.Daemon.Log(), "--vdev in other_config:dpdk-extra")
	wantColumns(t, s, "Interface", "g-vm", "link_state=up", "link_resets=1")
}

func TestPeersOfLinksNoticeNoHandover(t *testing.T) {
	t.Parallel()
	ours, stock := harness.Start(t, "dpdk-init=true").Upgradable(), harness.StartOVS(t)
	for _, name := range []string{"m1", "m2", "t1"} {
		ours.Veth(name, stock.Host, name)
	}
	for i, s := range []*harness.Switch{stock, ours} {
		s.AddBridge("br0", "fail_mode=standalone")
		addBond(s, "bond_mode=balance-tcp", "lacp=active")
		s.Vsctl("set", "Interface", "m1", "bfd:enable=true", "bfd:mult=100")
		s.AddBridge("br1", "fail_mode=standalone", "rstp_enable=true", fmt.Sprint("other_config:rstp-priority=", 4096*(i+1)))
		s.AddPort("br1", "t1", 1)
	}
	ours.WaitFor("Port", "t1", "rstp_status:rstp_port_role", "Root")
	for _, s := range []*harness.Switch{ours, stock} {
		waitForMembers(t, s, "enabled", "enabled")
		s.WaitFor("Port", "t1", "rstp_status:rstp_port_state", "Forwarding")
	}
	stock.Appctl("revalidator/wait")
	changes := regexp.MustCompile(`(?m)^.*(\|(bond|bfd|lacp)(\(\w+\))?\||BFD changed|spanning tree changed).*`)
	seen := func() string { return fmt.Sprint(changes.FindAllString(stock.Daemon.Log()+ours.Daemon.Log(), -1)) }
	before := seen()
	for range *upgradeRounds {
		expectHandover(ours, ours.Upgrade)
		expectHandover(ours, func() { changeEAL(ours) })
	}
	expectText(t, ours.Appctl("lacp/show"), "m1: current", "m2: current")
	expectText(t, ours.Appctl("bfd/show", "m1"), "Local Session State: up")
	if seen() != before {
		t.Errorf("the logs said:\n%s\nand say:\n%s", before, seen())
	}
	stock.WaitFor("Interface", "m1", "bfd_status:flap_count", "1")
	stock.WaitFor("Port", "t1", "rstp_status:rstp_port_state", "Forwarding")
}

func TestAnInternalPortInANamelessNamespaceIsHandedOver(t *testing.T) {
	t.Parallel()
	s, inside := harness.Start(t).Upgradable(), harness.NewHost(t)
	s.AddBridge("br0", "fail_mode=standalone")
	peer := s.AddHost("br0", "p1", 1, "10.0.0.1/24")
	s.AddPort("br0", "moved", 2, "type=internal")
	s.IP("link", "set", "moved", "netns", inside.Name)
	inside.AddAddress("moved", "10.0.0.2/24")
	inside.Wire("moved") // which keeps the namespace
	inside.Recreate()
	for range 2 {
		peer.Ping("10.0.0.2")
		expectHandover(s, s.Upgrade)
	}
	peer.Ping("10.0.0.2")
	wantColumns(t, s, "Interface", "moved", "error=", "mtu=1500", "link_state=up")
}

func TestShortcutsGoOnInTheNextForwarder(t *testing.T) {
	b := startBulk(t)
	b.Upgradable()
	for range 2 {
		b.enter()
		expectHandover(b.Switch, b.Upgrade)
		b.carry(50)
	}
	b.expectAllCounted()
}

func TestOVNsConnectionsOutlastUpgradesAndKills(t *testing.T) {
	t.Parallel()
	c := startOVN(t)
	near := c.addGuest(c.ours, 1, 11)
	serveGreeting(c.outside, "outside", 80)
	// Only a connection that is known to have begun with a SYN may go on, and only it has a translation.
	c.nbctl("acl-add ls1 from-lport 200", `inport=="vm11" && tcp.dst==80 && (tcp.flags==2 || ct.est)`, "allow-related")
	c.nbctl("acl-add ls1 from-lport 100", `inport=="vm11" && tcp`, "reject")
	c.nbctl("--wait=hv acl-add ls1 to-lport 100", `outport=="vm11" && tcp`, "reject")
	c.ours.WaitFor("Interface", "ovn-stock-0", "bfd_status:state", "up")
	near.Ping("203.0.113.9")
	c.ours.Upgradable() // not sooner: ovn-controller can give one zone out twice if it loses the database as it starts
	conns := make([]net.Conn, 1000)
	for i := range conns {
		conns[i] = dialGreeting(near, "203.0.113.9:80", 0)
	}
	echoAll := func() {
		for _, conn := range conns {
			if err := echoes(conn); err != nil {
				t.Errorf("the connection from %v: %v", conn.LocalAddr(), err)
				return
			}
		}
	}
	for round := 0; round < *upgradeRounds && !t.Failed(); round++ {
		for _, event := range []func(){func() { expectHandover(c.ours, c.ours.Upgrade) }, func() { killOnlyForwarder(c) }} {
			var during sync.WaitGroup
			during.Go(echoAll)
			event()
			during.Wait()
		}
	}
	echoAll()
	t.Logf("%d connections outlasted %d upgrades and %[2]d kills", len(conns), *upgradeRounds)

	c.ours.Appctl("dpctl/flush-conntrack")
	defer time.AfterFunc(500*time.Millisecond, func() { conns[0].Close() }).Stop()
	if echoes(conns[0]) == nil {
		t.Error("a connection went on though the tracker had forgotten it, so this test shows nothing")
	}
}

func killOnlyForwarder(c *ovnCluster) {
	must(c.ours.T, syscall.Kill(forwarderOf(c.ours), syscall.SIGKILL))
	c.ours.Set("dpdk-extra=--no-pci") // returns once there is another
}
