// Package vring is the device's side of a split virtio-net ring (virtio 1.2,
// sections 2.7 and 5.1.6). It stops at a buffer that is unsound or very
// unusual, for a complete implementation to go on from there.
//
// Frames that lie in one descriptor are moved in stages over a burst, so that the
// cache lines which the guest's core holds are fetched side by side instead of one after another.
//
// The guest may write anything at any time. Each value is read once, and no
// address is used that does not lie within the guest's memory. A Ring keeps no
// position: buffers are used in order, so the used index tells it. One thread
// at a time may use a Ring.
package vring

import (
	"encoding/binary"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/prefetch"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// KnownFeatures are the feature bits (virtio 1.2, sections 5.1.3 and 6) under which a Ring is right.
// With any other, such as packed rings, an IOMMU, a longer header or a migration's log, it must not be used.
const KnownFeatures = offloadFeatures | controlFeatures | ringFeatures

const (
	featureChecksums = 1 << 0 // without it, the headers of the guest's frames mean nothing
	featureMerging   = 1 << 15
	// Checksums, segmentation and merged buffers.
	offloadFeatures = 1<<0 | 1<<1 | 1<<6 | 1<<7 | 1<<8 | 1<<9 | 1<<10 | 1<<11 | 1<<12 | 1<<13 | 1<<14 | 1<<15
	// The MTU, MAC, status, control queue and its commands, several queues, and vhost-user's own negotiation.
	controlFeatures = 1<<2 | 1<<3 | 1<<5 | 1<<16 | 1<<17 | 1<<18 | 1<<19 | 1<<20 | 1<<21 | 1<<22 | 1<<23 | 1<<30
	// NOTIFY_ON_EMPTY and EVENT_IDX, which are the caller's; ANY_LAYOUT and INDIRECT_DESC; VERSION_1; IN_ORDER.
	ringFeatures = 1<<24 | 1<<29 | 1<<27 | 1<<28 | 1<<32 | 1<<35
)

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
	Features                     uint64 // as negotiated
	Regions                      [MaxRegions]Region
}

type descriptor struct {
	address uint64
	length  uint32
	flags   uint16
	next    uint16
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

// header stands in front of each frame.
type header struct {
	packet.VirtioHeader
	buffers uint16 // that a frame for the guest takes
}

const headerLen = 12

func (h *header) bytes() []byte { return (*[headerLen]byte)(unsafe.Pointer(h))[:] }

// Set has a bit for each frame of a burst.
type Set uint64

// Burst holds the buffers between the stages. Its zero value is ready for use.
type Burst struct {
	position uint16
	heads    [packet.MaxBurst]uint16
	offsets  [packet.MaxBurst]uintptr // of the descriptors
	lengths  [packet.MaxBurst]uint32
	// A driver that aligns its frames leaves each header in the cache line before.
	headers, frames [packet.MaxBurst]unsafe.Pointer
	unfinished      Set // of the frames that Peek has counted
	chain           chain
}

// addresses views pointers as numbers, which are stored without a write barrier.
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

func (r *Ring) head(position uint16) uint16 {
	return *(*uint16)(unsafe.Add(r.Available, entriesAt+2*uintptr(position&uint16(r.Size-1))))
}

// collect notes up to limit buffers, and stops at one that has other flags, is
// not within one region, or has no room for a header.
func (r *Ring) collect(b *Burst, limit int, flags uint16) int {
	b.position = r.Position()
	count := min(limit, packet.MaxBurst, int(index(r.Available)-b.position), int(r.Size))
	mask, offsets := uint16(r.Size-1), b.offsets[:count]
	for i := range offsets {
		head := *(*uint16)(unsafe.Add(r.Available, entriesAt+2*uintptr((b.position+uint16(i))&mask)))
		b.heads[i], offsets[i] = head, uintptr(head)*unsafe.Sizeof(descriptor{})
	}
	prefetch.Lines(r.Descriptors, offsets)
	r.prefetchUsed(b.position, count)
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
		header := uintptr(region.Mapped) + uintptr(address-region.Address)
		b.lengths[i], addresses(b.headers[:])[i], addresses(b.frames[:])[i] = length-headerLen, header, header+headerLen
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

func (b *Burst) header(i int) *[headerLen]byte { return (*[headerLen]byte)(b.headers[i]) }

// frame slices no array, as the check for nil would read a line that may be about to be written.
func (b *Burst) frame(i int) []byte { return unsafe.Slice((*byte)(b.frames[i]), b.lengths[i]) }

func (r *Ring) used(position uint16) *usedElement {
	return (*usedElement)(unsafe.Add(r.Used, entriesAt+uintptr(position&uint16(r.Size-1))*unsafe.Sizeof(usedElement{})))
}

// prefetchUsed fetches the lines of the used ring that a burst will fill. The guest has read them last.
func (r *Ring) prefetchUsed(position uint16, count int) {
	const perLine = 64 / int(unsafe.Sizeof(usedElement{}))
	var room [packet.MaxBurst/perLine + 1]uintptr
	lines := room[:count/perLine+1]
	for i := range lines {
		lines[i] = uintptr(unsafe.Pointer(r.used(position + uint16(i*perLine))))
	}
	prefetch.ToWrite(nil, lines)
}

// publish gives the first buffers of the burst back to the guest.
func (r *Ring) publish(b *Burst, count int) {
	if count > 0 {
		flags := uint16(atomic.LoadUint32((*uint32)(r.Used)))
		atomic.StoreUint32((*uint32)(r.Used), uint32(flags)|uint32(b.position+uint16(count))<<indexShift)
	}
}

// A processor drops prefetches that come faster than the other core answers. So they
// are made a step at a time, that far ahead of the copying.
const (
	step  = 8
	ahead = 16
)

// span returns the addresses from one index to another, as far as the list has them.
func span(list []unsafe.Pointer, from, to int) []uintptr {
	return addresses(list[min(from, len(list)):min(to, len(list))])
}

func (b *Burst) prepareToPut(from, to, count int) {
	prefetch.ToWrite(nil, span(b.frames[:count], from, to))
	prefetch.Lines(nil, span(b.headers[:count], from, to))
}

// Put copies frames into the guest's receive ring, as long as each fits one descriptor, and returns their number.
// The guest must be able to finish those that are unfinished.
func (r *Ring) Put(b *Burst, frames []*packet.Buffer) int {
	frames = frames[:r.collect(b, len(frames), writable)]
	b.prepareToPut(0, ahead, len(frames))
	for i, frame := range frames {
		if i%step == 0 {
			b.prepareToPut(i+ahead, i+ahead+step, len(frames))
		}
		if frame.Len() > int(b.lengths[i]) {
			frames = frames[:i]
			break
		}
		// A header that is right already stays in the guest's cache.
		const oneBuffer = 1 << 16 // num_buffers
		if h := b.header(i); frame.Offloaded() {
			*h = [headerLen]byte((&header{frame.VirtioHeader(), 1}).bytes())
		} else if binary.LittleEndian.Uint64(h[:]) != 0 || binary.LittleEndian.Uint32(h[8:]) != oneBuffer {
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
// buffers that each have that much room. Those are the ones that lie in one descriptor.
func (r *Ring) Peek(b *Burst, limit, room int) int {
	count := r.collect(b, limit, 0)
	prefetch.Lines(nil, addresses(b.headers[:count]))
	b.unfinished = 0
	for i, length := range b.lengths[:count] {
		if int(length) > room {
			count = i
			break
		}
		// The header begins with the flags and the kind of segmentation.
		if binary.LittleEndian.Uint16(b.header(i)[:]) != 0 && r.Features&featureChecksums != 0 {
			b.unfinished |= 1 << i
		}
	}
	prefetch.Lines(nil, span(b.frames[:count], 0, ahead))
	return count
}

// Take copies the frames that Peek has counted into empty buffers. It returns those whose headers do not fit them.
func (r *Ring) Take(b *Burst, into []*packet.Buffer) (bad Set) {
	for i, buffer := range into {
		if i%step == 0 {
			prefetch.Lines(nil, span(b.frames[:len(into)], i+ahead, i+ahead+step))
		}
		buffer.SetLen(int(b.lengths[i]))
		copy(buffer.Bytes(), b.frame(i))
		*r.used(b.position + uint16(i)) = usedElement{id: uint32(b.heads[i])}
	}
	for rest := b.unfinished; rest != 0; rest &= rest - 1 {
		var h header
		i := bits.TrailingZeros64(uint64(rest))
		if copy(h.bytes(), b.header(i)[:]); !h.ApplyTo(into[i]) {
			bad |= 1 << i
		}
	}
	r.publish(b, len(into))
	return bad
}
