package flow

import (
	"encoding/binary"
	"math/bits"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// AllVLANs, as the number of tags to parse, also steps over those that a key has no room for.
const AllVLANs = MaxVLANs + 1

// Extract sets every header field of the key from a frame, and leaves the
// metadata alone. It parses at most vlans tags. The fields of a header that is
// cut short or malformed are zero, as are those of the headers behind it.
func (k *Key) Extract(frame []byte, vlans int) packet.Layers {
	clear(k.Words()[WordIPv6Src:WordPriority])
	layers, _ := k.extract(frame, vlans)
	return layers
}

func (k *Key) extract(frame []byte, vlans int) (layers packet.Layers, r Residue) {
	words := k.Words()
	words[WordEthDst], words[WordEthType], words[WordIP], words[WordIPv4], words[WordL4] = 0, 0, 0, 0, 0
	if len(frame) < packet.EthernetLen {
		return layers, 0
	}
	*(*[packet.EthernetLen]byte)(k.Bytes()[:]) = [packet.EthernetLen]byte(frame)
	at, ethType := packet.EthernetLen, binary.BigEndian.Uint16(frame[12:])
	if ethType != packet.EthIPv4 && ethType != packet.EthIPv6 {
		words[WordVLANTPID] = 0
		at, ethType = k.extractL2(frame, vlans)
		r = ResidueVLAN
	}
	var l4 int
	switch l3 := frame[at:]; ethType {
	case packet.EthIPv4:
		l4 = k.extractIPv4(l3)
		k.IPFrag |= gradeOf(k.IPTTL)
	case packet.EthIPv6:
		l4 = k.extractIPv6(l3)
		if k.IPFrag |= gradeOf(k.IPTTL); l4 != noL3 {
			r |= ResidueIPv6
		}
		if k.IPProto == packet.ProtoICMPv6 {
			r |= ResidueHeaders
		}
	case packet.EthARP, packet.EthRARP:
		l4, r = k.extractARP(l3), r|ResidueHeaders
	case packet.EthMPLS, packet.EthMPLSMulticast:
		l4, r = k.extractMPLS(l3), r|ResidueHeaders
	case packet.EthNSH:
		l4, r = k.extractNSH(l3), r|ResidueHeaders
	default:
		l4 = noL3
	}
	if l4 != noL3 {
		layers.L3 = uint16(at)
	}
	if l4 > 0 {
		layers.L4 = uint16(at + l4)
	}
	return layers, r
}

// The functions that extract an L3 header return the offset of L4 from it, or one of these.
const (
	noL3 = -1
	noL4 = 0
)

// lowestType is the least Ethernet type. Anything less is the length of an LLC frame.
const lowestType = 0x600

// extractL2 reads VLAN tags and LLC/SNAP, and returns the offset and type of what follows.
func (k *Key) extractL2(frame []byte, vlans int) (at int, ethType uint16) {
	at, ethType = packet.EthernetLen, k.EthType.Get()
	tpid, tci := &k.VLANTPID, &k.VLANTCI
	for range min(vlans, MaxVLANs) {
		if ethType != packet.EthVLAN && ethType != packet.EthQinQ || len(frame) < at+packet.VLANLen {
			break
		}
		tpid.Set(ethType)
		tci.Set(binary.BigEndian.Uint16(frame[at:]) | VLANPresent)
		at, ethType = at+packet.VLANLen, binary.BigEndian.Uint16(frame[at+2:])
		tpid, tci = &k.InnerTPID, &k.InnerVLANTCI
	}
	for vlans == AllVLANs && packet.IsVLAN(ethType) && len(frame) >= at+packet.VLANLen {
		at, ethType = at+packet.VLANLen, binary.BigEndian.Uint16(frame[at+2:])
	}
	const snap = "\xaa\xaa\x03\x00\x00\x00"
	if ethType < lowestType {
		ethType = packet.EthNone
		if llc := frame[at:]; len(llc) >= 8 && string(llc[:6]) == snap && binary.BigEndian.Uint16(llc[6:]) >= lowestType {
			at, ethType = at+8, binary.BigEndian.Uint16(llc[6:])
		}
	}
	k.EthType.Set(ethType)
	return at, ethType
}

func (k *Key) extractMPLS(l3 []byte) int {
	if len(l3) < packet.MPLSLen {
		return noL3
	}
	for i := 0; i < MaxLabels && len(l3) >= packet.MPLSLen; i, l3 = i+1, l3[packet.MPLSLen:] {
		k.MPLS[i] = U32(l3)
		if bottom := l3[2]&1 != 0; bottom {
			break
		}
	}
	return noL4
}

func (k *Key) extractARP(l3 []byte) int {
	const ipv4OverEthernet = "\x00\x01\x08\x00\x06\x04"
	if len(l3) < packet.ARPLen || string(l3[:6]) != ipv4OverEthernet {
		return noL3
	}
	if l3[6] == 0 {
		k.IPProto = l3[7]
	}
	k.ARPSHA, k.IPv4Src, k.ARPTHA, k.IPv4Dst = MAC(l3[8:]), IPv4(l3[14:]), MAC(l3[18:]), IPv4(l3[24:])
	return noL4
}

func (k *Key) extractIPv4(l3 []byte) int {
	if len(l3) < packet.IPv4Len {
		return noL3
	}
	ip := (*packet.IPv4)(l3)
	headerLen, total := ip.HeaderLen(), ip.TotalLen()
	if ip[0]>>4 != 4 || headerLen < packet.IPv4Len || total < headerLen || total > len(l3) {
		return noL3
	}
	k.IPv4Src, k.IPv4Dst = *ip.Src(), *ip.Dst()
	k.IPProto, k.IPTOS, k.IPTTL = ip.Proto(), ip.TOS(), ip.TTL()
	if ip.FragmentOffset() != 0 {
		k.IPFrag = FragAny | FragLater
		return noL4
	}
	if ip.MoreFragments() {
		k.IPFrag = FragAny
	}
	if k.IPProto == packet.ProtoICMPv6 || !k.extractL4(l3[headerLen:total]) {
		return noL4
	}
	return headerLen
}

func (k *Key) extractIPv6(l3 []byte) int {
	if len(l3) < packet.IPv6Len {
		return noL3
	}
	ip := (*packet.IPv6)(l3)
	end := packet.IPv6Len + ip.PayloadLen()
	if ip[0]>>4 != 6 || end > len(l3) {
		return noL3
	}
	k.IPv6Src, k.IPv6Dst = *ip.Src(), *ip.Dst()
	at, proto, frag := packet.IPv6Len, ip.NextHeader(), uint8(0)
	if proto != packet.ProtoUDP && proto != packet.ProtoTCP {
		at, proto, frag = skipExtensions(l3[:end])
	}
	k.Words()[WordIP] = ipv6Word(ip, proto, frag)
	if at == noL4 || proto == packet.ProtoICMP || proto == packet.ProtoIGMP || !k.extractL4(l3[at:end]) {
		return noL4
	}
	return at
}

func ipv6Word(ip *packet.IPv6, proto, frag uint8) uint64 {
	return uint64(proto) | uint64(ip.TrafficClass())<<8 | uint64(ip.HopLimit())<<16 | uint64(frag)<<24 |
		uint64(bits.ReverseBytes32(ip.Label()))<<32
}

// skipExtensions returns the offset and protocol of the L4 header of an IPv6 packet.
func skipExtensions(l3 []byte) (at int, proto, frag uint8) {
	at, proto = packet.IPv6Len, (*packet.IPv6)(l3).NextHeader()
	for packet.ExtensionLen(proto, 0) != 0 {
		header := l3[at:]
		if len(header) < 8 || len(header) < packet.ExtensionLen(proto, header[1]) {
			return noL4, 0, frag
		}
		if proto == packet.ProtoFragment {
			offset := binary.BigEndian.Uint16(header[2:])
			if offset&^7 != 0 {
				return noL4, packet.ProtoFragment, FragAny | FragLater
			}
			frag |= uint8(offset) & FragAny // the more-fragments bit; without it the fragment is atomic
		}
		at, proto = at+packet.ExtensionLen(proto, header[1]), header[0]
	}
	return at, proto, frag
}

// extractL4 reports whether the segment holds the whole fixed header of its protocol.
func (k *Key) extractL4(segment []byte) bool {
	switch k.IPProto {
	case packet.ProtoTCP:
		if len(segment) < packet.TCPLen {
			return false
		}
		k.Words()[WordL4] = uint64(binary.LittleEndian.Uint32(segment)) | uint64(binary.LittleEndian.Uint16(segment[12:])&tcpFlagBits)<<32
	case packet.ProtoUDP, packet.ProtoSCTP:
		if len(segment) < packet.UDPLen || k.IPProto == packet.ProtoSCTP && len(segment) < packet.SCTPLen {
			return false
		}
		k.Words()[WordL4] = uint64(binary.LittleEndian.Uint32(segment))
	case packet.ProtoICMP, packet.ProtoIGMP:
		if len(segment) < packet.ICMPLen {
			return false
		}
		k.L4Src[1], k.L4Dst[1] = segment[0], segment[1]
	case packet.ProtoICMPv6:
		if len(segment) < 4 {
			return false
		}
		k.L4Src[1], k.L4Dst[1] = segment[0], segment[1]
		k.extractND(segment)
	}
	return true
}

func (k *Key) extractND(message []byte) {
	if !IsNeighborDiscovery(message) {
		return
	}
	source, valid := packet.NDOption(message, packet.OptionSourceMAC)
	if !valid {
		return
	}
	k.NDTarget = IPv6(message[8:])
	if source != nil {
		k.ARPSHA = *source
	}
	if target, _ := packet.NDOption(message, packet.OptionTargetMAC); target != nil {
		k.ARPTHA = *target
	}
}

// IsNeighborDiscovery reports whether an ICMPv6 message is a whole neighbour
// solicitation or advertisement.
func IsNeighborDiscovery(message []byte) bool {
	return len(message) >= packet.NDLen && message[1] == 0 &&
		(message[0] == packet.NeighborSolicitation || message[0] == packet.NeighborAdvertisement)
}
