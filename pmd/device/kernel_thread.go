package device

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// The kernel worker's buffers. Only those that get used take memory.
const (
	smallFrame, smallBuffers = StandardFrame, 1 << 16
	largeFrame, largeBuffers = 1<<16 + 128, 1 << 12
)

const vnetHeaderLen = int(unsafe.Sizeof(packet.VirtioHeader{}))

// arena holds buffers of one size, and hands out the most recently freed first.
type arena struct {
	memory []byte
	cell   int
	made   int
	free   []*packet.Buffer
}

func newArena(frame, count int) arena {
	// The tail is room to move a frame when its headroom is spent.
	cell := int(unsafe.Sizeof(packet.Buffer{})) + packet.Headroom + frame + 2*packet.Headroom
	return arena{memory: offheap.Make[byte](cell * count), cell: cell, free: offheap.Make[*packet.Buffer](count)[:0]}
}

func (a *arena) alloc(length int) *packet.Buffer {
	var b *packet.Buffer
	switch last := len(a.free) - 1; {
	case last >= 0:
		b, a.free = a.free[last], a.free[:last]
	case a.made < cap(a.free):
		b = (*packet.Buffer)(unsafe.Pointer(&a.memory[a.made*a.cell]))
		a.made++
	default:
		return nil
	}
	b.Init(unsafe.Slice((*byte)(unsafe.Pointer(b)), a.cell)[unsafe.Sizeof(*b):])
	b.SetLen(length)
	return b
}

func (a *arena) holds(b *packet.Buffer) bool {
	return uintptr(unsafe.Pointer(b))-uintptr(unsafe.Pointer(&a.memory[0])) < uintptr(len(a.memory))
}

// message is the kernel's struct mmsghdr.
type message struct {
	unix.Msghdr
	length uint32
}

// kernelThread also holds the arguments of system calls, so that they need no allocation.
type kernelThread struct {
	small, large arena

	// The length of a frame is not known until it has been read, so each is
	// read into a large buffer, behind its packet.VirtioHeader.
	// What does not fit goes on in a spill, which has room in front for the rest.
	landing  [packet.MaxBurst]*packet.Buffer
	spills   [][largeFrame + packet.MaxBigSegment]byte
	areas    [packet.MaxBurst][2]unix.Iovec
	controls [packet.MaxBurst]auxMessage
	inbox    [packet.MaxBurst]message

	headers [packet.MaxBurst]packet.VirtioHeader
	vectors [packet.MaxBurst][2]unix.Iovec
	marks   [packet.MaxBurst]markMessage
	outbox  [packet.MaxBurst]message
}

// NewKernelThread returns the buffers of a worker that serves kernel and dummy ports.
func NewKernelThread() Thread {
	t := &kernelThread{small: newArena(smallFrame, smallBuffers), large: newArena(largeFrame, largeBuffers)}
	t.spills = offheap.Make[[largeFrame + packet.MaxBigSegment]byte](packet.MaxBurst)
	for i := range t.landing {
		t.areas[i][1].Base = &t.spills[i][largeFrame]
		t.areas[i][1].SetLen(packet.MaxBigSegment)
		t.setLanding(i, t.large.alloc(0))
		t.inbox[i].Msghdr = unix.Msghdr{Iov: &t.areas[i][0], Iovlen: 2, Control: (*byte)(unsafe.Pointer(&t.controls[i]))}
		t.inbox[i].SetControllen(int(unsafe.Sizeof(auxMessage{}))) // the kernel writes the same back
		t.outbox[i].Msghdr = unix.Msghdr{Iov: &t.vectors[i][0], Iovlen: 2, Control: (*byte)(unsafe.Pointer(&t.marks[i]))}
	}
	return t
}

func (t *kernelThread) Alloc(length int) *packet.Buffer {
	switch {
	case length <= smallFrame:
		return t.small.alloc(length)
	case length <= largeFrame:
		return t.large.alloc(length)
	}
	return nil
}

func (t *kernelThread) Free(buffers []*packet.Buffer) {
	for _, b := range buffers {
		home := &t.large
		if t.small.holds(b) {
			home = &t.small
		}
		home.free = append(home.free, b)
	}
}

func (t *kernelThread) Close() {
	offheap.Free(t.spills)
	for _, a := range []*arena{&t.small, &t.large} {
		offheap.Free(a.memory)
		offheap.Free(a.free)
	}
}

func (t *kernelThread) setLanding(slot int, b *packet.Buffer) {
	t.landing[slot], t.areas[slot][0].Base = b, (*byte)(unsafe.Add(b.Data(), -vnetHeaderLen))
	t.areas[slot][0].SetLen(vnetHeaderLen + largeFrame)
}

func (t *kernelThread) header(slot int) packet.VirtioHeader {
	return *(*packet.VirtioHeader)(unsafe.Pointer(t.areas[slot][0].Base))
}

// collect returns the frame of which the kernel reported that many bytes, with
// its header, or nil if it is malformed or there is no buffer for it.
func (t *kernelThread) collect(slot, reported int) *packet.Buffer {
	landed, length := t.landing[slot], reported-vnetHeaderLen
	if length < 0 {
		return nil
	}
	b := t.Alloc(length)
	if b == nil {
		return nil
	}
	header := t.header(slot)
	landed.SetLen(length)
	if length <= smallFrame {
		copy(b.Bytes(), landed.Bytes())
	} else {
		t.setLanding(slot, b)
		b = landed
	}
	if !header.ApplyTo(b) {
		t.Free([]*packet.Buffer{b})
		return nil
	}
	return b
}

// collectBig is collect for a segment of BIG TCP. It puts the pieces in room, and reports whether all fit.
func (t *kernelThread) collectBig(slot, reported int, room []*packet.Buffer) (pieces int, whole bool) {
	t.landing[slot].SetLen(largeFrame)
	copy(t.spills[slot][:], t.landing[slot].Bytes())
	alloc := func(length int) *packet.Buffer {
		if pieces == len(room) {
			return nil
		}
		return t.Alloc(length)
	}
	whole = packet.SplitBig(t.spills[slot][:reported-vnetHeaderLen], int(t.header(slot).SegmentSize), alloc, func(b *packet.Buffer) {
		room[pieces] = b
		pieces++
	})
	return pieces, whole
}

// outgoing returns the header and the frame, as the kernel takes them.
func (t *kernelThread) outgoing(slot int, b *packet.Buffer) *[2]unix.Iovec {
	t.headers[slot] = b.VirtioHeader()
	vector := &t.vectors[slot]
	vector[0].Base, vector[1].Base = (*byte)(unsafe.Pointer(&t.headers[slot])), (*byte)(b.Data())
	vector[0].SetLen(vnetHeaderLen)
	vector[1].SetLen(b.Len())
	return vector
}

// freeSent ends a Send.
func (t *kernelThread) freeSent(frames []*packet.Buffer, refused frameSet) int {
	sent := refused.moveToEnd(frames)
	t.Free(frames[:sent])
	return sent
}
