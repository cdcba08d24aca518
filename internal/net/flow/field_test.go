package flow

import (
	"errors"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
)

func fillRandom(rng *rand.Rand, b []byte) []byte {
	for i := range b {
		b[i] = byte(rng.Uint32())
	}
	return b
}

func TestCopyBitsAgreesWithBigInt(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	for range 5000 {
		dst, src := fillRandom(rng, make([]byte, 16)), fillRandom(rng, make([]byte, rng.IntN(17)))
		unit := []int{1, 8}[rng.IntN(2)]
		to, from, n := unit*rng.IntN(64/unit), unit*rng.IntN(64/unit), unit*rng.IntN(64/unit)
		want, source := new(big.Int).SetBytes(dst), new(big.Int).SetBytes(src)
		for i := range n {
			want.SetBit(want, to+i, source.Bit(from+i))
		}
		if CopyBits(dst, to, src, from, n); new(big.Int).SetBytes(dst).Cmp(want) != 0 {
			t.Fatalf("%d bits from %d of %x to %d: got %x, want %x", n, from, src, to, dst, want)
		}
	}
}

func TestWritesStayWithinTheirCover(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 0))
	tlv, _ := (*TLVMap)(nil).With(TLV{Len: 8, Index: 5})
	for id := NoField + 1; id < NumFields; id++ {
		for range 20 * min(id.Size(tlv), 1) {
			var before, cover Key
			fillRandom(rng, before.Bytes()[:])
			before.InPort.Set(rng.Uint32N(0xff00))
			whole := id.Whole(tlv)
			s := Subfield{Field: id, Offset: uint16(rng.IntN(int(whole.Bits)))}
			s.Bits = 1 + uint16(rng.IntN(int(whole.Bits-s.Offset)))
			after := before
			s.Write(&after, tlv, fillRandom(rng, make([]byte, s.Size())))
			s.Cover(&cover, tlv)
			for i, w := range cover.Words() {
				if (before.Words()[i]^after.Words()[i])&^w != 0 {
					t.Fatalf("%+v changes word %d outside its cover", s, i)
				}
			}
		}
	}
}

func TestFieldsShareBitsAsDocumented(t *testing.T) {
	var k Key
	get := func(id FieldID) uint64 { return id.Whole(nil).Get(&k, nil) }
	Subfield{FieldXXReg0, 96, 32}.Set(&k, nil, 7)
	FieldIPDSCP.Whole(nil).Set(&k, nil, 3)
	FieldDLVLANPCP.Whole(nil).Set(&k, nil, 5)
	FieldMPLSTC.Whole(nil).Set(&k, nil, 1)
	FieldInPort.Whole(nil).Set(&k, nil, 0xfffe)
	got := []uint64{get(FieldReg0), get(FieldXReg0), get(FieldIPTOS), get(FieldVLANTCI), uint64(k.MPLS[0].Get()), get(FieldInPortOXM)}
	if want := []uint64{7, 7 << 32, 12, 0xb000, 0x200, 0xfffffffe}; !slices.Equal(got, want) {
		t.Errorf("got %#x, want %#x", got, want)
	}
}

func TestMatchReportsOnlyReachableFields(t *testing.T) {
	var m, expanded Match
	m.SetUint(FieldEthType, 0x0806)
	m.SetUint(FieldIPv4Src, 1)
	m.SetUint(FieldTCPDst, 80)
	m.SetUint(FieldXReg0+1, 2)
	want := []FieldID{FieldReg0 + 2, FieldReg0 + 3, FieldEthType, FieldARPSPA}
	if got := slices.Collect(m.Fields()); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if m.Normalize(nil); m.Has(FieldTCPDst) || !m.Exact(FieldARPSPA, nil) {
		t.Error("Normalize must drop the port and keep the address")
	}
	if m.Sparse().Expand(&expanded); expanded != m {
		t.Error("the sparse form does not expand to the match")
	}
}

func TestTLVMapReusesFreedSpace(t *testing.T) {
	var m *TLVMap
	for i, size := range []uint8{124, 124, 8} {
		var err error
		if m, err = m.With(TLV{Type: uint8(i), Len: size, Index: uint8(i)}); err != nil {
			t.Fatal(err)
		}
	}
	for want, tlv := range map[error]TLV{ErrTLVSpace: {9, 9, 4, 9}, ErrFieldMapped: {9, 9, 4, 0}, ErrOptionMapped: {0, 1, 4, 9}} {
		if _, err := m.With(tlv); !errors.Is(err, want) {
			t.Errorf("%v: got %v, want %v", tlv, err, want)
		}
	}
	next, err := m.Without(0).With(TLV{9, 9, 4, 9})
	var k Key
	if err != nil || &next.Data(&k, 9)[0] != &k.TunOpts[0] || &next.Data(&k, 1)[0] != &m.Data(&k, 1)[0] {
		t.Errorf("the new field must take the freed space, and the others stay: %v", err)
	}
}
