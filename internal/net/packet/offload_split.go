package packet

// MaxBigSegment is the longest TCP segment that Linux makes when BIG TCP is on.
const MaxBigSegment = 8 * 0xffff

// SplitBig emits a TCP segment that is too long for IP's length field as ordinary
// large segments, each in a buffer from alloc. It reports false if the frame is
// no such thing, or if alloc returned nil; what it emitted until then is valid.
func SplitBig(frame []byte, segmentSize int, alloc func(length int) *Buffer, emit func(*Buffer)) bool {
	l3, ipEnd, l4, ok := findBigSegment(frame)
	if !ok || segmentSize <= 0 {
		return false
	}
	tcp := frame[l4 : l4+max(TCPLen, int(frame[l4+12]>>4)*4)]
	payload := frame[l4+len(tcp):]
	size := min((0xffff-(ipEnd-l3)-len(tcp))/segmentSize, maxSegments) * segmentSize
	for offset := 0; offset < len(payload) && size > 0; offset += size {
		piece := payload[offset:min(offset+size, len(payload))]
		out := alloc(ipEnd + len(tcp) + len(piece))
		if out == nil {
			return false
		}
		to := out.Bytes()
		copy(to, frame[:ipEnd])
		copy(to[ipEnd:], tcp)
		copy(to[ipEnd+len(tcp):], piece)
		if l4 != ipEnd {
			to[l3+6] = ProtoTCP // in place of the jumbo option
		}
		fitIP(to[l3:], len(to)-l3, offset/segmentSize)
		fitTCP(to[ipEnd:], offset, offset+size >= len(payload))
		out.accept(datagram{l3: l3, l4: ipEnd, end: len(to), proto: ProtoTCP}, segmentSize)
		emit(out)
	}
	return size > 0
}

// findBigSegment locates the headers of a frame with more than 65535 bytes of IP. Between
// the end of IPv6's and TCP's may lie a hop-by-hop header that holds just the real length.
func findBigSegment(frame []byte) (l3, ipEnd, l4 int, ok bool) {
	const jumboOption = "\x06\x00\xc2\x04" // before TCP, in a header of the least size
	if l3, _ = findNetwork(frame); l3 < 0 || len(frame)-l3 <= 0xffff {
		return 0, 0, 0, false
	}
	if _, ok = datagramLen(frame[l3:]); !ok {
		return 0, 0, 0, false
	}
	if ip := (*IPv4)(frame[l3:]); ip[0]>>4 == 4 {
		ipEnd = l3 + ip.HeaderLen()
		return l3, ipEnd, ipEnd, ip.Proto() == ProtoTCP && !ip.MoreFragments() && ip.FragmentOffset() == 0
	}
	ipEnd = l3 + IPv6Len
	next := (*IPv6)(frame[l3:]).NextHeader()
	if next == ProtoHopByHop && string(frame[ipEnd:][:len(jumboOption)]) == jumboOption {
		return l3, ipEnd, ipEnd + ExtensionLen(ProtoHopByHop, 0), true
	}
	return l3, ipEnd, ipEnd, next == ProtoTCP
}
