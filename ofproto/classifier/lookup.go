package classifier

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Footprint describes a lookup. Its result holds for every key that agrees with
// its key on the footprint's bits, until a rule is added, changed or removed that
// has at least priority Floor and matches one of those keys.
type Footprint struct {
	Floor uint16
	used  [(flow.NumWords + 63) / 64]uint64 // the words of mask that may be nonzero
	mask  [flow.NumWords]uint64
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

func (s *tupleSpace) lookup(key *flow.Key, f *Footprint) *Entry {
	f.Reset()
	s.lookups++
	best := s.search(key, f)
	if best != nil {
		f.Floor = best.priority
	}
	if len(s.clauseRules) > 1 {
		best = s.conjoin(key, f, best)
	}
	clear(s.clauseRules)
	s.clauseRules = s.clauseRules[:0]
	return best
}

// search returns the best ordinary rule. It adds to s.clauseRules the matching
// clauses, at least those of higher priority than that rule.
func (s *tupleSpace) search(key *flow.Key, f *Footprint) (best *Entry) {
	floor := -1
	for _, t := range s.rank() {
		if int(t.priority) <= floor {
			break
		}
		for e := s.probe(t.subtable, key, f); e != nil && int(e.priority) > floor; e = e.next {
			if e.clauses != nil {
				s.clauseRules = append(s.clauseRules, e)
			} else {
				best, floor = e, int(e.priority)
			}
		}
	}
	return best
}

// probe returns the subtable's best rule for a key, and adds the bits that prove it to f.
func (s *tupleSpace) probe(t *subtable, key *flow.Key, f *Footprint) (e *Entry) {
	words, end := t.shape.words, 0
	var h uint64
	possible := true
	for i := 0; possible && i < len(t.filters); i++ {
		filter := &t.filters[i]
		for _, trie := range filter.tries {
			if trie.lookup != s.lookups {
				trie.lookup, trie.disproof = s.lookups, trie.disprove(key.Words()[trie.word])
			}
			if trie.disproof != 0 {
				f.Add(trie.word, trie.disproof)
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
func (s *tupleSpace) conjoin(key *flow.Key, f *Footprint, ordinary *Entry) *Entry {
	slices.SortFunc(s.clauseRules, func(a, b *Entry) int { return cmp.Compare(b.priority, a.priority) })
	for rest := s.clauseRules; len(rest) > 0 && (ordinary == nil || rest[0].priority > ordinary.priority); {
		s.clauses = s.clauses[:0]
		for priority := rest[0].priority; len(rest) > 0 && rest[0].priority == priority; rest = rest[1:] {
			s.clauses = append(s.clauses, *rest[0].clauses...)
		}
		for id := range complete(s.clauses) {
			if e := s.searchConjunction(key, f, id); e != nil {
				return e
			}
		}
	}
	return ordinary
}

func (s *tupleSpace) searchConjunction(key *flow.Key, f *Footprint, id uint32) *Entry {
	key.ConjID.Set(id)
	e := s.search(key, f)
	key.ConjID.Set(0)
	// The searches disagree on the ID, so a rule with any ID may matter.
	*(*flow.U32)(unsafe.Add(unsafe.Pointer(&f.mask), unsafe.Offsetof(key.ConjID))) = flow.U32{}
	if e != nil {
		f.Floor = min(f.Floor, e.priority)
	}
	return e
}

// complete yields the IDs of which every clause is present. It sorts its argument.
func complete(clauses []Clause) iter.Seq[uint32] {
	slices.SortFunc(clauses, func(a, b Clause) int { return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Count, b.Count)) })
	return func(yield func(uint32) bool) {
		var seen uint64
		for i, c := range clauses {
			seen |= 1 << c.Index
			if i+1 < len(clauses) && clauses[i+1].ID == c.ID && clauses[i+1].Count == c.Count {
				continue
			}
			if bits.OnesCount64(seen) == int(c.Count) && !yield(c.ID) {
				return
			}
			seen = 0
		}
	}
}
