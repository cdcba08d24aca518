// Package vring is the device's side of a split virtio-net ring (virtio 1.2,
// sections 2.7 and 5.1.6), for the common frames: those that lie in one
// descriptor and ask for no offload. It stops at any other, for a complete
// implementation to go on from there.
//
// It works in stages over a burst, so that the cache lines which the guest's
// core holds are fetched side by side instead of one after another.
//
// The guest may write anything at any time. Each value is read once, and no
// address is used that does not lie within the guest's memory. A Ring keeps no
// position: buffers are used in order, so the used index tells it. One thread
// at a time may use a Ring.
package vring

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/packet"
	"github.com/dpdkswitchd/dpdkswitchd/internal/prefetch"
)

// MaxBurst is the most frames that one call moves.
const MaxBurst = 64

// MaxRegions is how many regions of a guest's memory a Ring knows.
const MaxRegions = 8

// Region is a part of a guest's memory.
type Region struct {
	Address, Size uint64 // in the guest
	Mapped        unsafe.Pointer
}

// Ring says where a ring lies. Its three parts must be aligned to four bytes.
type Ring struct {
	Descriptors, Available, Used unsafe.Pointer
	Size                         uint64 // a power of two
	Regions                      [MaxRegions]Region
}

type descriptor struct {
	address uint64
	length  uint32
	flags   uint16
	_       uint16
}

// Flags of a descriptor.
const (
	chained = 1 << iota
	writable
	indirect
)

type usedElement struct{ id, length uint32 }

// The available and used rings begin with a word of flags and an index.
const (
	indexShift = 16
	entriesAt  = 4
)

// headerLen is the size of the virtio_net_hdr in front of each frame.
const headerLen = 12

// Burst holds the buffers between the stages. Its zero value is ready for use.
type Burst struct {
	position uint16
	heads    [MaxBurst]uint16
	lengths  [MaxBurst]uint32
	frames   [MaxBurst]unsafe.Pointer // behind the header
}

func addresses(pointers []unsafe.Pointer) []uintptr {
	return unsafe.Slice((*uintptr)(unsafe.Pointer(unsafe.SliceData(pointers))), len(pointers))
}

func index(ring unsafe.Pointer) uint16 {
	return uint16(atomic.LoadUint32((*uint32)(ring)) >> indexShift)
}

// Position returns the index of the next buffer, among the available and the used alike.
func (r *Ring) Position() uint16 { return index(r.Used) }

// Waiting returns how many buffers the guest has offered.
func (r *Ring) Waiting() int { return int(index(r.Available) - r.Position()) }

// collect notes up to limit buffers, and stops at one that has other flags, is
// not within one region, or has no room for a header.
func (r *Ring) collect(b *Burst, limit int, flags uint16) int {
	b.position = r.Position()
	count := min(limit, MaxBurst, int(index(r.Available)-b.position), int(r.Size))
	mask, offsets := uint16(r.Size-1), addresses(b.frames[:count])
	for i := range offsets {
		head := *(*uint16)(unsafe.Add(r.Available, entriesAt+2*uintptr((b.position+uint16(i))&mask)))
		b.heads[i], offsets[i] = head, uintptr(head)*unsafe.Sizeof(descriptor{})
	}
	prefetch.Lines(r.Descriptors, offsets)
	region := r.Regions[0]
	for i, offset := range offsets {
		if b.heads[i] > mask {
			return i
		}
		d := (*descriptor)(unsafe.Add(r.Descriptors, offset))
		address, length := atomic.LoadUint64(&d.address), atomic.LoadUint32(&d.length)
		if !region.holds(address, length) {
			if region = r.regionOf(address, length); region.Size == 0 {
				return i
			}
		}
		if d.flags&(chained|writable|indirect) != flags || length <= headerLen {
			return i
		}
		b.lengths[i], offsets[i] = length-headerLen, uintptr(region.Mapped)+uintptr(address-region.Address)+headerLen
	}
	return count
}

func (g Region) holds(address uint64, length uint32) bool {
	offset := address - g.Address
	return offset < g.Size && uint64(length) <= g.Size-offset
}

func (r *Ring) regionOf(address uint64, length uint32) Region {
	for _, region := range &r.Regions {
		if region.holds(address, length) {
			return region
		}
	}
	return Region{}
}

func (b *Burst) header(i int) *[headerLen]byte {
	return (*[headerLen]byte)(unsafe.Add(b.frames[i], -headerLen))
}

func (b *Burst) frame(i int) []byte { return (*[1 << 32]byte)(b.frames[i])[:b.lengths[i]] }

func (r *Ring) used(position uint16) *usedElement {
	return (*usedElement)(unsafe.Add(r.Used, entriesAt+uintptr(position&uint16(r.Size-1))*unsafe.Sizeof(usedElement{})))
}

// publish gives the first buffers of the burst back to the guest.
func (r *Ring) publish(b *Burst, count int) {
	if count > 0 {
		flags := uint16(atomic.LoadUint32((*uint32)(r.Used)))
		atomic.StoreUint32((*uint32)(r.Used), uint32(flags)|uint32(b.position+uint16(count))<<indexShift)
	}
}

// prefetchHeaders also matters when the frames are fetched: a driver that aligns
// them leaves each header in the cache line before.
func (b *Burst) prefetchHeaders(count int) {
	var offsets [MaxBurst]uintptr
	for i, frame := range addresses(b.frames[:count]) {
		offsets[i] = frame - headerLen
	}
	prefetch.Lines(nil, offsets[:count])
}

// Put copies frames into the guest's receive ring, and returns their number.
func (r *Ring) Put(b *Burst, frames []*packet.Buffer) int {
	frames = frames[:r.collect(b, len(frames), writable)]
	prefetch.ToWrite(nil, addresses(b.frames[:len(frames)]))
	b.prefetchHeaders(len(frames))
	for i, frame := range frames {
		if frame.Offloaded() || frame.Len() > int(b.lengths[i]) {
			frames = frames[:i]
			break
		}
		// A header that is right already stays in the guest's cache.
		const oneBuffer = 1 << 16 // num_buffers
		if h := b.header(i); binary.LittleEndian.Uint64(h[:]) != 0 || binary.LittleEndian.Uint32(h[8:]) != oneBuffer {
			binary.LittleEndian.PutUint64(h[:], 0)
			binary.LittleEndian.PutUint32(h[8:], oneBuffer)
		}
		copy(b.frame(i), frame.Bytes())
		*r.used(b.position + uint16(i)) = usedElement{uint32(b.heads[i]), uint32(headerLen + frame.Len())}
	}
	r.publish(b, len(frames))
	return len(frames)
}

// Peek returns how many frames of the guest's transmit ring Take can copy to
// buffers that each have that much room.
func (r *Ring) Peek(b *Burst, limit, room int) int {
	count := r.collect(b, limit, 0)
	b.prefetchHeaders(count)
	prefetch.Lines(nil, addresses(b.frames[:count]))
	for i, length := range b.lengths[:count] {
		// The header begins with the flags and the kind of segmentation.
		if int(length) > room || binary.LittleEndian.Uint16(b.header(i)[:]) != 0 {
			return i
		}
	}
	return count
}

// Take copies the frames that Peek has counted into empty buffers.
func (r *Ring) Take(b *Burst, into []*packet.Buffer) {
	for i, buffer := range into {
		buffer.SetLen(int(b.lengths[i]))
		copy(buffer.Bytes(), b.frame(i))
		*r.used(b.position + uint16(i)) = usedElement{id: uint32(b.heads[i])}
	}
	r.publish(b, len(into))
}
