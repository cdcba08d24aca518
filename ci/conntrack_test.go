package ci

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// statefulFlows let port 1 open connections, committing them with the given arguments of ct.
func statefulFlows(protocol, commit string) []string {
	return []string{
		protocol + ",actions=ct(zone=1,nat,table=1)",
		"table=1," + protocol + ",in_port=1,ct_state=+new-rel,actions=ct(commit,zone=1," + commit + "),2",
		"table=1," + protocol + ",in_port=2,ct_state=+new+rel,actions=ct(commit,zone=1,nat),1",
		"table=1," + protocol + ",in_port=1,ct_state=-new-inv,actions=2",
		"table=1," + protocol + ",in_port=2,ct_state=-new-inv,actions=1",
	}
}

func expectConnections(s *harness.Switch, want ...string) {
	s.T.Helper()
	if got := slices.Sorted(strings.FieldsSeq(s.Appctl("dpctl/dump-conntrack"))); !slices.Equal(got, want) {
		s.T.Fatalf("connections are %q, want %q", got, want)
	}
}

func TestFirewallSharesConnectionsBetweenWorkers(t *testing.T) {
	onBothWorkers(t, func(_ *testing.T, s *harness.Switch, inside, outside *harness.Wire) {
		s.AddFlows("br0", statefulFlows("ip", "nat(src=192.0.2.7:4000),exec(set_field:5->ct_mark)")...)
		answer := func(port int) []byte {
			return harness.UDP{Src: "10.0.0.2", SrcPort: 2000, Dst: "192.0.2.7", DstPort: port}.Frame()
		}
		inside.Send(harness.UDP{}.Frame())
		outside.Expect(harness.UDP{Src: "192.0.2.7", SrcPort: 4000}.Frame())
		for range 3 {
			outside.Send(answer(4001), answer(4000))
			inside.Expect(harness.UDP{Src: "10.0.0.2", SrcPort: 2000, Dst: "10.0.0.1", DstPort: 1000}.Frame())
		}
		const connection = "udp,orig=(src=10.0.0.1,dst=10.0.0.2,sport=1000,dport=2000),reply=(src=10.0.0.2,dst=192.0.2.7,sport=2000,dport=4000),zone=1,mark=5"
		s.Ofctl("ct-flush-zone", "br0", "2")
		s.Ofctl("ct-flush", "br0", "ct_nw_src=10.0.0.2")
		s.Appctl("dpctl/flush-conntrack", "zone=1", "ct_nw_proto=17,ct_tp_src=9")
		expectConnections(s, connection)
		s.Ofctl("ct-flush", "br0", "zone=1", "", "ct_nw_dst=192.0.2.7")
		expectConnections(s)
	})
}

// natGateway joins a client to a server that sees it as 10.0.0.100 and fd00::100.
func natGateway(t *testing.T) (s *harness.Switch, client, server *harness.Host) {
	t.Parallel()
	s = harness.Start(t)
	s.AddBridge("br0")
	client, server = s.AddHost("br0", "p1", 1, "10.0.0.1/24"), s.AddHost("br0", "p2", 2, "10.0.0.2/24")
	for n, h := range []*harness.Host{client, server} {
		h.IP("link", "set", "eth0", "address", fmt.Sprint("02:00:00:00:00:0", n+1))
		h.AddAddress("eth0", fmt.Sprintf("fd00::%d/64", n+1))
		for _, prefix := range []string{"10.0.0.", "fd00::"} {
			h.IP("neigh", "add", prefix+[]string{"2", "100"}[n], "lladdr", fmt.Sprint("02:00:00:00:00:0", 2-n), "dev", "eth0")
		}
	}
	s.AddFlows("br0", slices.Concat(statefulFlows("ip", "nat(src=10.0.0.100)"), statefulFlows("ipv6", "nat(src=fd00::100)"))...)
	return s, client, server
}

func TestKernelsTalkThroughNAT(t *testing.T) {
	_, client, server := natGateway(t)
	serveGreeting(server, "server", 80)
	for host, public := range map[string]string{"10.0.0.2": "10.0.0.100", "fd00::2": "fd00::100"} {
		client.Ping(host, "-s", "5000")
		expectGreeting(client, net.JoinHostPort(host, "80"), 8<<20, "server "+public)
		expectDatagramEcho(client, net.JoinHostPort(host, "80"), 60_000)

		closed, err := dialFrom(client, "udp", net.JoinHostPort(host, "81"), harness.Patience)
		if err == nil {
			if _, err = closed.Write([]byte("anyone?")); err == nil {
				_, err = closed.Read(make([]byte, 1))
			}
		}
		if err == nil || !strings.Contains(err.Error(), syscall.ECONNREFUSED.Error()) {
			t.Fatalf("a closed port of %s gives %v, want its ICMP error", host, err)
		}
	}
}

func TestFTPAnnouncementsAreTranslatedAndExpected(t *testing.T) {
	s, client, server := natGateway(t)
	const control = "table=1,priority=40000,in_port=1,ct_state=+new-rel,%s,tp_dst=21,actions=ct(commit,zone=1,alg=ftp,nat(src=%s)),2"
	s.AddFlows("br0", fmt.Sprintf(control, "tcp", "10.0.0.100"), fmt.Sprintf(control, "tcp6", "fd00::100"))
	serveGreeting(server, "server", 21)
	serveGreeting(client, "client", 5000)
	for _, test := range []struct{ server, public, sent, seen string }{
		{"10.0.0.2", "10.0.0.100", "PORT 10,0,0,1,19,136", "PORT 10,0,0,100,19,136"},
		{"fd00::2", "fd00::100", "EPRT |2|fd00::1|5000|", "EPRT |2|fd00::100|5000|"},
	} {
		control, err := dialFrom(client, "tcp", net.JoinHostPort(test.server, "21"), harness.Patience)
		if err != nil {
			t.Fatal(err)
		}
		lines := bufio.NewScanner(control)
		lines.Scan() // the greeting
		for range 3 {
			if fmt.Fprintf(control, "%s\r\n", test.sent); !lines.Scan() || lines.Text() != test.seen {
				t.Fatalf("the server saw %q (%v), want %q", lines.Text(), lines.Err(), test.seen)
			}
			expectGreeting(server, net.JoinHostPort(test.public, "5000"), 1000, "client "+test.server)
		}
	}
}

func TestZonesHaveLimitsAndTimeouts(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	in, out := s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2)
	s.AddFlows("br0", statefulFlows("ip", "nat")...)
	s.Vsctl("--id=@d", "create", "Datapath", "datapath_version=0", "--", "set", "Open_vSwitch", ".", "datapaths:netdev=@d")
	if got := s.Vsctl("list-dp-cap", "netdev"); !strings.Contains(got, "ct_zero_snat=true") {
		t.Fatalf("capabilities are %s", got)
	}

	s.Appctl("dpctl/ct-set-limits", "default=7", "zone=1,limit=2")
	for _, flow := range []int{0, 1, 0} {
		in.Send(serialFrame(flow, 0))
		out.Expect(serialFrame(flow, 0))
	}
	in.Send(serialFrame(2, 0), serialFrame(1, 1))
	out.Expect(serialFrame(1, 1))
	if got, want := s.Appctl("dpctl/ct-get-limits", "zone=1,2"), "default limit=7\nzone=1,limit=2,count=2\nzone=2,limit=7,count=0"; got != want {
		t.Fatalf("limits are %q, want %q", got, want)
	}

	s.Vsctl("add-zone-tp", "netdev", "zone=1", "udp_first=1", "udp_single=1")
	harness.Eventually(t, "the connections to expire", func() bool { return s.Appctl("dpctl/ct-get-nconns") == "0" })
	in.Send(serialFrame(2, 0))
	out.Expect(serialFrame(2, 0))
}

// The commands print what Open vSwitch prints for the same packets.
func TestConntrackCommandsAgreeWithOpenVSwitch(t *testing.T) {
	t.Parallel()
	ours, stock := harness.Start(t), harness.StartOVS(t)
	for _, s := range []*harness.Switch{ours, stock} {
		s.AddBridge("br0")
		for actions, frame := range map[string][]byte{
			"ct(commit,zone=3,exec(set_field:5->ct_mark,set_field:0x1000000000000000000f->ct_label))": harness.UDP{Src: "fd00::1", Dst: "fd00::2"}.Frame(),
			"ct(commit,alg=tftp,nat(dst=192.0.2.1:69))":                                               harness.UDP{}.Frame(),
		} {
			s.Ofctl("packet-out", "br0", fmt.Sprintf("in_port=local packet=%x actions=%s", frame, actions))
		}
	}
	for _, command := range []string{
		"dump-conntrack zone=3", "dump-conntrack netdev@ovs-netdev zone=0", "ct-stats-show", "ct-bkts", "ct-get-nconns", "ct-get-maxconns",
		"ct-set-maxconns 10", "ct-get-maxconns", "ct-get-maxconns nowhere", "ct-set-maxconns many",
		"ct-disable-tcp-seq-chk", "ct-get-tcp-seq-chk", "ct-enable-tcp-seq-chk", "ct-get-tcp-seq-chk",
		"ct-set-limits default=4 zone=8,limit=5 zone=9,limit=0", "ct-del-limits zone=8", "ct-get-limits", "ct-get-limits zone=8,9", "ct-set-limits zone=1",
		"ipf-set-disabled v6", "ipf-set-min-frag v4 500", "ipf-set-min-frag v4 50", "ipf-set-max-nfrags 50", "ipf-set-max-nfrags 5001", "ipf-get-status -m",
		"flush-conntrack ct_tp_src=1", "flush-conntrack ct_nw_src=fd00::1", "flush-conntrack zone=3", "ct-get-nconns",
	} {
		got, gotErr := ours.TryAppctl(strings.Fields("dpctl/" + command)...)
		want, wantErr := stock.TryAppctl(strings.Fields("dpctl/" + command)...)
		if strings.TrimSpace(got) != strings.TrimSpace(want) || (gotErr == nil) != (wantErr == nil) {
			t.Errorf("%s gives %q, %v; want %q, %v", command, got, gotErr, want, wantErr)
		}
	}
}

func TestTFTPServerMayAnswerFromAnyPort(t *testing.T) {
	s, client, server := natGateway(t)
	const request = "table=1,priority=40000,in_port=1,ct_state=+new-rel,%s,tp_dst=69,actions=ct(commit,zone=1,alg=tftp,nat(src=%s)),2"
	s.AddFlows("br0", fmt.Sprintf(request, "udp", "10.0.0.100"), fmt.Sprintf(request, "udp6", "fd00::100"))
	listen := func(h *harness.Host, port int) (conn *net.UDPConn) {
		h.Do(func() (err error) {
			conn, err = net.ListenUDP("udp", &net.UDPAddr{Port: port})
			return err
		})
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	// pass returns the sender as the receiver sees it.
	pass := func(from, to *net.UDPConn, address netip.AddrPort, message string) netip.AddrPort {
		t.Helper()
		got := make([]byte, 100)
		_, sendErr := from.WriteToUDPAddrPort([]byte(message), address)
		deadlineErr := to.SetReadDeadline(time.Now().Add(harness.Patience))
		n, sender, err := to.ReadFromUDPAddrPort(got)
		if err = errors.Join(sendErr, deadlineErr, err); err != nil || string(got[:n]) != message {
			t.Fatalf("sent %q to %v, and got %q: %v", message, address, got[:n], err)
		}
		return sender
	}
	asker, wellKnown, transfer, stranger := listen(client, 0), listen(server, 69), listen(server, 0), listen(server, 0)
	for address, public := range map[string]string{"10.0.0.2:69": "10.0.0.100", "[fd00::2]:69": "fd00::100"} {
		seen := pass(asker, wellKnown, netip.MustParseAddrPort(address), "\x00\x01boot\x00octet\x00")
		if seen.Addr().Unmap().String() != public {
			t.Fatalf("the request came from %v, want %s", seen, public)
		}
		source := pass(transfer, asker, seen, "\x00\x03\x00\x01first")
		pass(asker, transfer, source, "\x00\x04\x00\x01")
		// The request opened the way for one port, so this must not arrive ahead of the next block.
		if _, err := stranger.WriteToUDPAddrPort([]byte("uninvited"), seen); err != nil {
			t.Fatal(err)
		}
		pass(transfer, asker, seen, "\x00\x03\x00\x02last")
	}
}

func TestACommitNeverTakesAnotherClientsReplies(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	in, out := s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2)
	s.AddFlows("br0", "ip,nw_src=10.0.0.1,actions=ct(commit,nat(src=10.0.0.7)),2", "ip,nw_src=10.0.0.7,actions=ct(commit),2")
	in.Send(harness.UDP{}.Frame())
	out.Expect(harness.UDP{Src: "10.0.0.7"}.Frame())
	harmless := harness.UDP{Src: "10.0.0.7", SrcPort: 5}.Frame()
	in.Send(harness.UDP{Src: "10.0.0.7"}.Frame(), harmless)
	out.Expect(harmless)
	if drops := snapshotOf(s).Drops; drops["conntrack_clash"] != 1 {
		t.Errorf("drops are %v", drops)
	}
}

func TestBothCopiesOfAFragmentedDatagramPassOneZone(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	in, one, other := s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2), s.AddWire("br0", "p3", 3)
	s.AddFlows("br0", "ip,actions=clone(ct(zone=1,table=1)),clone(ct(zone=1,table=2))", "table=1,actions=2", "table=2,actions=3")
	for _, frame := range [][]byte{fragmentOf(true), fragmentOf(false)} {
		in.Send(frame)
		harness.Eventually(t, "the fragment to be held, or both to pass", func() bool {
			state := snapshotOf(s)
			return state.Conntrack.HeldFragments > 0 || state.Tx.Packets > 0
		})
	}
	one.Expect(fragmentOf(true), fragmentOf(false))
	other.Expect(fragmentOf(true), fragmentOf(false))
}

func TestConnectionsAreFlushedByMarkAndLabel(t *testing.T) {
	s := dummyBridge(t)
	// expectMarks makes the connections anew for the next flush.
	expectMarks := func(want string) {
		t.Helper()
		var marks []string
		for _, found := range regexp.MustCompile(`mark=(\d)`).FindAllStringSubmatch(s.Appctl("dpctl/dump-conntrack"), -1) {
			marks = append(marks, found[1])
		}
		if slices.Sort(marks); strings.Join(marks, "") != want {
			t.Fatalf("the marks %v are left, want %s", marks, want)
		}
		for n := 1; n <= 4; n++ {
			s.Ofctl("packet-out", "br0", fmt.Sprintf("in_port=local packet=%x actions=ct(commit,zone=%d,exec(set_field:%d->ct_mark,set_field:0x%[3]d0000000000000000000000000000009->ct_label))",
				harness.UDP{SrcPort: n}.Frame(), n%2, n))
		}
	}
	expectMarks("")
	for args, left := range map[string]string{
		"mark=3": "124", "mark=0x2/0x2": "14", "zone=1 mark=2/2": "124", "labels=9": "1234", "labels=9/0xff": "",
		"labels=0x40000000000000000000000000000009": "123", "mark=1/1 ct_nw_proto=17,ct_tp_src=3": "124",
		"mark=4 ct_nw_src=10.0.0.1,ct_nw_dst=10.0.0.2,ct_nw_proto=17,ct_tp_src=2,ct_tp_dst=2000": "1234",
	} {
		s.Appctl(strings.Fields("dpctl/flush-conntrack " + args)...)
		expectMarks(left)
	}
	for _, bad := range []string{"mark=", "mark=0x100000000", "mark=1/x", "labels=-1"} {
		if _, err := s.TryAppctl("dpctl/flush-conntrack", bad); err == nil || !strings.Contains(err.Error(), "VALUE/MASK") {
			t.Errorf("%s gives %v", bad, err)
		}
	}
	const ofExperimenter, ctFlush = 4, "00002320 00000020 0000000000000000"
	p := dialOpenFlow(s, "br0.mgmt")
	for properties, left := range map[string]string{
		"00030008 00000003": "124", "00040008 00000002 00030008 00000002": "14",
		"00050014 20000000000000000000000000000009 00000000":                                                    "134",
		"00050014 10000000000000000000000000000000 00000000 00060014 10000000000000000000000000000000 00000000": "24",
	} {
		p.send(ofExperimenter, ctFlush+properties)
		p.barrier()
		expectMarks(left)
	}
}

func TestTheDatabaseLimitsZones(t *testing.T) {
	s := dummyBridge(t)
	expectLimits := func(want ...string) {
		t.Helper()
		if got := strings.Split(s.Appctl("dpctl/ct-get-limits"), "\n"); !slices.Equal(got, want) {
			t.Fatalf("the limits are %q, want %q", got, want)
		}
	}
	s.Appctl("dpctl/ct-set-limits", "default=9", "zone=1,limit=8")
	// Older releases of ovs-vsctl do not know these columns.
	transact := func(operations string) {
		s.Run("ovsdb-client", "transact", `["Open_vSwitch",`+operations+`]`)
		s.Vsctl("set", "Open_vSwitch", ".", "external_ids:last="+fmt.Sprint(len(operations))) // waits for it
	}
	transact(`{"op":"insert","table":"CT_Zone","uuid-name":"one","row":{"limit":1}},
		{"op":"insert","table":"CT_Zone","uuid-name":"two","row":{"limit":0}},
		{"op":"insert","table":"Datapath","uuid-name":"d","row":{"ct_zone_default_limit":2,"ct_zones":["map",[[1,["named-uuid","one"]],[2,["named-uuid","two"]]]]}},
		{"op":"update","table":"Open_vSwitch","where":[],"row":{"datapaths":["map",[["netdev",["named-uuid","d"]]]]}}`)
	for n := range 9 {
		s.Ofctl("packet-out", "br0", fmt.Sprintf("in_port=local packet=%x actions=ct(commit,zone=%d)", harness.UDP{SrcPort: 1 + n}.Frame(), 1+n%3))
	}
	s.Appctl("dpctl/ct-set-limits", "zone=3,limit=5")
	crashBothAndRestart(s)
	expectLimits("default limit=2", "zone=1,limit=1,count=1", "zone=2,limit=0,count=3", "zone=3,limit=5,count=2")
	for _, command := range []string{"ct-set-limits default=1", "ct-set-limits zone=2,limit=1", "ct-del-limits default", "ct-del-limits zone=3,1"} {
		if _, err := s.TryAppctl(strings.Fields("dpctl/" + command)...); err == nil || !strings.Contains(err.Error(), "the database sets") {
			t.Errorf("%s gives %v", command, err)
		}
	}
	transact(`{"op":"update","table":"CT_Zone","where":[["limit","==",1]],"row":{"limit":4}}`)
	expectLimits("default limit=2", "zone=1,limit=4,count=1", "zone=2,limit=0,count=3", "zone=3,limit=5,count=2")
	s.Vsctl("clear", "Open_vSwitch", ".", "datapaths")
	expectLimits("default limit=9", "zone=1,limit=8,count=1", "zone=3,limit=5,count=2")
	s.Appctl("dpctl/ct-del-limits", "default", "zone=3")
	expectLimits("default limit=0", "zone=1,limit=8,count=1")
}
