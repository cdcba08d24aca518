// Package grow lengthens slices that may get millions of elements in a rush.
package grow

// Append is append, but doubles a full slice however long it is. The smaller steps of append
// copy more, and leave four times the slice's size behind, in holes too small for the next.
func Append[T any](s []T, item T) []T {
	if len(s) == cap(s) {
		s = append(make([]T, 0, max(1, 2*len(s))), s...)
	}
	return append(s, item)
}
