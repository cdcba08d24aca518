// Package prefetch starts loading many cache lines at once. Go has no intrinsic
// for that, and one call for a whole burst costs next to nothing.
package prefetch

import "unsafe"

// Lines prefetches the cache line at base plus each offset. The addresses need not be mapped.
func Lines(base unsafe.Pointer, offsets []uintptr) { lines(base, offsets) }

// ToWrite is Lines for lines that another core may hold, and that are about to be written.
func ToWrite(base unsafe.Pointer, offsets []uintptr) { toWrite(base, offsets) }

// Of prefetches the cache line at which an object begins.
func Of[T any](object *T) { lines(unsafe.Pointer(object), []uintptr{0}) }
