package ci

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

func TestGuestsLearnTheTunnelsMTU(t *testing.T) {
	for family, u := range underlays {
		for _, underlay := range []string{"kernel", "bridged"} {
			t.Run(family+"/"+underlay, func(t *testing.T) {
				t.Parallel()
				p := newLinuxPeer(t, family, underlay == "bridged")
				serveGreeting(p.linux, "linux", 80)
				p.guest.IP("link", "set", "eth0", "mtu", "1500")
				p.guest.Ping("10.0.0.2")

				// The first is a large segment, and the second a plain packet.
				p.linux.IP("route", "add", "10.0.0.1", "dev", "vx0", "advmss", "1460")
				expectGreeting(p.guest, "10.0.0.2:80", 1<<20, "linux 10.0.0.1")
				expectText(t, p.guest.IP("route", "get", "10.0.0.2"), fmt.Sprint("mtu ", u.mtu))
				harness.Eventually(t, "the guest to learn the path's MTU", func() bool {
					_, _ = p.guest.Try("ping", "-nc1", "-W0.1", "-s1452", "fd01::2") // no echo is expected
					return strings.Contains(p.guest.IP("route", "get", "fd01::2"), fmt.Sprint("mtu ", u.mtu))
				})
			})
		}
	}
}

// eachUnderlay runs a test on wiredTunnel, and on wiredKernelTunnel.
func eachUnderlay(t *testing.T, options []string, test func(t *testing.T, s *harness.Switch, inside, outside *harness.Wire)) {
	t.Run("bridged", func(t *testing.T) {
		s, inside, outside := wiredTunnel(t, options...)
		s.Appctl("tnl/neigh/set", "br-phy", "192.0.2.2", stationMAC(9))
		test(t, s, inside, outside)
	})
	t.Run("kernel", func(t *testing.T) {
		t.Parallel()
		s, inside, outside := wiredKernelTunnel(t, options...)
		test(t, s, inside, outside)
	})
}

// fragmentsOf cuts a datagram of either family, whose headers have no options, into pieces of 512 bytes.
func fragmentsOf(frame []byte) (fragments [][]byte) {
	const size = 512
	be, ipv6 := binary.BigEndian, frame[packet.EthernetLen]>>4 == 6
	headersLen := packet.EthernetLen + map[bool]int{false: packet.IPv4Len, true: packet.IPv6Len}[ipv6]
	for piece := range slices.Chunk(frame[headersLen:], size) {
		offset, more := uint16(len(fragments)*size), uint16(0)
		if int(offset)+len(piece) < len(frame)-headersLen {
			more = 1
		}
		f := slices.Clone(frame[:headersLen])
		if ipv6 {
			f = be.AppendUint32(be.AppendUint16(append(f, f[20], 0), offset|more), uint32(len(frame)))
			f[20] = packet.ProtoFragment
			be.PutUint16(f[18:], uint16(8+len(piece)))
			fragments = append(fragments, append(f, piece...))
			continue
		}
		be.PutUint16(f[16:], uint16(packet.IPv4Len+len(piece)))
		be.PutUint16(f[18:], uint16(len(frame)))
		be.PutUint16(f[20:], more<<13|offset/8)
		fragments = append(fragments, withTOS(append(f, piece...), f[15]))
	}
	return fragments
}

func TestOuterFragmentsAreReassembled(t *testing.T) {
	eachUnderlay(t, []string{"options:remote_ip=flow"}, func(t *testing.T, s *harness.Switch, inside, outside *harness.Wire) {
		const ect0, ce = 2, 3
		inner := withTOS(harness.UDP{Payload: patterned(1400)}.Frame(), ect0)
		fragments := fragmentsOf(withTOS(vxlanFrame(0, 4789, inner), ect0))
		outside.Send(fragments[2], fragments[0], fragments[1])
		inside.Expect(inner)
		outside.Send(fragments[0], withTOS(fragments[1], ce), fragments[2])
		inside.Expect(withTOS(inner, ce))

		device := "phy"
		if strings.Contains(s.Vsctl("list-br"), "br-phy") {
			device = "br-phy"
		}
		s.AddAddress(device, "fd00::1/64")
		over6 := harness.UDP{DstMAC: underlayMAC, Src: "fd00::2", Dst: "fd00::1", DstPort: 4789, Payload: append([]byte{0: 8, 7: 0}, inner...)}
		harness.Eventually(t, "fragments of IPv6 to be joined", func() bool {
			outside.Send(fragmentsOf(over6.Frame())...)
			got, _ := inside.TryReceive(harness.Patience / 400)
			return slices.Equal(got, inner)
		})

		// The host's own datagrams reach it, though they are longer than its MTU.
		var conn net.PacketConn
		s.Do(func() (err error) { conn, err = net.ListenPacket("udp", ":53"); return err })
		defer conn.Close()
		payload, room := patterned(4000), make([]byte, 5000)
		for _, own := range []harness.UDP{{Src: "192.0.2.2", Dst: "192.0.2.1"}, {Src: "fd00::2", Dst: "fd00::1"}} {
			own.DstMAC, own.DstPort, own.Payload = underlayMAC, 53, payload
			outside.Send(fragmentsOf(own.Frame())...)
			_ = conn.SetReadDeadline(time.Now().Add(harness.Patience)) // or else the read fails too
			if n, _, err := conn.ReadFrom(room); !slices.Equal(room[:n], payload) {
				t.Errorf("the host got %d bytes from %s: %v", n, own.Src, err)
			}
		}
	})
}

func TestOversizePacketsAreAnsweredOrFragmented(t *testing.T) {
	options := []string{"options:remote_ip=192.0.2.2", "options:in_key=3", "options:out_key=4"}
	eachUnderlay(t, options, func(t *testing.T, s *harness.Switch, inside, outside *harness.Wire) {
		// This port would receive what the first sends.
		s.AddPort("br0", "t1", 11, "type=vxlan", "options:remote_ip=192.0.2.2", "options:key=4")
		s.Ofctl("del-flows", "br0", "in_port=10")
		s.AddFlows("br0", "in_port=10,tun_id=3,actions=output:1")
		large := harness.UDP{Payload: patterned(1472)}.Frame()
		const flood = 200
		began := time.Now()
		inside.Send(large)
		answer := inside.Receive()
		if icmp := answer[34:]; !slices.Equal(answer[:6], large[6:12]) || fmt.Sprintf("%x %x", icmp[:2], icmp[4:8]) != "0304 000005aa" || !slices.Equal(icmp[8:], large[14:][:548]) {
			t.Errorf("the answer is %x", answer)
		}
		inside.Send(slices.Repeat([][]byte{large}, flood-1)...)
		harness.Eventually(t, "all to be counted", func() bool { return snapshotOf(s).Drops["over_mtu"] == flood })
		if answers, _ := s.Counters("br0", 10); answers.Packets > 2+int(time.Since(began)/(100*time.Millisecond)) {
			t.Errorf("%d answers in %v", answers.Packets, time.Since(began))
		}

		s.Vsctl("set", "Interface", "t0", "options:df_default=false")
		inside.Send(large)
		first, second := nextTunnelled(outside), nextTunnelled(outside)
		if len(first) != 1514 || first[20] != 0x20 || !slices.Equal(slices.Concat(first[vxlanOverhead:], second[34:]), large) {
			t.Errorf("the fragments are %x and %x", first, second)
		}
	})
}

func TestTheKernelPassesOnWhatARouterSaysOfThePath(t *testing.T) {
	t.Parallel()
	_, inside, outside := wiredKernelTunnel(t, "options:remote_ip=192.0.2.2")
	inner := harness.UDP{Payload: patterned(1400)}.Frame()
	inside.Send(inner)
	message := append([]byte{3, 4, 0, 0, 0, 0, 1300 >> 8, 1300 & 0xff}, nextTunnelled(outside)[packet.EthernetLen:][:100]...)
	(*packet.Checksum)(message[2:]).Set(packet.Sum(0).AddBytes(message))
	router := packet.IPHeaders{
		DstMAC: [6]byte(harness.MAC(underlayMAC)), Src: netip.MustParseAddr("192.0.2.2"), Dst: netip.MustParseAddr("192.0.2.1"), Proto: packet.ProtoICMP, TTL: 64,
	}
	outside.Send(router.Frame(message))
	harness.Eventually(t, "the guest to be told", func() bool {
		inside.Send(inner)
		answer, err := inside.TryReceive(100 * time.Millisecond)
		return err == nil && binary.BigEndian.Uint16(answer[40:]) == 1300-vxlanOverhead
	})
}

// A frame that only looks like a tunnel's must not make the switch send into that tunnel's network.
func TestOnlyOurOwnOuterPacketsAreAnswered(t *testing.T) {
	s, inside, _ := wiredTunnel(t, "options:remote_ip=192.0.2.2")
	s.Veth("p2", s.Host, "p2-w")
	s.IP("link", "set", "p2-w", "mtu", "2000")
	s.AddPort("br-phy", "p2", 2, "mtu_request=2000")
	s.AddFlows("br-phy", "priority=9,in_port=2,actions=output:1")
	payload := append([]byte{0: 8, 7: 0}, harness.UDP{Payload: patterned(1472)}.Frame()...)
	s.Wire("p2-w").Send(harness.UDP{SrcMAC: underlayMAC, Src: "192.0.2.1", Dst: "192.0.2.2", DstPort: 4789, Payload: payload}.Frame())
	harness.Eventually(t, "the drop", func() bool { return snapshotOf(s).Drops["over_mtu"] == 1 })
	inside.ExpectNothing()
}
