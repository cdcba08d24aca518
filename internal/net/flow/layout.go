package flow

import "github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"

// spot says where a field's highest bit stands in a header, counted from the header's first.
type spot struct {
	header header
	bit    int
}

type header uint8

const (
	inEthernet header = iota
	inIPv4
	inIPv6
	inL4
	nowhere // the field is zero in every frame that a Layout describes
)

// Layout tells which bits of a frame the parser copies to which bits of a key. It
// describes untagged, unfragmented frames of one protocol, without IP options or
// extension headers, that have an ample TTL and no metadata.
//
// It comes from the table of fields. Code that skips the parser must ask it, so that
// a field whose row gives no spot turns that code off, and is never misread.
type Layout struct {
	// For each bit of a key, the bit of the frame, or one of the constants below. Both count from the first byte's highest.
	sources [NumWords * 64]int16
}

const (
	alwaysZero = -1 - iota
	untold
)

// NewLayout returns the layout of frames of an IP version and a protocol.
func NewLayout(ethType uint16, proto uint8) *Layout { return layoutOf(fields[:], ethType, proto) }

func layoutOf(table []Field, ethType uint16, proto uint8) *Layout {
	sample := Key{IPProto: proto}
	sample.EthType.Set(ethType)
	starts := map[header]int{inEthernet: 0, inIPv4: packet.EthernetLen, inL4: packet.EthernetLen + packet.IPv4Len}
	if ethType == packet.EthIPv6 {
		starts = map[header]int{inEthernet: 0, inIPv6: packet.EthernetLen, inL4: packet.EthernetLen + packet.IPv6Len}
	}
	l := new(Layout)
	for bit := range l.sources {
		l.sources[bit] = alwaysZero
	}
	for i := range table {
		f := &table[i]
		if f.Traits&(Pipeline|View) != 0 || !f.Needs.Holds(&sample, nil) {
			continue
		}
		sources := l.sources[8*f.at.end-f.at.shift-f.at.bits:][:f.at.bits]
		for bit := range sources {
			sources[bit] = untold
			for _, s := range f.spots {
				if start, present := starts[s.header]; present {
					sources[bit] = int16(8*start + s.bit + bit)
				} else if s.header == nowhere {
					sources[bit] = alwaysZero
				}
			}
		}
	}
	return l
}

// Cover sets in frameMask the bits of a frame that become the bits of mask. It
// reports false if it cannot tell them all, or if they lie beyond frameMask.
func (l *Layout) Cover(frameMask []byte, mask *Key) bool {
	for at, bits := range mask.Bytes() {
		for bit := 8 * at; bits != 0; bit, bits = bit+1, bits<<1 {
			switch source := int(l.sources[bit]); {
			case bits&0x80 == 0 || source == alwaysZero:
			case source == untold || source/8 >= len(frameMask):
				return false
			default:
				frameMask[source/8] |= 0x80 >> (source % 8)
			}
		}
	}
	return true
}

// byteSource returns the byte of a frame that some bits of a key's byte are a copy of, or else alwaysZero or untold.
func (l *Layout) byteSource(at uintptr, bits byte) int {
	found, zeroes := alwaysZero, false
	for bit, source := range l.sources[8*at:][:8] {
		switch {
		case bits<<bit&0x80 == 0:
		case source == alwaysZero:
			zeroes = true
		case source == untold || int(source)%8 != bit || found >= 0 && found != int(source)/8:
			return untold
		default:
			found = int(source) / 8
		}
	}
	if zeroes && found >= 0 {
		return untold
	}
	return found
}
