package device

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/fence"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/qos"
)

// raiseFence fails if the device's frames would reach the host's stack.
func (d *system) raiseFence() (err error) {
	d.unfenced, err = d.fence.Raise()
	d.pushesTags.Store(err == nil && d.unfenced == nil)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP) {
		err = fmt.Errorf("%w; run \"modprobe -a sch_ingress cls_bpf\"", err)
	}
	if err != nil {
		return needsPrivilege(fmt.Errorf("keep the host's stack off %s: %w", d.name, err))
	}
	return nil
}

// mendFence undoes a "tc qdisc del".
func (d *system) mendFence() {
	if !d.fence.Stands() {
		if err := d.raiseFence(); err != nil {
			d.unfenced = err
		}
		d.changed()
	}
}

// ReleaseUnused gives the host back each device that an earlier forwarder of the run
// directory had as a system port, and that is no port now.
func ReleaseUnused(runDir string) error {
	owner := fence.OwnerOf(runDir)
	var err error
	lowered := owner.LowerAll(func(ifIndex int) (used bool) {
		links.Lock()
		defer links.Unlock()
		if used = links.byIndex[ifIndex] != nil; !used && (fence.Fence{Owner: owner, IfIndex: ifIndex}).Stands() {
			err = errors.Join(err, qos.Kernel{IfIndex: ifIndex}.Clear())
		}
		return used
	})
	return errors.Join(err, lowered)
}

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
