package tunnel

import (
	"encoding/binary"
	"iter"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

const (
	optionHeaderLen = 4
	maxOptionsLen   = 252
)

// option is a Geneve option with its header.
type option []byte

func (o option) critical() bool { return o[2]&0x80 != 0 }

func (o option) binding(m *flow.TLVMap) (flow.TLV, bool) {
	return m.Find(binary.BigEndian.Uint16(o), o[2])
}

// options yields each whole option with its offset.
func options(raw []byte) iter.Seq2[int, option] {
	return func(yield func(int, option) bool) {
		for at := 0; at+optionHeaderLen <= len(raw); {
			end := at + optionHeaderLen + 4*int(raw[at+3]&0x1f)
			if end > len(raw) || !yield(at, raw[at:end]) {
				return
			}
			at = end
		}
	}
}

// MapOptions sets the tun_metadata fields of a pipeline key from the options of a
// forwarder's key, and adds what it reads to a mask: all but the data of options that
// are not mapped. It reports false for a packet that must be dropped: one whose
// options are cut short, repeated, of the wrong length, or critical but not mapped.
func MapOptions(mapped, raw, mask *flow.Key, m *flow.TLVMap) bool {
	mask.TunOptsLen = 0xff
	var present uint64
	parsed := 0
	for at, o := range options(raw.TunOpts[:raw.TunOptsLen]) {
		parsed += len(o)
		cover(mask.TunOpts[at:][:optionHeaderLen])
		tlv, known := o.binding(m)
		switch {
		case !known && !o.critical():
		case !known, int(tlv.Len) != len(o)-optionHeaderLen, present>>tlv.Index&1 != 0:
			return false
		default:
			present |= 1 << tlv.Index
			cover(mask.TunOpts[at:parsed])
			copy(m.Data(mapped, tlv.Index), o[optionHeaderLen:])
		}
	}
	mapped.TunOptsPresent.Set(present)
	cover(mask.TunOpts[parsed:min(parsed+optionHeaderLen, int(raw.TunOptsLen))])
	return parsed == int(raw.TunOptsLen)
}

func cover(mask []byte) {
	for i := range mask {
		mask[i] = 0xff
	}
}

// EncodeOptions returns the options for the tun_metadata fields that a pipeline key
// has. It reports false if they do not fit in a Geneve header.
func EncodeOptions(k *flow.Key, m *flow.TLVMap) (raw []byte, ok bool) {
	for tlv := range m.All() {
		if k.TunOptsPresent.Get()>>tlv.Index&1 != 0 {
			raw = append(binary.BigEndian.AppendUint16(raw, tlv.Class), tlv.Type, tlv.Len/4)
			raw = append(raw, m.Data(k, tlv.Index)...)
		}
	}
	return raw, len(raw) <= maxOptionsLen
}
