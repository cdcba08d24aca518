package packet

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

// sample describes frames that gopacket, as the naive twin, builds whole or in pieces.
type sample struct {
	ipv6, udp, cwr bool
	tags, options  int
	labels         int
	tunnel         layers.IPProtocol // zero for none
	payload        []byte
}

func randomSample(rng *rand.Rand) sample {
	s := sample{
		ipv6: rng.IntN(2) == 0, udp: rng.IntN(3) == 0, cwr: rng.IntN(4) == 0, tags: rng.IntN(3), options: rng.IntN(3),
		tunnel:  []layers.IPProtocol{0, 0, layers.IPProtocolUDP, layers.IPProtocolGRE}[rng.IntN(4)],
		payload: make([]byte, 64+rng.IntN(9000)),
	}
	s.labels = max(rng.IntN(6)-3, 0)
	for i := range s.payload {
		s.payload[i] = byte(rng.Uint32())
	}
	return s
}

// frame returns the index'th wire frame, which carries payload[from:to], and the offset of its L4 header.
func (s sample) frame(t testing.TB, index, from, to int) (frame []byte, l4 int) {
	ipv4 := func(proto layers.IPProtocol) *layers.IPv4 {
		return &layers.IPv4{Version: 4, TTL: 9, Id: uint16(0xfffe + index), Protocol: proto, SrcIP: net.IP{10, 0, 0, 1}, DstIP: net.IP{10, 0, 0, 2}}
	}
	ethernet := func(next layers.EthernetType, tags int) (headers []gopacket.SerializableLayer) {
		for range tags {
			headers, next = slices.Insert(headers, 0, gopacket.SerializableLayer(&layers.Dot1Q{VLANIdentifier: 5, Type: next})), layers.EthernetTypeDot1Q
		}
		return slices.Insert(headers, 0, gopacket.SerializableLayer(&layers.Ethernet{SrcMAC: make([]byte, 6), DstMAC: make([]byte, 6), EthernetType: next}))
	}
	last := to == len(s.payload)
	var transport interface {
		gopacket.SerializableLayer
		SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
	} = &layers.TCP{
		Seq: 0xffffff00 + uint32(from), ACK: true, PSH: last, FIN: last, CWR: s.cwr && from == 0,
		Options: slices.Repeat([]layers.TCPOption{{OptionType: layers.TCPOptionKindNop}}, 4*s.options),
	}
	proto, l4Len := layers.IPProtocolTCP, TCPLen+4*s.options
	if s.udp {
		transport, proto, l4Len = &layers.UDP{SrcPort: 1, DstPort: 2}, layers.IPProtocolUDP, UDPLen
	}
	var ip interface {
		gopacket.SerializableLayer
		gopacket.NetworkLayer
	} = ipv4(proto)
	ethType := layers.EthernetTypeIPv4
	if s.ipv6 {
		ip, ethType = &layers.IPv6{Version: 6, NextHeader: proto, SrcIP: net.ParseIP("fd00::1"), DstIP: net.ParseIP("fd00::2")}, layers.EthernetTypeIPv6
	}
	_ = transport.SetNetworkLayerForChecksum(ip)
	stack := ethernet(ethType, s.tags)
	switch outer := ipv4(s.tunnel); s.tunnel {
	case layers.IPProtocolUDP:
		udp := &layers.UDP{SrcPort: 7, DstPort: 4789}
		_ = udp.SetNetworkLayerForChecksum(outer)
		stack = append(append(ethernet(layers.EthernetTypeIPv4, 0), outer, udp, &layers.VXLAN{VNI: 3}), stack...)
	case layers.IPProtocolGRE:
		stack = append(ethernet(layers.EthernetTypeIPv4, s.tags), outer, &layers.GRE{ChecksumPresent: true, Protocol: ethType})
	}
	out := gopacket.NewSerializeBuffer()
	stack = append(stack, ip, transport, gopacket.Payload(s.payload[from:to]))
	if err := gopacket.SerializeLayers(out, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, stack...); err != nil {
		t.Fatal(err)
	}
	b := NewBuffer(out.Bytes())
	for i := range s.labels {
		b.PushMPLS(EthMPLS, []uint32{0x7140, 0x8040}[i]) // the first is the bottom of the stack
	}
	return b.Bytes(), b.Len() - (to - from) - l4Len
}

func (s sample) checksumOffset() int {
	if s.udp {
		return 6
	}
	return 16
}

func cutAll(b *Buffer) (frames [][]byte, ok bool) {
	ok = b.Cut(func(n int) *Buffer { return NewBuffer(make([]byte, n)) }, func(out *Buffer) { frames = append(frames, out.Bytes()) }) == nil
	return frames, ok
}

func TestCutAgreesWithFramesBuiltOneByOne(t *testing.T) {
	for seed := range uint64(500) {
		rng := rand.New(rand.NewPCG(seed, 0))
		s := randomSample(rng)
		const leastTail = 32 // so that gopacket pads no frame
		size := leastTail + rng.IntN(len(s.payload)/2-leastTail+1)
		if tail := len(s.payload) % size; tail < leastTail {
			s.payload = s.payload[:len(s.payload)-tail]
		}
		whole, l4 := s.frame(t, 0, 0, len(s.payload))
		whole[l4+s.checksumOffset()]++
		b := NewBuffer(whole)
		if !b.AcceptPartial(l4, s.checksumOffset(), size) || !b.IsLargeSegment() || b.FinishChecksum() {
			t.Fatalf("seed %d: not taken for a large segment", seed)
		}
		if want := s.tunnel == 0 && s.labels == 0 && !s.udp && !s.cwr; b.Plain() != want {
			t.Errorf("seed %d: Plain() = %v", seed, !want)
		}
		var want [][]byte
		for from := 0; from < len(s.payload); from += size {
			frame, _ := s.frame(t, len(want), from, min(from+size, len(s.payload)))
			want = append(want, frame)
		}
		if got, ok := cutAll(b); !ok || !slices.EqualFunc(got, want, bytes.Equal) || b.SegmentLen() != len(want[0]) {
			t.Fatalf("seed %d: cut into %d frames of %d bytes, unlike the %d of %d expected", seed, len(got), b.SegmentLen(), len(want), len(want[0]))
		}
		if b.WireFrames() != len(want) || b.WireBytes() != len(slices.Concat(want...)) {
			t.Errorf("seed %d: it claims to stand for %d frames and %d bytes", seed, b.WireFrames(), b.WireBytes())
		}
	}
}

// big returns the whole of a TCP sample as Linux has it, with no length in its IP header.
func (s sample) big(t testing.TB, jumboOption bool) []byte {
	head := s
	head.payload = s.payload[:64]
	frame, l4 := head.frame(t, 0, 0, 64)
	frame = append(frame, s.payload[64:]...)
	l3, _ := findNetwork(frame)
	if !s.ipv6 {
		ip := (*IPv4)(frame[l3:])
		ip.SetTotalLen(0)
		*ip.Checksum() = Checksum{}
		ip.Checksum().Set(Sum(0).AddBytes(ip[:]))
		return frame
	}
	if (*IPv6)(frame[l3:]).SetPayloadLen(0); !jumboOption {
		return frame
	}
	frame[l3+6] = ProtoHopByHop
	return slices.Insert(frame, l4, binary.BigEndian.AppendUint32([]byte{ProtoTCP, 0, 0xc2, 4}, uint32(len(frame)-l4+8))...)
}

func splitAndCut(frame []byte, size int) (frames [][]byte, ok bool) {
	cuts := true
	ok = SplitBig(frame, size, func(n int) *Buffer { return NewBuffer(make([]byte, n)) }, func(piece *Buffer) {
		cut, ok := cutAll(piece)
		frames, cuts = append(frames, cut...), cuts && ok
	})
	return frames, ok && cuts
}

func TestSplitBigAgreesWithFramesBuiltOneByOne(t *testing.T) {
	for seed := range uint64(40) {
		rng := rand.New(rand.NewPCG(seed, 3))
		s, size := randomSample(rng), 32*(20+rng.IntN(260))
		s.udp, s.tunnel, s.payload = false, 0, bytes.Repeat(s.payload[:61], MaxBigSegment/61)[:32*(2048+rng.IntN(14000))]
		var want [][]byte
		for from := 0; from < len(s.payload); from += size {
			frame, _ := s.frame(t, len(want), from, min(from+size, len(s.payload)))
			want = append(want, frame)
		}
		if got, ok := splitAndCut(s.big(t, seed%2 == 0), size); !ok || !slices.EqualFunc(got, want, bytes.Equal) {
			t.Fatalf("seed %d: %d frames, unlike the %d expected", seed, len(got), len(want))
		}
	}
}

func FuzzSplitBig(f *testing.F) {
	for i := range 3 {
		f.Add(sample{ipv6: i > 0, tags: i, payload: make([]byte, 64)}.big(f, i == 2), uint16(1400))
	}
	f.Fuzz(func(t *testing.T, headers []byte, size uint16) {
		if frames, ok := splitAndCut(append(slices.Clone(headers), make([]byte, 70000)...), int(size)); !ok && len(frames) > 0 {
			t.Error("only a part of the segment was split")
		}
	})
}

// A device's part is played by summing from the start of the L4 header.
func TestChecksumIsFinishedHereOrByADevice(t *testing.T) {
	for seed := range uint64(300) {
		s := randomSample(rand.New(rand.NewPCG(seed, 1)))
		s.tunnel, s.labels = 0, 0
		want, l4 := s.frame(t, 0, 0, len(s.payload))
		here, there := NewBuffer(append(slices.Clone(want), 0, 0, 0)), NewBuffer(want) // padding is no payload
		for _, b := range []*Buffer{here, there} {
			b.Bytes()[l4+s.checksumOffset()]++
			if !b.AcceptOffload(0) || !b.Offloaded() || b.IsLargeSegment() {
				t.Fatalf("seed %d: not taken for a partial checksum", seed)
			}
		}
		r, delegated := there.Delegate()
		finished := NewBuffer(there.Bytes()[r.L4:]) // with no IP header, the checksum is finished at once
		if !delegated || !finished.AcceptPartial(0, r.ChecksumOffset(), 0) || !bytes.Equal(finished.Bytes(), want[l4:]) {
			t.Fatalf("seed %d: a device would get the checksum wrong", seed)
		}
		if !here.FinishChecksum() || here.Offloaded() || !bytes.Equal(here.Bytes(), want) {
			t.Fatalf("seed %d: wrong checksum", seed)
		}
	}
}

func TestOffloadSurvivesHeadersInFront(t *testing.T) {
	s := sample{payload: make([]byte, 100)}
	want, l4 := s.frame(t, 0, 0, 100)
	b := NewBuffer(want)
	b.Bytes()[l4+16]++
	b.AcceptOffload(0)
	b.Push(MPLSLen)
	binary.BigEndian.PutUint16(b.Bytes()[12:], EthMPLS)
	if _, delegated := b.Delegate(); delegated || b.Offloaded() || !bytes.Equal(b.Bytes()[MPLSLen+EthernetLen:], want[EthernetLen:]) {
		t.Error("a checksum under an MPLS label was not finished in software")
	}
}

func TestPartialSCTPChecksumIsACRC(t *testing.T) {
	segment := []byte("\x00\x01\x00\x02tag!junkchunk...")
	b := NewBuffer(segment)
	if !b.AcceptPartial(0, 8, 0) || binary.LittleEndian.Uint32(b.Bytes()[8:]) != SCTPChecksum(segment) {
		t.Errorf("got %x", b.Bytes())
	}
}

func TestTinySegmentsAreRefused(t *testing.T) {
	frame, _ := sample{payload: make([]byte, 60000)}.frame(t, 0, 0, 60000)
	if NewBuffer(frame).AcceptOffload(1) {
		t.Error("one frame may ask for 60,000")
	}
}

func FuzzOffload(f *testing.F) {
	for seed := range uint64(16) {
		s := randomSample(rand.New(rand.NewPCG(seed, 2)))
		s.payload = s.payload[:64]
		frame, l4 := s.frame(f, 0, 0, 64)
		f.Add(frame, uint16(l4), uint8(s.checksumOffset()), uint8(seed*4), uint8(seed%2), uint8(seed%3))
	}
	f.Fuzz(func(t *testing.T, frame []byte, start uint16, offset, size, pulled, cut uint8) {
		b := NewBuffer(frame)
		if !b.AcceptPartial(int(start), int(offset), int(size)) || !b.Offloaded() || int(pulled)+int(cut) > b.Len() {
			return
		}
		b.Pull(int(pulled))
		b.SetLen(b.Len() - int(cut))
		frames, ok := cutAll(b)
		if !ok && pulled == 0 && cut == 0 {
			t.Error("an accepted frame cannot be cut")
		}
		for _, frame := range frames {
			if len(frame) > b.SegmentLen() {
				t.Errorf("a piece has %d bytes, more than the %d promised", len(frame), b.SegmentLen())
			}
		}
		b.Delegate()
	})
}

func BenchmarkCut(b *testing.B) {
	frame, _ := sample{payload: make([]byte, 65000)}.frame(b, 0, 0, 65000)
	large, piece := NewBuffer(frame), NewBuffer(make([]byte, 1514))
	large.AcceptOffload(1460)
	b.SetBytes(65000)
	b.ReportAllocs()
	for b.Loop() {
		_ = large.Cut(func(n int) *Buffer { piece.SetLen(n); return piece }, func(*Buffer) {})
	}
}
