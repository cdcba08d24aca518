package device

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf/features"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// system is a device of the kernel, reached through a packet socket.
type system struct {
	fenced
	meanLen int         // of the last burst; the worker's
	missed  uint64      // frames that found the socket full; the kernel reports each once
	bigTCP  atomic.Bool // it has received a segment of more than 64 KiB
	queues  kernelQueues
}

// auxMessage is the control message that comes with each frame.
type auxMessage struct {
	unix.Cmsghdr
	unix.TpacketAuxdata
}

func openSystem(config datapath.PortConfig, options Options) (Device, error) {
	attrs, err := findEthernet(config.Name)
	if err != nil {
		return nil, err
	}
	fd := options.Borrow(packetSocketRole)
	if fd < 0 {
		// With no protocol yet, the socket gets no frames of other devices.
		if fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
			return nil, needsPrivilege(fmt.Errorf("open a packet socket: %w", err))
		}
	}
	d := &system{fenced: newFenced(attrs, fd, options)}
	if err = bindPacketSocket(fd, attrs.Index); err != nil {
		err = fmt.Errorf("attach to %s: %w", config.Name, err)
	} else if err = d.attach(attrs, withoutMAC(config)); err == nil {
		if err = d.setQueues(config.Queueing); err == nil {
			err = d.raiseFence()
		}
		if err != nil {
			unwatchLink(&d.netdev)
		}
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return d, nil
}

// growQueues gives a socket room each way.
func growQueues(fd int) {
	const queueBytes = 8 << 20 // more than one TCP connection has in flight
	for forced, capped := range map[int]int{unix.SO_RCVBUFFORCE: unix.SO_RCVBUF, unix.SO_SNDBUFFORCE: unix.SO_SNDBUF} {
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, forced, queueBytes) != nil { // as in a user namespace
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, capped, queueBytes)
		}
	}
}

func bindPacketSocket(fd, index int) error {
	growQueues(fd)
	everything := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
	return errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1),
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1),
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
		bePromiscuous(fd, index),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everything, Ifindex: index}))
}

func (d *system) transfer(call uintptr, messages []message) (int, unix.Errno) {
	return transferMessages(call, d.fd, messages)
}

func (d *system) Receive(thread Thread, _ int, into []*packet.Buffer) int {
	t := thread.(*kernelThread)
	// A burst of large segments would leave the processor's cache before it is sent.
	const burstBytes = 256 << 10
	messages := t.inbox[:min(len(into), max(burstBytes/max(d.meanLen, 1), 1))]
	if d.bigTCP.Load() {
		messages = messages[:min(len(messages), len(into)/maxPieces)]
	}
	read, errno := d.transfer(unix.SYS_RECVMMSG, messages)
	if errno == unix.EINVAL { // a kind of large segment that the header cannot describe
		d.rxErrors.Add(1)
	}
	count, bytes := 0, 0
	for i := range messages[:read] {
		later := read - 1 - i
		frames, whole := d.collect(t, i, into[count:len(into)-later])
		if !whole {
			d.rxErrors.Add(1)
		}
		for _, b := range into[count:][:frames] {
			restoreTag(b, &t.controls[i].TpacketAuxdata)
		}
		count, bytes = count+frames, bytes+int(messages[i].length)
	}
	d.meanLen = bytes / max(read, 1)
	return count
}

// maxPieces is how many frames a segment of BIG TCP becomes.
const maxPieces = packet.MaxBigSegment/0xffff + 2

// collect puts what a message holds in room. It returns the number of frames, and whether that is all of it.
func (d *system) collect(t *kernelThread, slot int, room []*packet.Buffer) (frames int, whole bool) {
	reported := int(t.inbox[slot].length)
	if t.inbox[slot].Flags&unix.MSG_TRUNC != 0 {
		return 0, false
	}
	if reported > vnetHeaderLen+packet.EthernetLen+0xffff {
		if frames, whole = t.collectBig(slot, reported, room); frames > 0 {
			if !d.bigTCP.Swap(true) {
				d.changed()
			}
			return frames, whole
		}
	}
	if room[0] = t.collect(slot, reported); room[0] == nil {
		return 0, false
	}
	return 1, true
}

// restoreTag puts back the outer VLAN tag, which the kernel moves out of the frame.
func restoreTag(b *packet.Buffer, aux *unix.TpacketAuxdata) {
	const addresses = 12
	if aux.Status&unix.TP_STATUS_VLAN_VALID != 0 && b.Len() >= addresses {
		b.PushVLAN(aux.Vlan_tpid, aux.Vlan_tci)
	}
}

func (d *system) Send(thread Thread, _ int, frames []*packet.Buffer) int {
	t := thread.(*kernelThread)
	mtu := int(d.mtu.Load())
	for i, b := range frames {
		if t.outbox[i].Controllen = 0; exceedsSocket(b, mtu) && d.pushesTags.Load() {
			t.moveTagToMark(i, b)
		}
		t.outgoing(i, b)
	}
	var refused frameSet
	for next, closed := 0, false; next < len(frames); {
		sent, errno := 0, unix.EAGAIN
		if !closed && d.queues.active.Load() {
			sent, errno = d.transferQueued(t.outbox[next:], frames[next:])
		} else if !closed {
			sent, errno = d.transfer(unix.SYS_SENDMMSG, t.outbox[next:len(frames)])
		}
		if errno != 0 {
			t.moveTagBack(next, frames[next])
			refused, closed, sent = refused.with(next), d.noteRefusal(errno), 1
		}
		next += sent
	}
	return t.freeSent(frames, refused)
}

// socketsTakeTrains goes by the version, as a packet socket tells only by losing one.
var socketsTakeTrains = sync.OnceValue(func() bool {
	const linux66 = 6<<16 | 6<<8
	version, _ := features.LinuxVersionCode() // or else it counts as old
	return version >= linux66
})

func (d *system) Shape() Shape {
	shape := d.netdev.Shape()
	shape.Queues, shape.Trains = d.queues.active.Load(), socketsTakeTrains()
	if !d.bigTCP.Load() {
		shape.IfIndex = d.index
	}
	return shape
}

func (d *system) Statistics() map[string]uint64 {
	if socket, err := unix.GetsockoptTpacketStats(d.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS); err == nil {
		d.missed += uint64(socket.Drops)
	}
	statistics := d.fenced.Statistics()
	statistics["rx_missed_errors"] += d.missed
	return statistics
}

func (d *system) Update(config datapath.PortConfig) (bool, error) {
	if config.Type != datapath.System {
		return false, nil
	}
	if err := d.configure(withoutMAC(config)); err != nil {
		return true, err
	}
	return true, d.setQueues(config.Queueing)
}

func (d *system) Close(keep bool) error {
	unwatchLink(&d.netdev)
	closePacketSocket(d.fd)
	if keep {
		return nil
	}
	return errors.Join(d.setQueues(datapath.Queueing{}), d.fence.Lower())
}
