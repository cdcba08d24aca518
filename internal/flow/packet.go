package flow

import (
	"encoding/binary"
	"math/bits"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/packet"
)

// Packet is a frame on its way through the forwarder, with its key. It is used
// for frame after frame, and the common ones touch only its first cache line.
type Packet struct {
	Buf *packet.Buffer
	// Residue must name each less common part of the key that may not be zero.
	Residue Residue
	Key
}

// Residue is a set of the less common parts of a key.
type Residue uint8

// The less common parts of a key.
const (
	ResidueIPv6     Residue = 1 << iota // the IPv6 addresses
	ResidueHeaders                      // the other less common headers
	ResidueMetadata                     // conntrack's fields, PktMark, DPHash and Priority
	ResidueTunnel

	ResidueAll = ResidueIPv6 | ResidueHeaders | ResidueMetadata | ResidueTunnel
)

// Clear zeroes parts of the key.
func (p *Packet) Clear(parts Residue) {
	parts &= p.Residue
	p.Residue &^= parts
	words := p.Words()
	if parts&ResidueIPv6 != 0 {
		p.IPv6Src, p.IPv6Dst = IPv6{}, IPv6{}
	}
	if parts&ResidueHeaders != 0 {
		*(*[WordPriority - WordVLANTPID]uint64)(words[WordVLANTPID:]) = [WordPriority - WordVLANTPID]uint64{}
	}
	if parts&ResidueMetadata != 0 {
		words[WordCT], words[WordPktMark] = 0, 0
		*(*[WordTunID - WordPriority]uint64)(words[WordPriority:]) = [WordTunID - WordPriority]uint64{}
	}
	if parts&ResidueTunnel != 0 {
		if p.TunOptsLen != 0 {
			clear(p.TunOpts[:p.TunOptsLen])
		}
		*(*[WordTunOpts - WordTunID]uint64)(words[WordTunID:]) = [WordTunOpts - WordTunID]uint64{}
	}
}

// CopyKey gives p the key of another packet.
func (p *Packet) CopyKey(from *Packet) {
	p.Clear(ResidueAll)
	p.Residue = from.Residue
	copy(p.Words()[:], from.Used())
}

// Used returns the words of the key behind which all are zero.
func (p *Packet) Used() []uint64 {
	end := int(WordIPv6Src)
	switch {
	case p.Residue >= ResidueTunnel:
		end = int(WordTunOpts) + (int(p.TunOptsLen)+7)/8
	case p.Residue >= ResidueMetadata:
		end = int(WordTunID)
	case p.Residue != 0:
		end = int(WordPriority)
	}
	return p.Words()[:end]
}

// Origin returns InPort and RecircID as the word that holds them both.
func Origin(inPort, recircID uint32) uint64 {
	return uint64(bits.ReverseBytes32(inPort)) | uint64(bits.ReverseBytes32(recircID))<<32
}

// Admit starts a packet for each frame, with no metadata but its origin, and parses it.
func Admit(packets []*Packet, frames []*packet.Buffer, origin uint64, vlans int) {
	frames = frames[:len(packets)]
	for i, p := range packets {
		p.Buf = frames[i]
		p.Words()[WordInPort] = origin
	}
	parse(packets, vlans, ResidueAll)
}

// Parse sets the header fields of each key, and the layers of each buffer, from
// the frame as it is now. Metadata stays.
func Parse(packets []*Packet, vlans int) { parse(packets, vlans, ResidueIPv6|ResidueHeaders) }

func parse(packets []*Packet, vlans int, stale Residue) {
	for len(packets) > 0 {
		// The inner loop makes no calls, so that its variables stay in registers.
		packets = packets[parsePlain(packets, stale):]
		if len(packets) == 0 {
			return
		}
		p := packets[0]
		if p.Residue&stale != 0 {
			for _, next := range packets {
				next.Clear(stale)
			}
			continue
		}
		var left Residue
		p.Buf.Layers, left = p.extract(p.Buf.Bytes(), vlans)
		p.Residue |= left
		packets = packets[1:]
	}
}

// parsePlain parses the commonest frames: untagged, unfragmented TCP or UDP over
// IPv4 without options. It returns the index of the first packet that is
// anything else, or has stale residue.
func parsePlain(packets []*Packet, stale Residue) int {
	const l3, l4 = packet.EthernetLen, packet.EthernetLen + packet.IPv4Len
	const plainLen = l4 + packet.TCPLen
	for i, p := range packets {
		b := p.Buf
		length, frame := b.Len(), (*[plainLen]byte)(b.Data())
		if length < plainLen || p.Residue&stale != 0 {
			return i
		}
		second := binary.LittleEndian.Uint64(frame[8:])
		total := int(binary.BigEndian.Uint16(frame[l3+2:]))
		rest := binary.LittleEndian.Uint32(frame[l3+6:]) // fragment, TTL, protocol
		// A table instead of branches, as traffic mixes the two protocols at random.
		l4Shape := &plainL4[rest>>24]
		if second<<8>>40 != 0x450008 || rest&0xff3f != 0 || total+l3 > length || total < int(l4Shape.leastTotal) {
			return i
		}
		words := p.Words()
		words[WordEthDst] = binary.LittleEndian.Uint64(frame[:])
		words[WordEthType] = second << 16 >> 16
		words[WordIP] = uint64(rest>>24|rest&0xff0000) | second>>56<<8
		words[WordIPv4] = binary.LittleEndian.Uint64(frame[l3+12:])
		words[WordL4] = uint64(binary.LittleEndian.Uint32(frame[l4:])) | uint64(binary.LittleEndian.Uint32(frame[l4+12:])&l4Shape.flags)<<32
		*(*uint32)(unsafe.Pointer(&b.Layers)) = l3 | l4<<16
	}
	return len(packets)
}

var plainL4 = func() (shapes [256]struct{ leastTotal, flags uint32 }) {
	for proto := range shapes {
		shapes[proto].leastTotal = 1 << 16
	}
	shapes[packet.ProtoUDP].leastTotal = packet.IPv4Len + packet.UDPLen
	shapes[packet.ProtoTCP].leastTotal = packet.IPv4Len + packet.TCPLen
	shapes[packet.ProtoTCP].flags = tcpFlagBits
	return shapes
}()

// tcpFlagBits selects the flags from TCP's seventh 16-bit word, as the machine loads it.
const tcpFlagBits = 0xff0f
