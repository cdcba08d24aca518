package packet

import (
	"encoding/binary"
	"unsafe"
)

// Ethernet types.
const (
	EthIPv4          = 0x0800
	EthARP           = 0x0806
	EthBridging      = 0x6558 // an Ethernet frame inside GRE or Geneve
	EthRARP          = 0x8035
	EthVLAN          = 0x8100
	EthIPv6          = 0x86dd
	EthSlow          = 0x8809
	EthMPLS          = 0x8847
	EthMPLSMulticast = 0x8848
	EthNSH           = 0x894f
	EthQinQ          = 0x88a8
	// EthNone stands in for the type of an 802.3 frame that has none.
	EthNone = 0x05ff
)

// IP protocols.
const (
	ProtoHopByHop    = 0
	ProtoICMP        = 1
	ProtoIGMP        = 2
	ProtoTCP         = 6
	ProtoUDP         = 17
	ProtoRouting     = 43
	ProtoFragment    = 44
	ProtoGRE         = 47
	ProtoAH          = 51
	ProtoICMPv6      = 58
	ProtoDestination = 60
	ProtoSCTP        = 132
)

// Types of ICMPv6 neighbour discovery, and of its options.
const (
	NeighborSolicitation  = 135
	NeighborAdvertisement = 136
	OptionSourceMAC       = 1
	OptionTargetMAC       = 2
)

// Lengths of headers without options.
const (
	EthernetLen = 14
	VLANLen     = 4
	MPLSLen     = 4
	ARPLen      = 28
	IPv4Len     = 20
	IPv6Len     = 40
	TCPLen      = 20
	UDPLen      = 8
	SCTPLen     = 12
	ICMPLen     = 8
	NDLen       = 24
)

// IPv4 is a view of an IPv4 header.
type IPv4 [IPv4Len]byte

func (h *IPv4) HeaderLen() int      { return int(h[0]&0xf) * 4 }
func (h *IPv4) TOS() uint8          { return h[1] }
func (h *IPv4) TotalLen() int       { return int(binary.BigEndian.Uint16(h[2:])) }
func (h *IPv4) SetTotalLen(n int)   { binary.BigEndian.PutUint16(h[2:], uint16(n)) }
func (h *IPv4) DontFragment() bool  { return h[6]&0x40 != 0 }
func (h *IPv4) MoreFragments() bool { return h[6]&0x20 != 0 }
func (h *IPv4) FragmentOffset() int { return int(binary.BigEndian.Uint16(h[6:])&0x1fff) * 8 }
func (h *IPv4) TTL() uint8          { return h[8] }
func (h *IPv4) Proto() uint8        { return h[9] }
func (h *IPv4) Checksum() *Checksum { return (*Checksum)(h[10:]) }
func (h *IPv4) Src() *[4]byte       { return (*[4]byte)(h[12:]) }
func (h *IPv4) Dst() *[4]byte       { return (*[4]byte)(h[16:]) }

// Addresses returns the source and the destination, as a pseudo-header has them.
func (h *IPv4) Addresses() []byte { return h[12:] }

// Sum sums the header, without its options.
func (h *IPv4) Sum() Sum {
	return Sum(binary.LittleEndian.Uint32(h[16:])).Add(binary.LittleEndian.Uint64(h[:])).Add(binary.LittleEndian.Uint64(h[8:]))
}

// IPv6 is a view of an IPv6 header.
type IPv6 [IPv6Len]byte

func (h *IPv6) TrafficClass() uint8 { return uint8(binary.BigEndian.Uint16(h[:]) >> 4) }
func (h *IPv6) Label() uint32       { return binary.BigEndian.Uint32(h[:]) & 0xfffff }
func (h *IPv6) PayloadLen() int     { return int(binary.BigEndian.Uint16(h[4:])) }
func (h *IPv6) SetPayloadLen(n int) { binary.BigEndian.PutUint16(h[4:], uint16(n)) }
func (h *IPv6) NextHeader() uint8   { return h[6] }
func (h *IPv6) HopLimit() uint8     { return h[7] }
func (h *IPv6) Src() *[16]byte      { return (*[16]byte)(h[8:]) }
func (h *IPv6) Dst() *[16]byte      { return (*[16]byte)(h[24:]) }

// Addresses returns the source and the destination, as a pseudo-header has them.
func (h *IPv6) Addresses() []byte { return h[8:] }

// IPv4 views the L3 header of a parsed IPv4 frame.
func (b *Buffer) IPv4() *IPv4 { return (*IPv4)(unsafe.Add(b.Data(), b.Layers.L3)) }

// IPv6 views the L3 header of a parsed IPv6 frame.
func (b *Buffer) IPv6() *IPv6 { return (*IPv6)(unsafe.Add(b.Data(), b.Layers.L3)) }

// Segment returns the L4 header and payload of a parsed frame that has them,
// without Ethernet padding.
func (b *Buffer) Segment() []byte {
	end := int(b.Layers.L3)
	if ip := b.IPv4(); ip[0]>>4 == 4 {
		end += ip.TotalLen()
	} else {
		end += IPv6Len + b.IPv6().PayloadLen()
	}
	return b.Bytes()[b.Layers.L4:end]
}

// NDOption returns the link-layer address in the first option of that type in a
// neighbour discovery message. It is not valid if an option has length zero.
func NDOption(message []byte, optionType uint8) (mac *[6]byte, valid bool) {
	for rest := message[NDLen:]; len(rest) >= 8; {
		length := int(rest[1]) * 8
		if length == 0 || length > len(rest) {
			return nil, false
		}
		if mac == nil && rest[0] == optionType && length == 8 {
			mac = (*[6]byte)(rest[2:])
		}
		rest = rest[length:]
	}
	return mac, true
}
