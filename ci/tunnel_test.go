package ci

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const underlayMAC = "02:00:00:00:aa:01"

// addUnderlay makes br-phy with the given addresses, and an empty br0.
func addUnderlay(s *harness.Switch, mac string, addresses ...string) {
	s.AddBridge("br-phy", "fail_mode=standalone", `other_config:hwaddr="`+mac+`"`)
	s.AddBridge("br0")
	for _, address := range addresses {
		s.AddAddress("br-phy", address)
	}
}

// tunnelPeers returns this switch, which is host 1 of the underlay, and stock OVS, which is host 2.
func tunnelPeers(t *testing.T) [2]*harness.Switch {
	t.Parallel()
	peers := [2]*harness.Switch{harness.Start(t), harness.StartOVS(t)}
	peers[0].Veth("phy", peers[1].Host, "phy")
	for i, s := range peers {
		addUnderlay(s, fmt.Sprint("02:00:00:00:aa:0", 1+i), fmt.Sprintf("192.0.2.%d/24", 1+i), fmt.Sprintf("fd00::%d/64", 1+i))
		s.AddPort("br-phy", "phy", 1)
	}
	// Stock OVS loses packets until it has heard from its next hop.
	peers[1].Ping("192.0.2.1")
	peers[1].Ping("fd00::1")
	return peers
}

func TestTunnelsInteroperateWithStockOVS(t *testing.T) {
	peers := tunnelPeers(t)
	var wires [2]*harness.Wire
	var frames [][]byte
	for side, s := range peers {
		wires[side], frames = s.AddWire("br0", "p1", 1), nil
		s.Ofctl("add-tlv-map", "br0", "{class=0x102,type=0x80,len=4}->tun_metadata0")
		for _, remote := range []string{fmt.Sprint("192.0.2.", 2-side), fmt.Sprint("fd00::", 2-side)} {
			for _, kind := range []string{"vxlan", "geneve", "gre"} {
				n := 10 + len(frames)
				s.AddPort("br0", fmt.Sprint("t", n), n, "type="+kind, `options:remote_ip="`+remote+`"`, "options:key=flow", "options:csum=true")
				set, match := "", ""
				if kind == "geneve" {
					set, match = "set_field:0x12345678->tun_metadata0,", ",tun_metadata0=0x12345678"
				}
				s.AddFlows("br0", fmt.Sprintf("in_port=1,udp,tp_dst=%[1]d,actions=set_field:%[1]d->tun_id,%[2]soutput:%[1]d", n, set),
					fmt.Sprintf("in_port=%[1]d,tun_id=%[1]d%[2]s,actions=output:1", n, match))
				frames = append(frames, harness.UDP{DstPort: n}.Frame())
			}
		}
	}
	peers[1].Appctl("revalidator/wait")
	for _, frame := range frames {
		for from := range wires {
			wires[from].Send(frame)
			wires[1-from].Expect(frame)
		}
	}
	if rx, tx := peers[0].Counters("br0", 10); rx.Packets != 1 || tx.Packets != 1 || tx.Bytes != len(frames[0]) {
		t.Errorf("the tunnel counted %+v in and %+v out", rx, tx)
	}
}

func TestBFDWithStockOVSDrivesFailover(t *testing.T) {
	peers := tunnelPeers(t)
	ours, stock := peers[0], peers[1]
	for side, s := range peers {
		s.AddPort("br0", "t0", 10, "type=geneve", fmt.Sprint("options:remote_ip=192.0.2.", 2-side), "options:key=flow", "options:csum=true",
			"bfd:enable=true", "bfd:check_tnl_key=true", "bfd:min_rx=100", "bfd:mult=20")
		s.Vsctl("set", "Interface", "phy", "bfd:enable=true", "bfd:mult=20")
	}
	in, backup, far := ours.AddWire("br0", "p1", 1), ours.AddWire("br0", "p2", 2), stock.AddWire("br0", "p1", 1)
	ours.Ofctl("add-group", "br0", "group_id=1,type=ff,bucket=watch_port:10,output:10,bucket=watch_port:2,output:2")
	ours.AddFlows("br0", "udp,tp_dst=1,actions=group:1", "udp,tp_dst=2,actions=bundle(eth_src,0,active_backup,ofport,members:10,2)")
	stock.AddFlows("br0", "in_port=10,actions=output:1")
	expect := func(forwarding string, out *harness.Wire) {
		t.Helper()
		ours.WaitFor("Interface", "t0", "bfd_status:forwarding", forwarding)
		frames := [][]byte{harness.UDP{DstPort: 1}.Frame(), harness.UDP{DstPort: 2}.Frame()}
		for _, frame := range frames {
			in.Send(frame)
			out.Expect(frame)
		}
	}
	for _, s := range peers {
		s.WaitFor("Interface", "t0", "bfd_status:state", "up")
		s.WaitFor("Interface", "phy", "bfd_status:state", "up")
	}
	expect("true", far)

	stock.AddFlows("br-phy", "priority=9,in_port=LOCAL,udp,actions=drop")
	expect("false", backup)
	if shown := ours.Appctl("bfd/show", "t0"); !strings.Contains(shown, "Local Diagnostic: Control Detection Time Expired") {
		t.Errorf("bfd/show:\n%s", shown)
	}
	stock.Ofctl("del-flows", "br-phy", "udp")
	expect("true", far)
	ours.WaitFor("Interface", "t0", "bfd_status:flap_count", "3")
}

// The hosts' veths keep their default offloads, so the switches get large segments with partial checksums.
func TestLargeSegmentsCrossATunnel(t *testing.T) {
	t.Parallel()
	peers := [2]*harness.Switch{harness.Start(t), harness.Start(t)}
	peers[0].Veth("phy", peers[1].Host, "phy")
	var hosts [2]*harness.Host
	for i, s := range peers {
		addUnderlay(s, stationMAC(1+i), fmt.Sprintf("fd00::%d/64", 1+i))
		s.AddPort("br-phy", "phy", 1)
		s.AddPort("br0", "t0", 10, "type=geneve", fmt.Sprintf(`options:remote_ip="fd00::%d"`, 2-i))
		s.Run("ethtool", "-K", "phy", "tx", "off") // or else the veth would not cut them either
		s.AddFlows("br0", "actions=normal")
		hosts[i] = s.AddHost("br0", "p1", 1, fmt.Sprintf("10.0.0.%d/24", 1+i))
		hosts[i].IP("link", "set", "eth0", "mtu", "1430")
	}
	hosts[1].Start("iperf3", "--server", "--forceflush").WaitForLog("listening")
	const size = 8 << 20
	hosts[0].Run("iperf3", "--client", "10.0.0.2", "--bytes", fmt.Sprint(size))
	in, _ := peers[0].Counters("br0", 1)
	if _, out := peers[1].Counters("br0", 1); out.Bytes < size/4 || in.Packets >= out.Packets {
		t.Errorf("%+v went in and %+v came out; want large segments cut into more frames", in, out)
	}
}

// wiredTunnel returns a switch that joins a wire to a VXLAN tunnel with the given
// options, and the wire of the underlay.
func wiredTunnel(t *testing.T, options ...string) (s *harness.Switch, inside, outside *harness.Wire) {
	t.Parallel()
	s = harness.Start(t)
	addUnderlay(s, underlayMAC, "192.0.2.1/24")
	outside, inside = s.AddWire("br-phy", "phy", 1), s.AddWire("br0", "p1", 1)
	s.AddPort("br0", "t0", 10, append(options, "type=vxlan")...)
	s.AddFlows("br0", "in_port=1,actions=set_field:192.0.2.2->tun_dst,output:10", "in_port=10,actions=output:1")
	return s, inside, outside
}

func withTOS(frame []byte, tos uint8) []byte {
	frame = slices.Clone(frame)
	ip := (*packet.IPv4)(frame[packet.EthernetLen:])
	ip[1], *ip.Checksum() = tos, packet.Checksum{}
	ip.Checksum().Set(packet.Sum(0).AddBytes(ip[:]))
	return frame
}

const vxlanOverhead = 50

// vxlanFrame wraps a frame as the far end of wiredTunnel would.
func vxlanFrame(vni uint8, port int, inner []byte) []byte {
	payload := append([]byte{8, 0, 0, 0, 0, 0, vni, 0}, inner...)
	return harness.UDP{DstMAC: underlayMAC, Src: "192.0.2.2", Dst: "192.0.2.1", DstPort: port, Payload: payload}.Frame()
}

func TestFirstPacketWaitsForItsNextHop(t *testing.T) {
	s, inside, outside := wiredTunnel(t, "options:remote_ip=flow")
	frames := [][]byte{harness.UDP{SrcPort: 1}.Frame(), harness.UDP{SrcPort: 2}.Frame()}
	inside.Send(frames...)
	if request := outside.Receive(); hex.EncodeToString(request[12:22]) != "08060001080006040001" || netip.AddrFrom4([4]byte(request[38:])).String() != "192.0.2.2" {
		t.Fatalf("got %x, want an ARP request", request)
	}
	peer := [6]byte{2, 0, 0, 0, 0xaa, 2}
	outside.Send(packet.ARPFrame(packet.ARPReply, peer, [4]byte{192, 0, 2, 2}, [4]byte{192, 0, 2, 1}))
	for len(frames) > 0 {
		if got := outside.Receive(); len(got) > vxlanOverhead+packet.EthernetLen { // or else the request, repeated
			if [6]byte(got) != peer || !slices.Equal(got[vxlanOverhead:], frames[0]) {
				t.Fatalf("got %x, want %x in a tunnel", got, frames[0])
			}
			frames = frames[1:]
		}
	}
	if shown := s.Appctl("tnl/neigh/show"); !strings.Contains(shown, "02:00:00:00:aa:02   br-phy") {
		t.Errorf("tnl/neigh/show:\n%s", shown)
	}
}

func TestTunnelOptionsAndECN(t *testing.T) {
	s, inside, outside := wiredTunnel(t, "options:remote_ip=flow", "options:key=7", "options:dst_port=8472")
	s.Appctl("tnl/neigh/set", "br-phy", "192.0.2.2", stationMAC(9))
	const dscp, ect1, ect0, ce = 0x28, 1, 2, 3
	inner := harness.UDP{TTL: 9}.Frame()
	for _, c := range []struct {
		options        string
		tos            uint8
		tosFlagsAndTTL string
	}{
		{"options:ttl=0", dscp | ect1, "01 40 40"},
		{"options:tos=inherit options:ttl=inherit options:df_default=false", dscp | ce, "2a 00 09"},
		{"options:tos=0x10 options:ttl=3", dscp, "10 00 03"},
	} {
		s.Vsctl(append([]string{"set", "Interface", "t0"}, strings.Fields(c.options)...)...)
		inside.Send(withTOS(inner, c.tos))
		got := outside.Receive()
		if fields := fmt.Sprintf("% x", []byte{got[15], got[20], got[22]}); fields != c.tosFlagsAndTTL || hex.EncodeToString(got[36:38]) != "2118" {
			t.Errorf("%s: TOS, flags and TTL are %s, want %s, in %x", c.options, fields, c.tosFlagsAndTTL, got)
		}
	}

	arriving := func(vni, outerECN, innerTOS uint8) []byte {
		return withTOS(vxlanFrame(vni, 8472, withTOS(inner, innerTOS)), outerECN)
	}
	for _, c := range [][3][]byte{
		{arriving(8, 0, dscp), arriving(7, ect0, dscp|ect0), withTOS(inner, dscp|ect0)},
		{arriving(7, ce, dscp), arriving(7, ce, dscp|ect0), withTOS(inner, dscp|ce)},
	} {
		outside.Send(c[0], c[1]) // the first is dropped
		inside.Expect(c[2])
	}
	inside.ExpectNothing()
}

func TestTunnelSaysWhyItCannotWork(t *testing.T) {
	s, inside, outside := wiredTunnel(t, "options:remote_ip=198.51.100.7")
	problem := func(want string) {
		t.Helper()
		harness.Eventually(t, "status:problem to say "+want, func() bool { return strings.Contains(s.Get("Interface", "t0", "status:problem"), want) })
	}
	problem("no route to 198.51.100.7")
	s.IP("address", "add", "198.51.100.1/24", "dev", "phy")
	problem("leaves by phy")
	s.IP("address", "flush", "dev", "phy")
	s.IP("route", "add", "default", "via", "192.0.2.254")
	problem("192.0.2.254 does not answer")
	s.Appctl("tnl/neigh/set", "br-phy", "192.0.2.254", stationMAC(9))
	s.WaitFor("Interface", "t0", "status:problem", "")
	s.WaitFor("Interface", "t0", "status:tunnel_egress_iface", "br-phy")

	nextHop := func(want int) {
		t.Helper()
		inside.Send(harness.UDP{}.Frame())
		got := outside.Receive()
		for len(got) < vxlanOverhead+packet.EthernetLen { // ARP
			got = outside.Receive()
		}
		if got[5] != byte(want) {
			t.Errorf("sent %x, want it sent to %s", got, stationMAC(want))
		}
	}
	nextHop(9)
	if trace := s.Appctl("ofproto/trace", "br0", "in_port=1"); !strings.Contains(trace, "tunnelled to 198.51.100.7 through br-phy") {
		t.Errorf("ofproto/trace:\n%s", trace)
	}
	s.Appctl("tnl/neigh/set", "br-phy", "192.0.2.253", stationMAC(8))
	s.Appctl("ovs/route/add", "198.51.100.0/24", "br-phy", "192.0.2.253")
	nextHop(8)
	if shown := s.Appctl("ovs/route/show"); !strings.Contains(shown, "User: 198.51.100.0/24 dev br-phy GW 192.0.2.253 SRC 192.0.2.1") ||
		!strings.Contains(shown, "Cached: 0.0.0.0/0 dev br-phy GW 192.0.2.254 SRC 192.0.2.1") {
		t.Errorf("ovs/route/show:\n%s", shown)
	}
	s.Appctl("ovs/route/del", "198.51.100.0/24")
	nextHop(9)
}

func TestTunnelOnItsOwnUnderlayDoesNotLoop(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	addUnderlay(s, underlayMAC, "192.0.2.1/24")
	s.Appctl("tnl/neigh/set", "br-phy", "192.0.2.2", stationMAC(9))
	inside, outside := s.AddWire("br-phy", "p1", 1), s.AddWire("br-phy", "phy", 2)
	s.AddPort("br-phy", "t0", 10, "type=vxlan", "options:remote_ip=192.0.2.2")
	frame := stationFrame(1, broadcastMAC)
	inside.Send(frame)
	outside.Expect(frame)
	if got := outside.Receive(); !slices.Equal(got[vxlanOverhead:], frame) {
		t.Errorf("got %x, want the frame in one tunnel", got)
	}
	outside.ExpectNothing()
}

func TestTunnelsCanSwapTheirFarEnds(t *testing.T) {
	s, _, _ := wiredTunnel(t, "options:remote_ip=192.0.2.2")
	s.AddPort("br0", "t1", 11, "type=vxlan", "options:remote_ip=192.0.2.3")
	s.Vsctl("set", "Interface", "t0", "options:remote_ip=192.0.2.3", "--", "set", "Interface", "t1", "options:remote_ip=192.0.2.2")
	s.WaitFor("Interface", "t0", "ofport", "10")
	s.WaitFor("Interface", "t1", "ofport", "11")
}

func TestBadTunnelsAreRefused(t *testing.T) {
	s, _, _ := wiredTunnel(t, "options:remote_ip=192.0.2.2")
	for options, want := range map[string]string{
		"":                                   "needs options:remote_ip",
		"remote_ip=example.org":              "use an IPv4 or IPv6 address",
		"remote_ip=192.0.2.2":                "tunnel t0 has the same",
		"remote_ip=192.0.2.3,key=seven":      "options:key",
		"remote_ip=192.0.2.3,key=0x1000000":  "24 bits",
		"remote_ip=192.0.2.3,psk=open":       "IPsec is not implemented",
		"remote_ip=192.0.2.3,local_ip=flow":  "needs options:remote_ip=flow",
		"remote_ip=239.0.0.1,dst_port=12345": "not the address of one host",
	} {
		s.Vsctl("--may-exist", "add-port", "br0", "t1", "--", "set", "Interface", "t1", "type=vxlan", "options={"+options+"}")
		if got := s.Get("Interface", "t1", "error"); !strings.Contains(got, want) {
			t.Errorf("%s: error is %q, want %q in it", options, got, want)
		}
	}
}
