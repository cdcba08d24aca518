package resident

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// MaxWorkers bounds the numbers of workers.
const MaxWorkers = 128

const (
	lineBytes = 64
	lineWords = lineBytes / 8
	// A chunk is a huge page, which belongs to one table.
	chunkBytes = 2 << 20
	chunkLines = chunkBytes / lineBytes
	maxChunks  = 2048
)

// Shared is the memory of all resident tables. It is sparse: only the pages that are touched exist.
type Shared struct {
	lines   [maxChunks * chunkLines][lineWords]uint64
	tallies [MaxWorkers]tally
	// Of two rules with one priority, the one with the lower number here wins.
	ties [MaxSlots]uint32

	// These are for the next control process.
	taken [maxChunks]atomic.Bool
	slots atomic.Uint32 // every slot that was ever prepared is lower
	// NextClass is where the owner goes on numbering classes.
	NextClass atomic.Uint32
}

// Size is the length of Shared in a file, and Alignment divides its offset there.
const (
	Size      = (unsafe.Sizeof(Shared{}) + Alignment - 1) &^ (Alignment - 1)
	Alignment = chunkBytes
)

// Map maps Shared from a file, at an address that suits huge pages.
func Map(fd int, offset int64) (s *Shared, unmap func(), err error) {
	const length = Size + Alignment
	room, err := unix.MmapPtr(-1, 0, nil, length, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, nil, fmt.Errorf("find addresses for resident tables: %w", err)
	}
	unmap = func() { _ = unix.MunmapPtr(room, length) } // fails only on a bad range
	start := unsafe.Add(room, -uintptr(room)%Alignment)
	if _, err = unix.MmapPtr(fd, offset, start, Size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED|unix.MAP_NORESERVE); err == nil {
		err = unix.Madvise(unsafe.Slice((*byte)(start), Size), unix.MADV_DONTDUMP) // a core dump would fill in every page
	}
	if err != nil {
		unmap()
		return nil, nil, fmt.Errorf("map resident tables: %w", err)
	}
	return (*Shared)(start), unmap, nil
}

// advise gives the kernel advice on whole pages. Nothing depends on its being taken.
func advise[T any](elements []T, advice int) {
	_ = unix.Madvise(unsafe.Slice((*byte)(unsafe.Pointer(&elements[0])), uintptr(len(elements))*unsafe.Sizeof(elements[0])), advice)
}

// makeHuge puts a chunk's worth of elements on a huge page. A search that goes all over
// small pages spends more time on their addresses than on their contents.
func makeHuge[T any](elements []T) {
	advise(elements[:1], unix.MADV_POPULATE_WRITE) // the kernel needs one page to start from
	advise(elements, unix.MADV_COLLAPSE)
	advise(elements, unix.MADV_POPULATE_WRITE) // for kernels before 6.1
}

// ref is the number of a block's first line. Zero is none. Its top bits may tell what lies there.
type ref uint32

func (r ref) offset() uintptr { return uintptr(r * lineBytes) }

// at views what lies at an offset. The caller vouches for it.
func at[T any](s *Shared, offset uintptr) *T { return (*T)(unsafe.Add(unsafe.Pointer(s), offset)) }

func sliceAt[T any](s *Shared, offset uintptr, n int) []T { return unsafe.Slice(at[T](s, offset), n) }

func sizeOf[T any]() uintptr {
	var element T
	return unsafe.Sizeof(element)
}
