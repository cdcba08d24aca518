package packet

import (
	"bytes"
	"encoding/binary"
)

// longestJoinedHeaders allows for all of Geneve's options, two tags, IPv6 and all of TCP's options.
const longestJoinedHeaders = 8 + 252 + EthernetLen + 2*VLANLen + IPv6Len + 60

// A train is a large segment of UDP, each of whose datagrams has a tunnel's header. Linux takes
// and delivers those, where it has no way to speak of a large segment inside a tunnel.

// LongestTrain is the most datagrams that every Linux takes in one.
const LongestTrain = 64

// MakesTrains reports whether a large segment is in one of the switch's tunnels, which could be sent as
// trains. Their datagrams get checksums, so the tunnel must have those.
func (b *Buffer) MakesTrains() bool {
	if !b.Encapsulated() {
		return false
	}
	frame := b.Bytes()
	t, ok := FindTunnel(frame)
	return ok && !t.GRE && t.HasChecksum(frame) && isPlain(frame, 0, t.L3, t.L4) && b.SegmentLen()-int(b.offload.segmentSize) <= longestJoinedHeaders
}

// CutToTrains is Cut for a frame that MakesTrains.
func (b *Buffer) CutToTrains(alloc func(length int) *Buffer, emit func(*Buffer)) error {
	var c Cutter
	if !c.Begin(b) || !c.tunnelled {
		return ErrCutShort
	}
	var room [longestJoinedHeaders]byte
	headers, outer := room[:c.HeadersLen()], c.outer
	start := outer.l4 + UDPLen
	c.tunnelled = false // the outer headers are fitted to each train instead
	for size := c.Len() - start; c.More(); {
		count := min((len(c.rest)+c.size-1)/c.size, LongestTrain, (0xffff-start)/size)
		outer.end = start + count*(len(headers)-start) + min(len(c.rest), count*c.size)
		train := alloc(outer.end)
		if train == nil {
			return ErrNoBuffer
		}
		to := train.Bytes()
		copy(to, c.headers[:start])
		fitIP(to[outer.l3:], outer.end-outer.l3, c.index)
		binary.BigEndian.PutUint16(to[outer.l4+4:], uint16(outer.end-outer.l4))
		for at := start; at < outer.end; at += size {
			payload := c.take()
			c.fit(headers, len(payload), Sum(0).AddCopy(to[at+len(headers)-start:], payload))
			copy(to[at:], headers[start:])
		}
		train.accept(outer, size)
		emit(train)
	}
	return nil
}

// Join undoes CutToTrains. If the datagrams of a train carry one run of TCP with sound checksums, Join makes whole one large
// segment in one tunnel, and reports true. whole must have room for the frame, which is unchanged.
func (b *Buffer) Join(whole *Buffer) bool {
	frame, size := b.Bytes(), int(b.offload.segmentSize)
	t, ok := FindTunnel(frame)
	start := t.L4 + UDPLen
	if !ok || t.GRE || !b.IsLargeSegment() || len(frame)-int(b.offload.l4Tail) != t.L4 || t.Inner > start+size {
		return false
	}
	d, ok := t.innerDatagram(frame[:start+size])
	if !ok || d.proto != ProtoTCP || d.l4+TCPLen > d.end {
		return false
	}
	payloadAt := d.l4 + int(frame[d.l4+12]>>4)*4
	if payloadAt < d.l4+TCPLen || payloadAt >= d.end || payloadAt-start > longestJoinedHeaders || frame[d.l4+tcpFlagsAt]&^(tcpPSH|tcpECE) != tcpACK {
		return false
	}
	whole.SetLen(len(frame))
	to := whole.Bytes()
	end, pseudo := copy(to, frame[:payloadAt]), pseudoHeader(frame[:d.l4], d.l3, d.l4, ProtoTCP)
	l3, l4, headersLen := d.l3-start, d.l4-start, payloadAt-start
	var room [longestJoinedHeaders]byte
	for index, rest := 0, frame[start:]; len(rest) > 0; index, rest = index+1, rest[min(size, len(rest)):] {
		piece := rest[:min(size, len(rest))]
		if len(piece) <= headersLen {
			return false
		}
		expected := room[:copy(room[:], frame[start:payloadAt])]
		expectPiece(expected, piece, l3, l4, index, end-payloadAt)
		sum := pseudo.AddUint16(uint16(len(piece) - l4)).AddBytes(piece[l4:headersLen])
		if !bytes.Equal(expected, piece[:headersLen]) || !sum.AddCopy(to[end:], piece[headersLen:]).Valid() ||
			piece[l3]>>4 == 4 && !Sum(0).AddBytes(piece[l3:l4]).Valid() {
			return false
		}
		to[d.l4+tcpFlagsAt] |= piece[l4+tcpFlagsAt]
		end += len(piece) - headersLen
	}
	fitIP(to[t.L3:], end-t.L3, 0)
	binary.BigEndian.PutUint16(to[t.L4+4:], uint16(end-t.L4))
	fitIP(to[d.l3:], end-d.l3, 0)
	segmentSize := d.end - payloadAt
	d.end = end
	return whole.accept(d, segmentSize)
}

// expectPiece turns the headers of a run's first piece into those that a later one must have.
// What may differ, it takes from that piece: checksums, PSH, and an ID that has no meaning (RFC 6864).
func expectPiece(headers, piece []byte, l3, l4, index, offset int) {
	const checksumAt = 16
	fitIP(headers[l3:], len(piece)-l3, index)
	if ip := (*IPv4)(headers[l3:]); ip[0]>>4 == 4 {
		if *ip.Checksum() = *(*IPv4)(piece[l3:]).Checksum(); ip.DontFragment() {
			copy(ip[4:6], piece[l3+4:])
		}
	}
	fitTCP(headers[l4:], offset, false)
	headers[l4+tcpFlagsAt] |= piece[l4+tcpFlagsAt] & tcpPSH
	copy(headers[l4+checksumAt:][:2], piece[l4+checksumAt:])
}
