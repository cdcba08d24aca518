package classifier

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// half is a stretch of a word that holds an IPv4 address, a quarter of an IPv6
// address, or a port.
type half struct{ offset, size uint8 } // in bytes

// of returns the stretch as a number, aligned to the left.
func (h half) of(word uint64) uint32 {
	var b [8]byte
	binary.NativeEndian.PutUint64(b[:], word)
	return binary.BigEndian.Uint32(b[h.offset:]) &^ (1<<(32-8*h.size) - 1)
}

// leading returns the mask, within the word, of the stretch's first n bits.
func (h half) leading(n int) uint64 {
	var b [8]byte
	binary.BigEndian.PutUint32(b[h.offset:], ^uint32(0)<<(32-n))
	return binary.NativeEndian.Uint64(b[:])
}

var (
	addressHalves = []half{{0, 4}, {4, 4}}
	// A destination is the likelier to tell rules apart, so it is tried first.
	ipv4Halves = []half{{4, 4}, {0, 4}}
	portHalves = []half{{2, 2}, {0, 2}}
)

func halvesOf(w flow.Word) []half {
	switch w {
	case flow.WordIPv4:
		return ipv4Halves
	case flow.WordIPv6Src, flow.WordIPv6Src + 1, flow.WordIPv6Dst, flow.WordIPv6Dst + 1:
		return addressHalves
	case flow.WordL4:
		return portHalves
	}
	return nil
}

// trieID names the prefixes of one length in one place of the key.
type trieID struct {
	word   flow.Word
	half   half
	length uint8
}

// prefixField is a place where a shape matches on a prefix.
type prefixField struct {
	trieID
	index int // of the word in the shape
}

func appendPrefixFields(fields []prefixField, index int, b Bits) []prefixField {
	for _, h := range halvesOf(b.Word) {
		mask := h.of(b.Mask)
		if length := bits.OnesCount32(mask); length > 0 && length == bits.LeadingZeros32(^mask) {
			fields = append(fields, prefixField{trieID{b.Word, h, uint8(length)}, index})
		}
	}
	return fields
}

// prefixTrie counts the prefixes of one length that rules match on. It is a
// burst trie: inner nodes branch on four bits, and a leaf is a short sorted
// list, so a prefix costs about ten bytes and few cache misses.
type prefixTrie struct {
	trieID
	root      trieNode
	subtables int // that use it
	number    int // see tupleSpace.trieNumbers
}

type trieNode struct {
	children *[1 << trieStride]trieNode
	leaves   []uint64 // prefix<<32 | count, ascending
}

const (
	trieStride = 4
	maxLeaves  = 256
)

func branch(prefix uint32, depth int) uint32 { return prefix << depth >> (32 - trieStride) }

func (n *trieNode) empty() bool { return n.children == nil && len(n.leaves) == 0 }

func (t *prefixTrie) count(prefix uint32, delta int) { t.root.count(prefix, delta, 0) }

func (n *trieNode) count(prefix uint32, delta, depth int) {
	if n.children != nil {
		child := &n.children[branch(prefix, depth)]
		child.count(prefix, delta, depth+trieStride)
		if child.empty() && !slices.ContainsFunc(n.children[:], func(c trieNode) bool { return !c.empty() }) {
			n.children = nil
		}
		return
	}
	at, _ := slices.BinarySearch(n.leaves, uint64(prefix)<<32)
	if at == len(n.leaves) || uint32(n.leaves[at]>>32) != prefix {
		n.leaves = slices.Insert(n.leaves, at, uint64(prefix)<<32)
	}
	if n.leaves[at] += uint64(delta); uint32(n.leaves[at]) == 0 {
		n.leaves = slices.Delete(n.leaves, at, at+1)
	}
	if len(n.leaves) >= maxLeaves {
		n.burst(depth)
	}
}

func (n *trieNode) burst(depth int) {
	n.children = new([1 << trieStride]trieNode)
	for _, leaf := range n.leaves {
		child := &n.children[branch(uint32(leaf>>32), depth)]
		child.leaves = append(child.leaves, leaf)
	}
	n.leaves = nil
}

// disprove returns the mask of enough leading bits to show that the word has
// none of the prefixes, or zero if it has one.
func (t *prefixTrie) disprove(word uint64) uint64 {
	prefix := t.half.of(word) &^ (1<<(32-t.length) - 1)
	n, depth := &t.root, 0
	for n.children != nil {
		n, depth = &n.children[branch(prefix, depth)], depth+trieStride
	}
	at, _ := slices.BinarySearch(n.leaves, uint64(prefix)<<32)
	// The neighbours in order share the most leading bits with the prefix.
	for _, leaf := range n.leaves[max(at-1, 0):min(at+1, len(n.leaves))] {
		differing := uint32(leaf>>32) ^ prefix
		if differing == 0 {
			return 0
		}
		depth = max(depth, bits.LeadingZeros32(differing)+1)
	}
	return t.half.leading(min(depth, int(t.length)))
}
