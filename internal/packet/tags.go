package packet

import (
	"encoding/binary"
	"unsafe"
)

// The methods here need no parse, and leave Layers stale.

const typeOffset = EthernetLen - 2

// IsVLAN reports whether a tag follows an Ethernet type.
func IsVLAN(ethType uint16) bool { return ethType == EthVLAN || ethType == EthQinQ }

// moveAddresses copies the Ethernet addresses four bytes at a time. Frames tend to
// begin cache lines, and a store that spans two lines is slow.
func moveAddresses(to, from unsafe.Pointer) {
	target, source := (*[3]uint32)(to), (*[3]uint32)(from)
	target[0], target[1], target[2] = source[0], source[1], source[2]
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
	if frame := b.Data(); b.Len() >= EthernetLen+VLANLen && IsVLAN(binary.BigEndian.Uint16((*[EthernetLen]byte)(frame)[typeOffset:])) {
		moveAddresses(unsafe.Add(frame, VLANLen), frame)
		b.Pull(VLANLen)
	}
}

// lastType returns the offset of the Ethernet type behind all VLAN tags.
func lastType(frame []byte) int {
	at := typeOffset
	for len(frame) >= at+VLANLen+2 && IsVLAN(binary.BigEndian.Uint16(frame[at:])) {
		at += VLANLen
	}
	return at
}

// PushMPLS adds a label stack entry behind the VLAN tags. It reports false if the buffer has no room.
func (b *Buffer) PushMPLS(ethType uint16, entry uint32) bool {
	at := lastType(b.Bytes())
	if !b.Push(MPLSLen) {
		return false
	}
	frame := b.Bytes()
	if moveAddresses(b.Data(), unsafe.Add(b.Data(), MPLSLen)); at > typeOffset {
		copy(frame[typeOffset:], frame[typeOffset+MPLSLen:MPLSLen+at])
	}
	binary.BigEndian.PutUint16(frame[at:], ethType)
	binary.BigEndian.PutUint32(frame[at+2:], entry)
	return true
}

// PopMPLS removes the outermost label stack entry, if there is one.
func (b *Buffer) PopMPLS(ethType uint16) {
	frame := b.Bytes()
	at := lastType(frame)
	if old := binary.BigEndian.Uint16(frame[at:]); old != EthMPLS && old != EthMPLSMulticast || len(frame) < at+2+MPLSLen {
		return
	}
	binary.BigEndian.PutUint16(frame[at:], ethType)
	copy(frame[MPLSLen:], frame[:at+2])
	b.Pull(MPLSLen)
}

// LinkHeaderLen returns the length of the Ethernet header with its VLAN tags,
// which an MTU does not count. Only the two tags that devices allow for are left out.
func (b *Buffer) LinkHeaderLen() int { return min(lastType(b.Bytes())+2, EthernetLen+2*VLANLen) }
