package sampling

import (
	"encoding/binary"
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

type taken struct {
	datapath.SampleMessage
	frame []byte
}

// waiting is a Source.
type waiting []taken

func (w *waiting) Read(_ uint32, visit func(*datapath.SampleMessage, []byte)) uint64 {
	for i := range *w {
		visit(&(*w)[i].SampleMessage, (*w)[i].frame)
	}
	*w = nil
	return 0
}

// ipfixReader reads messages as RFC 7011 describes them, and adds up packets by domain.
type ipfixReader struct {
	t         *testing.T
	templates map[[2]uint32][][2]uint16 // elements and lengths, by domain and ID
	records   map[uint32]uint32
	packets   map[uint32]uint64
}

func (r *ipfixReader) message(b []byte) {
	u16 := func(b []byte) int { return int(binary.BigEndian.Uint16(b)) }
	domain := binary.BigEndian.Uint32(b[12:])
	if u16(b) != 10 || u16(b[2:]) != len(b) || len(b) > maxDatagram || binary.BigEndian.Uint32(b[8:]) != r.records[domain] {
		r.t.Fatalf("a message of %d bytes, after %d records, begins %x", len(b), r.records[domain], b[:16])
	}
	for b = b[16:]; len(b) > 0; b = b[u16(b[2:]):] {
		for set := b[4:u16(b[2:])]; len(set) > 0; {
			if u16(b) == 2 {
				id, count := [2]uint32{domain, uint32(u16(set))}, u16(set[2:])
				for set, r.templates[id] = set[4:], nil; count > 0; count-- {
					r.templates[id] = append(r.templates[id], [2]uint16{uint16(u16(set)), uint16(u16(set[2:]))})
					set = set[4+4*int(set[0]>>7):]
				}
				continue
			}
			template := r.templates[[2]uint32{domain, uint32(u16(b))}]
			if r.records[domain]++; template == nil {
				r.t.Fatalf("set %d comes before its template", u16(b))
			}
			for _, field := range template {
				length := int(field[1])
				if length == 0xffff {
					length = 1 + int(set[0])
				}
				if field[0] == 2 {
					r.packets[domain] += binary.BigEndian.Uint64(set)
				}
				set = set[length:]
			}
		}
	}
}

// randomSample has headers that are often sound, and may be cut anywhere.
func randomSample(rng *rand.Rand) (s taken) {
	pick := func(choices ...string) string { return choices[rng.IntN(len(choices))] }
	proto := pick("\x01", "\x06", "\x11", "\x3a", "\x84", "\x2f")
	frame := []byte("destinsource" + pick("", "\x81\x00\x20\x05", "\x88\xa8\x00\x01\x81\x00\x00\x02") + pick(
		"\x08\x00\x45\x00\x00\x40\x00\x00"+pick("\x00\x00", "\x00\x09")+"\x40"+proto, "\x86\xdd\x60\x00\x00\x00\x00\x20"+proto, "\x08\x06"))
	frame = append(frame, "\x50\x50\x50\x50\x50\x50\x50\x50\x50\x50"...)
	for len(frame) < 120 {
		frame = append(frame, 0x50+byte(rng.IntN(50)/49))
	}
	s.frame = frame[:min(len(frame), 14+rng.IntN(300))]
	s.Length, s.WireFrames = 120, 1+rng.Uint32N(3)
	s.WireBytes, s.Chance, s.Bridge, s.Domain = 120*s.WireFrames, datapath.Certain/5, xlate.StableID("br0"), rng.Uint32N(4)
	s.InTunnel = datapath.SampleTunnel{Type: flow.TunnelType(rng.IntN(4)), Dst: netip.MustParseAddr(pick("::1", "10.0.0.1")).As16()}
	return s
}

func TestEverySampleIsInARecordThatItsTemplateDescribes(t *testing.T) {
	collector, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer collector.Close()
	for seed := range uint64(60) {
		rng, source := rand.New(rand.NewPCG(seed, 0)), new(waiting)
		e, want := New(source), map[uint32]uint64{}
		e.Configure("br0", Config{Sets: map[uint32]*IPFIX{0: {
			Targets: []netip.AddrPort{collector.LocalAddr().(*net.UDPAddr).AddrPort()}, CacheTimeout: time.Hour, CacheFlows: int(seed % 3 * 20),
			TemplateGap: time.Hour, StatisticsGap: time.Hour, Tunnels: true, VirtualID: string(make([]byte, seed%2*MaxVirtualID)),
		}}})
		for range 60 {
			s := randomSample(rng)
			*source, want[s.Domain] = append(*source, s), want[s.Domain]+5*uint64(s.WireFrames)
		}
		e.Configure("br0", Config{})
		r := ipfixReader{t, map[[2]uint32][][2]uint16{}, map[uint32]uint32{}, map[uint32]uint64{}}
		for domain, packets := range want {
			for room := make([]byte, 2000); r.packets[domain] != packets; {
				_ = collector.SetReadDeadline(time.Now().Add(10 * time.Second)) // a failure ends the read too
				n, err := collector.Read(room)
				if err != nil {
					t.Fatalf("seed %d: got %v packets, want %v", seed, r.packets, want)
				}
				r.message(room[:n])
			}
		}
	}
}

func TestParseTarget(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.1": "192.0.2.1:4739", "192.0.2.1:99\r\n": "192.0.2.1:99", "2001:db8::1": "[2001:db8::1]:4739", "[2001:db8::1]": "[2001:db8::1]:4739",
		"[2001:db8::1]:99": "[2001:db8::1]:99", "collector:99": "", "192.0.2.1:0": "", "0.0.0.0": "", "": "",
	} {
		if got, err := ParseTarget(text, IPFIXPort); (err != nil) != (want == "") || err == nil && got.String() != want {
			t.Errorf("%q gave %v and %v, want %q", text, got, err, want)
		}
	}
}
