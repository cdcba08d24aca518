package vring

import (
	"sync/atomic"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// This file moves frames that lie in several descriptors, one frame after another.
// Most are long, so the time goes to copying and not to fetching descriptors.

const (
	// maxPieces is enough for the longest frame in buffers of 512 bytes.
	maxPieces = 136
	// longestFrame is what a buffer can hold.
	longestFrame = 0xffff
	// burstBytes keeps a burst of large segments in the processor's cache until it is sent.
	burstBytes = 256 << 10
)

// chain is the memory of one frame and its header.
type chain struct {
	count, length int
	starts        [maxPieces]unsafe.Pointer
	lengths       [maxPieces]uint32
	// Where reading or writing has got to.
	piece, offset int
}

func (c *chain) reset() { c.count, c.length, c.piece, c.offset = 0, 0, 0, 0 }

// next returns up to that many of the bytes that follow, of which there must be some.
func (c *chain) next(most int) []byte {
	for c.offset == int(c.lengths[c.piece]) {
		c.piece, c.offset = c.piece+1, 0
	}
	part := unsafe.Slice((*byte)(unsafe.Add(c.starts[c.piece], c.offset)), min(most, int(c.lengths[c.piece])-c.offset))
	c.offset += len(part)
	return part
}

func (c *chain) read(into []byte) {
	for len(into) > 0 {
		into = into[copy(into, c.next(len(into))):]
	}
}

func (c *chain) write(data []byte) {
	for len(data) > 0 {
		data = data[copy(c.next(len(data)), data):]
	}
}

// follow adds the descriptors of one buffer to a chain. It reports false if they are unsound, too many,
// not each within one region, or not all as writable as flags says.
func (r *Ring) follow(c *chain, head, flags uint16) bool {
	table, size, at := r.Descriptors, r.Size, head
	for first := true; uint64(at) < size && c.count < maxPieces; first = false {
		d := (*descriptor)(unsafe.Add(table, uintptr(at)*unsafe.Sizeof(descriptor{})))
		address, length, link := atomic.LoadUint64(&d.address), atomic.LoadUint32(&d.length), atomic.LoadUint32((*uint32)(unsafe.Pointer(&d.flags)))
		region := r.regionOf(address, length)
		if region.Size == 0 {
			return false
		}
		start := unsafe.Add(region.Mapped, address-region.Address)
		if link&indirect != 0 {
			if !first || link&chained != 0 || uintptr(start)%unsafe.Alignof(descriptor{}) != 0 {
				return false
			}
			table, size, at = start, uint64(length)/uint64(unsafe.Sizeof(descriptor{})), 0
			continue
		}
		if uint16(link)&writable != flags {
			return false
		}
		addresses(c.starts[:])[c.count], c.lengths[c.count] = uintptr(start), length
		if c.count, c.length = c.count+1, c.length+int(length); link&chained == 0 {
			return true
		}
		at = uint16(link >> 16)
	}
	return false
}

// TakeChains copies frames of any shape from the guest's transmit ring, each into a buffer from alloc. It returns
// their number, those whose headers do not fit them, and whether it stopped at one that it cannot take.
func (r *Ring) TakeChains(b *Burst, into []*packet.Buffer, alloc func(length int) *packet.Buffer) (count int, bad Set, stuck bool) {
	b.position = r.Position()
	c, waiting := &b.chain, min(len(into), packet.MaxBurst, r.Waiting(), int(r.Size))
	for bytes := 0; count < waiting && bytes < burstBytes; count++ {
		head := r.head(b.position + uint16(count))
		c.reset()
		if stuck = !r.follow(c, head, 0) || c.length <= headerLen || c.length > headerLen+longestFrame; stuck {
			break
		}
		buffer := alloc(c.length - headerLen)
		if stuck = buffer == nil; stuck {
			break
		}
		var h header
		c.read(h.bytes())
		if c.read(buffer.Bytes()); r.Features&featureChecksums != 0 && !h.ApplyTo(buffer) {
			bad |= 1 << count
		}
		packet.Store(&into[count], buffer)
		*r.used(b.position + uint16(count)), bytes = usedElement{id: uint32(head)}, bytes+c.length
	}
	r.publish(b, count)
	return count, bad, stuck
}

// PutChains copies frames into buffers of any shape, of which a frame may take several if the guest can merge them.
// It returns their number, and whether it stopped at a buffer that it cannot use, and not for lack of room.
func (r *Ring) PutChains(b *Burst, frames []*packet.Buffer) (count int, stuck bool) {
	b.position = r.Position()
	c, waiting, used := &b.chain, min(r.Waiting(), int(r.Size)), 0
	for _, frame := range frames {
		c.reset()
		h, needed := header{}, headerLen+frame.Len()
		for ; c.length < needed && used+int(h.buffers) < waiting && !stuck; h.buffers++ {
			at, before := b.position+uint16(used)+h.buffers, c.length
			head := r.head(at)
			stuck = h.buffers > 0 && r.Features&featureMerging == 0 || !r.follow(c, head, writable) || c.length-before < headerLen
			*r.used(at) = usedElement{uint32(head), uint32(min(c.length, needed) - before)}
		}
		if stuck || c.length < needed {
			break
		}
		h.VirtioHeader = frame.VirtioHeader()
		c.write(h.bytes())
		c.write(frame.Bytes())
		count, used = count+1, used+int(h.buffers)
	}
	r.publish(b, used)
	return count, stuck
}
