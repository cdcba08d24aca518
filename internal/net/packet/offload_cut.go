package packet

import (
	"encoding/binary"
	"errors"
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
	tcpCWR = 0x80
)

// Cut emits the finished wire frames that an unfinished frame stands for, each
// in a buffer from alloc. b is unchanged. If alloc returns nil, the frames
// emitted until then are valid.
func (b *Buffer) Cut(alloc func(length int) *Buffer, emit func(*Buffer)) error {
	if !b.Offloaded() {
		return ErrCutShort
	}
	r, ok := b.request()
	if !ok {
		return ErrCutShort
	}
	headers, payload := b.Bytes()[:r.Payload], b.Bytes()[r.Payload:]
	size := r.SegmentSize
	if size == 0 {
		size = len(payload)
	}
	outer, tunnelled := findDatagram(b.Bytes())
	tunnelled = tunnelled && outer.l4 <= r.L3
	for index, last := 0, false; !last; index++ {
		piece := payload[index*size:]
		if last = len(piece) <= size; !last {
			piece = piece[:size]
		}
		out := alloc(len(headers) + len(piece))
		if out == nil {
			return ErrNoBuffer
		}
		frame := out.Bytes()
		copy(frame[copy(frame, headers):], piece)
		fitIP(frame[r.L3:], index)
		fitL4(frame[r.L4:], r.Proto, index*size, last)
		setL4Checksum(frame, r)
		if tunnelled {
			fitTunnel(frame, outer, r.L3, index)
		}
		emit(out)
	}
	return nil
}

// fitIP makes a copied IP header that of the index'th wire frame.
func fitIP(l3 []byte, index int) {
	if l3[0]>>4 == 6 {
		(*IPv6)(l3).SetPayloadLen(len(l3) - IPv6Len)
		return
	}
	ip := (*IPv4)(l3)
	before := binary.LittleEndian.Uint64(l3)
	ip.SetTotalLen(len(l3))
	binary.BigEndian.PutUint16(l3[4:], binary.BigEndian.Uint16(l3[4:])+uint16(index))
	ip.Checksum().Update(Sum(0).Replace(before, binary.LittleEndian.Uint64(l3)))
}

// fitL4 adjusts a copied L4 header to the payload that begins at offset.
func fitL4(segment []byte, proto uint8, offset int, last bool) {
	if proto == ProtoUDP {
		binary.BigEndian.PutUint16(segment[4:], uint16(len(segment)))
		return
	}
	binary.BigEndian.PutUint32(segment[4:], binary.BigEndian.Uint32(segment[4:])+uint32(offset))
	if offset > 0 {
		segment[tcpFlagsAt] &^= tcpCWR
	}
	if !last {
		segment[tcpFlagsAt] &^= tcpFIN | tcpPSH
	}
}

// fitTunnel adjusts the outer headers of a frame whose inner packet is finished.
func fitTunnel(frame []byte, outer datagram, inner, index int) {
	const greHasChecksum = 0x80
	fitIP(frame[outer.l3:], index)
	header := frame[outer.l4:inner]
	switch {
	case len(header) < UDPLen:
	case outer.proto == ProtoUDP:
		fitL4(frame[outer.l4:], ProtoUDP, 0, true)
		if Checksum(header[6:]) != (Checksum{}) {
			setL4Checksum(frame, Request{L3: outer.l3, L4: outer.l4, Proto: ProtoUDP})
		}
	case outer.proto == ProtoGRE && header[0]&greHasChecksum != 0:
		field := (*Checksum)(header[4:])
		*field = Checksum{}
		field.Set(Sum(0).AddBytes(frame[outer.l4:]))
	}
}
