// Package depend names the pieces of learnt state that a megaflow was built from,
// so that a change to one piece revisits only the megaflows that used it.
//
// Tags are hashes. Two pieces that share one cost a needless revalidation, never
// a wrong result.
package depend

import (
	"hash/maphash"
	"math/rand/v2"
)

// Tag stands for one piece of state.
type Tag = uint64

// Scope tags the pieces of one table, and reports their changes.
type Scope struct {
	salt       uint64
	invalidate func(Tag)
}

var seed = maphash.MakeSeed()

// NewScope returns a scope whose tags differ from those of any other.
func NewScope(invalidate func(Tag)) Scope { return Scope{rand.Uint64(), invalidate} }

// Whole returns the tag of the table as a whole.
func (s Scope) Whole() Tag { return s.salt }

// Changed reports that the piece with this tag is no longer as it was.
func (s Scope) Changed(tag Tag) { s.invalidate(tag) }

// On returns the tag of the piece that has this key.
func On[K comparable](s Scope, key K) Tag { return maphash.Comparable(seed, key) ^ s.salt }
