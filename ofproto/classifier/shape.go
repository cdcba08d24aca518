package classifier

import (
	"cmp"
	"math/bits"
	"math/rand/v2"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Bits names some bits of one word of a key.
type Bits struct {
	Word flow.Word
	Mask uint64
}

// shape is a mask, laid out for staged lookup. Only its subtable changes.
type shape struct {
	id     string // see appendID
	words  []Bits // by stage
	stages []stage

	subtable *subtable // that has this very shape, or nil
}

// stage is a run of a shape's words.
type stage struct {
	end      int
	prefixes []prefixField
}

// maxIDLen bounds the length of a shape's id.
const maxIDLen = flow.NumWords * 9

// appendID appends bytes that only equal masks share.
func appendID(id []byte, mask *flow.Key) []byte {
	for w, m := range mask.Words() {
		if m != 0 {
			id = append(append(id, byte(w)), mask.Bytes()[w*8:w*8+8]...)
		}
	}
	return id
}

func newShape(id string, mask *flow.Key) *shape {
	s := &shape{id: id}
	for w, m := range mask.Words() {
		if m != 0 {
			s.words = append(s.words, Bits{flow.Word(w), m})
		}
	}
	slices.SortStableFunc(s.words, func(a, b Bits) int { return cmp.Compare(a.Word.Stage(), b.Word.Stage()) })
	for i, b := range s.words {
		if i == 0 || b.Word.Stage() != s.words[i-1].Word.Stage() {
			s.stages = append(s.stages, stage{})
		}
		last := &s.stages[len(s.stages)-1]
		last.end, last.prefixes = i+1, appendPrefixFields(last.prefixes, i, b)
	}
	return s
}

// covers reports whether the shape has every bit of mask.
func (s *shape) covers(mask *flow.Key) bool {
	missing := 0
	for _, m := range mask.Words() {
		missing += bits.OnesCount64(m)
	}
	for _, b := range s.words {
		missing -= bits.OnesCount64(b.Mask & mask.Words()[b.Word])
	}
	return missing == 0
}

// coveredBy reports whether mask has every bit of the shape.
func (s *shape) coveredBy(mask *flow.Key) bool {
	return !slices.ContainsFunc(s.words, func(b Bits) bool { return b.Mask&^mask.Words()[b.Word] != 0 })
}

// appendWords appends a key's words under the shape.
func (s *shape) appendWords(words []uint64, key *flow.Key) []uint64 {
	for _, b := range s.words {
		words = append(words, key.Words()[b.Word]&b.Mask)
	}
	return words
}

func (s *shape) hash(key *flow.Key) (h uint64) {
	for _, b := range s.words {
		h = Mix(h, key.Words()[b.Word]&b.Mask)
	}
	return h
}

// Senders choose the values in learned rules, so the hash has a secret key.
var hashKey = rand.Uint64()

// Mix adds a word to a hash.
func Mix(hash, word uint64) uint64 {
	return flow.Mix(flow.Mix(hash^word^hashKey, 0x9e3779b97f4a7c15), 0xd6e8feb86659fd93)
}
