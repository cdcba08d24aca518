package packet

import "encoding/binary"

// Lengths of a network service header (RFC 8300): its fixed part, the whole with metadata of type 1, and the most.
const (
	NSHLen, NSHType1Len, MaxNSHLen = 8, 24, 252
)

// The types of its metadata: four words, or a list of TLVs.
const NSHType1, NSHType2 = 1, 2

// NSHPayloads gives the Ethernet type of each next protocol.
var NSHPayloads = [...]uint16{1: EthIPv4, 2: EthIPv6, 3: EthBridging, 4: EthNSH}

// NSH is the fixed part of the header.
type NSH [NSHLen]byte

const nshLengthBits = 0x3f

// AsNSH reports false unless the bytes begin with a whole header of the one version.
func AsNSH(b []byte) (*NSH, bool) {
	if len(b) < NSHLen {
		return nil, false
	}
	h := (*NSH)(b)
	return h, h[0]>>6 == 0 && NSHLen <= h.Len() && h.Len() <= len(b) && (h.MetadataType() != NSHType1 || h.Len() == NSHType1Len)
}

// NewNSH returns the header of a packet that enters a chain, with so many bytes of metadata.
func NewNSH(metadataType, next uint8, metadataLen int) NSH {
	const ttl, index = 63, 255
	h := NSH{ttl >> 2, ttl << 6 & 0xff, metadataType, next, 0, 0, 0, index}
	h.SetLen(NSHLen + metadataLen)
	return h
}

func (h *NSH) Len() int            { return int(h[1]&nshLengthBits) * 4 }
func (h *NSH) SetLen(n int)        { h[1] = h[1]&^nshLengthBits | uint8(n/4) }
func (h *NSH) MetadataType() uint8 { return h[2] & 0xf }

// PushNSH puts a header behind an untagged Ethernet header. It reports false if the buffer is too small.
func (b *Buffer) PushNSH(header []byte) bool {
	if b.Len() < EthernetLen || !b.Push(len(header)) {
		return false
	}
	frame := b.Bytes()
	copy(frame[:EthernetLen-2], frame[len(header):])
	binary.BigEndian.PutUint16(frame[EthernetLen-2:], EthNSH)
	copy(frame[EthernetLen:], header)
	return true
}

// PopNSH removes it again, and gives the frame the type of what follows. It reports false if there is no such header.
func (b *Buffer) PopNSH() bool {
	frame := b.Bytes()
	if len(frame) < EthernetLen || binary.BigEndian.Uint16(frame[EthernetLen-2:]) != EthNSH {
		return false
	}
	h, whole := AsNSH(frame[EthernetLen:])
	if !whole || int(h[3]) >= len(NSHPayloads) {
		return false
	}
	length, next := h.Len(), NSHPayloads[h[3]]
	copy(frame[length:], frame[:EthernetLen-2])
	b.Pull(length)
	binary.BigEndian.PutUint16(b.Bytes()[EthernetLen-2:], next)
	return true
}
