package xdp

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ring is one of the four that a socket shares with the kernel. Its positions run freely.
type ring[T any] struct {
	producer, consumer, flags *atomic.Uint32
	entries                   []T
	mapping                   []byte
}

func (r *ring[T]) mmap(socket int, page int64, at unix.XDPRingOffset, size int) (err error) {
	var entry T
	r.mapping, err = unix.Mmap(socket, page, int(at.Desc)+size*int(unsafe.Sizeof(entry)), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return err
	}
	word := func(offset uint64) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&r.mapping[offset])) }
	r.producer, r.consumer, r.flags = word(at.Producer), word(at.Consumer), word(at.Flags)
	r.entries = unsafe.Slice((*T)(unsafe.Pointer(&r.mapping[at.Desc])), size)
	return nil
}

func (r *ring[T]) at(position uint32) *T { return &r.entries[position&uint32(len(r.entries)-1)] }

// waiting returns the first position that has yet to be consumed, and how many there are.
func (r *ring[T]) waiting() (first, count uint32) {
	first = r.consumer.Load()
	return first, r.producer.Load() - first
}

func (r *ring[T]) needsWakeup() bool { return r.flags.Load()&unix.XDP_RING_NEED_WAKEUP != 0 }
