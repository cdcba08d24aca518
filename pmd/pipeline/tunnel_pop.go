package pipeline

import (
	"encoding/binary"
	"unsafe"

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
	opened := 0
	if useKernel && kind == flow.VXLAN {
		opened = popKernel(group)
	}
	if opened < len(group) {
		group = group[:opened+len(p.open(kind, group[opened:]))]
	}
	flow.Parse(group, p.VLANs)
	return group
}

// open returns the sound packets, at the front.
func (p *Pipeline) open(kind flow.TunnelType, group []*flow.Packet) []*flow.Packet {
	var ends [packet.MaxBurst]uint32
	unsound := openIP(kind, group, &ends)
	if kind.OverUDP() {
		unsound = openUDP(kind, group, &ends, unsound)
	} else {
		for i, pkt := range group {
			if unsound>>i&1 != 0 {
				continue
			}
			inner, flags := openGRE(pkt, pkt.Buf.Segment())
			if pkt.TunFlags[1] |= uint8(flags); !uncover(pkt.Buf, int(ends[i])-len(inner), int(ends[i])) {
				unsound |= 1 << i
			}
		}
	}
	return p.dropMarked(group, unsound, datapath.DropBadTunnelHeader)
}

// uncover cuts a frame down to the one inside it, and reports false if that is too short to be one.
func uncover(b *packet.Buffer, begin, end int) bool {
	if end-begin < packet.EthernetLen {
		return false
	}
	b.ForgetVerdict()
	b.SetLen(end)
	b.Pull(begin)
	return true
}

// openIP moves what the outer IP headers say to the tunnel fields, and notes where each datagram ends. It returns the unsound packets.
func openIP(kind flow.TunnelType, group []*flow.Packet, ends *[packet.MaxBurst]uint32) (unsound uint64) {
	for i, pkt := range group {
		if pkt.Residue >= flow.ResidueMetadata {
			clearAllButMark(pkt)
		}
		pkt.Residue |= flow.ResidueTunnel
		pkt.TunType, pkt.TunTOS, pkt.TunTTL = kind, pkt.IPTOS, pkt.IPTTL
		b := pkt.Buf
		switch layers := b.Layers; {
		case layers.L4 == 0 || pkt.IsFragment():
			unsound |= 1 << (i % packet.MaxBurst)
		case pkt.EthType.Get() == packet.EthIPv6:
			pkt.TunIPv6Src, pkt.TunIPv6Dst = pkt.IPv6Src, pkt.IPv6Dst
			ends[i%packet.MaxBurst] = uint32(int(layers.L3) + packet.IPv6Len + b.IPv6().PayloadLen())
		default:
			ip := (*packet.IPv4)(unsafe.Add(b.Data(), layers.L3))
			pkt.Words()[flow.WordTunIPv4], ends[i%packet.MaxBurst] = pkt.Words()[flow.WordIPv4], uint32(int(layers.L3)+ip.TotalLen())
			if ip.DontFragment() {
				pkt.TunFlags[1] = flow.TunDontFragment
			}
			if (layers.L4-layers.L3 != packet.IPv4Len || !ip.Sum().Valid()) && !ipv4HeaderIsIntact(b) {
				unsound |= 1 << (i % packet.MaxBurst)
			}
		}
	}
	return unsound
}

func clearAllButMark(pkt *flow.Packet) {
	mark := pkt.PktMark
	if pkt.Clear(flow.ResidueMetadata | flow.ResidueTunnel); mark != (flow.U32{}) {
		pkt.PktMark = mark
		pkt.Residue |= flow.ResidueMetadata
	}
}

// ipv4HeaderIsIntact checks a header of any length.
func ipv4HeaderIsIntact(b *packet.Buffer) bool {
	return packet.Sum(0).AddBytes(b.Bytes()[b.Layers.L3:b.Layers.L4]).Valid()
}

// openUDP uncovers the frames in VXLAN or Geneve datagrams, and adds to the unsound packets.
func openUDP(kind flow.TunnelType, group []*flow.Packet, ends *[packet.MaxBurst]uint32, unsound uint64) uint64 {
	const headersLen, checksumAt = packet.UDPLen + vxlanLen, 6
	for i, pkt := range group {
		b, bit := pkt.Buf, uint64(1)<<(i%packet.MaxBurst)
		inner, end := int(b.Layers.L4)+headersLen, int(ends[i%packet.MaxBurst])
		if unsound&bit != 0 || pkt.IPProto != packet.ProtoUDP || inner > end {
			unsound |= bit
			continue
		}
		headers := (*[headersLen]byte)(unsafe.Add(b.Data(), b.Layers.L4))
		tunnel, sound := headers[packet.UDPLen:], true
		pkt.TunUDPDst = pkt.L4Dst
		pkt.TunID.Set(uint64(binary.BigEndian.Uint32(tunnel[4:]) >> 8))
		pkt.TunFlags[1] |= flow.TunHasKey
		if binary.LittleEndian.Uint16(headers[checksumAt:]) != 0 || b.Offloaded() {
			sound = checkUDP(pkt)
		}
		if kind == flow.VXLAN {
			sound = sound && tunnel[0]&vxlanHasVNI != 0
		} else {
			sound = sound && openGeneve(pkt, b.Bytes()[inner-geneveLen:end])
			inner += int(pkt.TunOptsLen)
		}
		if !sound || !uncover(b, inner, end) {
			unsound |= bit
		}
	}
	return unsound
}

// checkUDP reports whether a tunnel's datagram has no checksum, or the right one.
func checkUDP(pkt *flow.Packet) bool {
	b, segment := pkt.Buf, pkt.Buf.Segment()
	// An unfinished frame comes from this host, and has crossed no wire.
	trusted := b.Offloaded()
	if b.OffloadIsOutermost() {
		b.SetOffload(packet.Offload{}) // only the outer checksum was unfinished
	}
	if binary.BigEndian.Uint16(segment[6:]) == 0 {
		return true
	}
	pkt.TunFlags[1] |= flow.TunChecksum
	addresses := b.IPv4().Addresses()
	if network(pkt) == packet.EthIPv6 {
		addresses = b.IPv6().Addresses()
	}
	return trusted || packet.PseudoHeader(addresses, packet.ProtoUDP, len(segment)).AddBytes(segment).Valid()
}

// openGeneve takes the flags and options of a Geneve header into the key, and reports whether it is sound.
func openGeneve(pkt *flow.Packet, header []byte) bool {
	version, optionsLen := header[0]>>6, int(header[0]&0x3f)*4
	if version != 0 || len(header) < geneveLen+optionsLen || binary.BigEndian.Uint16(header[2:]) != packet.EthBridging {
		return false
	}
	if header[1]&geneveOAM != 0 {
		pkt.TunFlags[1] |= flow.TunOAM
	}
	pkt.TunOptsLen = uint8(copy(pkt.TunOpts[:], header[geneveLen:geneveLen+optionsLen]))
	return true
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
