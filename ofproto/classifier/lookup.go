package classifier

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Footprint describes a lookup. Its result holds for every key that agrees with
// its key on the footprint's bits, until a rule is added, changed or removed that
// has at least priority Floor and matches one of those keys.
type Footprint struct {
	Floor uint16
	used  [(flow.NumWords + 63) / 64]uint64 // the words of mask that may be nonzero
	mask  [flow.NumWords]uint64

	// A lookup's scratch space lies here, so that lookups need share none.
	lookups   uint64
	disproofs []disproof // by the number of a trie
	matched   []rankedClause
}

// disproof is a trie's answer in one lookup, which many subtables may ask for.
type disproof struct{ lookup, bits uint64 }

type rankedClause struct {
	Clause
	priority uint16
}

// Reset empties the footprint.
func (f *Footprint) Reset() {
	for w := range f.All() {
		f.mask[w] = 0
	}
	f.Floor = 0
	clear(f.used[:])
}

// Add adds bits of a word.
func (f *Footprint) Add(w flow.Word, mask uint64) {
	f.used[w/64] |= 1 << (w % 64)
	f.mask[w] |= mask
}

// Remove takes out bits of a word, which the caller knows not to matter.
func (f *Footprint) Remove(w flow.Word, mask uint64) { f.mask[w] &^= mask }

// Word returns the footprint's bits in a word.
func (f *Footprint) Word(w flow.Word) uint64 { return f.mask[w] }

// All yields the words that have bits, in order.
func (f *Footprint) All() iter.Seq2[flow.Word, uint64] {
	return func(yield func(flow.Word, uint64) bool) {
		for i, used := range f.used {
			for ; used != 0; used &= used - 1 {
				w := flow.Word(i*64 + bits.TrailingZeros64(used))
				if f.mask[w] != 0 && !yield(w, f.mask[w]) {
					return
				}
			}
		}
	}
}

func (s *tupleSpace) lookup(key *flow.Key, v Version, f *Footprint) *Entry {
	f.Reset()
	f.lookups++
	if f.matched = f.matched[:0]; len(f.disproofs) < len(s.trieNumbers) {
		f.disproofs = make([]disproof, len(s.trieNumbers))
	}
	best := s.search(key, v, f)
	if best != nil {
		f.Floor = best.priority
	}
	if len(f.matched) > 1 {
		best = s.conjoin(key, v, f, best)
	}
	return best
}

// search returns the best ordinary rule. It adds to f.matched the matching
// clauses, at least those of higher priority than that rule.
func (s *tupleSpace) search(key *flow.Key, v Version, f *Footprint) (best *Entry) {
	floor := -1
	for _, t := range s.rank() {
		if int(t.priority) <= floor {
			break
		}
		e := t.probe(key, f)
		if e == nil || int(e.priority) <= floor {
			continue
		}
		if e.role != Ordinary || e.since > v {
			e = s.firstOrdinary(t.subtable, e, floor, v, f)
		}
		if e != nil {
			best, floor = e, int(e.priority)
		}
	}
	return best
}

// firstOrdinary is search among the rules of one match.
func (s *tupleSpace) firstOrdinary(t *subtable, head *Entry, floor int, v Version, f *Footprint) (found *Entry) {
	t.downFrom(head, head.priority, func(e *Entry) bool {
		if int(e.priority) <= floor {
			return false
		}
		clauses, present := s.standing(e, v)
		for _, c := range clauses {
			f.matched = append(f.matched, rankedClause{c, e.priority})
		}
		if present && clauses == nil {
			found = e
		}
		return found == nil
	})
	return found
}

// probe returns the head of the subtable's match for a key, and adds the bits that prove it to f.
func (t *subtable) probe(key *flow.Key, f *Footprint) *Entry {
	words, end := t.shape.words, 0
	var h uint64
	possible := true
	for i := 0; possible && i < len(t.filters); i++ {
		filter := &t.filters[i]
		for _, trie := range filter.tries {
			d := &f.disproofs[trie.number]
			if d.lookup != f.lookups {
				*d = disproof{f.lookups, trie.disprove(key.Words()[trie.word])}
			}
			if d.bits != 0 {
				f.Add(trie.word, d.bits)
				return nil
			}
		}
		for ; end < t.shape.stages[i].end; end++ {
			h = Mix(h, key.Words()[words[end].Word]&words[end].Mask)
		}
		possible = filter.hashes == nil || filter.hashes[uint32(h)] != 0
	}
	for _, b := range words[:end] {
		f.Add(b.Word, b.Mask)
	}
	if !possible {
		return nil
	}
	return t.head(key, h)
}

// conjoin looks for a conjunctive match that beats the ordinary rule: one whose
// clauses all match at one higher priority, and whose ID then finds a rule.
func (s *tupleSpace) conjoin(key *flow.Key, v Version, f *Footprint, ordinary *Entry) *Entry {
	clauses := f.matched
	slices.SortFunc(clauses, func(a, b rankedClause) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Count, b.Count))
	})
	var seen uint64
	for i, c := range clauses {
		if ordinary != nil && c.priority <= ordinary.priority {
			break
		}
		if seen |= 1 << c.Index; i+1 < len(clauses) && c.sameConjunction(clauses[i+1]) {
			continue
		}
		if bits.OnesCount64(seen) == int(c.Count) {
			if e := s.searchConjunction(key, v, f, c.ID); e != nil {
				return e
			}
		}
		seen = 0
	}
	return ordinary
}

func (c rankedClause) sameConjunction(other rankedClause) bool {
	return c.priority == other.priority && c.ID == other.ID && c.Count == other.Count
}

var conjIDBits = func() Bits {
	var mask flow.Key
	mask.ConjID.Set(^uint32(0))
	return newShape("", &mask).words[0]
}()

func (s *tupleSpace) searchConjunction(key *flow.Key, v Version, f *Footprint, id uint32) *Entry {
	matched := len(f.matched)
	key.ConjID.Set(id)
	e := s.search(key, v, f)
	key.ConjID.Set(0)
	// The searches disagree on the ID, so a rule with any ID may matter.
	f.Remove(conjIDBits.Word, conjIDBits.Mask)
	if f.matched = f.matched[:matched]; e != nil {
		f.Floor = min(f.Floor, e.priority)
	}
	return e
}
