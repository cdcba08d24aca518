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
	if b.isTagged() {
		moveAddresses(unsafe.Add(b.Data(), VLANLen), b.Data())
		b.Pull(VLANLen)
	}
}

func (b *Buffer) isTagged() bool {
	return b.Len() >= EthernetLen+VLANLen && IsVLAN(binary.BigEndian.Uint16((*[EthernetLen]byte)(b.Data())[typeOffset:]))
}

// SetTCI changes some bits of the outer tag, if there is one. Its DEI bit stays as it is.
func (b *Buffer) SetTCI(value, mask uint16) {
	const dei = 0x1000
	if mask &^= dei; b.isTagged() {
		tci := (*[2]byte)(unsafe.Add(b.Data(), EthernetLen))[:]
		binary.BigEndian.PutUint16(tci, binary.BigEndian.Uint16(tci)&^mask|value&mask)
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
