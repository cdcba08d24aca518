package packet

import "encoding/binary"

// AcceptOffload records that the checksum of a received frame's TCP or UDP
// header is unfinished and, if segmentSize is not zero, that it is a large
// segment. It reports false if the frame has no such header.
func (b *Buffer) AcceptOffload(segmentSize int) bool {
	d, ok := findDatagram(b.Bytes())
	return ok && b.accept(d, segmentSize)
}

// AcceptPartial is AcceptOffload for a sender that says, as virtio does, where
// the checksummed bytes start and how far into them the checksum stands. Any
// checksum but that of the outermost TCP or UDP header is finished at once.
func (b *Buffer) AcceptPartial(start, offset, segmentSize int) bool {
	const sctpChecksumAt = 8
	frame := b.Bytes()
	if start+offset+2 > len(frame) {
		return false
	}
	d, isIP := findDatagram(frame)
	if !isIP {
		d = datagram{}
	}
	outermost := isIP && d.l4 == start
	switch {
	case outermost && (d.proto == ProtoTCP || d.proto == ProtoUDP) && offset == Request{Proto: d.proto}.ChecksumOffset():
		return b.accept(d, segmentSize)
	case segmentSize != 0:
		// Behind MPLS labels may lie a pseudowire, which has no header to adjust.
		_, labelled := findNetwork(frame)
		inner, found := findInner(frame, max(d.l4, EthernetLen), start)
		return (isIP || labelled) && found && b.accept(inner, segmentSize)
	case offset == sctpChecksumAt && start+SCTPLen <= len(frame):
		binary.LittleEndian.PutUint32(frame[start+offset:], SCTPChecksum(frame[start:]))
	default:
		(*Checksum)(frame[start+offset:]).SetUDP(Sum(0).AddBytes(frame[start:]))
	}
	return true
}

func (b *Buffer) accept(d datagram, segmentSize int) bool {
	segment, l4Len := b.Bytes()[d.l4:d.end], UDPLen
	if d.proto == ProtoTCP && len(segment) >= TCPLen {
		l4Len = max(TCPLen, int(segment[12]>>4)*4)
	} else if d.proto != ProtoUDP {
		return false
	}
	payload := len(segment) - l4Len
	if payload <= segmentSize {
		segmentSize = 0
	}
	if payload < 0 || d.end-d.l3 > 0xffff || segmentSize != 0 && payload > maxSegments*segmentSize {
		return false
	}
	b.SetLen(d.end)
	b.SetOffload(Offload{
		l3Tail: uint16(d.end - d.l3), l4Tail: uint16(len(segment)),
		segmentSize: uint16(segmentSize), proto: d.proto, l4Len: uint8(l4Len),
	})
	return true
}

// datagram locates a whole, unfragmented IP packet in a frame.
type datagram struct {
	l3, l4, end int
	proto       uint8
}

// findNetwork returns the offset behind any VLAN tags and MPLS labels, and whether
// there are labels. It is -1 if what follows cannot be IP.
func findNetwork(frame []byte) (at int, labelled bool) {
	const bottomOfStack = 1 // in a label's third byte
	for at = EthernetLen; at <= len(frame); at += VLANLen {
		switch binary.BigEndian.Uint16(frame[at-2:]) {
		case EthIPv4, EthIPv6:
			return at, false
		case EthMPLS, EthMPLSMulticast:
			for ; at+MPLSLen <= len(frame); at += MPLSLen {
				if frame[at+2]&bottomOfStack != 0 {
					return at + MPLSLen, true
				}
			}
		case EthVLAN, EthQinQ:
		default:
			return -1, false
		}
	}
	return -1, false
}

func findDatagram(frame []byte) (datagram, bool) {
	l3, _ := findNetwork(frame)
	if l3 < 0 {
		return datagram{}, false
	}
	return datagramAt(frame, l3)
}

// findInner looks for the tunnelled packet whose L4 header begins at l4. Tunnel
// headers need not be known: the IP header is the one that ends there and
// whose length reaches the end of the frame.
func findInner(frame []byte, from, l4 int) (datagram, bool) {
	const longestIPHeaders = 256
	for l3 := l4 - IPv4Len; l3 >= max(from, l4-longestIPHeaders); l3 -= 4 {
		if d, ok := datagramAt(frame, l3); ok && d.l4 == l4 && d.end == len(frame) {
			return d, true
		}
	}
	return datagram{}, false
}

// datagramLen returns the length that an IP header claims for its packet.
func datagramLen(l3 []byte) (int, bool) {
	switch {
	case len(l3) >= IPv4Len && l3[0]>>4 == 4:
		ip := (*IPv4)(l3)
		return ip.TotalLen(), ip.HeaderLen() >= IPv4Len && ip.HeaderLen() <= len(l3)
	case len(l3) >= IPv6Len && l3[0]>>4 == 6:
		return IPv6Len + (*IPv6)(l3).PayloadLen(), true
	}
	return 0, false
}

func datagramAt(frame []byte, l3 int) (datagram, bool) {
	length, ok := datagramLen(frame[l3:])
	d := datagram{l3: l3, end: l3 + length}
	if !ok || d.end > len(frame) {
		return d, false
	}
	if ip := (*IPv4)(frame[l3:]); ip[0]>>4 == 4 {
		d.l4, d.proto = l3+ip.HeaderLen(), ip.Proto()
		return d, d.l4 <= d.end && !ip.MoreFragments() && ip.FragmentOffset() == 0
	}
	d.l4, d.proto = l3+IPv6Len, (*IPv6)(frame[l3:]).NextHeader()
	for ExtensionLen(d.proto, 0) != 0 {
		if d.proto == ProtoFragment || d.l4+8 > d.end {
			return d, false
		}
		d.l4, d.proto = d.l4+ExtensionLen(d.proto, frame[d.l4+1]), frame[d.l4]
	}
	return d, d.l4 <= d.end
}
