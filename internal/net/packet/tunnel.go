package packet

import (
	"encoding/binary"
	"math/bits"
)

// EncapsulatedFlagBit is where a buffer says that it is Encapsulated, for the DPDK binding to reserve.
const EncapsulatedFlagBit = 39

const encapsulatedFlag = 1 << EncapsulatedFlagBit

// Encapsulated reports whether the frame's outermost tunnel is one of this switch.
// Unlike anything in the frame, that cannot be forged.
func (b *Buffer) Encapsulated() bool { return b.Flags&encapsulatedFlag != 0 }

// SetEncapsulated marks the frame, until ForgetVerdict.
func (b *Buffer) SetEncapsulated() { b.Flags |= encapsulatedFlag }

// Marked reports whether a copy of the frame needs SetMarks.
func (b *Buffer) Marked() bool { return b.Flags&(offloadFlag|encapsulatedFlag) != 0 }

// Marks are what is known of a frame beside its bytes.
type Marks struct {
	offload      Offload
	encapsulated bool
}

// Marks returns them, for SetMarks on a copy of the frame.
func (b *Buffer) Marks() Marks { return Marks{b.Offload(), b.Encapsulated()} }

// SetMarks gives them to a fresh buffer.
func (b *Buffer) SetMarks(m Marks) {
	if b.SetOffload(m.offload); m.encapsulated {
		b.SetEncapsulated()
	}
}

// Tunnel locates the headers of a frame that carries another in VXLAN, Geneve or GRE.
type Tunnel struct {
	L3, L4 int // of the outer packet
	Inner  int // the inner frame
	GRE    bool
	Geneve bool
}

// FindTunnel is for a frame that is known to be a tunnel's, as it takes any UDP for one. It reports false for ERSPAN.
func FindTunnel(frame []byte) (t Tunnel, ok bool) {
	const headerLen = 8 // of VXLAN, and of Geneve without options
	d, ok := findDatagram(frame)
	if !ok || d.end-d.l4 < GRELen+EthernetLen {
		return t, false
	}
	be, l4 := binary.BigEndian, frame[d.l4:]
	switch t = (Tunnel{L3: d.l3, L4: d.l4}); {
	case d.proto == ProtoUDP:
		t.Inner, t.Geneve = d.l4+UDPLen+headerLen, be.Uint16(l4[UDPLen+2:]) == EthBridging
		if t.Geneve {
			t.Inner += int(l4[UDPLen]&0x3f) * 4
		}
	case d.proto == ProtoGRE && be.Uint16(l4[2:]) == EthBridging:
		t.Inner, t.GRE = d.l4+GRELen+4*bits.OnesCount16(be.Uint16(l4)&(GREHasChecksum|GREHasKey|GREHasSequence)), true
	default:
		return t, false
	}
	return t, t.Inner+EthernetLen <= d.end
}

// Port returns the destination port of a tunnel over UDP.
func (t Tunnel) Port(frame []byte) uint16 { return binary.BigEndian.Uint16(frame[t.L4+2:]) }

// HasChecksum reports whether the outer UDP or GRE header has one.
func (t Tunnel) HasChecksum(frame []byte) bool {
	if t.GRE {
		return binary.BigEndian.Uint16(frame[t.L4:])&GREHasChecksum != 0
	}
	return Checksum(frame[t.L4+6:]) != Checksum{}
}

// DelegateTunnelled is Delegate for a large segment in one of the switch's own tunnels. It reports
// false, and changes nothing, unless the outer headers and the inner frame are both Plain.
func (b *Buffer) DelegateTunnelled() (r Request, t Tunnel, ok bool) {
	frame := b.Bytes()
	if t, ok = FindTunnel(frame); !ok || !b.Encapsulated() || !b.IsLargeSegment() {
		return r, t, false
	}
	if r, ok = b.request(); !ok || !isPlain(frame, 0, t.L3, t.L4) || !r.plainFrom(frame, t.Inner) {
		return r, t, false
	}
	r.leavePseudoHeader(frame)
	return r, t, true
}

// innerDatagram locates the IP packet in a tunnel, if that ends with the frame.
func (t Tunnel) innerDatagram(frame []byte) (datagram, bool) {
	d, ok := findDatagram(frame[t.Inner:])
	d.l3, d.l4, d.end = d.l3+t.Inner, d.l4+t.Inner, d.end+t.Inner
	return d, ok && d.end == len(frame)
}

// leastPathMTU is that of IPv6. Hardly any link of IPv4 has less.
const leastPathMTU = 1280

// AcceptTunnelled looks at a tunnel's frame that a socket has delivered, and reports whether it is
// unfinished. Linux delivers such frames from a sender on the same machine, and after it has merged
// GRE, but does not say so. They show by the sum of the pseudo-header in the inner checksum field.
// A segmentSize of zero is not known; TCP is then cut, if it must be, to what any path takes.
func (b *Buffer) AcceptTunnelled(segmentSize int) bool {
	frame := b.Bytes()
	t, ok := FindTunnel(frame)
	if !ok {
		return false
	}
	d, ok := t.innerDatagram(frame)
	at := d.l4 + Request{Proto: d.proto}.ChecksumOffset()
	if !ok || d.proto != ProtoTCP && d.proto != ProtoUDP || at+2 > d.end ||
		binary.LittleEndian.Uint16(frame[at:]) != pseudoHeader(frame, d.l3, d.l4, d.proto).Fold() {
		return false
	}
	if d.proto == ProtoTCP && segmentSize == 0 {
		segmentSize = max(leastPathMTU-(d.l4-d.l3)-int(frame[d.l4+12]>>4)*4, 0)
	}
	return b.accept(d, segmentSize)
}
