package resident

import (
	"math/bits"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// field is an address in a key. It begins a word, or lies within one.
type field struct{ offset, bytes uint16 }

func fieldOf[T any](key *flow.Key, member *T) field {
	return field{uint16(uintptr(unsafe.Pointer(member)) - uintptr(unsafe.Pointer(key))), uint16(unsafe.Sizeof(*member))}
}

// prefixFields lists the fields that a trie can follow.
var prefixFields = func() []field {
	k := new(flow.Key)
	return []field{
		fieldOf(k, &k.IPv4Dst), fieldOf(k, &k.IPv4Src), fieldOf(k, &k.IPv6Dst), fieldOf(k, &k.IPv6Src),
		fieldOf(k, &k.CTIPv4Dst), fieldOf(k, &k.CTIPv4Src), fieldOf(k, &k.CTIPv6Dst), fieldOf(k, &k.CTIPv6Src),
	}
}()

// address is a field as a number, aligned to the left.
type address [2]uint64

func (a *address) byteAt(depth int) uint8 { return uint8(a[depth/8%2] >> (56 - depth%8*8)) }

var masksOfLengths = func() (masks [256]address) {
	for length := range masks {
		masks[length] = address{^(^uint64(0) >> length), ^(^uint64(0) >> (max(length, 64) - 64))}
	}
	return masks
}()

func (f field) word() flow.Word { return flow.Word(f.offset / 8) }

// bitsIn returns the field's bits in a word.
func (f field) bitsIn(word flow.Word) uint64 {
	switch {
	case f.bytes < 8 && word == f.word():
		return (1<<(8*f.bytes) - 1) << (f.offset % 8 * 8)
	case f.bytes > 8 && word-f.word() < 2:
		return ^uint64(0)
	}
	return 0
}

// read takes the field from its first word and the next. Other bits may follow it.
func (f field) read(first, second uint64) address {
	return address{bits.ReverseBytes64(first >> (f.offset % 8 * 8)), bits.ReverseBytes64(second)}
}

// split returns the prefix of the field that a match has, and appends the rest of the match.
// It reports false if the field's mask is no prefix.
func (f field) split(rest, m match) (value address, length uint8, _ match, ok bool) {
	var values, masks [2]uint64
	for _, term := range m {
		if own := f.bitsIn(term.Word); own != 0 {
			values[term.Word-f.word()], masks[term.Word-f.word()] = term.Value&own, term.Mask&own
			term.Value, term.Mask = term.Value&^own, term.Mask&^own
		}
		if term.Mask != 0 {
			rest = append(rest, term)
		}
	}
	mask := f.read(masks[0], masks[1])
	length = uint8(bits.OnesCount64(mask[0]) + bits.OnesCount64(mask[1]))
	return f.read(values[0], values[1]), length, rest, mask == masksOfLengths[length]
}
