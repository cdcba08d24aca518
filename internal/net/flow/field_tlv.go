package flow

import (
	"errors"
	"iter"
)

// TLV binds a Geneve option to a tun_metadata field.
type TLV struct {
	Class uint16 `journal:"1"`
	Type  uint8  `journal:"2"`
	Len   uint8  `journal:"3"` // bytes of data, a multiple of 4
	Index uint8  `journal:"4"` // of the field
}

// TLVMap places the tun_metadata fields in Key.TunOpts. It is immutable, and a
// nil map is empty. A field keeps its place for as long as it is mapped.
type TLVMap struct {
	Mapped  uint64                `journal:"1"`
	TLVs    [NumTunMetadata]TLV   `journal:"2"`
	Offsets [NumTunMetadata]uint8 `journal:"3"`
}

// TLVSpace is the bytes of option data that a TLVMap can place.
const TLVSpace = len(Key{}.TunOpts)

// Why TLVMap.With refuses a binding.
var (
	ErrFieldMapped  = errors.New("the tun_metadata field is already mapped")
	ErrOptionMapped = errors.New("the tunnel option is already mapped")
	ErrTLVSpace     = errors.New("no room is left for tunnel options")
)

// With returns a map that also has the binding.
func (m *TLVMap) With(t TLV) (*TLVMap, error) {
	if _, ok := m.At(t.Index); ok {
		return nil, ErrFieldMapped
	}
	if _, ok := m.Find(t.Class, t.Type); ok {
		return nil, ErrOptionMapped
	}
	var used uint64 // a bit for each 4 bytes
	for other := range m.All() {
		used |= (1<<(other.Len/4) - 1) << (m.Offsets[other.Index] / 4)
	}
	for offset := 0; offset+int(t.Len) <= TLVSpace; offset += 4 {
		if used>>(offset/4)&(1<<(t.Len/4)-1) == 0 {
			next := m.Without(t.Index)
			next.Mapped |= 1 << t.Index
			next.TLVs[t.Index], next.Offsets[t.Index] = t, uint8(offset)
			return next, nil
		}
	}
	return nil, ErrTLVSpace
}

// Without returns a map that lacks a field.
func (m *TLVMap) Without(index uint8) *TLVMap {
	next := new(TLVMap)
	if m != nil {
		*next = *m
	}
	next.Mapped &^= 1 << index
	return next
}

// At returns the binding of a field.
func (m *TLVMap) At(index uint8) (TLV, bool) {
	if m == nil || m.Mapped>>index&1 == 0 {
		return TLV{}, false
	}
	return m.TLVs[index], true
}

// Find returns the binding of an option.
func (m *TLVMap) Find(class uint16, kind uint8) (TLV, bool) {
	for t := range m.All() {
		if t.Class == class && t.Type == kind {
			return t, true
		}
	}
	return TLV{}, false
}

// All yields the bindings in the order of their fields.
func (m *TLVMap) All() iter.Seq[TLV] {
	return func(yield func(TLV) bool) {
		for i := uint8(0); m != nil && m.Mapped>>i != 0; i++ {
			if t, ok := m.At(i); ok && !yield(t) {
				return
			}
		}
	}
}

// Data returns the bytes of a key or mask that hold a field; none if it is not mapped.
func (m *TLVMap) Data(k *Key, index uint8) []byte {
	p := m.place(index)
	return k.Bytes()[p.end-p.bits/8 : p.end]
}

func (m *TLVMap) place(index uint8) place {
	t, ok := m.At(index)
	if !ok {
		return place{}
	}
	return place{end: 8*int(WordTunOpts) + int(m.Offsets[index]) + int(t.Len), bits: 8 * int(t.Len)}
}
