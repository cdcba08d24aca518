package pktgen

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

func TestFramesAreValidAndEachFlowIsDistinct(t *testing.T) {
	traffic := DefaultTraffic()
	traffic.Flows, traffic.Sizes = 5000, IMIX
	for i, frame := range traffic.Frames(2 * traffic.Flows) {
		decoded := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.NoCopy)
		ip, _ := decoded.NetworkLayer().(*layers.IPv4)
		udp, _ := decoded.TransportLayer().(*layers.UDP)
		if ip == nil || udp == nil || !packet.Sum(0).AddBytes(ip.Contents).Valid() || len(udp.Payload)+42+crcLen != IMIX[i%len(IMIX)] {
			t.Fatalf("frame %d is %v", i, decoded)
		}
		src, dst := netip.AddrFrom4([4]byte(ip.SrcIP)), netip.AddrFrom4([4]byte(ip.DstIP))
		if src != Source(i%traffic.Flows) || !traffic.complete().Destinations.Contains(dst) {
			t.Fatalf("frame %d goes from %v to %v", i, src, dst)
		}
	}
}

func TestScatteredSourcesFillTheirPrefix(t *testing.T) {
	traffic := DefaultTraffic()
	if err := traffic.Flags().Parse([]string{"--src=172.16.5.9/22", "--flows=1024"}); err != nil {
		t.Fatal(err)
	}
	seen, before := map[netip.Addr]bool{}, netip.Addr{}
	for i, frame := range traffic.Frames(traffic.Flows) {
		ip := (*packet.IPv4)(frame[packet.EthernetLen:])
		src := netip.AddrFrom4(*ip.Src())
		if seen[src] || src == before.Next() || !traffic.Sources.Contains(src) || !packet.Sum(0).AddBytes(ip[:]).Valid() {
			t.Fatalf("frame %d comes from %v, after %v: %x", i, src, before, frame)
		}
		seen[src], before = true, src
	}
}

// rewritten has another library work out a frame's lengths and checksums anew.
func rewritten(t *testing.T, frame []byte) (again []byte, kinds string, ends [2]string) {
	var stack []gopacket.SerializableLayer
	var network gopacket.NetworkLayer
	var omitted []int
	at := 0
	for _, layer := range gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default).Layers() {
		switch l := layer.(type) {
		case gopacket.NetworkLayer:
			network = l
		case gopacket.TransportLayer:
			_ = l.(interface {
				SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
			}).SetNetworkLayerForChecksum(network)
			ends = [2]string{fmt.Sprint(network.NetworkFlow().Src(), l.TransportFlow().Src()), fmt.Sprint(network.NetworkFlow().Dst(), l.TransportFlow().Dst())}
			if l.LayerType() == layers.LayerTypeUDP && network.LayerType() == layers.LayerTypeIPv4 {
				omitted = append(omitted, at+6)
			}
		}
		stack, kinds, at = append(stack, layer.(gopacket.SerializableLayer)), kinds+layer.LayerType().String()+" ", at+len(layer.LayerContents())
	}
	out := gopacket.NewSerializeBuffer()
	if err := gopacket.SerializeLayers(out, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, stack...); err != nil {
		t.Fatal(err)
	}
	for _, at := range omitted {
		clear(out.Bytes()[at : at+2])
	}
	return out.Bytes(), kinds, ends
}

func TestEveryKindOfFrameAgreesWithAnotherLibrary(t *testing.T) {
	for keys, want := range map[string]string{
		"flows: 9":                          "Ethernet IPv4 UDP",
		"tcp: true, dst_port: 8080":         "Ethernet IPv4 TCP",
		"ipv6: true, vlan: 5":               "Ethernet Dot1Q IPv6 UDP",
		"tcp: true, dst: '2001:db8::7/112'": "Ethernet IPv6 TCP",
		"vxlan: 7, vlan: 5, ipv6: true":     "Ethernet Dot1Q IPv4 UDP VXLAN Ethernet IPv6 UDP",
		"vxlan: 7, vxlan-src: '2001:db8::1', vxlan-dst: '2001:db8::2', tcp: true": "Ethernet IPv6 UDP VXLAN Ethernet IPv4 TCP",
	} {
		streams, err := parseStreams([]byte("- {"+keys+"}"), DefaultTraffic())
		if err != nil {
			t.Fatal(err)
		}
		for extra := range 4 {
			var ends [2][2]string
			for i, stream := range BothWays(streams) {
				stream = stream.complete()
				frame := bytes.Repeat([]byte{0xa5}, stream.leastSize()-crcLen+extra)
				stream.composer().write(frame, 3, mark{7, 1, 0x01020304, 0x05060708090a})
				again, kinds, e := rewritten(t, frame)
				if ends[i] = e; !bytes.Equal(frame, again) || kinds != want+" Payload " || stampOf(frame).age(0x05060708090a+9) != 9 || stream.check() != nil {
					t.Fatalf("%s: got %s\n%x, want\n%x", keys, kinds, frame, again)
				}
			}
			if ends[0][0] != ends[1][1] || ends[0][1] != ends[1][0] {
				t.Errorf("%s: %v does not answer %v", keys, ends[1], ends[0])
			}
		}
	}
}

func TestPlainFramesAreThoseOfTheGeneralWay(t *testing.T) {
	traffic := DefaultTraffic()
	traffic.Flows, traffic.Sizes, traffic.Sources = 1000, IMIX, netip.MustParsePrefix("10.0.0.0/8")
	c := traffic.complete().composer()
	for flow, want := range traffic.Frames(traffic.Flows) {
		got := make([]byte, len(want))
		if c.writePlain(got, uint32(flow)); !c.plain || !bytes.Equal(got, want) {
			t.Fatalf("flow %d is %x, want %x", flow, got, want)
		}
	}
}

func TestSkewFollowsItsLaw(t *testing.T) {
	for skew, want := range map[float64]float64{0.5: 0.074, 1: 0.347, 2: 0.91} { // the share of the first 10 of 1,000 flows
		draws := Traffic{Flows: 1000, Skew: skew}.draws()
		top := len(slices.DeleteFunc(slices.Clone(draws), func(flow uint32) bool { return flow >= 10 }))
		if got := float64(top) / float64(len(draws)); math.Abs(got-want) > 0.01 || slices.Max(draws) >= 1000 {
			t.Errorf("with skew %v the top flows have %v of the frames, want %v", skew, got, want)
		}
	}
}

func stamped(m mark, flow uint32) []byte {
	frame := make([]byte, 96)
	stampOf(frame).set(m, flow)
	return frame
}

func TestTallyTellsFlowsApart(t *testing.T) {
	far := new(port)
	counts := &tally{trial: 7, streams: make([]figures, 1), lanes: []*lane{{ledger: ledger{seen: make([]uint64, 4)}, flows: 1 << 20, arrives: far}}}
	counts.lanes[0].sent.Store(math.MaxUint32 - 63)
	counts.lanes[0].issue(100)
	foreign := 0
	for _, f := range []struct {
		trial        uint16
		flow, serial uint32
		at           *port
	}{
		{7, 0, math.MaxUint32, far}, {7, 0, 5, far}, {7, 1, 3, far}, // another flow may pass
		{7, 0, 4, far}, {7, 1, 3, far}, // late, and twice
		{7, 1 << 16, 1, far}, {7, 1 << 20, 9, far}, {6, 0, 2, far},
		{7, 2, 1 << 31, far}, {7, 2, 6, new(port)},
	} {
		if !counts.count(stamped(mark{trial: f.trial, serial: f.serial}, f.flow), f.at, 1) {
			foreign++
		}
	}
	want := Counts{Received: 6, ReceivedBytes: 600, NewReceived: 1, Reordered: 1, Duplicates: 1, Late: 1, Misdirected: 1}
	if got := counts.streams[0].Counts; got != want || foreign != 1 || counts.count(make([]byte, 14), far, 1) {
		t.Errorf("got %+v, and %d foreign", got, foreign)
	}
}

func TestLedgerAgreesWithASet(t *testing.T) {
	for seed := range uint64(50) {
		rng := rand.New(rand.NewPCG(seed, 0))
		l, seen := ledger{seen: make([]uint64, 8), shared: seed%2 == 0}, map[uint32]bool{}
		l.sent.Store(math.MaxUint32 - 64*10 + 1)
		for sent := uint32(0); sent < 3000; {
			count := 1 + rng.Uint32N(64)
			end := l.issue(count) + count
			for sent += count; rng.IntN(30) > 0; {
				back := 1 + rng.Uint32N(min(sent, 600))
				if serial := end - back; l.remembers(serial) != (back <= 384) || l.remembers(serial) && l.first(serial) == seen[serial] {
					t.Fatalf("seed %d: the frame %d back, seen: %v", seed, back, seen[serial])
				} else if l.remembers(serial) {
					seen[serial] = true
				}
			}
		}
	}
}

func TestQuantilesAgreeWithSorting(t *testing.T) {
	for seed := range uint64(50) {
		rng, values := rand.New(rand.NewPCG(seed, 0)), make([]uint64, 1000)
		var h histogram
		for i := range values {
			values[i] = rng.Uint64() >> (1 + rng.IntN(63))
			h.add(values[i])
		}
		slices.Sort(values)
		for _, rank := range []int{1, 125, 500, 1000} {
			if got, want := h.quantile(float64(rank)/1000), values[rank-1]; got < want || got-want > want/64 {
				t.Fatalf("seed %d: value %d is %d, want %d", seed, rank, got, want)
			}
		}
	}
}

func TestRatesAndStreamsAreReadOrRefused(t *testing.T) {
	g := &Generator{Options: Options{LineRate: 10e9, Streams: []Traffic{{Share: 3, Sizes: []int{64}}, {Share: 1, Sizes: []int{100, 220}}}}}
	for text, want := range map[string]float64{"1.5M": 1.5e6, "200 kpps": 2e5, "864Mbps": 1e6, "8.64%": 1e6, "fast": 0, "1m": 0, "-1": 0} {
		var rate Rate
		err := rate.UnmarshalText([]byte(text))
		if got, _ := g.Frames(rate, 0); math.Abs(got-want) > 1e-6 || (err != nil) != (want == 0) {
			t.Errorf("%s is %v frames a second (%v), want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"- {name: a}\n- {vlna: true}": `line 2: "vlna" is not a key of a stream; the nearest is "vlan"`,
		"- {vlan: }":                  "line 1: vlan needs a value",
		"- {size: [64, 20]}":          `size cannot be "64,20"`,
		"- {name: a}\n- {name: a}":    `two streams are named "a"`,
		"- {vlan: 1, vlan: 2}":        "already defined",
		"name: a":                     "write a list",
	} {
		if _, err := parseStreams([]byte(text), DefaultTraffic()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzStreams(f *testing.F) {
	f.Add("\ufeff- {name: a, size: imix, vxlan: 5, dst: '::1', share: 2}\r\n")
	f.Fuzz(func(_ *testing.T, text string) {
		streams, _ := parseStreams([]byte(text), DefaultTraffic())
		for _, stream := range streams {
			if stream.Skew = 0; stream.complete().check() == nil {
				stream.Frames(2)
			}
		}
	})
}

func FuzzNeighborMessages(f *testing.F) {
	for _, address := range []string{"192.0.2.1", "2001:db8::1"} {
		f.Add((&station{End: End{Gateway: netip.MustParseAddr(address)}}).question(5))
	}
	s := &station{claims: []func(netip.Addr) bool{netip.Addr.IsValid}}
	f.Fuzz(func(_ *testing.T, frame []byte) {
		if m, ok := parseMessage(frame); ok {
			s.hear(m)
		}
	})
}
