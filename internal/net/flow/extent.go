package flow

import "unsafe"

// Extent returns the range of a key's Bytes that one of its members takes.
func Extent[T any](k *Key, member *T) (begin, end uintptr) {
	begin = uintptr(unsafe.Pointer(member)) - uintptr(unsafe.Pointer(k))
	return begin, begin + unsafe.Sizeof(*member)
}
