package ci

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func expectText(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
}

func TestTraceFollowsRealConnectionsAndChangesNothing(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	inside, outside := s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2)
	s.AddFlows("br0",
		"in_port=1,ip,actions=ct(commit,zone=5,nat(src=192.0.2.1),exec(set_field:7->ct_mark),table=1)",
		"in_port=2,ip,actions=ct(zone=5,nat,table=1)",
		"table=1,in_port=1,ct_state=+trk-inv,actions=output:2",
		"table=1,in_port=2,ct_state=+est+rpl,ct_mark=7,actions=output:1",
		"table=1,priority=1,cookie=0xbad,actions=drop")
	trace := func(args ...string) string {
		return s.Run(append([]string{harness.Binary(t), "trace", "br0"}, args...)...)
	}
	const request = "in_port=p1,tcp,nw_src=10.0.0.1,nw_dst=10.0.0.2,tp_src=1000,tp_dst=80,nw_ttl=64"
	const reply = "in_port=p2,tcp,nw_src=10.0.0.2,nw_dst=192.0.2.1,tp_src=80,tp_dst=1000,nw_ttl=64"
	if got := trace(request); !strings.HasPrefix(got, "Verdict: sent to p2 (port 2 of br0) with nw_src=192.0.2.1\n") {
		t.Errorf("the verdict does not come first:\n%s", got)
	} else {
		expectText(t, got, "taken to be syn", "looked up again with ct_state=new|trk|snat", " 1. ct_state=-inv+trk,in_port=1", "Datapath actions: ct(")
	}
	expectText(t, trace("--brief", reply), "Verdict: dropped (rule)", "bridge br0, table 1: priority 1, cookie 0xbad")
	if connections := s.Appctl("dpctl/dump-conntrack"); connections != "" {
		t.Errorf("a trace made connections: %s", connections)
	}

	ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolTCP, SrcIP: []byte{10, 0, 0, 1}, DstIP: []byte{10, 0, 0, 2}}
	inside.Send(harness.Frame(&layers.Ethernet{SrcMAC: harness.MAC(stationMAC(1)), DstMAC: harness.MAC(stationMAC(2)), EthernetType: layers.EthernetTypeIPv4},
		ip, &layers.TCP{SrcPort: 1000, DstPort: 80, Seq: 1 << 30, SYN: true, Window: 1000}))
	outside.Receive()
	before := s.Appctl("dpctl/dump-conntrack")
	expectText(t, trace(reply), "Verdict: sent to p1 (port 1 of br0) with nw_dst=10.0.0.1", "taken to be ack", "ct_mark=0x7")
	expectText(t, trace(reply+",tcp_flags=rst|ack"), "Verdict: sent to p1")
	if after := s.Appctl("dpctl/dump-conntrack"); after != before {
		t.Errorf("a trace changed %s into %s", before, after)
	}
	expectText(t, s.Ofctl("dump-flows", "br0", "table=0,in_port=2"), "n_packets=0,")
	inside.ExpectNothing()
}

func TestTraceCrossesTunnels(t *testing.T) {
	s, _, _ := wiredTunnel(t, "options:remote_ip=192.0.2.2", "options:key=7")
	expectText(t, s.Appctl("ofproto/trace", "br0", "in_port=1"), "Verdict: held until the tunnel's next hop answers")
	s.Appctl("tnl/neigh/set", "br-phy", "192.0.2.2", stationMAC(9))
	expectText(t, s.Appctl("ofproto/trace", "br0", "in_port=1"), "sent to phy (port 1 of br-phy) with udp,", "tp_dst=4789")
	s.AddFlows("br-phy", "priority=9,in_port=1,actions=LOCAL")
	arriving := func(vni uint8) string { return fmt.Sprintf("%x", vxlanFrame(vni, 4789, harness.UDP{}.Frame())) }
	expectText(t, s.Appctl("ofproto/trace", "br-phy", "in_port=1", arriving(7)), "Verdict: sent to p1", "taken out of a tunnel", "tun_id=0x7")
	expectText(t, s.Appctl("ofproto/trace", "br-phy", "in_port=1", arriving(8)), "Verdict: dropped (no_tunnel_port)")
	s.IP("link", "set", "p1", "down")
	s.WaitFor("Interface", "p1", "admin_state", "down")
	expectText(t, s.Appctl("ofproto/trace", "br0", "in_port=10"), "Verdict: dropped (no_port) at p1")
}

func startCapture(s *harness.Switch, args ...string) *harness.Process {
	capture := s.Start(append([]string{harness.Binary(s.T), "capture"}, args...)...)
	capture.WaitForLog("capturing")
	return capture
}

// Each frame is dropped at a later stage, and another rule would drop it if it arrived as it is captured.
func TestCaptureNamesTheRuleOfALaterStage(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	in := s.AddTap("br0", "p1", 1)
	s.AddFlows("br0", "priority=5,udp,tp_dst=9,actions=drop", "priority=1,udp,actions=ct(table=1)",
		"table=1,priority=7,udp,tp_dst=53,actions=mod_tp_dst:9,ct(table=2)", "table=2,priority=8,ct_state=+new,udp,actions=drop")
	in.Send(harness.UDP{DstPort: 53}.Frame()) // so that the capture meets megaflows that name nothing
	harness.Eventually(t, "the megaflows", func() bool { return strings.Contains(s.Appctl("dpctl/dump-flows"), "actions:drop") })

	for port, want := range map[int]string{53: "table 2: ct_state=+new,udp, priority 8", 54: "table_miss: bridge br0, table 1: No match"} {
		drops := startCapture(s, "--drops", "-c", "1", "udp src port", fmt.Sprint(port))
		in.Send(harness.UDP{SrcPort: port, DstPort: port}.Frame())
		if err := drops.Wait(); err != nil {
			t.Fatal(err)
		}
		expectText(t, drops.Log(), want)
	}
}

func TestCapture(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	s.AddBridge("br1")
	in, out := s.AddTap("br0", "p1", 1), s.AddWire("br1", "p2", 2)
	s.AddPort("br0", "to1", 9, "type=patch", "options:peer=to0")
	s.AddPort("br1", "to0", 9, "type=patch", "options:peer=to1")
	s.AddFlows("br0", "priority=9,udp,tp_dst=9,actions=drop", "priority=1,udp,actions=mod_nw_dst:10.9.9.9,output:9")
	s.AddFlows("br1", "udp,actions=mod_tp_dst:99,output:2")
	wanted, other, dropped := harness.UDP{DstPort: 53}.Frame(), harness.UDP{DstPort: 54}.Frame(), harness.UDP{DstPort: 9}.Frame()
	in.Send(wanted) // so that the captures meet a warm cache
	out.Receive()

	devices := startCapture(s, "-w", "devices.pcapng", "udp dst port 53 or 99")
	patch := startCapture(s, "-i", "to0", "-c", "1", "udp", "port", "53")
	drops := startCapture(s, "--drops", "-i", "p1", "-c", "1", "-s", "20", "-w", "drops.pcapng")
	in.Send(dropped, other, wanted)
	out.Receive()
	out.Receive()
	for _, err := range []error{devices.Stop(), patch.Wait(), drops.Wait()} {
		if err != nil {
			t.Error(err)
		}
	}
	lines := s.Run("tcpdump", "-Z", "root", "-qnr", "devices.pcapng")
	if strings.Count(lines, "> 10.0.0.2.53:") != 1 || strings.Count(lines, "> 10.9.9.9.99:") != 2 || strings.Count(lines, "UDP") != 3 {
		t.Errorf("tcpdump read:\n%s", lines)
	}
	expectText(t, patch.Log(), "to0 in, 60 bytes: udp,", "nw_dst=10.9.9.9", "tp_dst=53")

	file, err := os.Open(s.Path("drops.pcapng"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	reader, err := pcapgo.NewNgReader(file, pcapgo.DefaultNgReaderOptions)
	if err != nil {
		t.Fatal(err)
	}
	data, info, options, err := reader.ReadPacketDataWithOptions()
	where, _ := reader.Interface(info.InterfaceIndex)
	if err != nil || !bytes.Equal(data, dropped[:20]) || info.Length != len(dropped) || where.Name != "p1" ||
		!strings.HasPrefix(fmt.Sprint(options.Comments), "[dropped: rule: bridge br0, table 0: ") || !strings.Contains(options.Comments[0], "tp_dst=9") {
		t.Errorf("read %x, %+v, %+v on %s: %v", data, info, options, where.Name, err)
	}
	harness.Eventually(t, "the megaflows to lose their captures", func() bool { return !strings.Contains(s.Appctl("dpctl/dump-flows"), "capture") })

	for args, want := range map[string]string{"-i to11": "did you mean to1?", "udp port": "pcap-filter(7)", "-Q up": "in, out or inout"} {
		_, err := s.Try(append([]string{harness.Binary(t), "capture"}, strings.Fields(args)...)...)
		expectText(t, fmt.Sprint(err), want)
	}
}

// expectCaptured waits for a capture to reach its count, and checks what it printed.
func expectCaptured(t *testing.T, capture *harness.Process, wants ...string) {
	t.Helper()
	if err := capture.Wait(); err != nil {
		t.Error(err)
	}
	expectText(t, capture.Log(), wants...)
}

func TestCaptureOnATunnelShowsInnerFrames(t *testing.T) {
	s, inside, outside := wiredTunnel(t, "options:remote_ip=192.0.2.2")
	s.Appctl("tnl/neigh/set", "br-phy", "192.0.2.2", stationMAC(9))
	leaving, arriving := harness.UDP{DstPort: 53}.Frame(), harness.UDP{DstPort: 54}.Frame()
	exchange := func() {
		inside.Send(leaving)
		for !bytes.HasSuffix(outside.Receive(), leaving) {
			continue
		}
		outside.Send(vxlanFrame(0, 4789, arriving))
		inside.Expect(arriving)
	}
	exchange() // so that the capture meets a warm cache
	capture := startCapture(s, "-i", "t0", "-c", "2", "udp")
	exchange()
	expectCaptured(t, capture, "t0 out, 60 bytes: udp,", "tp_dst=53", "t0 in, 60 bytes: udp,", "tp_dst=54")
}

func TestCaptureOnABondShowsEveryMember(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	s.Veth("m1", s.Host, "m1-w")
	s.Veth("m2", s.Host, "m2-w")
	addBond(s)
	other := s.AddWire("br0", "p1", 1)
	waitForMembers(t, s, "enabled", "enabled")
	s.AddFlows("br0", "udp,in_port=1,actions=NORMAL")
	capture := startCapture(s, "-i", "bond0", "-c", "3", "udp")
	frame := harness.UDP{}.Frame()
	s.Wire("m1-w").Send(frame)
	s.Wire("m2-w").Send(frame)
	other.Send(frame)
	expectCaptured(t, capture, "m1 in, 60 bytes: udp,", "m2 in, 60 bytes: udp,", " out, 60 bytes: udp,")
	if strings.Contains(capture.Log(), "p1 ") {
		t.Errorf("a port outside the bond was captured:\n%s", capture.Log())
	}
}

func TestStalledCaptureHoldsNothingUp(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	s.AddDPDK("br0", "source", 1, "net_null0,size=1400")
	s.AddDPDK("br0", "sink", 2, "net_null1,no-rx=1")
	capture := startCapture(s, "-i", "sink", "-w", "/dev/null")
	capture.Signal(syscall.SIGSTOP)
	s.AddFlows("br0", "in_port=1,actions=output:2")
	harness.Eventually(t, "far more frames than any buffer holds", func() bool {
		_, tx := s.Counters("br0", 2)
		return tx.Packets > 200_000
	})
	s.Ofctl("del-flows", "br0")
	capture.Signal(syscall.SIGCONT)
	if err := capture.Stop(); err != nil {
		t.Error(err)
	}
	var captured, missed int
	_, _ = fmt.Sscanf(capture.Log(), "capturing\n%d frames captured, %d missed", &captured, &missed) // a failure shows below
	if _, tx := s.Counters("br0", 2); missed == 0 || captured+missed != tx.Packets {
		t.Errorf("%d frames were sent, but: %s", tx.Packets, capture.Log())
	}
}

func TestDoctorsFixesCureWhatItFinds(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "max-idel=5000")
	s.AddBridge("br0", "protocols=OpenFlow13")
	s.Vsctl("set", "Interface", "br0", "cfm_mpid=1")
	s.AddWire("br0", "p1", 1)
	s.IP("link", "set", "p1", "down")
	s.WaitFor("Interface", "p1", "admin_state", "down")
	s.Vsctl("add-port", "br0", "it's $(gone)\x1b", "--", "set", "Port", "p1", `other_config:"a b"=c`, "tag=1", "trunks=2")
	s.AddPort("br0", "left", 8, "type=patch", "options:peer=right")
	s.AddPort("br0", "right", 9, "type=patch", "options:peer=lift")
	s.Ofctl("add-group", "br0", "group_id=4,type=all,bucket=output:78")
	s.AddFlows("br0", "ip,actions=output:77,output:77", "arp,actions=clone(output:77)", "actions=output:1")
	doctor := func() (string, error) { return s.Try("sh", "-c", `"$0" doctor || echo failed`, harness.Binary(t)) }
	found, _ := doctor()
	expectText(t, found, "did you mean max-idle?", "CFM is not implemented", "trunks is refused", `"p1": it is down`, "cannot be opened",
		`peer "right" does not name it back`, "port 77 does not exist, but 2 of its flows", "but group 4", "\nfailed")
	if strings.Contains(found, "\x1b") {
		t.Errorf("a name reached the terminal as it is: %q", found)
	}
	for _, fix := range regexp.MustCompile(`(?m)^problem: .*\n  fix: (.*)$`).FindAllStringSubmatch(found, -1) {
		if !strings.Contains(fix[1], " BRIDGE ") { // that one is the operator's to complete
			s.Run("bash", "-c", fix[1])
		}
	}
	harness.Eventually(t, "a clean bill of health", func() bool {
		found, _ = doctor()
		return !strings.Contains(found, "problem") && !strings.Contains(found, "failed")
	})
	if got := s.Get("Open_vSwitch", ".", "other_config:max-idle"); got != "5000" {
		t.Errorf("the misspelt setting became %q", got)
	}
}
