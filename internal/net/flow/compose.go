package flow

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Frame makes a frame from which Extract gives the key's header fields. An IP
// packet carries payload bytes that count up from zero, unless it is neighbour
// discovery; lengths and checksums are right.
func (k *Key) Frame(payload int) []byte {
	frame := slices.Concat(k.EthDst[:], k.EthSrc[:])
	for _, tag := range [][2]U16{{k.VLANTPID, k.VLANTCI}, {k.InnerTPID, k.InnerVLANTCI}} {
		if tci := tag[1].Get(); tci&VLANPresent != 0 {
			frame = appendUint16s(frame, cmp.Or(tag[0].Get(), packet.EthVLAN), tci&^VLANPresent)
		}
	}
	switch ethType := k.EthType.Get(); ethType {
	case packet.EthIPv4:
		return k.appendIPv4(appendUint16s(frame, ethType), payload)
	case packet.EthIPv6:
		return k.appendIPv6(appendUint16s(frame, ethType), payload)
	case packet.EthARP, packet.EthRARP:
		frame = appendUint16s(frame, ethType, 1, packet.EthIPv4, 6<<8|4, uint16(k.IPProto))
		return slices.Concat(frame, k.ARPSHA[:], k.IPv4Src[:], k.ARPTHA[:], k.IPv4Dst[:])
	case packet.EthMPLS, packet.EthMPLSMulticast:
		frame = appendUint16s(frame, ethType)
		for _, entry := range k.MPLS {
			if frame = append(frame, entry[:]...); entry[2]&1 != 0 {
				break
			}
		}
		return frame
	case packet.EthNSH:
		return k.appendNSH(appendUint16s(frame, ethType))
	case packet.EthNone:
		return appendUint16s(frame, 0)
	default:
		return appendUint16s(frame, ethType)
	}
}

func appendUint16s(out []byte, values ...uint16) []byte {
	for _, value := range values {
		out = binary.BigEndian.AppendUint16(out, value)
	}
	return out
}

// fragmentOffset, in units of 8 bytes, is that of any later fragment.
const fragmentOffset = 100

func (k *Key) appendIPv4(frame []byte, payload int) []byte {
	addresses := slices.Concat(k.IPv4Src[:], k.IPv4Dst[:])
	segment := k.segment(addresses, payload)
	var fragment uint16
	if k.IPFrag&FragLater != 0 {
		fragment = fragmentOffset
	} else if k.IPFrag&(FragAny|FragLater) != 0 {
		fragment = 0x2000
	}
	header := appendUint16s([]byte{0x45, k.IPTOS}, uint16(packet.IPv4Len+len(segment)), 0, fragment)
	header = append(append(header, k.IPTTL, k.IPProto, 0, 0), addresses...)
	(*packet.Checksum)(header[10:]).Set(packet.Sum(0).AddBytes(header))
	return slices.Concat(frame, header, segment)
}

func (k *Key) appendIPv6(frame []byte, payload int) []byte {
	addresses := slices.Concat(k.IPv6Src[:], k.IPv6Dst[:])
	body, next := k.segment(addresses, payload), k.IPProto
	if k.IPFrag&(FragAny|FragLater) != 0 {
		fragment := uint16(1)
		if k.IPFrag&FragLater != 0 {
			fragment = fragmentOffset << 3
		}
		body, next = append(appendUint16s([]byte{next, 0}, fragment, 0, 0), body...), packet.ProtoFragment
	}
	frame = binary.BigEndian.AppendUint32(frame, 6<<28|uint32(k.IPTOS)<<20|k.IPv6Label.Get())
	return slices.Concat(append(appendUint16s(frame, uint16(len(body))), next, k.IPTTL), addresses, body)
}

// segment returns what follows the IP header.
func (k *Key) segment(addresses []byte, payload int) []byte {
	data := make([]byte, payload)
	for i := range data {
		data[i] = byte(i)
	}
	if k.IPFrag&FragLater != 0 {
		return data
	}
	ports := slices.Concat(k.L4Src[:], k.L4Dst[:])
	covered := func(segment []byte) packet.Sum {
		return packet.PseudoHeader(addresses, k.IPProto, len(segment)).AddBytes(segment)
	}
	switch k.IPProto {
	case packet.ProtoTCP:
		data = append(appendUint16s(ports, 0, 0, 0, 0, 5<<12|k.TCPFlags.Get(), 0, 0, 0), data...)
		(*packet.Checksum)(data[16:]).Set(covered(data))
	case packet.ProtoUDP:
		data = append(appendUint16s(ports, uint16(packet.UDPLen+payload), 0), data...)
		(*packet.Checksum)(data[6:]).SetUDP(covered(data))
	case packet.ProtoSCTP:
		data = append(appendUint16s(ports, 0, 0, 0, 0), data...)
		binary.LittleEndian.PutUint32(data[8:], packet.SCTPChecksum(data))
	case packet.ProtoICMP, packet.ProtoIGMP:
		data = append(k.icmpHeader(), data...)
		(*packet.Checksum)(data[2:]).Set(packet.Sum(0).AddBytes(data))
	case packet.ProtoICMPv6:
		data = k.icmpv6(data)
		(*packet.Checksum)(data[2:]).Set(covered(data))
	}
	return data
}

func (k *Key) icmpHeader() []byte { return []byte{k.L4Src[1], k.L4Dst[1], packet.ICMPLen - 1: 0} }

func (k *Key) icmpv6(payload []byte) []byte {
	message := append(k.icmpHeader(), k.NDTarget[:]...)
	if !IsNeighborDiscovery(message) {
		return append(k.icmpHeader(), payload...)
	}
	if k.ARPSHA != (MAC{}) {
		message = append(append(message, packet.OptionSourceMAC, 1), k.ARPSHA[:]...)
	}
	if k.ARPTHA != (MAC{}) {
		message = append(append(message, packet.OptionTargetMAC, 1), k.ARPTHA[:]...)
	}
	return message
}
