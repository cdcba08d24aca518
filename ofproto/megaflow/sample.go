package megaflow

import (
	"math/bits"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/grow"
)

// The whole key of the packet that caused a megaflow is kept, so that if the
// megaflow must be split, its successor is ready for that packet's flow. The
// forwarder has its common words, as a datapath.Sample.

// rareWords are the rest of such a key: nil if all are zero, else a bitmap of
// the others, and then those.
type rareWords []uint64

const firstRareWord = len(datapath.Sample{})

const bitmapWords = (len(noRareWords) + 63) / 64

var noRareWords [flow.NumWords - firstRareWord]uint64

func hasRareWords(k *flow.Key) bool {
	return *(*[len(noRareWords)]uint64)(k.Words()[firstRareWord:]) != noRareWords
}

func rareWordsOf(key *flow.Key) rareWords {
	words := make(rareWords, bitmapWords, bitmapWords+len(noRareWords))
	for w, value := range key.Words()[firstRareWord:] {
		if value != 0 {
			words[w/64] |= 1 << (w % 64)
			words = append(words, value)
		}
	}
	return cloneOrNil(words)
}

func (r rareWords) expand(common *datapath.Sample, key *flow.Key) {
	datapath.GetKey(common[:], key)
	if r == nil {
		return
	}
	values := r[bitmapWords:]
	for i, present := range r[:bitmapWords] {
		for ; present != 0; present, values = present&(present-1), values[1:] {
			key.Words()[firstRareWord+64*i+bits.TrailingZeros64(present)] = values[0]
		}
	}
}

// rareParts holds rareWords by FlowID, as far as there are any.
type rareParts []rareWords

func (p *rareParts) keep(id datapath.FlowID, key *flow.Key) {
	if !hasRareWords(key) {
		return
	}
	for len(*p) <= int(id) {
		*p = grow.Append(*p, nil)
	}
	(*p)[id] = rareWordsOf(key)
}

func (p rareParts) of(id datapath.FlowID) rareWords {
	if int(id) < len(p) {
		return p[id]
	}
	return nil
}

func (p rareParts) drop(id datapath.FlowID) {
	if int(id) < len(p) {
		p[id] = nil
	}
}

// sampleOf stores the key that caused a megaflow, and returns it.
func (c *Cache) sampleOf(e *entry, key *flow.Key) *flow.Key {
	c.rare.of(e.id).expand(c.flows.Sample(e.id), key)
	return key
}

// sampleMatches reports whether the key that caused a megaflow has the same bits as another, in some words.
func (c *Cache) sampleMatches(e *entry, key *flow.Key, words []flow.Term, bits *flow.Key) bool {
	sample := c.flows.Sample(e.id)[:]
	for _, b := range words {
		if int(b.Word) >= len(sample) {
			sample = c.sampleOf(e, &c.other).Words()[:]
		}
		if (sample[b.Word]^key.Words()[b.Word])&bits.Words()[b.Word] != 0 {
			return false
		}
	}
	return true
}
