package packet

import (
	"encoding/binary"
	"unsafe"
)

// Where a buffer keeps its Offload, for the DPDK binding to reserve.
const (
	OffloadFlagBit = 40
	OffloadOffset  = unsafe.Offsetof(Buffer{}.offload)
)

const (
	offloadFlag = 1 << OffloadFlagBit
	// maxSegments bounds the work that one frame can ask for.
	maxSegments = 2048
)

// Offload is the work that a frame's sender left undone. It measures from the
// end of the frame, so that headers may come and go in front. The zero value
// is a finished frame.
type Offload struct {
	l3Tail, l4Tail uint16
	segmentSize    uint16 // of a large segment: the payload of each wire frame
	proto          uint8
	l4Len          uint8
}

// Offloaded reports whether the frame is unfinished: its L4 checksum field
// holds junk, which rewrites may update or ignore, and it may be a large
// segment that has yet to be cut to size. If a large segment is inside a
// tunnel, the tunnel's checksum is junk too.
func (b *Buffer) Offloaded() bool { return b.Flags&offloadFlag != 0 }

// Offload returns what is left to do, for SetOffload on a copy of the frame.
func (b *Buffer) Offload() Offload {
	if !b.Offloaded() {
		return Offload{}
	}
	return b.offload
}

// SetOffload records what is left to do.
func (b *Buffer) SetOffload(o Offload) {
	if o == (Offload{}) {
		b.Flags &^= offloadFlag
		return
	}
	b.Flags |= offloadFlag
	b.offload = o
}

// IsLargeSegment reports whether the frame stands for several on the wire.
func (b *Buffer) IsLargeSegment() bool { return b.Offloaded() && b.offload.segmentSize != 0 }

// OffloadIsOutermost reports whether a parsed frame is unfinished at its own L4 header, and not inside a tunnel.
func (b *Buffer) OffloadIsOutermost() bool {
	return b.Offloaded() && b.Len()-int(b.offload.l4Tail) == int(b.Layers.L4)
}

// SegmentLen returns the length of the longest wire frame that the frame stands for.
func (b *Buffer) SegmentLen() int {
	if !b.IsLargeSegment() {
		return b.Len()
	}
	return b.Len() - int(b.offload.l4Tail) + int(b.offload.l4Len) + int(b.offload.segmentSize)
}

// WireFrames returns how many frames on the wire the frame stands for.
func (b *Buffer) WireFrames() int {
	if !b.IsLargeSegment() {
		return 1
	}
	payload, size := int(b.offload.l4Tail)-int(b.offload.l4Len), int(b.offload.segmentSize)
	return (payload + size - 1) / size
}

// WireBytes returns the length of all those frames, each of which repeats the headers.
func (b *Buffer) WireBytes() int {
	if !b.IsLargeSegment() {
		return b.Len()
	}
	return b.Len() + (b.WireFrames()-1)*(b.SegmentLen()-int(b.offload.segmentSize))
}

// Request is an Offload as devices are told of it.
type Request struct {
	L3, L4, Payload int // offsets in the frame
	SegmentSize     int // zero unless the frame is a large segment
	Proto           uint8
	IPv6            bool
}

// ChecksumOffset returns where the checksum stands in the L4 header.
func (r Request) ChecksumOffset() int {
	if r.Proto == ProtoTCP {
		return 16
	}
	return 6
}

// request reports false if the frame has been cut short since it was received.
func (b *Buffer) request() (r Request, ok bool) {
	o := b.offload
	r = Request{L3: b.Len() - int(o.l3Tail), L4: b.Len() - int(o.l4Tail), SegmentSize: int(o.segmentSize), Proto: o.proto}
	r.Payload = r.L4 + int(o.l4Len)
	if r.L3 < 0 {
		return r, false
	}
	length, ok := datagramLen(b.Bytes()[r.L3:r.L4])
	r.IPv6 = b.Bytes()[r.L3]>>4 == 6
	return r, ok && length == int(o.l3Tail)
}

// Plain reports whether any device with offloads can finish an unfinished
// frame: it has only Ethernet and VLAN headers in front of IP, and no IPv6
// extension header; a large segment is TCP that signals no congestion.
func (b *Buffer) Plain() bool {
	_, plain := b.plainRequest()
	return plain
}

func (b *Buffer) plainRequest() (Request, bool) {
	r, ok := b.request()
	return r, ok && r.plainFrom(b.Bytes(), 0)
}

// plainFrom is Plain for the Ethernet frame that begins at l2.
func (r *Request) plainFrom(frame []byte, l2 int) bool {
	return isPlain(frame, l2, r.L3, r.L4) && (r.SegmentSize == 0 || r.Proto == ProtoTCP && frame[r.L4+tcpFlagsAt]&tcpCWR == 0)
}

func isPlain(frame []byte, l2, l3, l4 int) bool {
	const longestL2 = EthernetLen + 2*VLANLen
	found, labelled := findNetwork(frame[l2:])
	return found > 0 && found <= longestL2 && l2+found == l3 && !labelled && (frame[l3]>>4 == 4 || l4 == l3+IPv6Len)
}

func (r *Request) leavePseudoHeader(frame []byte) {
	binary.LittleEndian.PutUint16(frame[r.L4+r.ChecksumOffset():], pseudoHeader(frame, r.L3, r.L4, r.Proto).Fold())
}

// Delegate readies an unfinished frame for a device with offloads, which
// expects the sum of the pseudo-header in the checksum field. A frame that is
// not Plain is finished here if possible, and Delegate then reports false.
func (b *Buffer) Delegate() (Request, bool) {
	r, plain := b.plainRequest()
	if !plain {
		b.FinishChecksum()
		return r, false
	}
	r.leavePseudoHeader(b.Bytes())
	return r, true
}

// FinishChecksum completes an unfinished frame. It reports false for a large
// segment, which must be Cut instead, and for a frame that was cut short.
func (b *Buffer) FinishChecksum() bool {
	if !b.Offloaded() {
		return true
	}
	r, ok := b.request()
	if !ok || r.SegmentSize != 0 {
		return false
	}
	setL4Checksum(b.Bytes(), r)
	b.SetOffload(Offload{})
	return true
}

func setL4Checksum(frame []byte, r Request) {
	field := (*Checksum)(frame[r.L4+r.ChecksumOffset():])
	*field = Checksum{}
	sum := pseudoHeader(frame, r.L3, r.L4, r.Proto).AddBytes(frame[r.L4:])
	if r.Proto == ProtoUDP {
		field.SetUDP(sum)
	} else {
		field.Set(sum)
	}
}

// pseudoHeader sums the pseudo-header of the segment that ends the frame.
func pseudoHeader(frame []byte, l3, l4 int, proto uint8) Sum {
	if frame[l3]>>4 == 4 {
		return PseudoHeader((*IPv4)(frame[l3:]).Addresses(), proto, len(frame)-l4)
	}
	ip := (*IPv6)(frame[l3:])
	destination := ip.Dst()[:]
	for at, next := l3+IPv6Len, ip.NextHeader(); at+24 <= l4 && ExtensionLen(next, 0) != 0; {
		if next == ProtoRouting && frame[at+3] != 0 {
			destination = frame[at+8 : at+24] // the final one, in routing headers of types 2 and 4
		}
		next, at = frame[at], at+ExtensionLen(next, frame[at+1])
	}
	return PseudoHeader(ip.Src()[:], proto, len(frame)-l4).AddBytes(destination)
}
