package flow

import "encoding/binary"

// Sparse is a Match in 17 bytes for each word that it uses. It is immutable,
// and equal matches have equal forms, so it can key a map.
type Sparse string

const sparseWordLen = 1 + 8 + 8 // index, value, mask

// Sparse returns the match's compact form.
func (m *Match) Sparse() Sparse {
	b := make([]byte, 0, 8*sparseWordLen)
	for i, mask := range m.Mask.Words() {
		if mask != 0 {
			b = binary.NativeEndian.AppendUint64(append(b, byte(i)), m.Key.Words()[i])
			b = binary.NativeEndian.AppendUint64(b, mask)
		}
	}
	return Sparse(b)
}

// Expand overwrites m with the match.
func (s Sparse) Expand(m *Match) {
	*m = Match{}
	for ; s != ""; s = s[sparseWordLen:] {
		m.Key.Words()[s[0]] = binary.NativeEndian.Uint64([]byte(s[1:9]))
		m.Mask.Words()[s[0]] = binary.NativeEndian.Uint64([]byte(s[9:sparseWordLen]))
	}
}
