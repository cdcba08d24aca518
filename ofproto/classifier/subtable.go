package classifier

import (
	"cmp"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// subtable holds the rules of one shape.
type subtable struct {
	shape *shape
	order int // breaks ties of priority, so that lookups are repeatable

	// An open-addressed table of the highest-priority rule of each match. Hashes
	// lie apart from the rules, so that neither a miss nor growth touches a rule.
	hashes  []uint32 // zero in an empty slot
	heads   []*Entry
	matches int

	filters    []stageFilter   // one for each stage of the shape
	priorities []priorityCount // ascending
}

// stageFilter holds what lets a lookup leave a subtable at one stage.
type stageFilter struct {
	tries  []*prefixTrie     // one for each prefix field of the stage
	hashes map[uint32]uint32 // counts matches by their hash so far; nil in the last stage
}

type priorityCount struct {
	priority uint16
	rules    uint32
}

const minSlots = 4

func slotHash(h uint64) uint32 { return uint32(h) | 1<<31 }

func (t *subtable) maxPriority() uint16 { return t.priorities[len(t.priorities)-1].priority }

func (t *subtable) findPriority(priority uint16) (int, bool) {
	return slices.BinarySearchFunc(t.priorities, priority, func(p priorityCount, want uint16) int {
		return cmp.Compare(p.priority, want)
	})
}

// head returns the best rule that matches a key with the given hash, or nil.
func (t *subtable) head(key *flow.Key, h uint64) *Entry {
	hash, last := slotHash(h), uint32(len(t.hashes)-1)
	for i := hash & last; t.hashes[i] != 0; i = (i + 1) & last {
		if t.hashes[i] == hash && t.heads[i].matches(key) {
			return t.heads[i]
		}
	}
	return nil
}

// slotOf returns the slot that holds the match of e, or else the one that should.
func (t *subtable) slotOf(e *Entry) (slot, hash uint32) {
	var h uint64
	for _, v := range e.Values() {
		h = Mix(h, v)
	}
	hash, last := slotHash(h), uint32(len(t.hashes)-1)
	slot = hash & last
	for t.hashes[slot] != 0 && (t.hashes[slot] != hash || !slices.Equal(t.heads[slot].Values(), e.Values())) {
		slot = (slot + 1) & last
	}
	return slot, hash
}

func (t *subtable) insert(e *Entry) (existing *Entry) {
	if t.matches >= len(t.hashes)/4*3 {
		t.resize(max(minSlots, 2*len(t.hashes)))
	}
	slot, hash := t.slotOf(e)
	link := &t.heads[slot]
	if t.hashes[slot] == 0 {
		t.hashes[slot], e.next, *link = hash, nil, e
		t.countMatch(e, 1)
	} else {
		for *link != nil && (*link).priority > e.priority {
			link = &(*link).next
		}
		if *link != nil && (*link).priority == e.priority {
			return *link
		}
		e.next, *link = *link, e
	}
	at, found := t.findPriority(e.priority)
	if !found {
		t.priorities = slices.Insert(t.priorities, at, priorityCount{priority: e.priority})
	}
	t.priorities[at].rules++
	return nil
}

func (t *subtable) remove(e *Entry) {
	slot, _ := t.slotOf(e)
	link := &t.heads[slot]
	for *link != e {
		link = &(*link).next
	}
	*link, e.next = e.next, nil
	if t.heads[slot] == nil {
		t.vacate(slot)
		t.countMatch(e, -1)
		if len(t.hashes) > minSlots && t.matches < len(t.hashes)/8 {
			t.resize(len(t.hashes) / 2)
		}
	}
	at, _ := t.findPriority(e.priority)
	if t.priorities[at].rules--; t.priorities[at].rules == 0 {
		t.priorities = slices.Delete(t.priorities, at, at+1)
	}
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

// vacate empties a slot, and moves up the matches that had to pass it.
func (t *subtable) vacate(hole uint32) {
	last := uint32(len(t.hashes) - 1)
	for i := (hole + 1) & last; t.hashes[i] != 0; i = (i + 1) & last {
		if (i-t.hashes[i])&last >= (i-hole)&last {
			t.hashes[hole], t.heads[hole] = t.hashes[i], t.heads[i]
			hole = i
		}
	}
	t.hashes[hole], t.heads[hole] = 0, nil
}

func (t *subtable) resize(slots int) {
	hashes, heads, last := make([]uint32, slots), make([]*Entry, slots), uint32(slots-1)
	for from, hash := range t.hashes {
		if hash == 0 {
			continue
		}
		to := hash & last
		for hashes[to] != 0 {
			to = (to + 1) & last
		}
		hashes[to], heads[to] = hash, t.heads[from]
	}
	t.hashes, t.heads = hashes, heads
}

// agreeing visits the rules that share a key with the given match, until visit
// returns false. It reports whether it came to the end.
func (t *subtable) agreeing(value, mask *flow.Key, visit func(*Entry) bool) bool {
	heads := t.heads
	if t.shape.coveredBy(mask) {
		heads = []*Entry{t.head(value, t.shape.hash(value))}
	}
	everything := *mask == anything
	for _, e := range heads {
		if e == nil || !everything && !e.agrees(value, mask) {
			continue
		}
		for ; e != nil; e = e.next {
			if !visit(e) {
				return false
			}
		}
	}
	return true
}
