package ci

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func wiredPair(t *testing.T, flows ...string) (s *harness.Switch, in, out *harness.Wire) {
	t.Parallel()
	s = harness.Start(t)
	s.AddBridge("br0")
	in, out = s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2)
	s.AddFlows("br0", flows...)
	return s, in, out
}

func TestPacketRatesCountTheFramesOfALargeSegment(t *testing.T) {
	const l4, segments, framesEach = 34, 10, 1000
	for name, limit := range map[string]func(*harness.Switch){
		"meter": func(s *harness.Switch) {
			s.Ofctl("add-meter", "br0", "meter=1,pktps,burst,band=type=drop,rate=1,burst_size=2500")
			s.AddFlows("br0", "tcp,actions=meter:1,2")
		},
		"policer": func(s *harness.Switch) {
			s.Vsctl("set", "Interface", "p1", "ingress_policing_kpkts_rate=1", "ingress_policing_kpkts_burst=2")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, in, _ := wiredPair(t, "priority=1,actions=2")
			limit(s)
			for range segments {
				in.SendLarge(harness.TCP{Payload: make([]byte, 60*framesEach)}.Frame(), l4, 60)
			}
			harness.Eventually(t, "a segment to exceed the rate", func() bool {
				state := snapshotOf(s)
				came, went := cameAndWent(&state)
				_, tx := s.Counters("br0", 2)
				return came >= segments && went == came && tx.Packets >= 2 && tx.Packets < segments
			})
		})
	}
}

func TestFullSizeFramesLeaveUnderAnyTags(t *testing.T) {
	s, in, out := wiredPair(t, "in_port=1,actions=push_vlan:0x88a8,set_field:4103->vlan_vid,2")
	full := harness.UDP{Payload: make([]byte, 1472)}.Frame()
	for _, frame := range [][]byte{full, harness.Tagged(full, 0x8100, 5)} {
		in.Send(frame)
		out.Expect(harness.Tagged(frame, 0x88a8, 7))
	}
	if _, tx := s.Counters("br0", 2); tx.Errors+tx.Dropped != 0 {
		t.Errorf("the port counts %+v", tx)
	}
}

func TestAFrameThatTheKernelRefusesSparesItsBurst(t *testing.T) {
	s, in, out := wiredPair(t, "actions=2")
	s.IP("link", "set", "p2-w", "mtu", "1000")
	const count = 200
	var small [][]byte
	for n := range count {
		small = append(small, serialFrame(0, n))
		in.Send(harness.UDP{Payload: make([]byte, 1400)}.Frame(), small[n])
	}
	out.Expect(small...)
	harness.Eventually(t, "each frame to count once", func() bool { _, tx := s.Counters("br0", 2); return tx.Packets == count && tx.Dropped == count })
}

func TestTunnelPacketsThatTheKernelMergedArrive(t *testing.T) {
	s, inside, outside := wiredTunnel(t, "options:remote_ip=flow")
	var datagrams []byte
	var frames [][]byte
	for n := range 3 {
		frames = append(frames, serialFrame(0, n))
		datagrams = slices.Concat(datagrams, []byte{8, 0, 0, 0, 0, 0, 0, 0}, frames[n])
	}
	outside.SendDatagrams(harness.UDP{DstMAC: underlayMAC, Src: "192.0.2.2", Dst: "192.0.2.1", DstPort: 4789, Payload: datagrams}.Frame(), 34, len(datagrams)/3)
	inside.Expect(frames...)

	s.AddPort("br0", "gre", 11, "type=gre", "options:remote_ip=192.0.2.2")
	s.AddFlows("br0", "in_port=11,actions=output:1")
	tap := s.TapWire("tap")
	s.AddPort("br-phy", "tap", 2)
	segment := harness.TCP{Payload: make([]byte, 5000)}.Frame()
	outer := harness.Frame(
		&layers.Ethernet{SrcMAC: harness.MAC(stationMAC(9)), DstMAC: harness.MAC(underlayMAC), EthernetType: layers.EthernetTypeIPv4},
		&layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolGRE, SrcIP: []byte{192, 0, 2, 2}, DstIP: []byte{192, 0, 2, 1}},
		&layers.GRE{ChecksumPresent: true, Protocol: layers.EthernetTypeTransparentEthernetBridging}, gopacket.Payload(segment))
	const greChecksumAt = 14 + 20 + 4
	outer[greChecksumAt]++ // junk, as GRO leaves it
	tap.SendLarge(outer, len(outer)-len(segment)+34, 1000)
	if got := inside.Receive(); len(got) != len(segment) {
		t.Errorf("a frame of %d bytes came out of the tunnel", len(got))
	}
}

func TestARefusedMTUDoesNotCloseThePort(t *testing.T) {
	s, in, out := wiredPair(t, "in_port=1,actions=3", "in_port=3,actions=2")
	s.AddPort("br0", "inner", 3, "type=internal")
	s.IP("link", "set", "inner", "up")
	inner, changes := s.Wire("inner"), func() string { return s.Run("cat", "/sys/class/net/inner/carrier_changes") }
	before := changes()
	s.Vsctl("set", "Interface", "inner", "mtu_request=65535", "ingress_policing_rate=1", "ingress_policing_burst=1")
	s.Daemon.Kill()
	s.Launch()
	in.Send(serialFrame(0, 0))
	inner.Expect(serialFrame(0, 0))
	inner.Send(harness.UDP{Payload: make([]byte, 1000)}.Frame(), serialFrame(0, 1))
	out.Expect(serialFrame(0, 1)) // the policer holds all the same
	if after := changes(); after != before || !strings.Contains(s.Get("Interface", "inner", "status:refused"), "65535") {
		t.Errorf("the link had changed %s times, and now %s; the status is %s", before, after, s.Get("Interface", "inner", "status"))
	}
}

func TestTheForwarderIgnoresGOMEMLIMIT(t *testing.T) {
	t.Parallel()
	s := &harness.Switch{Host: harness.NewHost(t)}
	s.Env = append(s.Env, "GOMEMLIMIT=8MiB")
	s.Launch()
	s.Set("dpdk-extra=--no-pci")
	s.AddBridge("br0")
	in, out := s.AddTap("br0", "p1", 1), s.AddWire("br0", "p2", 2)
	s.AddFlows("br0", "actions=2")
	add := []string{}
	for n := range 50 { // which leaves garbage
		name := fmt.Sprint("d", n)
		add = append(add, "--", "add-port", "br0", name, "--", "set", "Interface", name, "type=dummy")
	}
	s.Vsctl(add...)
	in.Send(serialFrame(0, 0))
	out.Expect(serialFrame(0, 0))
}

// expectMemifOnAFile checks the port "server", and joins a client to it after a crash.
func expectMemifOnAFile(t *testing.T, s *harness.Switch, clientDevargs string) {
	t.Helper()
	if listening := s.Run("ss", "-Hlnx"); strings.Contains(listening, "@") {
		t.Fatalf("an abstract socket is open to every user:\n%s", listening)
	}
	expectClosed(t, s.Path("memif.sock"))
	killForwarder(s) // which leaves the file behind
	s.Daemon.WaitForLog("starting another")
	s.AddDPDK("br0", "client", 2, clientDevargs)
	s.WaitFor("Interface", "server", "link_state", "up")
}

func TestAMemifOfDPDKExtraListensOnAFile(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "dpdk-extra=--no-pci --vdev net_memif0,role=server,id=3 --vdev=net_memif1,role=client,id=3")
	s.AddBridge("br0")
	s.AddDPDK("br0", "server", 1, "net_memif0")
	expectMemifOnAFile(t, s, "net_memif1")
}

func TestAMemifPortListensOnAFile(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	s.AddDPDK("br0", "server", 1, "net_memif0,role=server")
	expectMemifOnAFile(t, s, "net_memif1,role=client")
	s.Vsctl("del-port", "client", "--", "del-port", "server")
	if _, err := os.Stat(s.Path("memif.sock")); err == nil {
		t.Error("the socket outlived its ports")
	}
}

// The driver maps and unmaps a peer's rings on a thread of its own, whatever the PMD is doing with them.
// The two meet only now and then, on a loaded machine.
func TestAMemifPeerMayComeAndGoDuringPolls(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0", "fail_mode=secure")
	s.AddDPDK("br0", "server", 1, "net_memif0,role=server")
	// With traffic, a PMD that shares its core is stopped at any point. With many queues, that is often in the driver.
	s.AddDPDK("br0", "source", 3, "net_null0")
	s.AddFlows("br0", "in_port=3,actions=1")
	s.Vsctl("set", "Interface", "server", "options:n_rxq=16")
	before := s.Pids()
	peer := harness.Start(t)
	peer.AddBridge("br0", "fail_mode=secure")
	for range 20 {
		peer.AddDPDK("br0", "client", 1, "net_memif0,role=client,socket="+s.Path("memif.sock"), "options:n_rxq=16")
		s.WaitFor("Interface", "server", "link_state", "up")
		peer.Vsctl("del-port", "client")
		s.WaitFor("Interface", "server", "link_state", "down")
	}
	if now := s.Pids(); !slices.Equal(now, before) {
		t.Errorf("the processes %v have become %v", before, now)
	}
}
