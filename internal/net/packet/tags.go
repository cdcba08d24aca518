package packet

import (
	"encoding/binary"
	"unsafe"
)

// The methods here need no parse, and leave Layers stale.

const typeOffset = EthernetLen - 2

// IsVLAN reports whether a tag follows an Ethernet type.
func IsVLAN(ethType uint16) bool { return ethType == EthVLAN || ethType == EthQinQ }

// moveAddresses copies the Ethernet addresses, the short part first: frames tend
// to begin cache lines, and a store that spans two is slow.
func moveAddresses(to, from unsafe.Pointer) {
	low, high := *(*uint32)(from), *(*uint64)(unsafe.Add(from, 4))
	*(*uint32)(to), *(*uint64)(unsafe.Add(to, 4)) = low, high
}

// PushVLAN adds an outer tag. It reports false if the buffer has no room.
func (b *Buffer) PushVLAN(tpid, tci uint16) bool {
	if !b.Reserve(VLANLen) {
		return false
	}
	b.PrependVLAN(tpid, tci)
	return true
}

// PrependVLAN is PushVLAN for a buffer that has the headroom.
func (b *Buffer) PrependVLAN(tpid, tci uint16) {
	frame := b.Data()
	moveAddresses(unsafe.Add(frame, -VLANLen), frame)
	binary.BigEndian.PutUint32((*[VLANLen]byte)(unsafe.Add(frame, typeOffset-VLANLen))[:], uint32(tpid)<<16|uint32(tci))
	b.Prepend(VLANLen)
}

// PopVLAN removes the outer tag, if there is one.
func (b *Buffer) PopVLAN() {
	if b.hasTagAt(typeOffset) {
		moveAddresses(unsafe.Add(b.Data(), VLANLen), b.Data())
		b.Pull(VLANLen)
	}
}

// shortAt returns 16 bits of a frame that is long enough.
func shortAt(frame unsafe.Pointer, at int) uint16 {
	return binary.BigEndian.Uint16((*[2]byte)(unsafe.Add(frame, at))[:])
}

// hasTagAt reports whether a whole tag, and a type behind it, lie at an offset.
func (b *Buffer) hasTagAt(at int) bool {
	return b.Len() >= at+VLANLen+2 && IsVLAN(shortAt(b.Data(), at))
}

// SetTCI changes some bits of the outer tag, if there is one. Its DEI bit stays as it is.
func (b *Buffer) SetTCI(value, mask uint16) {
	const dei = 0x1000
	if mask &^= dei; b.hasTagAt(typeOffset) {
		tci := (*[2]byte)(unsafe.Add(b.Data(), EthernetLen))[:]
		binary.BigEndian.PutUint16(tci, binary.BigEndian.Uint16(tci)&^mask|value&mask)
	}
}

// lastType returns the offset of the Ethernet type behind all VLAN tags.
func (b *Buffer) lastType() int {
	at := typeOffset
	for b.hasTagAt(at) {
		at += VLANLen
	}
	return at
}

func moveTag(to, from unsafe.Pointer) { *(*uint32)(to) = *(*uint32)(from) }

// PushMPLS adds a label stack entry behind the VLAN tags. It reports false if the buffer has no room.
func (b *Buffer) PushMPLS(ethType uint16, entry uint32) bool {
	if !b.Reserve(MPLSLen) {
		return false
	}
	from := b.Data()
	to, at := unsafe.Add(from, -MPLSLen), typeOffset
	for moveAddresses(to, from); b.hasTagAt(at); at += VLANLen {
		moveTag(unsafe.Add(to, at), unsafe.Add(from, at))
	}
	label := (*[2 + MPLSLen]byte)(unsafe.Add(to, at))
	binary.BigEndian.PutUint16(label[:], ethType)
	binary.BigEndian.PutUint32(label[2:], entry)
	b.Prepend(MPLSLen)
	return true
}

// PopMPLS removes the outermost label stack entry, if there is one.
func (b *Buffer) PopMPLS(ethType uint16) {
	from, at := b.Data(), b.lastType()
	if old := shortAt(from, at); old != EthMPLS && old != EthMPLSMulticast || b.Len() < at+2+MPLSLen {
		return
	}
	to := unsafe.Add(from, MPLSLen)
	binary.BigEndian.PutUint16((*[2]byte)(unsafe.Add(to, at))[:], ethType)
	for at -= VLANLen; at >= typeOffset; at -= VLANLen {
		moveTag(unsafe.Add(to, at), unsafe.Add(from, at))
	}
	moveAddresses(to, from)
	b.Pull(MPLSLen)
}

// LinkHeaderLen returns the length of the Ethernet header with its VLAN tags,
// which an MTU does not count. Only the two tags that devices allow for are left out.
func (b *Buffer) LinkHeaderLen() int { return min(b.lastType()+2, EthernetLen+2*VLANLen) }
