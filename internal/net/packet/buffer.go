// Package packet holds frames and gives typed views of their headers.
//
// A Buffer belongs to one worker at a time, and its frame is always one
// contiguous run of bytes. A view aliases the frame: it is valid until a header
// is pushed or popped, or the buffer is given away.
package packet

import "unsafe"

// Headroom is the room that a fresh buffer has in front of its frame.
const Headroom = 128

// MaxBurst is the most frames that any stage, from a device to a table, takes in one call.
const MaxBurst = 64

// Buffer has the layout of DPDK's rte_mbuf, so that drivers and Go code work on
// the same memory. Buffers of kernel devices have it too, with no pool.
type Buffer struct {
	base       unsafe.Pointer
	_          uint64
	start      uint16
	refs       uint16
	segments   uint16
	_          uint16
	Flags      uint64 // ol_flags
	PacketType uint32
	frameLen   uint32
	dataLen    uint16
	// Queue is junk unless the frame is bound for a port with egress queues. It lies in vlan_tci, which no offload of ours reads.
	Queue   uint16
	RSSHash uint32
	Layers  Layers // in the half of the hash union that RSS leaves free
	_       uint16
	size    uint16
	Pool    uintptr

	_         uintptr
	TxOffload uint64
	_         [40]byte
	offload   Offload // in the last of the dynamic fields
}

// Offsets in a Buffer, for assembly. The address of its memory comes first.
const (
	StartOffset   = unsafe.Offsetof(Buffer{}.start)
	LenOffset     = unsafe.Offsetof(Buffer{}.frameLen)
	DataLenOffset = unsafe.Offsetof(Buffer{}.dataLen)
)

// Store is *slot = b without the collector's write barrier, for the packet path,
// whose buffers lie outside the Go heap or are kept alive by their owner.
func Store(slot **Buffer, b *Buffer) { *(*uintptr)(unsafe.Pointer(slot)) = uintptr(unsafe.Pointer(b)) }

// Layers says where the headers of a parsed frame begin. An offset of zero
// means that the header is absent, cut short or malformed; one that is not zero
// promises that the header's fixed part lies within the frame.
type Layers struct {
	L3 uint16 // IPv4, IPv6, ARP or the first MPLS label
	L4 uint16 // behind any IPv6 extension headers
}

// Init makes b an empty buffer over memory, which must outlive it.
func (b *Buffer) Init(memory []byte) {
	*b = Buffer{base: unsafe.Pointer(&memory[0]), start: Headroom, refs: 1, segments: 1, size: uint16(min(len(memory), 0xffff))}
}

// NewBuffer returns a copy of frame on the Go heap, with room to push headers.
func NewBuffer(frame []byte) *Buffer {
	b := new(Buffer)
	b.Init(make([]byte, 4*Headroom+len(frame)))
	b.SetLen(len(frame))
	copy(b.Bytes(), frame)
	return b
}

// Len returns the length of the frame.
func (b *Buffer) Len() int { return int(b.frameLen) }

// SetLen cuts or extends the frame at its end.
func (b *Buffer) SetLen(n int) { b.frameLen, b.dataLen = uint32(n), uint16(n) }

// Data points at the first byte of the frame.
func (b *Buffer) Data() unsafe.Pointer { return unsafe.Add(b.base, b.start) }

// Bytes returns the frame.
func (b *Buffer) Bytes() []byte {
	// Slicing an array spares the overflow checks of unsafe.Slice.
	return (*[1 << 32]byte)(b.Data())[:b.frameLen:b.frameLen]
}

// Headroom returns how many bytes fit in front of the frame where it lies.
func (b *Buffer) Headroom() int { return int(b.start) }

// Reserve moves the frame, if need be, so that it has n bytes of headroom. It
// reports false if the buffer is too small.
func (b *Buffer) Reserve(n int) bool { return n <= b.Headroom() || b.makeHeadroom(n) }

// Prepend extends the frame by n bytes of its headroom.
func (b *Buffer) Prepend(n int) {
	b.start -= uint16(n)
	b.SetLen(b.Len() + n)
}

// Push is Reserve and then Prepend.
func (b *Buffer) Push(n int) bool {
	if !b.Reserve(n) {
		return false
	}
	b.Prepend(n)
	return true
}

func (b *Buffer) makeHeadroom(n int) bool {
	if n+b.Len() > int(b.size) {
		return false
	}
	frame := b.Bytes()
	b.start = uint16(n)
	copy(b.Bytes(), frame)
	return true
}

// Pull removes n bytes from the front of the frame.
func (b *Buffer) Pull(n int) {
	b.start += uint16(n)
	b.SetLen(b.Len() - n)
}
