package pipeline

import (
	"encoding/binary"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const (
	vxlanLen    = 8
	vxlanHasVNI = 0x08

	geneveLen = 8
	geneveOAM = 0x80
)

// holdsManyTunnelHeaders reports whether a parsed packet is tunnel datagrams that were merged as plain UDP.
func holdsManyTunnelHeaders(pkt *flow.Packet) bool {
	return pkt.Buf.IsLargeSegment() && pkt.Buf.OffloadIsOutermost()
}

// popTunnel decapsulates parsed packets, and returns the sound ones, parsed again.
func (p *Pipeline) popTunnel(kind flow.TunnelType, group []*flow.Packet) []*flow.Packet {
	var unsound uint64
	for i, pkt := range group {
		if pkt.Residue >= flow.ResidueMetadata {
			mark := pkt.PktMark
			if pkt.Clear(flow.ResidueMetadata | flow.ResidueTunnel); mark != (flow.U32{}) {
				pkt.PktMark = mark
				pkt.Residue |= flow.ResidueMetadata
			}
		}
		pkt.Residue |= flow.ResidueTunnel
		if !decapsulate(kind, pkt) {
			unsound |= 1 << i
		}
	}
	group = p.dropMarked(group, unsound, datapath.DropBadTunnelHeader)
	flow.Parse(group, p.VLANs)
	return group
}

func decapsulate(kind flow.TunnelType, pkt *flow.Packet) bool {
	b := pkt.Buf
	if b.Layers.L4 == 0 || pkt.IsFragment() {
		return false
	}
	var addresses []byte
	flags := uint16(0)
	if network(pkt) == packet.EthIPv6 {
		pkt.TunIPv6Src, pkt.TunIPv6Dst, addresses = pkt.IPv6Src, pkt.IPv6Dst, b.IPv6().Addresses()
	} else {
		ip := b.IPv4()
		sum := ip.Sum()
		if ip.HeaderLen() > packet.IPv4Len {
			sum = sum.AddBytes(b.Bytes()[b.Layers.L3+packet.IPv4Len : b.Layers.L4])
		}
		if !sum.Valid() {
			return false
		}
		pkt.TunIPv4Src, pkt.TunIPv4Dst, addresses = pkt.IPv4Src, pkt.IPv4Dst, ip.Addresses()
		if ip.DontFragment() {
			flags = flow.TunDontFragment
		}
	}
	pkt.TunType, pkt.TunTOS, pkt.TunTTL = kind, pkt.IPTOS, pkt.IPTTL

	segment := b.Segment()
	var inner []byte
	var more uint16
	if !kind.OverUDP() {
		inner, more = openGRE(pkt, segment)
	} else {
		inner, more = openUDP(kind, pkt, addresses, segment)
	}
	if len(inner) < packet.EthernetLen {
		return false
	}
	pkt.TunFlags.Set(flags | more)
	end := int(b.Layers.L4) + len(segment)
	b.ForgetVerdict()
	b.SetLen(end)
	b.Pull(end - len(inner))
	return true
}

// openUDP returns the frame in a VXLAN or Geneve datagram, or nil, and its tunnel flags.
func openUDP(kind flow.TunnelType, pkt *flow.Packet, addresses, segment []byte) (inner []byte, flags uint16) {
	if pkt.IPProto != packet.ProtoUDP || len(segment) < packet.UDPLen+vxlanLen {
		return nil, 0
	}
	flags = flow.TunHasKey
	if binary.BigEndian.Uint16(segment[6:]) != 0 {
		// An unfinished frame comes from this host, and has crossed no wire.
		if !pkt.Buf.Offloaded() && !packet.PseudoHeader(addresses, packet.ProtoUDP, len(segment)).AddBytes(segment).Valid() {
			return nil, 0
		}
		flags |= flow.TunChecksum
	}
	if b := pkt.Buf; b.OffloadIsOutermost() {
		b.SetOffload(packet.Offload{}) // only the outer checksum was unfinished
	}
	header := segment[packet.UDPLen:]
	pkt.TunUDPDst = pkt.L4Dst
	pkt.TunID.Set(uint64(binary.BigEndian.Uint32(header[4:]) >> 8))
	if kind == flow.VXLAN {
		if header[0]&vxlanHasVNI == 0 {
			return nil, 0
		}
		return header[vxlanLen:], flags
	}
	version, optionsLen := header[0]>>6, int(header[0]&0x3f)*4
	if version != 0 || len(header) < geneveLen+optionsLen || binary.BigEndian.Uint16(header[2:]) != packet.EthBridging {
		return nil, 0
	}
	if header[1]&geneveOAM != 0 {
		flags |= flow.TunOAM
	}
	pkt.TunOptsLen = uint8(copy(pkt.TunOpts[:], header[geneveLen:geneveLen+optionsLen]))
	return header[geneveLen+optionsLen:], flags
}

// openGRE returns the frame in a GRE or ERSPAN packet, or nil, and its tunnel flags.
func openGRE(pkt *flow.Packet, segment []byte) (inner []byte, flags uint16) {
	const longest = packet.GRELen + 3*4
	if pkt.IPProto != packet.ProtoGRE || len(segment) < longest {
		return nil, 0
	}
	present, protocol := binary.BigEndian.Uint16(segment), binary.BigEndian.Uint16(segment[2:])
	if present == packet.GREHasSequence && protocol != packet.EthBridging {
		return openERSPAN(pkt, protocol, segment[packet.GRELen+4:]), flow.TunHasKey
	}
	if present&^(packet.GREHasChecksum|packet.GREHasKey|packet.GREHasSequence) != 0 || protocol != packet.EthBridging {
		return nil, 0
	}
	inner = segment[packet.GRELen:]
	if present&packet.GREHasChecksum != 0 {
		// The kernel checks each packet that it merges, and leaves junk here.
		if !pkt.Buf.Offloaded() && !packet.Sum(0).AddBytes(segment).Valid() {
			return nil, 0
		}
		inner, flags = inner[4:], flow.TunChecksum
	}
	if present&packet.GREHasKey != 0 {
		pkt.TunID.Set(uint64(binary.BigEndian.Uint32(inner)))
		inner, flags = inner[4:], flags|flow.TunHasKey
	}
	if present&packet.GREHasSequence != 0 {
		inner = inner[4:]
	}
	return inner, flags
}
