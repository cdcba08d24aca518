package prefetch

import "unsafe"

//go:noescape
func lines(base unsafe.Pointer, offsets []uintptr)

//go:noescape
func toWrite(base unsafe.Pointer, offsets []uintptr)
