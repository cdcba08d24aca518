package flow

import (
	"encoding/hex"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const (
	testMACs = "020000000002 020000000001 "
	testV4   = " 0a000001 0a000002 "
	testV6   = " 20010db8000000000000000000000001 20010db8000000000000000000000002 "
	testUDP  = " 04d2 0035 0008 0000 "
	testTCP  = " 04d2 0035 00000001 00000001 5012 2000 0000 0000 "
)

func withV4(k Key) Key {
	k.EthType, k.IPv4Src, k.IPv4Dst, k.IPTTL = U16{8, 0}, IPv4{10, 0, 0, 1}, IPv4{10, 0, 0, 2}, 64
	return k
}

func withV6(k Key) Key {
	k.EthType, k.IPTTL = U16{0x86, 0xdd}, 64
	k.IPv6Src, k.IPv6Dst = IPv6{0x20, 1, 0xd, 0xb8, 15: 1}, IPv6{0x20, 1, 0xd, 0xb8, 15: 2}
	return k
}

func withTTL(k Key, ttl, grade uint8) Key {
	k.IPTTL, k.IPFrag = ttl, grade
	return k
}

func withPorts(k Key) Key {
	k.L4Src, k.L4Dst = U16{4, 0xd2}, U16{0, 0x35}
	return k
}

var extractCases = []struct {
	name, frame string
	want        Key
	l3, l4      uint16
}{
	{"TCP", "0800 45b8 0028 0000 4000 4006 0000" + testV4 + testTCP, withPorts(withV4(Key{IPProto: 6, IPTOS: 0xb8, TCPFlags: U16{0, 0x12}})), 14, 34},
	{"UDP with padding", "0800 4500 001c 0000 0000 4011 0000" + testV4 + testUDP + strings.Repeat("ff", 300), withPorts(withV4(Key{IPProto: 17})), 14, 34},
	{"IPv4 options", "0800 4600 0020 0000 0000 4011 0000" + testV4 + "01010101" + testUDP, withPorts(withV4(Key{IPProto: 17})), 14, 38},
	{"SCTP", "0800 4500 0020 0000 0000 4084 0000" + testV4 + "04d2 0035 00000000 00000000", withPorts(withV4(Key{IPProto: 132})), 14, 34},
	{"ICMP", "0800 4500 001c 0000 0000 4001 0000" + testV4 + "0301 0000 00000000", withV4(Key{IPProto: 1, L4Src: U16{0, 3}, L4Dst: U16{0, 1}}), 14, 34},
	{"first fragment", "0800 4500 001c 0000 2000 4011 0000" + testV4 + testUDP, withPorts(withV4(Key{IPProto: 17, IPFrag: FragAny})), 14, 34},
	{"later fragment", "0800 4500 0028 0000 0001 4006 0000" + testV4 + testTCP, withV4(Key{IPProto: 6, IPFrag: FragAny | FragLater}), 14, 0},
	{"TCP header in the padding", "0800 4500 001c 0000 0000 4006 0000" + testV4 + testTCP, withV4(Key{IPProto: 6}), 14, 0},
	{"IPv4 longer than its frame", "0800 4500 0029 0000 0000 4006 0000" + testV4 + testTCP, Key{EthType: U16{8, 0}, IPFrag: TTLLow | TTLSpent}, 0, 0},
	{"a low TTL", "0800 4500 0028 0000 0000 0706 0000" + testV4 + testTCP, withTTL(withPorts(withV4(Key{IPProto: 6, TCPFlags: U16{0, 0x12}})), 7, TTLLow), 14, 34},
	{"a spent hop limit", "86dd 60000000 0008 11 01" + testV6 + testUDP, withTTL(withPorts(withV6(Key{IPProto: 17})), 1, TTLLow|TTLSpent), 14, 54},
	{"two tags", "88a8 2064 8100 0000 0800 4500 001c 0000 0000 4011 0000" + testV4 + testUDP,
		withPorts(withV4(Key{IPProto: 17, VLANTPID: U16{0x88, 0xa8}, VLANTCI: U16{0x30, 0x64}, InnerTPID: U16{0x81, 0}, InnerVLANTCI: U16{0x10, 0}})), 22, 42},
	{"a tag cut short", "8100 00", Key{EthType: U16{0x81, 0}}, 0, 0},
	{"SNAP", "0024 aaaa03000000 0800 4500 001c 0000 0000 4011 0000" + testV4 + testUDP, withPorts(withV4(Key{IPProto: 17})), 22, 42},
	{"LLC", "0003 424203", Key{EthType: U16{5, 0xff}}, 0, 0},
	{"ARP", "0806 0001 0800 06 04 0002 020000000001 0a000001 020000000002 0a000002",
		Key{EthType: U16{8, 6}, IPProto: 2, ARPSHA: MAC{2, 5: 1}, ARPTHA: MAC{2, 5: 2}, IPv4Src: IPv4{10, 0, 0, 1}, IPv4Dst: IPv4{10, 0, 0, 2}}, 14, 0},
	{"MPLS", "8847 00001040 00002140 45000000", Key{EthType: U16{0x88, 0x47}, MPLS: [3]U32{{0, 0, 0x10, 0x40}, {0, 0, 0x21, 0x40}}}, 14, 0},
	{"IPv6", "86dd 6b812345 0008 11 40" + testV6 + testUDP, withPorts(withV6(Key{IPProto: 17, IPTOS: 0xb8, IPv6Label: U32{0, 1, 0x23, 0x45}})), 14, 54},
	{"extension headers", "86dd 60000000 0024 00 40" + testV6 + "3300 000000000000 2c01 0000 0000000000000000 1100 0001 00000007" + testUDP,
		withPorts(withV6(Key{IPProto: 17, IPFrag: FragAny})), 14, 82},
	{"later IPv6 fragment", "86dd 60000000 0010 2c 40" + testV6 + "1100 0008 00000007" + testUDP, withV6(Key{IPProto: 44, IPFrag: FragAny | FragLater}), 14, 0},
	{"an extension header past the end", "86dd 60000000 0008 3c 40" + testV6 + "1101 000000000000", withV6(Key{}), 14, 0},
	{"neighbour solicitation", "86dd 60000000 0020 3a 40" + testV6 + "8700 0000 00000000 20010db8000000000000000000000009 0101 020000000001",
		withV6(Key{IPProto: 58, L4Src: U16{0, 135}, NDTarget: IPv6{0x20, 1, 0xd, 0xb8, 15: 9}, ARPSHA: MAC{2, 5: 1}}), 14, 54},
}

func testFrame(t testing.TB, text string) []byte {
	frame, err := hex.DecodeString(strings.ReplaceAll(testMACs+text, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return frame
}

func TestExtract(t *testing.T) {
	for _, c := range extractCases {
		var got Key
		layers := got.Extract(testFrame(t, c.frame), MaxVLANs)
		c.want.EthDst, c.want.EthSrc = MAC{2, 5: 2}, MAC{2, 5: 1}
		if diff := cmp.Diff(c.want, got); diff != "" || layers != (packet.Layers{L3: c.l3, L4: c.l4}) {
			t.Errorf("%s: layers %v, want {%d %d}; key (-want +got):\n%s", c.name, layers, c.l3, c.l4, diff)
		}
	}
}

// soil fills the parts of a key that later stages write.
func soil(p *Packet, parts Residue, optionsLen uint8) {
	fill := func(begin, end Word) {
		for w := begin; w < end; w++ {
			p.Words()[w] = ^uint64(0)
		}
	}
	if p.Residue |= parts; parts&ResidueMetadata != 0 {
		fill(WordCT, WordIPv6Src)
		fill(WordPriority, WordTunID)
	}
	if parts&ResidueTunnel != 0 {
		fill(WordTunID, WordTunOpts+Word(optionsLen/8))
		p.TunOptsLen = optionsLen &^ 7
	}
	if parts&ResidueOptions != 0 {
		p.TunOptsLen = 0
	}
}

// FuzzExtract holds the burst parser, with whatever the frame before left in the
// packet, to the plain one.
func FuzzExtract(f *testing.F) {
	for _, before := range extractCases {
		for _, c := range extractCases {
			f.Add(testFrame(f, before.frame), testFrame(f, c.frame))
		}
		for frame := testFrame(f, before.frame); len(frame) > 0; frame = frame[:len(frame)-1] {
			f.Add([]byte(nil), frame)
		}
	}
	for _, c := range extractCases { // long enough for the kernels, also behind a tag
		frame := append(testFrame(f, c.frame), make([]byte, 32)...)
		tagged := slices.Insert(slices.Clone(frame), 12, 0x81, 0, 0xa1, 0x23)
		f.Add(tagged, frame)
		f.Add(frame, tagged)
	}
	f.Fuzz(func(t *testing.T, before, frame []byte) {
		var want Key
		frame = frame[:min(len(frame), 0xffff)]
		layers := want.Extract(frame, MaxVLANs)
		buffers := []*packet.Buffer{packet.NewBuffer(before), packet.NewBuffer(frame)}
		defer runtime.KeepAlive(buffers)
		hasKernel, got := useKernel, new(Packet)
		defer func() { useKernel = hasKernel }()
		for _, useKernel = range []bool{hasKernel, false} {
			for _, left := range []Residue{0, ResidueMetadata, ResidueTunnel, ResidueMetadata | ResidueTunnel | ResidueOptions} {
				Admit([]*Packet{got}, buffers[:1], 0, MaxVLANs)
				soil(got, left, uint8(len(before)))
				if _, bytes := Admit([]*Packet{got}, buffers[1:], 0, MaxVLANs); got.Key != want || got.Buf.Layers != layers || bytes != uint64(len(frame)) {
					t.Fatalf("%d bytes with layers %v, want %v; key (-want +got):\n%s", bytes, got.Buf.Layers, layers, cmp.Diff(want, got.Key))
				}
				Admit([]*Packet{got}, buffers[:1], 0, MaxVLANs)
				soil(got, left, uint8(len(before)))
				kept := got.Key
				got.Buf = buffers[1]
				kept.Extract(frame, MaxVLANs)
				if Parse([]*Packet{got}, MaxVLANs); got.Key != kept {
					t.Fatalf("key after a second parse (-want +got):\n%s", cmp.Diff(kept, got.Key))
				}
			}
		}
		if layers.L4 != 0 && len(got.Buf.Segment()) > len(frame) {
			t.Fatal("the segment is longer than the frame")
		}
	})
}
