package flow

import (
	"encoding/binary"
	"unsafe"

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
	fragmentBits = 0xff3f   // of IPv4's fourth 16-bit word
	tcpFlagBits  = 0xff0f   // of TCP's seventh
)

// l4Shape stands in for branches on the protocol, which traffic mixes at random.
type l4Shape struct{ leastTotal, flags uint32 }

var l4Shapes = func() (shapes [256]l4Shape) {
	for proto := range shapes {
		shapes[proto].leastTotal = 1 << 16
	}
	shapes[packet.ProtoUDP] = l4Shape{packet.IPv4Len + packet.UDPLen, 0}
	shapes[packet.ProtoTCP] = l4Shape{packet.IPv4Len + packet.TCPLen, tcpFlagBits}
	return shapes
}()

// parsePlainPortable returns the index of the first packet that is not plain, or has stale residue.
func parsePlainPortable(packets []*Packet, stale Residue) int {
	for i, p := range packets {
		b := p.Buf
		length, frame := b.Len(), (*[plainLen]byte)(b.Data())
		if length < plainLen || p.Residue&stale != 0 {
			return i
		}
		second := binary.LittleEndian.Uint64(frame[8:])
		total := int(binary.BigEndian.Uint16(frame[plainL3+2:]))
		rest := binary.LittleEndian.Uint32(frame[plainL3+6:]) // fragment, TTL, protocol
		shape := &l4Shapes[rest>>24]
		if second<<8>>40 != plainStart || rest&fragmentBits != 0 || uint8(rest>>16) < AmpleTTL || total+plainL3 > length || total < int(shape.leastTotal) {
			return i
		}
		words := p.Words()
		words[WordEthDst] = binary.LittleEndian.Uint64(frame[:])
		words[WordEthType] = second << 16 >> 16
		words[WordIP] = uint64(rest>>24|rest&0xff0000) | second>>56<<8
		words[WordIPv4] = binary.LittleEndian.Uint64(frame[plainL3+12:])
		words[WordL4] = uint64(binary.LittleEndian.Uint32(frame[plainL4:])) | uint64(binary.LittleEndian.Uint32(frame[plainL4+12:])&shape.flags)<<32
		*(*uint32)(unsafe.Pointer(&b.Layers)) = plainL3 | plainL4<<16
	}
	return len(packets)
}

// parsePlainIPv6 parses the like of a plain frame over IPv6, and reports whether the packet was one.
func parsePlainIPv6(p *Packet) bool {
	const l4 = plainL3 + packet.IPv6Len
	bytes := p.Buf.Bytes()
	if len(bytes) < l4+packet.UDPLen {
		return false
	}
	frame := (*[l4 + packet.UDPLen]byte)(bytes)
	ip := (*packet.IPv6)(frame[plainL3:])
	proto, payload := ip.NextHeader(), ip.PayloadLen()
	if binary.BigEndian.Uint16(frame[12:]) != packet.EthIPv6 || ip[0]>>4 != 6 || ip.HopLimit() < AmpleTTL ||
		l4+payload > len(bytes) || packet.IPv4Len+payload < int(l4Shapes[proto].leastTotal) || proto != packet.ProtoUDP && proto != packet.ProtoTCP {
		return false
	}
	ports := uint64(binary.LittleEndian.Uint32(frame[l4:]))
	if proto == packet.ProtoTCP {
		ports |= uint64(binary.LittleEndian.Uint16(bytes[l4+12:])&tcpFlagBits) << 32
	}
	words := p.Words()
	words[WordEthDst], words[WordEthType] = binary.LittleEndian.Uint64(frame[:]), binary.LittleEndian.Uint64(frame[8:])<<16>>16
	words[WordIP], words[WordIPv4], words[WordL4] = ipv6Word(ip, proto, 0), 0, ports
	p.IPv6Src, p.IPv6Dst = *ip.Src(), *ip.Dst()
	p.Buf.Layers = packet.Layers{L3: plainL3, L4: l4}
	p.Residue |= ResidueIPv6
	return true
}
