package pipeline

import (
	"math/bits"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// burstSet has a bit for each index in a burst.
type burstSet uint64

// A de Bruijn sequence finds the lowest bit. bits.TrailingZeros64 compiles to BSF,
// which takes twice as long on AMD's processors.
const deBruijn = 0x03f79d71b4ca8b09

var bitOfProduct = func() (table [packet.MaxBurst]uint8) {
	for bit := range table {
		table[uint64(deBruijn)<<bit>>58] = uint8(bit)
	}
	return table
}()

func allOf(count int) burstSet { return 1<<count - 1 }

func (s burstSet) first() int     { return int(bitOfProduct[(s&-s)*deBruijn>>58]) }
func (s burstSet) rest() burstSet { return s & (s - 1) }
func (s burstSet) len() int       { return bits.OnesCount64(uint64(s)) }

// keep moves the elements of a set to the front, and returns them.
func keep[T any](list []T, set burstSet) []T {
	kept := list[:set.len()]
	if len(kept) == len(list) {
		return list
	}
	for i := range kept {
		kept[i], set = list[set.first()], set.rest()
	}
	return kept
}
