// Package grow lengthens slices that may get millions of elements in a rush.
package grow

import "slices"

// Append is append, but doubles a full slice however long it is, and so copies less.
func Append[T any](s []T, item T) []T {
	if len(s) == cap(s) {
		s = slices.Grow(s, len(s))
	}
	return append(s, item)
}
