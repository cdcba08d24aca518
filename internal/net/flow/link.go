package flow

import (
	"encoding/binary"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// LinkMask is a mask that can be applied to frames without parsing them, as it
// reads nothing beyond their Ethernet header and tags. The zero value stands for
// a mask that reads more.
type LinkMask struct {
	low, high uint64 // of a frame's first 16 bytes
}

// LinkLen is the least length of the frames that a LinkMask is applied to.
const LinkLen = packet.EthernetLen + packet.VLANLen

// Link returns the mask as a LinkMask.
func (k *Key) Link() LinkMask {
	words := k.Words()
	for word, bits := range words {
		if w := Word(word); bits != 0 && w != WordEthDst && w != WordEthType && w != WordVLANTPID && w != WordInPort {
			return LinkMask{}
		}
	}
	const typeBits = 0xffff << 32
	return LinkMask{words[WordEthDst], uint64(uint32(words[WordEthType])) | typeBits}
}

// linkHeader is the start of a frame, up to the type behind one tag.
type linkHeader [LinkLen]byte

func (h *linkHeader) low() uint64  { return binary.LittleEndian.Uint64(h[:]) }
func (h *linkHeader) high() uint64 { return binary.LittleEndian.Uint64(h[8:]) }
func (h *linkHeader) tail() uint16 { return binary.LittleEndian.Uint16(h[16:]) }

// Agree reports true only if the keys of all frames would be equal under the mask.
func (m LinkMask) Agree(frames []*packet.Buffer) bool {
	first := (*linkHeader)(frames[0].Data())
	ethType, tailMask := binary.BigEndian.Uint16(first[packet.EthernetLen-2:]), uint16(0)
	if m.high != 0 && packet.IsVLAN(ethType) {
		const tciBits = 0xffff << 48
		ethType, m.high, tailMask = binary.BigEndian.Uint16(first[LinkLen-2:]), m.high|tciBits, 0xffff
	}
	if m.high == 0 || ethType < lowestType || packet.IsVLAN(ethType) {
		return false
	}
	low, high, tail := first.low(), first.high(), first.tail()
	for _, b := range frames {
		if h := (*linkHeader)(b.Data()); (h.low()^low)&m.low|(h.high()^high)&m.high|uint64((h.tail()^tail)&tailMask) != 0 {
			return false
		}
	}
	return true
}
