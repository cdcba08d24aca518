package flow

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

func TestLayoutsAgreeWithTheParser(t *testing.T) {
	const l3 = packet.EthernetLen
	for seed := range uint64(200) {
		rng, frame := rand.NewChaCha8([32]byte{byte(seed)}), make([]byte, 100)
		_, _ = rng.Read(frame) // it never fails
		ethType, proto := uint16(packet.EthIPv4), []uint8{packet.ProtoTCP, packet.ProtoUDP}[seed%2]
		if seed%4 < 2 {
			frame[l3], frame[l3+2], frame[l3+3], frame[l3+6], frame[l3+7], frame[l3+9] = 0x45, 0, 60, 0x40, 0, proto
		} else {
			ethType, frame[l3], frame[l3+4], frame[l3+5], frame[l3+6] = packet.EthIPv6, 0x60|frame[l3]&0xf, 0, 40, proto
		}
		binary.BigEndian.PutUint16(frame[l3-2:], ethType)
		frame[l3+8] |= AmpleTTL
		if ethType == packet.EthIPv6 {
			frame[l3+7] |= AmpleTTL
		}
		var key Key
		key.Extract(frame, MaxVLANs)
		bitOf := func(b []byte, bit int) byte { return b[bit/8] >> (7 - bit%8) & 1 }
		for bit, source := range NewLayout(ethType, proto).sources {
			got := bitOf(key.Bytes()[:], bit)
			if source == untold || source == alwaysZero && got != 0 || source >= 0 && got != bitOf(frame, int(source)) {
				t.Fatalf("seed %d: bit %d of the key's byte %d is %d, but its source is said to be %d", seed, bit%8, bit/8, got, source)
			}
		}
	}
}

func TestAFieldWithNoSpotTurnsShortCutsOff(t *testing.T) {
	table := slices.Clone(fields[:])
	table[FieldIPTTL].spots = nil
	l, mask := layoutOf(table, packet.EthIPv4, packet.ProtoTCP), &Key{IPTTL: 1}
	at := uintptr(slices.Index(mask.Bytes()[:], 1))
	if l.Cover(make([]byte, 100), mask) || l.byteSource(at, 1) != untold {
		t.Error("the layout claims to know where the field comes from")
	}
}
