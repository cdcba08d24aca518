package dpcls

import "github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"

// Subtable describes one.
type Subtable struct {
	Origin uint64
	// Rank is its place in the order in which its classifier tries them, from zero.
	Rank, Megaflows int
	// Hits counts the recent ones, by which it is ranked.
	Hits int
	// Key is that of one of its megaflows.
	Key, Mask flow.Key
}

// Describe fills into with the subtables of some classifiers, as far as it has room, and
// returns how many. The first call passes zero, and each further one next, until that is zero.
func (t *Table[S]) Describe(from int, into []Subtable) (count, next int) {
	const enough = 32
	for next = from; next < directorySize && count < enough; next++ {
		for c := t.directory[next]; c != nil; c = c.next {
			for rank, sub := range c.ranked[:min(len(c.ranked), len(into)-count)] {
				sub.describe(&into[count], rank)
				count++
			}
		}
	}
	return count, next % directorySize
}

func (s *subtable) describe(d *Subtable, rank int) {
	*d = Subtable{Origin: s.origin, Rank: rank, Megaflows: s.count, Hits: s.hits}
	for _, buckets := range [][]*Megaflow{s.current.buckets, s.previous.buckets[min(s.moved, len(s.previous.buckets)):]} {
		for _, m := range buckets {
			if m == nil {
				continue
			}
			for i, value := range m.words() {
				d.Key.Words()[s.probes[i].word], d.Mask.Words()[s.probes[i].word] = value, s.probes[i].mask
			}
			return
		}
	}
}
