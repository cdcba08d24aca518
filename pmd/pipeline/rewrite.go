package pipeline

import (
	"encoding/binary"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// rewrite runs an OpRewrite.
func rewrite(group []*flow.Packet, rewrites operands[datapath.Rewrite]) {
	var room [packet.MaxBurst]*packet.Buffer
	var programs [packet.MaxBurst]datapath.ProgramRef
	for i, pkt := range group {
		programs[i%packet.MaxBurst] = datapath.ProgramRef(pkt.Program & rewrites.mask)
	}
	datapath.RewriteFrames(buffersOf(group, &room), rewrites.first, programs[:])
	noteRewrites(group)
}

// noteRewrites reads again into the keys all that a datapath.Rewrite may have changed.
func noteRewrites(group []*flow.Packet) {
	for _, pkt := range group {
		frame := (*[packet.EthernetLen]byte)(pkt.Buf.Data())
		*(*[8]byte)(pkt.Bytes()[:]), *(*[4]byte)(pkt.Bytes()[8:]) = [8]byte(frame[:]), [4]byte(frame[8:])
		switch network(pkt) {
		case packet.EthIPv4:
			pkt.SetTTL(pkt.Buf.IPv4().TTL())
		case packet.EthIPv6:
			pkt.SetTTL(pkt.Buf.IPv6().HopLimit())
		}
	}
}

// set changes a word of each key, and stores its fields in the frame. The key
// stays as it was if the frame has no header for them.
func set(group []*flow.Packet, writes operands[datapath.SetOperand]) {
	word := flow.Word(writes.of(group[0]).Word)
	if word == flow.WordIP {
		group = group[setTOS(group, writes):]
	}
	store := stores[word]
	for _, pkt := range group {
		field, write := &pkt.Words()[word], writes.of(pkt)
		old := *field
		if *field = old&^write.Mask | write.Value; *field != old && !store(pkt) {
			*field = old
		}
	}
}

// setTOS is set for as long as it only marks IPv4 packets, and returns their number.
// It does not ask whether a mark is there already, as traffic mixes those at random.
func setTOS(group []*flow.Packet, writes operands[datapath.SetOperand]) int {
	const shift = 8 * (unsafe.Offsetof(flow.Key{}.IPTOS) % 8)
	for i, pkt := range group {
		write, b := writes.of(pkt), pkt.Buf
		if write.Mask&^(0xff<<shift) != 0 || pkt.EthType != (flow.U16{packet.EthIPv4 >> 8, packet.EthIPv4 & 0xff}) || b.Layers.L3 == 0 {
			return i
		}
		word := pkt.Words()[flow.WordIP]&^write.Mask | write.Value
		pkt.Words()[flow.WordIP] = word
		(*packet.IPv4)(unsafe.Add(b.Data(), b.Layers.L3)).SetTOS(uint8(word >> shift))
	}
	return len(group)
}

// stores has, for each word that can be set, the function that writes it from the key to the frame.
var stores = [...]func(*flow.Packet) bool{
	flow.WordIP: storeIP, flow.WordIPv4: storeIPv4Addresses, flow.WordL4: storeL4,
	flow.WordInPort: storeNothing, flow.WordCT: storeNothing, flow.WordPktMark: storeMetadata,
	flow.WordIPv6Src: storeIPv6Src, flow.WordIPv6Src + 1: storeIPv6Src,
	flow.WordIPv6Dst: storeIPv6Dst, flow.WordIPv6Dst + 1: storeIPv6Dst,
	flow.WordVLANTPID: storeNothing, flow.WordMPLS: storeMPLS, flow.WordMPLS + 1: storeNothing,
	flow.WordARPSHA: storeNeighbor, flow.WordARPTHA: storeNeighbor,
	flow.WordNDTarget: storeNeighbor, flow.WordNDTarget + 1: storeNeighbor,
	flow.WordPriority: storeMetadata,
}

func storeNothing(*flow.Packet) bool { return false }

func storeMetadata(pkt *flow.Packet) bool {
	pkt.Residue |= flow.ResidueMetadata
	return true
}

// network returns the type of the packet's L3 header, or zero if it has no sound one.
func network(pkt *flow.Packet) uint16 {
	switch ethType := pkt.EthType.Get(); {
	case pkt.Buf.Layers.L3 == 0:
		return 0
	case ethType == packet.EthRARP:
		return packet.EthARP
	case ethType == packet.EthMPLSMulticast:
		return packet.EthMPLS
	default:
		return ethType
	}
}

func l3(pkt *flow.Packet) []byte { return pkt.Buf.Bytes()[pkt.Buf.Layers.L3:] }

func storeIP(pkt *flow.Packet) bool {
	switch network(pkt) {
	case packet.EthIPv4:
		pkt.SetTTL(pkt.IPTTL)
		pkt.Buf.IPv4().SetTOS(pkt.IPTOS)
		pkt.Buf.IPv4().SetTTL(pkt.IPTTL)
	case packet.EthIPv6:
		pkt.SetTTL(pkt.IPTTL)
		pkt.Buf.IPv6().SetClassAndLabel(pkt.IPTOS, pkt.IPv6Label.Get())
		pkt.Buf.IPv6().SetHopLimit(pkt.IPTTL)
	case packet.EthARP:
		binary.BigEndian.PutUint16(l3(pkt)[6:], uint16(pkt.IPProto))
	default:
		return false
	}
	return true
}

func storeIPv4Addresses(pkt *flow.Packet) bool {
	switch network(pkt) {
	case packet.EthIPv4:
		pkt.Buf.SetIPv4Addresses(pkt.IPProto, pkt.Words()[flow.WordIPv4])
	case packet.EthARP:
		*(*flow.IPv4)(l3(pkt)[14:]), *(*flow.IPv4)(l3(pkt)[24:]) = pkt.IPv4Src, pkt.IPv4Dst
	default:
		return false
	}
	return true
}

func storeIPv6Src(pkt *flow.Packet) bool {
	if network(pkt) != packet.EthIPv6 {
		return false
	}
	pkt.Buf.SetIPv6Src(pkt.IPProto, &pkt.IPv6Src)
	return true
}

func storeIPv6Dst(pkt *flow.Packet) bool {
	if network(pkt) != packet.EthIPv6 {
		return false
	}
	pkt.Buf.SetIPv6Dst(pkt.IPProto, &pkt.IPv6Dst)
	return true
}

func storeL4(pkt *flow.Packet) bool {
	if pkt.Buf.Layers.L4 == 0 {
		return false
	}
	switch pkt.IPProto {
	case packet.ProtoTCP, packet.ProtoUDP, packet.ProtoSCTP:
		pkt.Buf.SetPorts(pkt.IPProto, uint32(pkt.Words()[flow.WordL4]))
	case packet.ProtoICMP, packet.ProtoICMPv6:
		segment := pkt.Buf.Segment()
		packet.UpdateL4Checksum(pkt.IPProto, segment, packet.Replace(segment[:2], []byte{pkt.L4Src[1], pkt.L4Dst[1]}))
	default:
		return false
	}
	return true
}

func storeMPLS(pkt *flow.Packet) bool {
	if network(pkt) != packet.EthMPLS {
		return storeNSH(pkt)
	}
	*(*flow.U32)(l3(pkt)) = pkt.MPLS[0]
	return true
}

// storeNeighbor writes the hardware addresses of ARP, or the fields of neighbour discovery.
func storeNeighbor(pkt *flow.Packet) bool {
	if network(pkt) == packet.EthARP {
		*(*flow.MAC)(l3(pkt)[8:]), *(*flow.MAC)(l3(pkt)[18:]) = pkt.ARPSHA, pkt.ARPTHA
		return true
	}
	if pkt.Buf.Layers.L4 == 0 || pkt.IPProto != packet.ProtoICMPv6 || len(pkt.Buf.Segment()) < packet.NDLen {
		return storeNSH(pkt)
	}
	message := pkt.Buf.Segment()
	replace := func(field, value []byte) {
		packet.UpdateL4Checksum(packet.ProtoICMPv6, message, packet.Replace(field, value))
	}
	replace(message[8:packet.NDLen], pkt.NDTarget[:])
	if mac, _ := packet.NDOption(message, packet.OptionSourceMAC); mac != nil {
		replace(mac[:], pkt.ARPSHA[:])
	}
	if mac, _ := packet.NDOption(message, packet.OptionTargetMAC); mac != nil {
		replace(mac[:], pkt.ARPTHA[:])
	}
	pkt.Residue |= flow.ResidueHeaders
	return true
}
