package packet

import (
	"encoding/binary"
	"hash/crc32"
	"unsafe"
)

// The methods here rewrite a parsed frame that has an L3 header, and keep its
// checksums as right, or as wrong, as they were. proto is its IP protocol.

// SetIPv4Addresses stores the source and destination, given as one loaded word.
func (b *Buffer) SetIPv4Addresses(proto uint8, addresses uint64) {
	ip := b.IPv4()
	change := Sum(0).Replace(binary.LittleEndian.Uint64(ip.Addresses()), addresses)
	binary.LittleEndian.PutUint64(ip.Addresses(), addresses)
	ip.Checksum().Update(change)
	if b.Layers.L4 != 0 && (proto == ProtoTCP || proto == ProtoUDP) {
		UpdateL4Checksum(proto, b.Bytes()[b.Layers.L4:], change)
	}
}

// SetIPv6Src stores the source address.
func (b *Buffer) SetIPv6Src(proto uint8, address *[16]byte) {
	b.setIPv6Address(proto, b.IPv6().Src(), address)
}

// SetIPv6Dst stores the destination address.
func (b *Buffer) SetIPv6Dst(proto uint8, address *[16]byte) {
	if b.routedOnward() {
		*b.IPv6().Dst() = *address
		return
	}
	b.setIPv6Address(proto, b.IPv6().Dst(), address)
}

func (b *Buffer) setIPv6Address(proto uint8, field, address *[16]byte) {
	change := Replace(field[:], address[:])
	if b.Layers.L4 != 0 && proto != ProtoICMP {
		UpdateL4Checksum(proto, b.Bytes()[b.Layers.L4:], change)
	}
}

// routedOnward reports whether a routing header has segments left. The L4
// checksum then covers the final destination, not the one in the IPv6 header.
func (b *Buffer) routedOnward() bool {
	frame, next := b.Bytes(), b.IPv6().NextHeader()
	for at := int(b.Layers.L3) + IPv6Len; at+8 <= int(b.Layers.L4); {
		if next == ProtoRouting {
			return frame[at+3] != 0
		}
		next, at = frame[at], at+ExtensionLen(next, frame[at+1])
	}
	return false
}

// ExtensionLen returns the length of an IPv6 extension header from its type and
// its length byte, or zero if proto is no extension header.
func ExtensionLen(proto, length uint8) int {
	switch proto {
	case ProtoHopByHop, ProtoRouting, ProtoDestination:
		return (int(length) + 1) * 8
	case ProtoAH:
		return (int(length) + 2) * 4
	case ProtoFragment:
		return 8
	}
	return 0
}

// Replace overwrites a field at an even offset, and returns the change to its checksum.
func Replace(field, value []byte) Sum {
	change := (^Sum(0).AddBytes(field)).AddBytes(value)
	copy(field, value)
	return change
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// SCTPChecksum computes the CRC of an SCTP segment, as if its checksum field were zero.
func SCTPChecksum(segment []byte) uint32 {
	stored := binary.LittleEndian.Uint32(segment[8:])
	binary.LittleEndian.PutUint32(segment[8:], 0)
	sum := crc32.Checksum(segment, castagnoli)
	binary.LittleEndian.PutUint32(segment[8:], stored)
	return sum
}

// SetPorts stores the TCP, UDP or SCTP ports of a frame that has an L4 header.
// They are given as one loaded word.
func (b *Buffer) SetPorts(proto uint8, ports uint32) {
	if proto == ProtoSCTP {
		segment := b.Segment()
		damage := binary.LittleEndian.Uint32(segment[8:]) ^ SCTPChecksum(segment)
		binary.LittleEndian.PutUint32(segment, ports)
		binary.LittleEndian.PutUint32(segment[8:], SCTPChecksum(segment)^damage)
		return
	}
	segment := b.Bytes()[b.Layers.L4:]
	change := Sum(0).Replace(uint64(binary.LittleEndian.Uint32(segment)), uint64(ports))
	binary.LittleEndian.PutUint32(segment, ports)
	UpdateL4Checksum(proto, segment, change)
}

// SetTOS stores DSCP and ECN.
func (h *IPv4) SetTOS(tos uint8) {
	h.Checksum().replace16(uint16(h[1])<<8, uint16(tos)<<8)
	h[1] = tos
}

// SetTTL stores the time to live.
func (h *IPv4) SetTTL(ttl uint8) {
	// The TTL is the low byte of a word as it is loaded, so the checksum rarely wraps.
	checksum := (*uint16)(unsafe.Pointer(&h[10]))
	sum := uint32(*checksum) + uint32(h[8]) - uint32(ttl)
	if sum >= 0xffff {
		sum = (sum + 0xffff) % 0xffff
	}
	*checksum, h[8] = uint16(sum), ttl
}

// SetClassAndLabel stores the traffic class and the flow label.
func (h *IPv6) SetClassAndLabel(class uint8, label uint32) {
	binary.BigEndian.PutUint32(h[:], 6<<28|uint32(class)<<20|label&0xfffff)
}

// SetHopLimit stores the hop limit.
func (h *IPv6) SetHopLimit(limit uint8) { h[7] = limit }
