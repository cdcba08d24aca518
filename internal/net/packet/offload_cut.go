package packet

import (
	"encoding/binary"
	"errors"
	"math/bits"
)

// Why a frame could not be cut.
var (
	ErrCutShort = errors.New("the frame is not what its offload request describes")
	ErrNoBuffer = errors.New("no buffer is free")
)

const (
	tcpFlagsAt = 13

	tcpFIN = 0x01
	tcpPSH = 0x08
	tcpACK = 0x10
	tcpECE = 0x40
	tcpCWR = 0x80
)

// Cutter makes the finished wire frames that an unfinished frame stands for, one
// after another. It reads each byte of the payload once, and leaves the frame unchanged.
type Cutter struct {
	request       Request
	headers, rest []byte
	size          int // of each payload but the last
	index         int // of the next frame
	pseudo        Sum // without the length

	outer     datagram
	tunnelled bool
}

// Begin starts on a frame. It reports false if that is finished, or was cut short.
func (c *Cutter) Begin(b *Buffer) bool {
	if !b.Offloaded() {
		return false
	}
	r, ok := b.request()
	if !ok {
		return false
	}
	frame := b.Bytes()
	*c = Cutter{request: r, headers: frame[:r.Payload], rest: frame[r.Payload:], size: r.SegmentSize, pseudo: pseudoHeader(frame[:r.L4], r.L3, r.L4, r.Proto)}
	if c.size == 0 {
		c.size = len(c.rest)
	}
	wrapped := 0 // by PushEthernet
	for wrapped+2*EthernetLen <= r.L3 && binary.BigEndian.Uint16(frame[wrapped+EthernetLen-2:]) == EthBridging {
		wrapped += EthernetLen
	}
	c.outer, c.tunnelled = findDatagram(frame[wrapped:])
	c.outer.l3, c.outer.l4 = c.outer.l3+wrapped, c.outer.l4+wrapped
	c.tunnelled = c.tunnelled && c.outer.l4 <= r.L3
	return true
}

// More reports whether a frame is left.
func (c *Cutter) More() bool { return len(c.rest) > 0 || c.index == 0 }

// HeadersLen returns the length of what every frame has in front of its payload.
func (c *Cutter) HeadersLen() int { return len(c.headers) }

// Len returns the length of the next frame.
func (c *Cutter) Len() int { return len(c.headers) + min(c.size, len(c.rest)) }

// Frame writes the next frame.
func (c *Cutter) Frame(into []byte) {
	payload := c.take()
	c.fit(into[:len(c.headers)], len(payload), Sum(0).AddCopy(into[len(c.headers):], payload))
}

// Headers writes those of the next frame, and returns its payload where that lies.
func (c *Cutter) Headers(into []byte) (payload []byte) {
	payload = c.take()
	c.fit(into[:len(c.headers)], len(payload), Sum(0).AddBytes(payload))
	return payload
}

func (c *Cutter) take() (payload []byte) {
	size := min(c.size, len(c.rest))
	payload, c.rest = c.rest[:size], c.rest[size:]
	return payload
}

// fit writes the headers for a payload of that size and sum.
func (c *Cutter) fit(headers []byte, size int, payload Sum) {
	r, end := &c.request, copy(headers, c.headers)+size
	segment, pseudo := headers[r.L4:], c.pseudo.AddUint16(uint16(end-r.L4))
	fitIP(headers[r.L3:], end-r.L3, c.index)
	field := (*Checksum)(segment[r.ChecksumOffset():])
	if *field = (Checksum{}); r.Proto == ProtoUDP {
		binary.BigEndian.PutUint16(segment[4:], uint16(end-r.L4))
		field.SetUDP(pseudo.Add(uint64(payload)).AddBytes(segment))
	} else {
		fitTCP(segment, c.index*c.size, len(c.rest) == 0)
		field.Set(pseudo.Add(uint64(payload)).AddBytes(segment))
	}
	if c.tunnelled {
		c.fitTunnel(headers[:r.L4], end, ^pseudo) // a finished segment cancels its pseudo-header
	}
	c.index++
}

// fitTunnel adjusts the outer headers of a frame that ends there, and whose inner segment has that sum.
func (c *Cutter) fitTunnel(headers []byte, end int, inner Sum) {
	l3, l4 := c.outer.l3, c.outer.l4
	fitIP(headers[l3:], end-l3, c.index)
	header := headers[l4:]
	if len(header)%2 != 0 {
		inner = Sum(bits.RotateLeft64(uint64(inner), 8))
	}
	switch {
	case c.request.L3-l4 < UDPLen:
	case c.outer.proto == ProtoUDP:
		binary.BigEndian.PutUint16(header[4:], uint16(end-l4))
		if field := (*Checksum)(header[6:]); *field != (Checksum{}) {
			*field = Checksum{}
			field.SetUDP(pseudoHeader(headers[:l4], l3, l4, ProtoUDP).AddUint16(uint16(end - l4)).Add(uint64(inner)).AddBytes(header))
		}
	case c.outer.proto == ProtoGRE && binary.BigEndian.Uint16(header)&GREHasChecksum != 0:
		field := (*Checksum)(header[GRELen:])
		*field = Checksum{}
		field.Set(inner.AddBytes(header))
	}
}

// Cut emits the finished wire frames that an unfinished frame stands for, each
// in a buffer from alloc. b is unchanged. If alloc returns nil, the frames
// emitted until then are valid.
func (b *Buffer) Cut(alloc func(length int) *Buffer, emit func(*Buffer)) error {
	var c Cutter
	if !c.Begin(b) {
		return ErrCutShort
	}
	for c.More() {
		out := alloc(c.Len())
		if out == nil {
			return ErrNoBuffer
		}
		c.Frame(out.Bytes())
		emit(out)
	}
	return nil
}

// fitIP makes a copied IP header that of the index'th wire frame, whose packet has that length.
func fitIP(l3 []byte, length, index int) {
	if l3[0]>>4 == 6 {
		(*IPv6)(l3).SetPayloadLen(length - IPv6Len)
		return
	}
	ip, be := (*IPv4)(l3), binary.BigEndian
	before := be.Uint32(l3[2:]) // the length and the ID
	after := uint32(length)<<16 | uint32(uint16(before)+uint16(index))
	be.PutUint32(l3[2:], after)
	ip.Checksum().Update(Sum(0).Replace(uint64(bits.ReverseBytes32(before)), uint64(bits.ReverseBytes32(after))))
}

// fitTCP adjusts a copied TCP header to the payload that begins at offset.
func fitTCP(segment []byte, offset int, last bool) {
	binary.BigEndian.PutUint32(segment[4:], binary.BigEndian.Uint32(segment[4:])+uint32(offset))
	if offset > 0 {
		segment[tcpFlagsAt] &^= tcpCWR
	}
	if !last {
		segment[tcpFlagsAt] &^= tcpFIN | tcpPSH
	}
}
