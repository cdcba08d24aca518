package ci

import (
	"encoding/binary"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// underlays are the addresses of hosts 1 and 2 in each family, and the guests' MTU that VXLAN leaves.
var underlays = map[string]struct {
	near, far, length string
	mtu               int
}{"ipv4": {"192.0.2.1", "192.0.2.2", "/24", 1450}, "ipv6": {"fd00::1", "fd00::2", "/64", 1430}}

// linuxPeer is a switch with a guest, 10.0.0.1, and a VXLAN tunnel to Linux's own device, 10.0.0.2.
type linuxPeer struct {
	*harness.Switch
	guest, linux *harness.Host
}

// newLinuxPeer puts the switch's address on the plain veth "phy", or else on a bridge that has that as a port.
func newLinuxPeer(t testing.TB, family string, bridged bool) linuxPeer {
	u, p := underlays[family], linuxPeer{Switch: harness.Start(t), linux: harness.NewHost(t)}
	p.Veth("phy", p.linux, "phy")
	p.linux.AddAddress("phy", u.far+u.length)
	if bridged {
		addUnderlay(p.Switch, underlayMAC, u.near+u.length)
		p.AddPort("br-phy", "phy", 1)
	} else {
		p.AddAddress("phy", u.near+u.length)
		p.AddBridge("br0")
	}
	p.linux.IP("link", "add", "vx0", "type", "vxlan", "id", "7", "dstport", "4789", "local", u.far, "remote", u.near, "dev", "phy")
	p.linux.AddAddress("vx0", "10.0.0.2/24")
	p.linux.AddAddress("vx0", "fd01::2/64")
	p.AddPort("br0", "t0", 10, "type=vxlan", `options:remote_ip="`+u.far+`"`, "options:key=7", fmt.Sprint("options:csum=", bridged || family == "ipv6"))
	p.AddFlows("br0", "actions=normal")
	p.guest = p.AddHost("br0", "p1", 1, "10.0.0.1/24")
	p.guest.AddAddress("eth0", "fd01::1/64")
	p.guest.IP("link", "set", "eth0", "mtu", fmt.Sprint(u.mtu))
	return p
}

func TestKernelUnderlayReachesLinuxsVXLAN(t *testing.T) {
	for family := range underlays {
		t.Run(family, func(t *testing.T) {
			t.Parallel()
			p := newLinuxPeer(t, family, false)
			p.guest.Ping("10.0.0.2")
			p.linux.Ping("fd01::1", "-s3000")
			if status := p.Get("Interface", "t0", "status"); status != "{tunnel_egress_iface=phy, tunnel_egress_iface_carrier=up}" {
				t.Errorf("the status is %s", status)
			}
			p.linux.Start("iperf3", "--server", "--forceflush").WaitForLog("listening")
			p.guest.Run("iperf3", "--client=10.0.0.2", "--bytes=8M", "--bidir")

			// A veth passes frames on unfinished and uncut, unless it is told not to.
			serveGreeting(p.linux, "linux", 80)
			for _, offloads := range []string{"on", "off"} {
				for _, h := range []*harness.Host{p.Host, p.linux} {
					h.Run("ethtool", "-K", "phy", "tx", offloads, "gro", "on")
				}
				expectGreeting(p.guest, "10.0.0.2:80", 2<<20, "linux 10.0.0.1")
				expectGreeting(p.guest, "[fd01::2]:80", 2<<20, "linux fd01::1")
				expectDatagramEcho(p.guest, "10.0.0.2:80", 1400)
			}

			p.AddDPDK("br0", "polled", 2, "net_tap0,iface=polled")
			polled := harness.NewHost(t)
			p.IP("link", "set", "polled", "netns", polled.Name, "mtu", "1400")
			polled.AddAddress("polled", "10.0.0.3/24")
			expectGreeting(polled, "10.0.0.2:80", 1<<20, "linux 10.0.0.3")
			if drops := snapshotOf(p.Switch).Drops; drops["over_mtu"]+drops["bad_offload"]+drops["bad_tunnel_header"] > 0 {
				t.Errorf("dropped: %v", drops)
			}
		})
	}
}

// A system port hands the kernel many datagrams at once, which the far end must see one by one.
func TestBridgedUnderlayReachesLinuxsVXLAN(t *testing.T) {
	t.Parallel()
	p := newLinuxPeer(t, "ipv4", true)
	serveGreeting(p.linux, "linux", 80)
	for _, offloads := range []string{"on", "off"} {
		p.Run("ethtool", "-K", "phy", "tx", offloads)
		expectGreeting(p.guest, "10.0.0.2:80", 2<<20, "linux 10.0.0.1")
	}
	if errors := p.linux.Run("nstat", "-asz", "TcpInCsumErrors", "UdpInCsumErrors"); strings.Count(errors, " 0 ") != 2 {
		t.Errorf("Linux has counted:\n%s", errors)
	}
}

func TestAHandoverLosesNothingInTheKernelsTunnels(t *testing.T) {
	t.Parallel()
	peers := [2]*harness.Switch{harness.Start(t).Upgradable(), harness.Start(t)}
	peers[0].Veth("phy", peers[1].Host, "phy")
	var wires [2][4]*harness.Wire
	for i, s := range peers {
		s.AddAddress("phy", fmt.Sprintf("192.0.2.%d/24", 1+i))
		s.AddBridge("br0")
		for n := range wires[i] {
			wires[i][n] = s.AddWire("br0", fmt.Sprint("p", n), 1+n)
			s.AddPort("br0", fmt.Sprint("t", n), 11+n, "type="+[]string{"geneve", "gre"}[n/2], fmt.Sprint("options:remote_ip=192.0.2.", 2-i), fmt.Sprint("options:key=", 1+n))
			s.AddFlows("br0", fmt.Sprintf("in_port=%d,actions=%d", 1+n, 11+n), fmt.Sprintf("in_port=%d,actions=%d", 11+n, 1+n))
		}
	}
	peers[0].Ping("192.0.2.2")
	var streams []*stream
	for n := range wires[0] {
		streams = append(streams, startStream(t, fmt.Sprint("tunnel ", n), wires[n%2][n], wires[1-n%2][n], streamWindow))
		streams[n].flows()
	}
	peers[0].Install()
	expectHandover(peers[0], func() { must(t, peers[0].TryRestart()) })
	for _, s := range streams {
		s.flows()
		s.end()
	}
}

func TestKernelUnderlayOutlastsBothProcesses(t *testing.T) {
	t.Parallel()
	s, inside, outside := wiredKernelTunnel(t, "options:remote_ip=192.0.2.2")
	inner := harness.UDP{}.Frame()
	cross := func() {
		t.Helper()
		outside.Send(vxlanFrame(0, 4789, inner))
		inside.Expect(inner)
		inside.Send(inner)
		nextTunnelled(outside)
	}
	s.Set("max-idle=600000")
	cross()
	s.Appctl("revalidator/wait")
	socket := s.Run("ss", "-Huane", "sport = 4789")
	s.Daemon.Kill()
	cross()
	s.Launch()
	cross()
	if now, state := s.Run("ss", "-Huane", "sport = 4789"), snapshotOf(s); now != socket || state.Sockets[0].Rx.Packets != 3 {
		t.Errorf("the socket was %q and is %q; it has counted %+v", socket, now, state.Sockets)
	}
	killForwarder(s)
	harness.Eventually(t, "a new socket", func() bool { return s.Run("ss", "-Huan", "sport = 4789") != "" })
	cross()
}

// wiredKernelTunnel is wiredTunnel with the address on a plain veth.
func wiredKernelTunnel(t *testing.T, options ...string) (s *harness.Switch, inside, outside *harness.Wire) {
	s = harness.Start(t)
	outside = addPlainUnderlay(s)
	s.AddBridge("br0")
	inside = s.AddWire("br0", "p1", 1)
	s.AddPort("br0", "t0", 10, append(options, "type=vxlan")...)
	s.AddFlows("br0", "in_port=1,actions=set_field:192.0.2.2->tun_dst,output:10", "in_port=10,actions=output:1")
	return s, inside, outside
}

func addPlainUnderlay(s *harness.Switch) (outside *harness.Wire) {
	far := harness.NewHost(s.T)
	s.Veth("phy", far, "phy")
	s.IP("link", "set", "phy", "address", underlayMAC)
	s.Run("ethtool", "-K", "phy", "tx", "off")
	s.AddAddress("phy", "192.0.2.1/24")
	s.IP("neighbor", "add", "192.0.2.2", "lladdr", stationMAC(9), "dev", "phy")
	return far.Wire("phy")
}

func TestKernelUnderlayHonoursTheTunnelsOptions(t *testing.T) {
	t.Parallel()
	s, inside, outside := wiredKernelTunnel(t, "options:remote_ip=192.0.2.2", "options:key=7", "options:dst_port=8472")
	const dscp, ect1, ect0, ce = 0x28, 1, 2, 3
	inner := harness.UDP{TTL: 9}.Frame()
	for _, c := range []struct {
		options        string
		tos            uint8
		tosFlagsAndTTL string
		checksum       bool
	}{
		{"options:ttl=0", dscp | ect1, "01 40 40", false},
		{"options:tos=inherit options:ttl=inherit options:df_default=false options:csum=true", dscp | ce, "2a 00 09", true},
		{"options:tos=0x10 options:ttl=3 options:df_default=true options:csum=false", dscp, "10 40 03", false},
	} {
		s.Vsctl(append([]string{"set", "Interface", "t0"}, strings.Fields(c.options)...)...)
		inside.Send(withTOS(inner, c.tos))
		got := nextTunnelled(outside)
		summed := packet.PseudoHeader(got[26:34], packet.ProtoUDP, len(got)-34).AddBytes(got[34:]).Valid()
		if fields := fmt.Sprintf("% x", []byte{got[15], got[20], got[22]}); fields != c.tosFlagsAndTTL || binary.BigEndian.Uint16(got[36:]) != 8472 ||
			c.checksum && !summed || !c.checksum && got[40]|got[41] != 0 || !slices.Equal(got[vxlanOverhead:], withTOS(inner, c.tos)) {
			t.Errorf("%s: got %x, want TOS, flags and TTL %s", c.options, got, c.tosFlagsAndTTL)
		}
	}

	ports := map[int]uint16{}
	for n := range 200 {
		inside.Send(harness.UDP{SrcPort: 1 + n%100}.Frame())
		port := binary.BigEndian.Uint16(nextTunnelled(outside)[34:])
		if before, seen := ports[n%100]; seen && before != port {
			t.Fatalf("a connection has the source ports %d and %d", before, port)
		}
		ports[n%100] = port
	}
	if distinct := slices.Compact(slices.Sorted(maps.Values(ports))); len(distinct) < 60 {
		t.Errorf("100 connections have only the source ports %v", distinct)
	}

	outside.Send(withTOS(vxlanFrame(7, 8472, withTOS(inner, dscp)), ce), withTOS(vxlanFrame(7, 8472, withTOS(inner, dscp|ect0)), ce))
	inside.Expect(withTOS(inner, dscp|ce)) // the first cannot carry the mark

	s.IP("neighbor", "add", "192.0.2.254", "lladdr", stationMAC(8), "dev", "phy")
	s.IP("route", "add", "default", "via", "192.0.2.254", "table", "5")
	s.IP("rule", "add", "fwmark", "0x55", "table", "5")
	s.Vsctl("set", "Interface", "t0", "options:egress_pkt_mark=0x55")
	inside.Send(inner)
	if got := nextTunnelled(outside); got[5] != 8 {
		t.Errorf("the marked packet %x did not take its own route", got)
	}
	expectText(t, s.Appctl("ofproto/trace", "br0", "in_port=1"), "tunnelled to 192.0.2.2 through phy", "socket vxlan/ipv4:8472")
}

func TestKernelUnderlayInteroperatesWithStockOVS(t *testing.T) {
	t.Parallel()
	peers := [2]*harness.Switch{harness.Start(t), harness.StartOVS(t)}
	peers[0].Veth("phy", peers[1].Host, "phy")
	peers[0].Run("ethtool", "-K", "phy", "tx", "off") // Open vSwitch takes only finished frames
	peers[0].AddBridge("br0")
	addUnderlay(peers[1], stationMAC(2), "192.0.2.2/24", "fd00::2/64")
	peers[1].AddPort("br-phy", "phy", 1)
	for _, u := range underlays {
		peers[0].AddAddress("phy", u.near+u.length)
		peers[1].Ping(u.near)
	}
	var wires [2]*harness.Wire
	var frames [][]byte
	for side, s := range peers {
		wires[side], frames = s.AddWire("br0", "p1", 1), nil
		s.Ofctl("add-tlv-map", "br0", "{class=0x102,type=0x80,len=4}->tun_metadata0")
		var flows []string
		for _, tunnel := range []string{"geneve 192.0.2.", "vxlan 192.0.2.", "gre 192.0.2.", "geneve fd00::", "vxlan fd00::", "gre fd00::"} {
			kind, prefix, _ := strings.Cut(tunnel, " ")
			n, set, match := 10+len(frames), "", ""
			options := []string{"type=" + kind, fmt.Sprintf(`options:remote_ip="%s%d"`, prefix, 2-side), "options:key=flow", "options:csum=true"}
			if kind == "geneve" {
				set, match = "set_field:0x12345678->tun_metadata0,", ",tun_metadata0=0x12345678"
				options = append(options, "bfd:enable=true", "bfd:check_tnl_key=true", "bfd:mult=20")
			}
			s.AddPort("br0", fmt.Sprint("t", n), n, options...)
			flows = append(flows, fmt.Sprintf("in_port=1,udp,tp_dst=%[1]d,actions=set_field:%[1]d->tun_id,%[2]soutput:%[1]d", n, set),
				fmt.Sprintf("in_port=%[1]d,tun_id=%[1]d%[2]s,actions=output:1", n, match))
			frames = append(frames, harness.UDP{DstPort: n}.Frame())
		}
		s.AddFlows("br0", flows...)
	}
	for _, s := range peers {
		s.WaitFor("Interface", "t10", "bfd_status:state", "up")
		s.WaitFor("Interface", "t13", "bfd_status:state", "up")
	}
	peers[1].Appctl("revalidator/wait")
	for _, frame := range frames {
		for from := range wires {
			wires[from].Send(frame)
			wires[1-from].Expect(frame)
		}
	}
}

func TestOnlyWhatTunnelsNeedIsListenedTo(t *testing.T) {
	t.Parallel()
	s := startWithMetrics(t)
	outside := addPlainUnderlay(s)
	s.Vsctl("del-br", "br0")
	addUnderlay(s, stationMAC(1), "198.51.100.1/24")
	inside := s.AddWire("br0", "p1", 1)
	s.AddFlows("br0", "actions=output:1")
	listens := func(want bool) {
		t.Helper()
		if sockets := s.Run("ss", "-Huwan"); (sockets != "") != want {
			t.Fatalf("the sockets are %q", sockets)
		}
	}
	s.AddPort("br0", "bridged", 11, "type=vxlan", "options:remote_ip=198.51.100.2")
	s.AddPort("br0", "open", 12, "type=vxlan", "options:remote_ip=flow", "options:key=5")
	s.AddPort("br0", "gre", 13, "type=gre", "options:remote_ip=198.51.100.2")
	listens(false)

	s.IP("link", "add", "vxlan_sys_4789", "up", "type", "vxlan", "dstport", "4789", "external")
	s.AddPort("br0", "t0", 10, "type=vxlan", "options:remote_ip=192.0.2.2")
	const problem = "UDP port 4789 is taken by the kernel's device vxlan_sys_4789"
	harness.Eventually(t, "the tunnel's status", func() bool { return strings.Contains(s.Get("Interface", "t0", "status:problem"), problem) })
	expectText(t, runDoctor(s), problem)
	expectText(t, s.Run(harness.Binary(t), "show"), "vxlan/ipv4:4789  failed", problem)
	_, metrics := httpGet(s.Host, "http://"+metricsAddress+"/metrics")
	expectText(t, metrics, `tunnel_socket_failed{socket="vxlan/ipv4:4789"} 1`)
	s.IP("link", "del", "vxlan_sys_4789")
	s.WaitFor("Interface", "t0", "status:problem", "")

	// Neither the bridged tunnel's far end, nor a stranger, nor a program of the host gets in by the socket.
	s.Sysctl("net/ipv4/conf/all/rp_filter", "0")
	s.Sysctl("net/ipv4/conf/phy/rp_filter", "0")
	wanted, unwanted := harness.UDP{}.Frame(), harness.UDP{DstPort: 1}.Frame()
	from := func(src string, vni byte, inner []byte) []byte {
		return harness.UDP{DstMAC: underlayMAC, Src: src, Dst: "192.0.2.1", DstPort: 4789, Payload: append([]byte{0: 8, 6: vni, 7: 0}, inner...)}.Frame()
	}
	refused := uint64(0)
	expectRefusals := func(frames ...[]byte) {
		t.Helper()
		outside.Send(frames...)
		s.Do(func() error {
			conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.MustParseAddrPort("192.0.2.1:4789")))
			if err != nil {
				return err
			}
			defer conn.Close()
			_, err = conn.Write(append([]byte{0: 8, 6: 5, 7: 0}, unwanted...))
			return err
		})
		refused += uint64(len(frames)) + 1
		harness.Eventually(t, "refusals", func() bool { return snapshotOf(s).Sockets[0].Drops["no_tunnel_port"] == refused })
	}
	expectRefusals(from("198.51.100.2", 0, unwanted), from("192.0.2.3", 5, unwanted))
	outside.Send(from("192.0.2.2", 0, wanted))
	inside.Expect(wanted)

	s.Set("kernel-underlay=always")
	expectRefusals(from("198.51.100.2", 0, unwanted))
	outside.Send(from("192.0.2.3", 5, wanted))
	inside.Expect(wanted)

	s.Set("kernel-underlay=never")
	listens(false)
	harness.Eventually(t, "the tunnel's status", func() bool { return strings.Contains(s.Get("Interface", "t0", "status:problem"), "is never") })
}

// BenchmarkTCPThroughVXLAN runs iperf3 from a guest to Linux's VXLAN device, from that to the
// guest, and between the guests of two switches.
func BenchmarkTCPThroughVXLAN(b *testing.B) {
	for _, underlay := range []string{"kernel", "bridged"} {
		b.Run(underlay+"/to-linux", func(b *testing.B) {
			p := newLinuxPeer(b, "ipv4", underlay == "bridged")
			measureTCP(b, p.guest, p.linux)
		})
		b.Run(underlay+"/from-linux", func(b *testing.B) {
			p := newLinuxPeer(b, "ipv4", underlay == "bridged")
			p.guest.IP("address", "flush", "dev", "eth0")
			p.linux.IP("address", "flush", "dev", "vx0")
			p.guest.AddAddress("eth0", "10.0.0.2/24")
			p.linux.AddAddress("vx0", "10.0.0.1/24")
			measureTCP(b, p.linux, p.guest)
		})
		b.Run(underlay+"/two-switches", func(b *testing.B) {
			guests := twoSwitches(b, underlay == "bridged", "type=vxlan", "options:csum=true")
			measureTCP(b, guests[0], guests[1])
		})
	}
}

// twoSwitches joins the guests 10.0.0.1 and 10.0.0.2 by a tunnel.
func twoSwitches(t testing.TB, bridged bool, options ...string) (guests [2]*harness.Host) {
	peers := [2]*harness.Switch{harness.Start(t), harness.Start(t)}
	peers[0].Veth("phy", peers[1].Host, "phy")
	for i, s := range peers {
		if address := fmt.Sprintf("192.0.2.%d/24", 1+i); bridged {
			addUnderlay(s, stationMAC(1+i), address)
			s.AddPort("br-phy", "phy", 1)
		} else {
			s.AddAddress("phy", address)
			s.AddBridge("br0")
		}
		s.AddPort("br0", "t0", 10, append(options, fmt.Sprint("options:remote_ip=192.0.2.", 2-i))...)
		s.AddFlows("br0", "actions=normal")
		guests[i] = s.AddHost("br0", "p1", 1, fmt.Sprintf("10.0.0.%d/24", 1+i))
		guests[i].IP("link", "set", "eth0", "mtu", "1450")
	}
	return guests
}

func TestLargeSegmentsCrossBetweenSystemPorts(t *testing.T) {
	t.Parallel()
	guests := twoSwitches(t, true, "type=geneve", "options:csum=true")
	serveGreeting(guests[1], "far", 80)
	expectGreeting(guests[0], "10.0.0.2:80", 4<<20, "far 10.0.0.1")
}

func TestLargeSegmentsStayWholeThroughTheKernel(t *testing.T) {
	for _, kind := range []string{"geneve", "gre", "erspan"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			guests := twoSwitches(t, false, "type="+kind, "options:key=3", "options:csum=true")
			serveGreeting(guests[1], "far", 80)
			expectGreeting(guests[0], "10.0.0.2:80", 2<<20, "far 10.0.0.1")

			const pieces, pieceLen, port = 10, 1400, 81
			payload, far := patterned(pieces*pieceLen), guests[1].Wire("eth0")
			guests[0].Wire("eth0").SendLarge(harness.TCP{DstPort: port, Payload: payload}.Frame(), packet.EthernetLen+packet.IPv4Len, pieceLen)
			var got []byte
			frames := 0
			for len(got) < len(payload) {
				if frame := far.Receive(); len(frame) > pieceLen && binary.BigEndian.Uint16(frame[36:]) == port {
					got, frames = append(got, frame[54:]...), frames+1
				}
			}
			// The kernel keeps only UDP together.
			if want := map[bool]int{true: 1, false: pieces}[kind == "geneve"]; !slices.Equal(got, payload) || frames != want {
				t.Errorf("%d bytes arrived in %d frames, want %d", len(got), frames, want)
			}
		})
	}
}
