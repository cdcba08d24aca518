package ci

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// onBothWorkers runs a test on a bridge whose ports 1 and 2 are polled by a
// PMD, on one whose ports belong to the kernel-port worker, and on a mixed one.
func onBothWorkers(t *testing.T, test func(t *testing.T, s *harness.Switch, in, out *harness.Wire)) {
	t.Parallel()
	tap, veth := (*harness.Switch).AddTap, (*harness.Switch).AddWire
	for name, add := range map[string][2]func(*harness.Switch, string, string, int, ...string) *harness.Wire{
		"net_tap": {tap, tap}, "veth": {veth, veth}, "mixed": {tap, veth},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := harness.Start(t)
			s.AddBridge("br0")
			test(t, s, add[0](s, "br0", "p1", 1), add[1](s, "br0", "p2", 2))
		})
	}
}

// serialFrame is the nth frame of a flow, which its destination port tells.
func serialFrame(flow, n int) []byte {
	return harness.UDP{DstPort: 1 + flow, Payload: binary.BigEndian.AppendUint32(nil, uint32(n))}.Frame()
}

func TestHostsPingAcrossEveryKindOfPort(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0", "fail_mode=standalone")
	s.AddAddress("br0", "10.0.0.9/24")
	first := s.AddHost("br0", "veth", 1, "10.0.0.1/24")
	s.AddDPDK("br0", "dev2", 2, "net_tap0,iface=dev2")
	s.AddPort("br0", "dev3", 3, "type=internal")
	s.AddPort("br0", "dev4", 4, "type=tap")
	for n := 2; n <= 4; n++ {
		host, device := harness.NewHost(t), fmt.Sprint("dev", n)
		s.IP("link", "set", device, "netns", host.Name)
		host.AddAddress(device, fmt.Sprintf("10.0.0.%d/24", n))
		host.Ping("10.0.0.9")
		first.Ping(fmt.Sprint("10.0.0.", n))
	}
}

func TestCountersAreExact(t *testing.T) {
	onBothWorkers(t, func(t *testing.T, s *harness.Switch, in, out *harness.Wire) {
		s.AddFlows("br0", "in_port=1,actions=goto_table:1", "table=1,udp,tp_dst=1,actions=drop", "table=1,udp,tp_dst=2,actions=output:2")
		for n := range 50 {
			in.Send(serialFrame(0, n), serialFrame(0, n), serialFrame(1, n))
			out.Expect(serialFrame(1, n))
		}
		harness.Eventually(t, "the port counters", func() bool {
			rx, _ := s.Counters("br0", 1)
			_, tx := s.Counters("br0", 2)
			return rx == harness.PortCounters{Packets: 150, Bytes: 9000} && tx == harness.PortCounters{Packets: 50, Bytes: 3000}
		})
		dump := s.Ofctl("dump-flows", "br0")
		for _, want := range []string{
			"n_packets=150, n_bytes=9000, in_port=1", "n_packets=100, n_bytes=6000, udp,tp_dst=1", "n_packets=50, n_bytes=3000, udp,tp_dst=2",
		} {
			if !strings.Contains(dump, want) {
				t.Errorf("no flow with %s in:\n%s", want, dump)
			}
		}
		if got := s.Ofctl("dump-aggregate", "br0"); !strings.Contains(got, "packet_count=300 byte_count=18000 flow_count=3") {
			t.Error(got)
		}
	})
}

func TestColdStartLosesAndReordersNothing(t *testing.T) {
	const flows, rounds = 250, 8
	onBothWorkers(t, func(t *testing.T, s *harness.Switch, in, out *harness.Wire) {
		var rules []string
		var frames [][]byte
		for flow := range flows { // a megaflow each, whose later frames arrive while the first is parked
			rules = append(rules, fmt.Sprintf("udp,tp_dst=%d,actions=output:2", 1+flow))
		}
		for i := range flows * rounds {
			frames = append(frames, serialFrame(i/(10*rounds)*10+i%10, i/10%rounds))
		}
		s.AddFlows("br0", rules...)
		in.Send(frames...)
		var next [flows]int
		for range frames {
			frame := out.Receive()
			flow := int(binary.BigEndian.Uint16(frame[36:])) - 1
			if want := serialFrame(flow, next[flow]); !bytes.Equal(frame, want) {
				t.Fatalf("flow %d\n got %x\nwant %x", flow, frame, want)
			}
			next[flow]++
		}
		out.ExpectNothing()
	})
}

// malformedFrames returns every truncation of some valid frames, and copies with damaged headers.
func malformedFrames() [][]byte {
	ethernet := func(etherType layers.EthernetType) *layers.Ethernet {
		return &layers.Ethernet{SrcMAC: harness.MAC("02:00:00:00:00:01"), DstMAC: harness.MAC("02:00:00:00:00:02"), EthernetType: etherType}
	}
	udp6 := harness.UDP{Src: "fd00::1", Dst: "fd00::2"}.Frame()
	extended := slices.Concat(udp6[:54], []byte{44, 0, 1, 4, 0, 0, 0, 0, 17, 0, 0, 1, 0, 0, 0, 9}, udp6[54:]) // hop-by-hop, fragment
	extended[19], extended[20] = extended[19]+16, 0
	rng := rand.New(rand.NewPCG(1, 2))
	var frames [][]byte
	for _, valid := range [][]byte{
		harness.UDP{}.Frame(), udp6, extended,
		harness.Frame(ethernet(layers.EthernetTypeIPv4),
			&layers.IPv4{Version: 4, TTL: 9, Protocol: layers.IPProtocolTCP, SrcIP: []byte{10, 0, 0, 1}, DstIP: []byte{10, 0, 0, 2}}, &layers.TCP{SYN: true}),
		harness.Frame(ethernet(layers.EthernetTypeARP), gopacket.Payload{0, 1, 8, 0, 6, 4, 0, 1}),
		harness.Frame(ethernet(layers.EthernetTypeMPLSUnicast), gopacket.Payload{0, 1, 0, 9}),
		harness.Tagged(harness.Tagged(harness.UDP{}.Frame(), 0x8100, 1), 0x88a8, 2),
	} {
		for length := 14; length < len(valid); length++ {
			damaged := slices.Clone(valid)
			for range 1 + rng.IntN(3) {
				damaged[14+rng.IntN(len(valid)-14)] = byte(rng.Uint32())
			}
			frames = append(frames, valid[:length], damaged)
		}
	}
	return frames
}

func TestMalformedFramesDisturbNoOthers(t *testing.T) {
	onBothWorkers(t, func(t *testing.T, s *harness.Switch, in, out *harness.Wire) {
		s.AddPort("br0", "sink", 3, "type=dummy")
		s.AddFlows("br0",
			"priority=9,udp,dl_src=02:00:00:00:00:77,tp_dst=7,actions=dec_ttl,output:2",
			"priority=5,udp,actions=set_field:1.2.3.4->ip_src,set_field:9->udp_dst,dec_ttl,output:3",
			"priority=5,tcp,actions=set_field:1.2.3.4->ip_dst,set_field:9->tcp_src,output:3",
			"priority=5,udp6,actions=set_field:fd00::9->ipv6_dst,set_field:9->udp_src,dec_ttl,output:3",
			"priority=5,arp,actions=set_field:1.2.3.4->arp_tpa,output:3",
			"priority=5,mpls,actions=dec_mpls_ttl,pop_mpls:0x800,output:3",
			"priority=3,vlan_tci=0x1000/0x1000,actions=pop_vlan,output:3",
			"priority=1,actions=push_vlan:0x8100,output:3")
		good := harness.UDP{SrcMAC: "02:00:00:00:00:77", DstPort: 7}
		routed := good
		routed.TTL = 63
		for batch := range slices.Chunk(malformedFrames(), 16) {
			for _, frame := range batch {
				in.Send(frame, good.Frame())
			}
			out.Expect(slices.Repeat([][]byte{routed.Frame()}, len(batch))...)
		}
		out.ExpectNothing()
		if trouble := regexp.MustCompile(`.*\|(ERR|EMER)\|.*`).FindString(s.Daemon.Log()); trouble != "" {
			t.Error(trouble)
		}
	})
}

func TestPortsComeAndGoWhileOthersForward(t *testing.T) {
	onBothWorkers(t, func(t *testing.T, s *harness.Switch, in, out *harness.Wire) {
		s.AddFlows("br0", "in_port=1,actions=output:2")
		s.Veth("extra2", s.Host, "extra2-w")
		churned := make(chan error, 1)
		go func() {
			var err error
			for round := 0; round < 5 && err == nil; round++ {
				_, err = s.TryVsctl("add-port", "br0", "extra1", "--", "set", "Interface", "extra1", "type=dpdk", "options:dpdk-devargs=net_null0,no-rx=1",
					"--", "add-port", "br0", "extra2", "--", "add-port", "br0", "extra3", "--", "set", "Interface", "extra3", "type=internal")
				if err == nil {
					_, err = s.TryVsctl("del-port", "extra1", "--", "del-port", "extra2", "--", "del-port", "extra3")
				}
			}
			churned <- err
		}()
		for n := 0; len(churned) == 0; n += 2 {
			in.Send(serialFrame(0, n), serialFrame(0, n+1))
			out.Expect(serialFrame(0, n), serialFrame(0, n+1))
		}
		if err := <-churned; err != nil {
			t.Fatal(err)
		}
		if log := s.Daemon.Log(); strings.Count(log, "added interface") < 15 || strings.Contains(log, "cannot open") {
			t.Errorf("not every port opened:\n%s", log)
		}
	})
}
