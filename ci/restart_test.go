package ci

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func crashAndRestart(s *harness.Switch) {
	s.T.Helper()
	s.Daemon.Kill()
	s.Launch()
}

var passingTime = regexp.MustCompile(`(duration|idle_age|hard_age)[=:][0-9.]+s?,? ?|\(xid=\w+\)`)

// openFlowState describes all that controllers have put in br0, with its counters.
func openFlowState(s *harness.Switch) string {
	var lines []string
	for _, command := range []string{
		"dump-flows", "dump-groups", "dump-group-stats", "dump-meters", "meter-stats", "dump-tables", "dump-tlv-map", "get-frags", "dump-ports-desc",
	} {
		lines = append(lines, strings.Split(passingTime.ReplaceAllString(s.Ofctl(command, "br0"), ""), "\n")...)
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func TestCrashLosesNoStateAndNoPacket(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	in, out := s.AddTap("br0", "p1", 1), s.AddWire("br0", "p2", 2)
	for _, name := range []string{"gone", "a", "b"} {
		s.Vsctl("add-port", "br0", name, "--", "set", "Interface", name, "type=dummy")
	}
	s.Vsctl("del-port", "gone")
	s.Ofctl("mod-port", "br0", "b", "no-forward")
	s.Ofctl("set-frags", "br0", "nx-match")
	s.Ofctl("add-tlv-map", "br0", "{class=0x102,type=0x80,len=4}->tun_metadata3")
	s.Ofctl("add-meter", "br0", "meter=5,pktps,stats,band=type=drop,rate=100000")
	s.Ofctl("add-group", "br0", "group_id=1,type=select,bucket=output:2,bucket=set_queue:1,output:2")
	s.AddFlows("br0", "udp,cookie=7,hard_timeout=900,actions=meter:5,learn(table=9,idle_timeout=900,dl_type=0x800,ip_src),ct(commit,table=1)",
		"table=1,udp,ct_state=+trk,actions=group:1", "table=2,tun_metadata3=1,actions=drop", "table=3,actions=drop")
	s.Ofctl("del-flows", "br0", "table=3")
	cached := harness.UDP{}.Frame()
	pass := func(frames ...[]byte) {
		t.Helper()
		in.Send(frames...)
		out.Expect(frames...)
	}
	pass(cached, cached, cached)
	before := openFlowState(s)
	crashAndRestart(s)
	if after := openFlowState(s); after != before {
		t.Fatalf("before the crash:\n%s\nafter it:\n%s", before, after)
	}

	// While control is dead, cached flows go on, and new ones wait in order: at the
	// first lookup, or behind the connection tracker and the hash.
	s.Daemon.Kill()
	pass(cached, cached)
	var parked [][]byte
	for i := range 50 {
		parked = append(parked, harness.UDP{Src: "10.0.0.77", Payload: []byte{byte(i)}}.Frame())
	}
	in.Send(parked...)
	pass(cached)
	for port := range 20 {
		in.Send(harness.UDP{SrcPort: 1 + port}.Frame())
	}
	s.Launch()
	var late [][]byte
	for range len(parked) + 20 {
		if frame := out.Receive(); frame[29] == 77 {
			late = append(late, frame)
		}
	}
	if !slices.EqualFunc(late, parked, bytes.Equal) {
		t.Errorf("the parked frames came out as %x", late)
	}
	if flows := s.Ofctl("dump-flows", "br0"); strings.Count(flows, "n_packets=76,") != 2 {
		t.Errorf("want 76 packets in two flows:\n%s", flows)
	}
	if log := s.Daemon.Log(); !strings.Contains(log, "replaced=0") {
		t.Errorf("megaflows did not survive:\n%s", log)
	}
}

func TestTimeoutsRunOnThroughACrash(t *testing.T) {
	s := dummyBridge(t)
	s.AddFlows("br0", "ip,hard_timeout=100,actions=drop")
	age := func() float64 {
		seconds, _ := strconv.ParseFloat(regexp.MustCompile(`duration=([0-9.]+)`).FindStringSubmatch(s.Ofctl("dump-flows", "br0"))[1], 64)
		return seconds
	}
	began := time.Now()
	crashAndRestart(s)
	if least, got := time.Since(began).Seconds(), age(); got < least {
		t.Errorf("the flow is %v s old, want at least %v", got, least)
	}
	s.Appctl("time/warp", "100000")
	harness.Eventually(t, "the flow to expire", func() bool { return !strings.Contains(s.Ofctl("dump-flows", "br0"), "ip") })
}

func TestRestartTakesTheBinaryOnDisk(t *testing.T) {
	t.Parallel()
	s := &harness.Switch{Host: harness.NewHost(t)}
	link := func(target string) {
		_ = os.Remove(s.Path("dpdkswitchd")) // there is none at first
		if err := os.Symlink(target, s.Path("dpdkswitchd")); err != nil {
			t.Fatal(err)
		}
	}
	link(harness.Binary(t))
	s.Daemon = s.Start(s.Path("dpdkswitchd"), "run", "--rundir", s.Dir, "--db", s.Path("conf.db"))
	s.WaitForSocket(s.Daemon, "db.sock")
	s.AddBridge("br0")
	in, out := s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2)
	s.AddFlows("br0", "in_port=1,actions=output:2")
	restart := []string{harness.Binary(t), "restart", "--rundir", s.Dir}

	link("/bin/false")
	if _, err := s.Try(restart...); err == nil || !strings.Contains(err.Error(), "does not run") {
		t.Errorf("a restart into a broken binary gave %v", err)
	}
	s.Run("cp", harness.Binary(t), "next")
	link(s.Path("next"))
	frame := harness.UDP{}.Frame()
	in.Send(frame)
	s.Run(restart...)
	if running, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", s.Daemon.Pid)); running != s.Path("next") {
		t.Errorf("the process now runs %q", running)
	}
	s.Daemon.Signal(syscall.SIGHUP)
	in.Send(frame)
	harness.Eventually(t, "a second restart", func() bool { return strings.Count(s.Daemon.Log(), "recovered from the journal") == 2 })
	out.Expect(frame, frame)
	waitForFlow(s, "n_packets=2,")

	// A stop is no crash: it ends the forwarder, and forgets the flows.
	if err := s.Daemon.Stop(); err != nil || len(s.Pids()) != 0 {
		t.Fatalf("stopping gave %v, and left processes %v", err, s.Pids())
	}
	s.Launch()
	if flows := s.Ofctl("dump-flows", "br0"); strings.Contains(flows, "actions") {
		t.Errorf("flows outlived a stop: %s", flows)
	}
}

func TestADamagedJournalLeavesNoStaleMegaflow(t *testing.T) {
	t.Parallel()
	b := newCacheBench(t)
	b.AddFlows("br0", "actions=output:2")
	frame := harness.UDP{}.Frame()
	b.wires[0].Send(frame)
	b.wires[1].Expect(frame)
	b.Daemon.Kill()
	b.Run("sh", "-c", "printf damage | dd of=switch.journal bs=1 seek=200 conv=notrunc")
	b.Launch()
	b.Daemon.WaitForLog("the journal is damaged")
	b.AddFlows("br0", "actions=output:3")
	b.wires[0].Send(frame)
	b.wires[2].Expect(frame)
}

func TestJournalIsCompactedAndNeverLeftStale(t *testing.T) {
	s := dummyBridge(t)
	size := func() int64 {
		info, err := os.Stat(s.Path("switch.journal"))
		if err != nil {
			return -1
		}
		return info.Size()
	}
	churn := func(megabytes int) {
		var lines []string
		for i := range 20 * megabytes {
			lines = append(lines, fmt.Sprintf("table=1,actions=note:%04x%s", i, strings.Repeat("01", 55_000)))
		}
		s.AddFlows("br0", lines...)
	}
	s.AddFlows("br0", "cookie=0x77,actions=drop")
	churn(8)
	harness.Eventually(t, "a compaction", func() bool { return size() < 4<<20 })
	s.AddFlows("br0", "cookie=0x78,ip,actions=drop")
	crashAndRestart(s)
	if flows := s.Ofctl("dump-flows", "br0", "table=0"); strings.Count(flows, "cookie=0x7") != 2 {
		t.Errorf("after a compaction and a crash:\n%s", flows)
	}

	s.Run("prlimit", "--fsize=500000", fmt.Sprint("--pid=", s.Daemon.Pid))
	churn(1)
	s.Daemon.WaitForLog("cannot write the journal")
	if size() != -1 {
		t.Error("a journal that lacks changes was left behind")
	}
}

// killForwarder returns once the forwarder has ended. It is the only other process on the host.
func killForwarder(s *harness.Switch) {
	for _, pid := range s.Pids() {
		if pid != s.Daemon.Pid {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended already
			harness.Eventually(s.T, "the forwarder to end", func() bool { return !slices.Contains(s.Pids(), pid) })
		}
	}
}

func TestFlowsOutliveEitherProcessOrBoth(t *testing.T) {
	t.Parallel()
	b := newCacheBench(t)
	b.AddFlows("br0", "actions=output:2")
	for _, event := range []func(){func() { killForwarder(b.Switch) }, func() { b.Daemon.Kill(); killForwarder(b.Switch); b.Launch() }} {
		began := time.Now()
		event()
		harness.Eventually(t, "a frame to pass", func() bool {
			b.wires[0].Send(harness.UDP{}.Frame())
			_, err := b.wires[1].TryReceive(5 * time.Millisecond)
			return err == nil
		})
		t.Log("frames passed again after", time.Since(began))
		b.wires[1] = b.Wire("p2-w") // without the frames that came late
	}
}

func TestRolesOutliveACrash(t *testing.T) {
	s := dummyBridge(t)
	listener, err := net.Listen("unix", s.Path("controller"))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	accept := func() ofPeer {
		conn, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		p := ofPeer{t, conn}
		p.send(ofHello, "")
		return p
	}
	dialController(s, "unix:"+s.Path("controller"))
	const keep, primary = "00000000 00000000", "00000002 00000000"
	p := accept()
	p.send(ofRoleRequest, primary+"0000000000000009")
	want := p.await(ofRoleRequest + 1)
	p.barrier()
	crashAndRestart(s)
	p = accept()
	p.send(ofRoleRequest, keep+"0000000000000000")
	if got := p.await(ofRoleRequest + 1); !bytes.Equal(got, want) {
		t.Errorf("the role and generation are %x, want %x", got, want)
	}
}

func TestLinksAndAddressesOutliveACrash(t *testing.T) {
	t.Parallel()
	ours, stock := twoLinksToStock(t)
	var wires []*harness.Wire
	for _, s := range []*harness.Switch{ours, stock} {
		addBond(s, "bond_mode=balance-tcp", "lacp=active")
		s.Vsctl("set", "Interface", "m1", "bfd:enable=true", "bfd:mult=100")
		wires = append(wires, s.AddWire("br0", "p1", 1))
	}
	for _, s := range []*harness.Switch{ours, stock} {
		waitForMembers(t, s, "enabled", "enabled")
	}
	stock.Appctl("revalidator/wait")
	exchange := func() {
		for from := range wires {
			frame := stationFrame(1+from, stationMAC(2-from))
			wires[from].Send(frame)
			wires[1-from].Expect(frame)
		}
	}
	exchange()
	harness.Eventually(t, "the journal to hold the second station", func() bool {
		journal, _ := os.ReadFile(ours.Path("switch.journal"))
		return bytes.Contains(journal, append(harness.MAC(stationMAC(2)), "\x05\x05bond0"...))
	})
	seen := func() int {
		return len(regexp.MustCompile(`(?m)^.*\|(bond|bfd|lacp)(\(\w+\))?\|`).FindAllString(stock.Daemon.Log(), -1))
	}
	before := seen()

	crashAndRestart(ours)
	if shown := ours.Appctl("fdb/show", "br0"); !strings.Contains(shown, stationMAC(1)) || !strings.Contains(shown, stationMAC(2)) {
		t.Errorf("fdb/show:\n%s", shown)
	}
	exchange()
	if log := ours.Daemon.Log(); !strings.Contains(log, "replaced=0") || strings.Contains(log, "BFD changed") || seen() != before {
		t.Errorf("the crash was noticed:\n%s\n%s", log, stock.Daemon.Log())
	}
	ours.WaitFor("Interface", "m1", "bfd_status:flap_count", "1")
}

func TestALinkThatHasJustComeUpOutlivesACrash(t *testing.T) {
	t.Parallel()
	ours, stock := twoLinksToStock(t)
	for _, s := range []*harness.Switch{stock, ours} {
		addBond(s, "lacp=active")
	}
	ours.Vsctl("wait-until", "Interface", "m1", "lacp_current=true")
	ours.Daemon.Kill()
	stock.Vsctl("set", "Port", "bond0", "lacp=off") // so that only the journal knows the partner
	ours.Launch()
	if shown := ours.Appctl("lacp/show"); !strings.Contains(shown, "m1: current") {
		t.Errorf("the partner is forgotten:\n%s", shown)
	}

	for _, s := range []*harness.Switch{stock, ours} {
		s.Vsctl("set", "Port", "bond0", "lacp=off", "--", "set", "Interface", "m1", "bfd:enable=true", "bfd:mult=100")
	}
	ours.Vsctl("wait-until", "Interface", "m1", "bfd_status:state=up")
	crashAndRestart(ours)
	if shown, log := ours.Appctl("bfd/show", "m1"), ours.Daemon.Log(); !strings.Contains(shown, "Local Session State: up") || strings.Contains(log, "BFD changed") {
		t.Errorf("the session did not go on:\n%s\n%s", shown, log)
	}
}

func TestOVNTrafficSurvivesTwentyKills(t *testing.T) {
	t.Parallel()
	c := startOVN(t)
	near := c.addGuest(c.ours, 1, 11)
	c.addGuest(c.stock, 2, 14)
	serveGreeting(c.outside, "outside", 80)
	c.nbctl("--wait=hv sync")
	c.ours.WaitFor("Interface", "ovn-stock-0", "bfd_status:state", "up")
	c.stock.WaitFor("Interface", "ovn-ours-0", "bfd_status:state", "up")
	near.Ping("203.0.113.9")
	near.Ping("10.0.2.14")
	expectGreeting(near, "203.0.113.9:80", 1000, "outside 203.0.113.1")

	conn, err := dialFrom(near, "tcp", "203.0.113.9:80", harness.Patience)
	if err == nil {
		_, err = io.ReadFull(conn, make([]byte, len("outside 203.0.113.1\n")))
	}
	if err != nil {
		t.Fatal(err)
	}
	stop, ended := make(chan struct{}), make(chan error, 1)
	go func() { ended <- echoUntil(conn, stop) }()
	// One through NAT, and one through a tunnel.
	pings := []*harness.Process{near.Start("ping", "-ni0.001", "203.0.113.9"), near.Start("ping", "-ni0.001", "10.0.2.14")}
	for kill := range 20 {
		crashAndRestart(c.ours)
		if state := c.ours.Get("Interface", "ovn-stock-0", "bfd_status:state"); state != "up" {
			t.Errorf("after kill %d, ovn-controller can read that BFD is %q", kill, state)
		}
		if kill%5 == 4 {
			c.nbctl("--wait=hv sync") // ovn-controller is back, and has replaced all flows
		}
	}
	close(stop)
	if err := <-ended; err != nil {
		t.Errorf("the transfer: %v", err)
	}
	for _, ping := range pings {
		before := len(ping.Log())
		harness.Eventually(t, "replies after the last kill", func() bool { return strings.Count(ping.Log()[before:], "bytes from") > 20 })
		ping.Signal(syscall.SIGINT)
		_ = ping.Wait() // the replies tell
		replies := regexp.MustCompile(`bytes from .* icmp_seq=(\d+)`).FindAllStringSubmatch(ping.Log(), -1)
		for i, reply := range replies {
			if reply[1] != strconv.Itoa((i+1)%65536) {
				t.Errorf("reply %d is %s", i+1, reply[0])
				break
			}
		}
		if t.Log(len(replies), "replies"); len(replies) < 100 {
			t.Error("too few")
		}
	}
	c.stock.WaitFor("Interface", "ovn-ours-0", "bfd_status:flap_count", "1")
}

// echoUntil sends blocks to a server that returns them, and checks each.
func echoUntil(conn net.Conn, stop <-chan struct{}) error {
	block, back := patterned(32<<10), make([]byte, 32<<10)
	for pace := time.Tick(5 * time.Millisecond); ; {
		select {
		case <-stop:
			return nil
		case <-pace:
		}
		err := conn.SetDeadline(time.Now().Add(harness.Patience))
		if err == nil {
			_, err = conn.Write(block)
		}
		if err == nil {
			_, err = io.ReadFull(conn, back)
		}
		if err != nil || !bytes.Equal(block, back) {
			return fmt.Errorf("a block did not come back whole: %w", err)
		}
	}
}
