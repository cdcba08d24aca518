package offheap

import (
	"math/bits"
	"unsafe"
)

// Blocks up to largestBlock are cut from chunks; larger ones are mapped singly.
const (
	smallestBlock = 32
	largestBlock  = 64 << 10
	chunkSize     = hugePage
)

// Arena hands out zeroed blocks whose sizes are powers of two, each aligned to
// its size or to a cache line. It belongs to one thread, and its zero value is
// ready for use.
type Arena struct {
	// With a Stock, the thread makes no system call and takes no page fault for
	// TryAlloc and Release, nor for small blocks while the arena is Ready.
	Stock *Stock

	spare  []byte         // the next chunk
	free   [17]*freeBlock // by the logarithm of their size
	chunks *freeBlock
	rest   []byte // of the newest chunk
}

type freeBlock struct{ next *freeBlock }

// Alloc returns n zeroed elements.
func Alloc[T any](a *Arena, n int) []T {
	size := bytesOf[T](n)
	if size > largestBlock {
		return MakeDense[T](n)
	}
	return unsafe.Slice((*T)(a.take(class(size))), n)
}

// TryAlloc is Alloc for a caller that can do without for now. It returns nil
// while the stock has yet to be supplied.
func TryAlloc[T any](a *Arena, n int) []T {
	if size := bytesOf[T](n); size > largestBlock && a.Stock != nil {
		if block := a.Stock.fetch(size); block != nil {
			return view[T](block, n)
		}
	} else if a.Ready() {
		return Alloc[T](a, n)
	}
	return nil
}

// Ready reports whether a few small blocks of any size can be had at once. It orders the next chunk in good time.
func (a *Arena) Ready() bool {
	if a.Stock == nil || a.spare != nil || len(a.rest) > chunkSize/2 {
		return true
	}
	a.spare = a.Stock.fetch(chunkSize)
	return a.spare != nil || len(a.rest) > 4*largestBlock
}

// Release gives back a slice that Alloc returned, at its full length. It ignores nil.
func Release[T any](a *Arena, s []T) {
	switch size := bytesOf[T](len(s)); {
	case size > largestBlock && a.Stock != nil:
		a.Stock.giveBack(bytesAt(uintptr(unsafe.Pointer(&s[0])), size))
	case size > largestBlock:
		Free(s)
	case size > 0:
		block, list := (*freeBlock)(unsafe.Pointer(&s[0])), &a.free[class(size)]
		// Zero first: the collector's write barrier must not see old bytes as a pointer.
		*(*uintptr)(unsafe.Pointer(block)) = 0
		block.next, *list = *list, block
	}
}

// New returns one zeroed element.
func New[T any](a *Arena) *T { return &Alloc[T](a, 1)[0] }

// Delete gives back what New returned.
func Delete[T any](a *Arena, element *T) { Release(a, unsafe.Slice(element, 1)) }

// Close frees every small block at once. Large ones must have been released.
func (a *Arena) Close() {
	for chunk := a.chunks; chunk != nil; {
		next := chunk.next
		Free(unsafe.Slice((*byte)(unsafe.Pointer(chunk)), chunkSize))
		chunk = next
	}
	Free(a.spare)
	a.Stock.Close()
	*a = Arena{}
}

func class(size uintptr) int { return bits.Len(uint(max(size, smallestBlock) - 1)) }

func (a *Arena) take(class int) unsafe.Pointer {
	size := 1 << class
	if block := a.free[class]; block != nil {
		a.free[class] = block.next
		clear(unsafe.Slice((*byte)(unsafe.Pointer(block)), size))
		return unsafe.Pointer(block)
	}
	const cacheLine = 64
	padding := len(a.rest) % min(size, cacheLine)
	if len(a.rest) < padding+size {
		switch {
		case a.spare != nil:
			a.rest, a.spare = a.spare, nil
		case a.chunks == nil: // a small switch stays within the first chunk, and should not pay for all of it
			a.rest = Make[byte](chunkSize)
		default:
			a.rest = MakeDense[byte](chunkSize)
		}
		chunk := (*freeBlock)(unsafe.Pointer(&a.rest[0]))
		chunk.next, a.chunks, padding = a.chunks, chunk, cacheLine
	}
	block := unsafe.Pointer(&a.rest[padding])
	a.rest = a.rest[padding+size:]
	return block
}
