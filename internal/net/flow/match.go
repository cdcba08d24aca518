package flow

import (
	"encoding/binary"
	"iter"
	"math/bits"
)

// Match is the packets whose keys equal Key in the bits of Mask. Key is zero
// outside Mask, so equal matches compare equal. The zero Match takes every packet.
type Match struct {
	Key, Mask Key
}

// Set matches the bits of a field that are set in mask; a nil mask means all.
// Other bits stay as they were.
func (m *Match) Set(id FieldID, tlv *TLVMap, value, mask []byte) {
	id.WriteMasked(&m.Key, tlv, value, mask)
	id.CoverMasked(&m.Mask, tlv, mask)
}

// SetUint matches a field of at most 64 bits exactly.
func (m *Match) SetUint(id FieldID, value uint64) {
	var b [8]byte
	binary.BigEndian.PutUint64(b[:], value)
	m.Set(id, nil, b[:], nil)
}

// SetSubfield matches some bits of a field exactly.
func (m *Match) SetSubfield(s Subfield, tlv *TLVMap, value []byte) {
	s.Write(&m.Key, tlv, value)
	s.Cover(&m.Mask, tlv)
}

// Clear stops matching a field.
func (m *Match) Clear(id FieldID, tlv *TLVMap) {
	var field Key
	id.CoverMasked(&field, tlv, nil)
	for i, w := range field.Words() {
		m.Key.Words()[i] &^= w
		m.Mask.Words()[i] &^= w
	}
}

// Has reports whether any bit of the field is matched.
func (m *Match) Has(id FieldID) bool {
	if id.IsTunMetadata() {
		return m.Mask.TunOptsPresent.Get()>>(id-FieldTunMetadata0)&1 != 0
	}
	for _, part := range footprints[id] {
		if m.Mask.Words()[part.word]&part.bits != 0 {
			return true
		}
	}
	return false
}

// Exact reports whether every bit of the field is matched.
func (m *Match) Exact(id FieldID, tlv *TLVMap) bool {
	if id.IsTunMetadata() {
		data := tlv.Data(&m.Mask, uint8(id-FieldTunMetadata0))
		return string(data) == string(allOnes[:len(data)])
	}
	for _, part := range footprints[id] {
		if part.bits&^m.Mask.Words()[part.word] != 0 {
			return false
		}
	}
	return true
}

// Implies reports whether every packet of the match meets a prerequisite.
func (m *Match) Implies(p Prereq) bool {
	switch {
	case p >= NeedsCT && p <= NeedsCTIPv6 && m.Key.CTState[1]&CTTracked != 0 && m.Mask.CTState[1]&^m.Key.CTState[1]&CTInvalid != 0:
		return p.allowsEthType(m.Key.EthType.Get()) // +trk-inv names no state, but excludes the invalid one
	case p == NeedsICMP || p == NeedsICMPv6: // a later fragment's type and code match as zeros
		return m.ImpliesProtocol(p)
	default:
		return p.Holds(&m.Key, nil)
	}
}

// ImpliesProtocol is Implies for a protocol above IP, whose later fragments also count.
func (m *Match) ImpliesProtocol(p Prereq) bool {
	return p.allowsEthType(m.Key.EthType.Get()) && p.allowsProto(m.Key.IPProto)
}

// Fields yields, in order, the matched fields whose prerequisites the match
// implies, leaving out views.
func (m *Match) Fields() iter.Seq[FieldID] {
	return func(yield func(FieldID) bool) {
		for i, set := range m.candidates() {
			for ; set != 0; set &= set - 1 {
				id := FieldID(64*i + bits.TrailingZeros64(set))
				if m.Has(id) && m.Implies(fields[id].Needs) && !yield(id) {
					return
				}
			}
		}
	}
}

func (m *Match) candidates() (set FieldSet) {
	for i, w := range m.Mask.Words() {
		if w != 0 {
			for j, more := range &wordFields[i] {
				set[j] |= more
			}
		}
	}
	return set
}

// Normalize stops matching what the packets of the match cannot have, such as
// ports without a protocol.
func (m *Match) Normalize(tlv *TLVMap) {
	var keep Key
	for id := range m.Fields() {
		id.CoverMasked(&keep, tlv, nil)
	}
	for i, w := range keep.Words() {
		m.Key.Words()[i] &= w
		m.Mask.Words()[i] &= w
	}
}

// Matches reports whether the packet is one of the match's.
func (m *Match) Matches(k *Key) bool {
	for i, mask := range m.Mask.Words() {
		if k.Words()[i]&mask != m.Key.Words()[i] {
			return false
		}
	}
	return true
}

// Covers reports whether m matches every bit that it matches in the same way as
// other, so that it takes all of other's packets.
func (m *Match) Covers(other *Match) bool {
	for i, mask := range m.Mask.Words() {
		if mask&^other.Mask.Words()[i] != 0 {
			return false
		}
	}
	return m.Matches(&other.Key)
}

// SetMetadata matches exactly the input port and those pipeline fields of a
// packet that are not zero, as a packet-in reports them.
func (m *Match) SetMetadata(k *Key, tlv *TLVMap) {
	var buffer [MaxFieldBytes]byte
	present := Match{Mask: *k}
	for id := range NumFields {
		f := &fields[id]
		tuple := f.Needs != NeedsNothing && f.Needs.Holds(k, nil)
		if f.Traits&(Pipeline|View) != Pipeline || f.Codes == nil || id == FieldConjID || id == FieldActsetOutput ||
			!tuple && (f.Needs != NeedsNothing || !present.Has(id) && id != FieldInPort) {
			continue
		}
		value := buffer[:id.Size(tlv)]
		id.Read(k, tlv, value)
		m.Set(id, tlv, value, nil)
	}
	if k.CTState != (U16{}) { // the type is a prerequisite of the connection's tuple
		m.SetUint(FieldEthType, uint64(k.EthType.Get()))
	}
}

// FieldSet is a set of fields.
type FieldSet [(int(NumFields) + 63) / 64]uint64

// Add puts a field in the set.
func (s *FieldSet) Add(id FieldID) { s[id/64] |= 1 << (id % 64) }

// Has reports whether a field is in the set.
func (s *FieldSet) Has(id FieldID) bool { return s[id/64]>>(id%64)&1 != 0 }

// footprint is the bits that a field takes in one word of a key.
type footprint struct {
	word Word
	bits uint64
}

var footprints, wordFields = indexWords()

func indexWords() (parts [NumFields][]footprint, byWord [NumWords]FieldSet) {
	for id := range NumFields {
		var k Key
		fields[id].at.write(&k, allOnes)
		if id.IsTunMetadata() {
			id.settle(&k)
		}
		for i, w := range k.Words() {
			if w == 0 {
				continue
			}
			parts[id] = append(parts[id], footprint{Word(i), w})
			if !id.Is(View) {
				byWord[i].Add(id)
			}
		}
	}
	return parts, byWord
}
