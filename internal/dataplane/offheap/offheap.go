// Package offheap allocates memory that the Go collector does not know, so that
// a thread which must never wait for the runtime can own tables of any size.
//
// The element types must hold no pointers into the Go heap.
package offheap

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

const hugePage = 2 << 20

// Make returns n zeroed elements, aligned to a page. Memory is committed as it
// is touched, so a generous n costs only address space. Make does not enter the
// Go scheduler, and panics if the address space is spent.
func Make[T any](n int) []T {
	size := bytesOf[T](n)
	address, _, errno := unix.RawSyscall6(unix.SYS_MMAP, 0, size, unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE, ^uintptr(0), 0)
	if errno != 0 {
		panic(fmt.Errorf("map %d bytes: %w", size, errno))
	}
	return view[T](bytesAt(address, size), n)
}

func bytesAt(address, size uintptr) []byte {
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), size)
}

func view[T any](block []byte, n int) []T { return unsafe.Slice((*T)(unsafe.Pointer(&block[0])), n) }

// Bytes views the memory of a value.
func Bytes[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

// FaultIn gives memory its pages now, without changing it, so that its first use takes no fault.
func FaultIn[T any](s []T) { _ = Provide(s) } // only advice

// Provide is FaultIn for a file's pages, whose use would be fatal if it fails.
func Provide[T any](s []T) error {
	start := uintptr(unsafe.Pointer(unsafe.SliceData(s)))
	end := start + uintptr(len(s))*unsafe.Sizeof(s[0])
	start &^= uintptr(unix.Getpagesize() - 1)
	// The runtime answers a call of some 100 µs by polling for others, which costs more than the call.
	const brief = 256 << 10
	call := unix.Syscall
	if end-start <= brief {
		call = unix.RawSyscall
	}
	if _, _, errno := call(unix.SYS_MADVISE, start, end-start, unix.MADV_POPULATE_WRITE); errno != 0 {
		return errno
	}
	return nil
}

// Discard gives whole pages back to the kernel. They read as zero afterwards.
func Discard[T any](s []T) {
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, uintptr(unsafe.Pointer(&s[0])), uintptr(len(s))*unsafe.Sizeof(s[0]), unix.MADV_DONTNEED) // fails only on a bad range
}

// MakeDense is Make for a table that is read all over: a large one is put on
// transparent huge pages where the kernel has them.
func MakeDense[T any](n int) []T {
	table := Make[T](n)
	if size := bytesOf[T](n); size >= hugePage {
		_, _, _ = unix.RawSyscall(unix.SYS_MADVISE, uintptr(unsafe.Pointer(&table[0])), size, unix.MADV_HUGEPAGE) // only advice
	}
	return table
}

// Free releases a slice that Make returned. It ignores nil.
func Free[T any](s []T) {
	if cap(s) > 0 {
		_, _, _ = unix.RawSyscall(unix.SYS_MUNMAP, uintptr(unsafe.Pointer(unsafe.SliceData(s))), bytesOf[T](cap(s)), 0) // fails only on a bad range
	}
}

func bytesOf[T any](n int) uintptr {
	var element T
	size := uintptr(n) * unsafe.Sizeof(element)
	if size > hugePage {
		// The kernel aligns a mapping for huge pages only if its size is a multiple of one.
		size = (size + hugePage - 1) &^ (hugePage - 1)
	}
	return size
}
