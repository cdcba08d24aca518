//go:build !amd64

package ccall

/*
#include <stdint.h>

typedef uintptr_t (*burst_func)(void *, uintptr_t, uintptr_t, uintptr_t);

#cgo noescape call
#cgo nocallback call
static uintptr_t call(void *f, void *array, uintptr_t count, uintptr_t a, uintptr_t b) {
	return ((burst_func)f)(array, count, a, b);
}
*/
import "C"

import "unsafe"

// Direct reports whether calls bypass the scheduler, so that a goroutine may
// make them while it is pinned to its processor.
const Direct = false

func call(_ unsafe.Pointer, f Func, array unsafe.Pointer, count, a, b uintptr) uintptr {
	// As bytes, the array spares cgo a search for Go pointers in what surrounds it.
	return uintptr(C.call(unsafe.Pointer(f), unsafe.Pointer((*byte)(array)), C.uintptr_t(count), C.uintptr_t(a), C.uintptr_t(b)))
}
