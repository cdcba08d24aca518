package packet

import "encoding/binary"

// PushEthernet puts the frame inside another, whose addresses are zero. It
// reports false if the buffer is too small.
func (b *Buffer) PushEthernet() bool {
	if !b.Push(EthernetLen) {
		return false
	}
	clear(b.Bytes()[:EthernetLen-2])
	binary.BigEndian.PutUint16(b.Bytes()[EthernetLen-2:], EthBridging)
	return true
}

// PopEthernet removes an untagged Ethernet header. It reports false if no other follows.
func (b *Buffer) PopEthernet() bool {
	if b.Len() < 2*EthernetLen {
		return false
	}
	b.Pull(EthernetLen)
	return true
}
