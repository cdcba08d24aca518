package packet

import "encoding/binary"

// The methods here need no parse, and leave Layers stale.

const typeOffset = EthernetLen - 2

func isVLAN(ethType uint16) bool { return ethType == EthVLAN || ethType == EthQinQ }

// PushVLAN adds an outer tag. It reports false if the buffer has no room.
func (b *Buffer) PushVLAN(tpid, tci uint16) bool {
	addresses := [typeOffset]byte(b.Bytes())
	if !b.Push(VLANLen) {
		return false
	}
	frame := b.Bytes()
	*(*[typeOffset]byte)(frame) = addresses
	binary.BigEndian.PutUint32(frame[typeOffset:], uint32(tpid)<<16|uint32(tci))
	return true
}

// PopVLAN removes the outer tag, if there is one.
func (b *Buffer) PopVLAN() {
	frame := b.Bytes()
	if len(frame) >= EthernetLen+VLANLen && isVLAN(binary.BigEndian.Uint16(frame[typeOffset:])) {
		addresses := [typeOffset]byte(frame)
		b.Pull(VLANLen)
		*(*[typeOffset]byte)(b.Bytes()) = addresses
	}
}

// lastType returns the offset of the Ethernet type behind all VLAN tags.
func lastType(frame []byte) int {
	at := typeOffset
	for len(frame) >= at+VLANLen+2 && isVLAN(binary.BigEndian.Uint16(frame[at:])) {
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
	copy(frame, frame[MPLSLen:MPLSLen+at])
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
