package ccall

import "unsafe"

// Direct reports whether calls bypass the scheduler, so that a goroutine may
// make them while it is pinned to its processor.
const Direct = true

//go:noescape
func call(stack unsafe.Pointer, f Func, array unsafe.Pointer, count, a, b uintptr) uintptr
