package flow

import (
	"encoding/binary"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// A plain frame is untagged, unfragmented TCP or UDP over IPv4 without options, with
// an ample TTL. Most frames are, and a loop that knows nothing else parses them.
const (
	plainL3  = packet.EthernetLen
	plainL4  = plainL3 + packet.IPv4Len
	plainLen = plainL4 + packet.TCPLen // the least length of the frame
)

// Parts of a frame as the machine loads them.
const (
	plainStart   = 0x450008 // the Ethernet type, and IPv4's version and header length
	plainStart6  = 0x60dd86 // likewise, IPv6's version
	fragmentBits = 0xff3f   // of IPv4's fourth 16-bit word
	tcpFlagBits  = 0xff0f   // of TCP's seventh
)

// l4Shape stands in for branches on the protocol, which traffic mixes at random.
type l4Shape struct{ leastTotal, flags uint32 }

var l4Shapes = func() (shapes [256]l4Shape) {
	for proto := range shapes {
		shapes[proto].leastTotal = 1 << 17
	}
	shapes[packet.ProtoUDP] = l4Shape{packet.IPv4Len + packet.UDPLen, 0}
	shapes[packet.ProtoTCP] = l4Shape{packet.IPv4Len + packet.TCPLen, tcpFlagBits}
	return shapes
}()

// parsePlain parses a plain frame, and reports whether the packet was one.
func parsePlain(p *Packet) bool {
	b := p.Buf
	length, frame := b.Len(), (*[plainLen]byte)(b.Data())
	if length < plainLen {
		return false
	}
	second := binary.LittleEndian.Uint64(frame[8:])
	total := int(binary.BigEndian.Uint16(frame[plainL3+2:]))
	rest := binary.LittleEndian.Uint32(frame[plainL3+6:]) // fragment, TTL, protocol
	shape := &l4Shapes[rest>>24]
	if second<<8>>40 != plainStart || rest&fragmentBits != 0 || uint8(rest>>16) < AmpleTTL || total+plainL3 > length || total < int(shape.leastTotal) {
		return false
	}
	words := p.Words()
	words[WordEthDst] = binary.LittleEndian.Uint64(frame[:])
	words[WordEthType] = second << 16 >> 16
	words[WordIP] = uint64(rest>>24|rest&0xff0000) | second>>56<<8
	words[WordIPv4] = binary.LittleEndian.Uint64(frame[plainL3+12:])
	words[WordL4] = uint64(binary.LittleEndian.Uint32(frame[plainL4:])) | uint64(binary.LittleEndian.Uint32(frame[plainL4+12:])&shape.flags)<<32
	b.Layers = packet.Layers{L3: plainL3, L4: plainL4}
	return true
}
