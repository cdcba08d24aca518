// Package ccall calls C functions without telling the Go scheduler.
//
// A cgo call gives up its processor and may have to wait for one afterwards,
// which a polling thread can neither afford nor, while pinned, do. A function
// called here must not call back into Go, and should not sleep: to the runtime,
// the goroutine is running and cannot be stopped. A Stack belongs to one thread.
package ccall

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Func points to a C function of the form
//
//	uintptr_t f(void *array, uintptr_t count, uintptr_t a, uintptr_t b);
type Func unsafe.Pointer

// Stack is the memory that called functions run on.
type Stack struct {
	top    unsafe.Pointer
	memory []byte
}

// NewStack maps a stack as large as a C thread's, with a guard below it.
func NewStack() (Stack, error) {
	const size, alignment = 8 << 20, 64
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_STACK|unix.MAP_NORESERVE)
	if err != nil {
		return Stack{}, fmt.Errorf("map a C stack: %w", err)
	}
	s := Stack{top: unsafe.Pointer(&memory[size-alignment]), memory: memory}
	if err := unix.Mprotect(memory[:16*os.Getpagesize()], unix.PROT_NONE); err != nil {
		return Stack{}, errors.Join(fmt.Errorf("guard a C stack: %w", err), s.Close())
	}
	return s, nil
}

// Call runs f on the stack and returns its result.
func (s *Stack) Call(f Func, array unsafe.Pointer, count, a, b uintptr) uintptr {
	return call(s.top, f, array, count, a, b)
}

// Close unmaps the stack.
func (s *Stack) Close() error { return unix.Munmap(s.memory) }
