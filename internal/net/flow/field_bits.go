package flow

import (
	"bytes"
	"encoding/binary"
)

// Subfield is a range of a field's bits, counted from the least significant.
//
// Values pass as big-endian bytes aligned at their end, so a slice may be of
// any length that holds the bits. The TLVMap matters only to tun_metadata, and
// may be nil. No method looks at the field's prerequisite.
type Subfield struct {
	Field  FieldID `journal:"1"`
	Offset uint16  `journal:"2"`
	Bits   uint16  `journal:"3"`
}

// Size returns the bytes that hold the subfield's value.
func (s Subfield) Size() int { return (int(s.Bits) + 7) / 8 }

// locate clips the subfield to the bits that the key stores. The result's skip
// counts from the bottom of the subfield.
func (s Subfield) locate(tlv *TLVMap) place {
	p := s.Field.place(tlv)
	low, high := max(int(s.Offset), p.skip), min(int(s.Offset)+int(s.Bits), p.skip+p.bits)
	return place{end: p.end, shift: p.shift + low - p.skip, skip: low - int(s.Offset), bits: max(high-low, 0)}
}

// WholeBytes returns the subfield's offset in the key, if it is Size whole bytes there. A tunnel option is not.
func (s Subfield) WholeBytes() (offset int, ok bool) {
	if s.Field.IsTunMetadata() {
		return 0, false
	}
	p := s.locate(nil)
	return p.end - (p.shift+p.bits)/8, (p.shift|p.bits)%8 == 0 && p.bits == int(s.Bits)
}

// Read fills dst with the subfield's value.
func (s Subfield) Read(k *Key, tlv *TLVMap, dst []byte) { s.locate(tlv).read(k, dst) }

// Write sets the subfield, and what follows from it: the upper half of the
// input port, and the presence of a VLAN tag or a tunnel option.
func (s Subfield) Write(k *Key, tlv *TLVMap, src []byte) {
	s.locate(tlv).write(k, src)
	s.Field.settle(k)
}

// Get is Read for a subfield of at most 64 bits.
func (s Subfield) Get(k *Key, tlv *TLVMap) uint64 {
	var b [8]byte
	s.Read(k, tlv, b[:])
	return binary.BigEndian.Uint64(b[:])
}

// Set is Write for a value of at most 64 bits.
func (s Subfield) Set(k *Key, tlv *TLVMap, value uint64) {
	var b [MaxFieldBytes]byte
	binary.BigEndian.PutUint64(b[len(b)-8:], value)
	s.Write(k, tlv, b[:])
}

// Cover sets in mask every bit that Write changes, which includes all that Read reads.
func (s Subfield) Cover(mask *Key, tlv *TLVMap) {
	s.locate(tlv).write(mask, allOnes)
	s.Field.coverSettled(mask)
}

// Read fills dst, which is at least as wide as the field, with the field's value.
func (id FieldID) Read(k *Key, tlv *TLVMap, dst []byte) { id.place(tlv).read(k, dst) }

// WriteMasked sets the bits of the field that are set in mask; a nil mask means all.
// It has the further effects of Subfield.Write.
func (id FieldID) WriteMasked(k *Key, tlv *TLVMap, value, mask []byte) {
	id.place(tlv).merge(k, value, mask)
	id.settle(k)
}

// CoverMasked sets in m every bit that WriteMasked changes.
func (id FieldID) CoverMasked(m *Key, tlv *TLVMap, mask []byte) {
	id.place(tlv).merge(m, allOnes, mask)
	id.coverSettled(m)
}

var allOnes = bytes.Repeat([]byte{0xff}, MaxFieldBytes)

func (id FieldID) settle(k *Key) {
	switch {
	case id == FieldInPort || id == FieldInPortOXM:
		// Reserved ports have all their upper bits set; no other port needs more than 16.
		k.InPort[0], k.InPort[1] = 0, 0
		if k.InPort[2] == 0xff {
			k.InPort[0], k.InPort[1] = 0xff, 0xff
		}
	case id == FieldDLVLAN || id == FieldDLVLANPCP || id == FieldVLANPCP:
		k.VLANTCI[0] |= VLANPresent >> 8
	case id.IsTunMetadata():
		k.TunOptsPresent.Set(k.TunOptsPresent.Get() | 1<<(id-FieldTunMetadata0))
	}
}

func (id FieldID) coverSettled(mask *Key) {
	if id == FieldInPort || id == FieldInPortOXM {
		if mask.InPort[2] != 0 {
			mask.InPort[0], mask.InPort[1] = 0xff, 0xff
		}
		return
	}
	id.settle(mask)
}

func (p place) read(k *Key, dst []byte) {
	clear(dst)
	CopyBits(dst, p.skip, k.Bytes()[:p.end], p.shift, p.bits)
}

func (p place) write(k *Key, src []byte) {
	CopyBits(k.Bytes()[:p.end], p.shift, src, p.skip, p.bits)
}

func (p place) merge(k *Key, value, mask []byte) {
	if mask == nil {
		p.write(k, value)
		return
	}
	if p.shift|p.skip|p.bits&7 == 0 {
		mergeBytes(k.Bytes()[p.end-p.bits/8:p.end], value, mask)
		return
	}
	var buffer [MaxFieldBytes]byte
	merged := buffer[:(p.skip+p.bits+7)/8]
	p.read(k, merged)
	mergeBytes(merged, value, mask)
	p.write(k, merged)
}

func mergeBytes(into, value, mask []byte) {
	for i := 1; i <= min(len(into), len(mask)); i++ {
		b := &into[len(into)-i]
		*b ^= (*b ^ value[len(value)-i]) & mask[len(mask)-i]
	}
}

// CopyBits copies n bits between big-endian numbers. Offsets count from the
// least significant bit, and a short source reads as zeros.
func CopyBits(dst []byte, dstOffset int, src []byte, srcOffset, n int) {
	if (dstOffset|srcOffset|n)&7 == 0 && n > 0 && srcOffset+n <= 8*len(src) {
		d, s := len(dst)-dstOffset/8, len(src)-srcOffset/8
		copy(dst[d-n/8:d], src[s-n/8:s])
		return
	}
	for n > 0 {
		d, s := dstOffset&7, srcOffset&7
		step := min(n, 8-max(d, s))
		var from byte
		if i := len(src) - 1 - srcOffset/8; i >= 0 {
			from = src[i]
		}
		to := &dst[len(dst)-1-dstOffset/8]
		*to ^= (*to ^ from>>s<<d) & byte((1<<step-1)<<d)
		dstOffset, srcOffset, n = dstOffset+step, srcOffset+step, n-step
	}
}
