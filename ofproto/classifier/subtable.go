package classifier

import (
	"slices"

	"github.com/google/btree"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// subtable holds the rules of one shape.
type subtable struct {
	space *tupleSpace
	shape *shape
	order int // breaks ties of priority, so that lookups are repeatable

	// An open-addressed table of the head of each match: one of its rules of the highest priority.
	heads    []hashed
	matches  int
	shadowed *btree.BTreeG[shadowed] // all other rules; nil if there never was one

	filters    []stageFilter // one for each stage of the shape
	priorities priorities
	partials   []*partial
}

// hashed stands for a rule. It has the hash too, so that neither a miss nor growth touches the rule.
type hashed struct {
	hash uint32
	slot slot
}

// stageFilter holds what lets a lookup leave a subtable at one stage.
type stageFilter struct {
	tries  []*prefixTrie     // one for each prefix field of the stage
	hashes map[uint32]uint32 // counts matches by their hash so far; nil in the last stage
}

const minHeads = 4

// head returns that of the match for a key with the given hash, or nil.
func (t *subtable) head(key *flow.Key, h uint64) *Entry {
	hash, last := uint32(h), uint32(len(t.heads)-1)
	for i := hash & last; t.heads[i].slot != noSlot; i = (i + 1) & last {
		if t.heads[i].hash == hash {
			if e := t.space.entry(t.heads[i].slot); e.matches(key) {
				return e
			}
		}
	}
	return nil
}

// headOf returns the head of a rule's match, or nil.
func (t *subtable) headOf(e *Entry) *Entry {
	_, head := t.placeOf(e, uint32(e.hash()))
	return head
}

// placeOf returns where the head of a rule's match is, or else where it should be.
func (t *subtable) placeOf(e *Entry, hash uint32) (at uint32, head *Entry) {
	last := uint32(len(t.heads) - 1)
	for at = hash & last; t.heads[at].slot != noSlot; at = (at + 1) & last {
		if t.heads[at].hash == hash {
			if head := t.space.entry(t.heads[at].slot); slices.Equal(head.values, e.values) {
				return at, head
			}
		}
	}
	return at, nil
}

func (t *subtable) insert(e *Entry) {
	if t.matches >= len(t.heads)/4*3 {
		t.resize(max(minHeads, 2*len(t.heads)))
	}
	hash := uint32(e.hash())
	switch at, head := t.placeOf(e, hash); {
	case head == nil:
		t.heads[at] = hashed{hash, e.slot}
		t.countMatch(e, 1)
		t.replaceHead(nil, e)
	case e.priority < head.priority:
		t.shadow(head, e, hash)
	default:
		t.heads[at].slot = e.slot
		t.shadow(e, head, hash)
		t.replaceHead(head, e)
	}
	t.priorities.add(e.priority)
}

func (t *subtable) remove(e *Entry) {
	hash := uint32(e.hash())
	if at, head := t.placeOf(e, hash); head != e {
		t.shadowed.Delete(shadowed{hash, e.priority, e.slot})
	} else if next := t.promote(e, hash); next != nil {
		t.heads[at].slot = next.slot
		t.replaceHead(e, next)
	} else {
		t.vacate(at)
		t.countMatch(e, -1)
		t.replaceHead(e, nil)
		if len(t.heads) > minHeads && t.matches < len(t.heads)/8 {
			t.resize(len(t.heads) / 2)
		}
	}
	e.shadows = false
	t.priorities.remove(e.priority)
}

// countMatch enters a new match in the filters, or takes an old one out.
func (t *subtable) countMatch(e *Entry, delta int) {
	t.matches += delta
	values, begin := e.Values(), 0
	var h uint64
	for i, stage := range t.shape.stages {
		filter := &t.filters[i]
		for j, field := range stage.prefixes {
			filter.tries[j].count(field.half.of(values[field.index]), delta)
		}
		if filter.hashes == nil {
			break
		}
		for _, v := range values[begin:stage.end] {
			h = Mix(h, v)
		}
		begin = stage.end
		if n := filter.hashes[uint32(h)] + uint32(delta); n != 0 {
			filter.hashes[uint32(h)] = n
		} else {
			delete(filter.hashes, uint32(h))
		}
	}
}

// vacate empties a place, and moves up the matches that had to pass it.
func (t *subtable) vacate(hole uint32) {
	last := uint32(len(t.heads) - 1)
	for i := (hole + 1) & last; t.heads[i].slot != noSlot; i = (i + 1) & last {
		if (i-t.heads[i].hash)&last >= (i-hole)&last {
			t.heads[hole], hole = t.heads[i], i
		}
	}
	t.heads[hole] = hashed{}
}

func (t *subtable) resize(size int) {
	heads, last := make([]hashed, size), uint32(size-1)
	for _, head := range t.heads {
		if head.slot == noSlot {
			continue
		}
		to := head.hash & last
		for heads[to].slot != noSlot {
			to = (to + 1) & last
		}
		heads[to] = head
	}
	t.heads = heads
}

// renumber follows the move of all rules to other slots.
func (t *subtable) renumber(moved []slot) {
	for i := range t.heads {
		t.heads[i].slot = moved[t.heads[i].slot]
	}
	if old := t.shadowed; old != nil {
		t.shadowed = btree.NewG(treeDegree, shadowed.before)
		old.Ascend(func(s shadowed) bool {
			t.shadowed.ReplaceOrInsert(shadowed{s.hash, s.priority, moved[s.slot]})
			return true
		})
	}
	t.partials = nil
}
