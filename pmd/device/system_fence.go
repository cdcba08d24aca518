package device

import (
	"encoding/binary"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/fence"
)

// markMessage is the control message that gives one frame a mark.
type markMessage struct {
	unix.Cmsghdr
	mark uint32
}

// exceedsSocket reports whether a frame fits the MTU only because tags do not count. A packet socket allows just one of 802.1Q.
func exceedsSocket(b *packet.Buffer, mtu int) bool {
	excess := b.Len() - packet.EthernetLen - mtu
	if excess <= 0 || b.IsLargeSegment() {
		return false
	}
	tpid, _ := outerTag(b)
	return tpid == packet.EthQinQ || tpid == packet.EthVLAN && excess > packet.VLANLen
}

func outerTag(b *packet.Buffer) (tpid, tci uint16) {
	return binary.BigEndian.Uint16(b.Bytes()[packet.EthernetLen-2:]), binary.BigEndian.Uint16(b.Bytes()[packet.EthernetLen:])
}

// moveTagToMark leaves it to the fence to push a frame's outer tag.
func (t *kernelThread) moveTagToMark(slot int, b *packet.Buffer) {
	m := &t.marks[slot]
	m.Level, m.Type, m.mark = unix.SOL_SOCKET, unix.SO_MARK, fence.TagMark(outerTag(b))
	m.SetLen(unix.CmsgLen(int(unsafe.Sizeof(m.mark))))
	t.outbox[slot].SetControllen(int(unsafe.Sizeof(*m)))
	b.PopVLAN()
}

// moveTagBack undoes moveTagToMark, if that was done.
func (t *kernelThread) moveTagBack(slot int, b *packet.Buffer) {
	if mark := t.marks[slot].mark; t.outbox[slot].Controllen != 0 {
		b.PrependVLAN(uint16(mark>>16), uint16(mark))
	}
}
