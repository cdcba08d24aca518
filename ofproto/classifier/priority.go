package classifier

import (
	"math"
	"slices"

	"github.com/google/btree"
)

const treeDegree = 16

// shadowed stands for a rule that is not the head of its match.
type shadowed struct {
	hash     uint32
	priority uint16
	slot     slot
}

// before puts the rules of a match together, by descending priority.
func (s shadowed) before(other shadowed) bool {
	switch {
	case s.hash != other.hash:
		return s.hash < other.hash
	case s.priority != other.priority:
		return s.priority > other.priority
	}
	return s.slot < other.slot
}

// shadow puts a rule behind the head of its match.
func (t *subtable) shadow(head, e *Entry, hash uint32) {
	if t.shadowed == nil {
		t.shadowed = btree.NewG(treeDegree, shadowed.before)
	}
	t.shadowed.ReplaceOrInsert(shadowed{hash, e.priority, e.slot})
	head.shadows, e.shadows = true, false
}

// promote takes the best rule from behind a head, and returns it or nil.
func (t *subtable) promote(head *Entry, hash uint32) (next *Entry) {
	t.behind(head, math.MaxUint16, func(e *Entry) bool {
		next = e
		return false
	})
	if next != nil {
		t.shadowed.Delete(shadowed{hash, next.priority, next.slot})
		next.shadows = true
	}
	return next
}

// The next three visit rules of a head's match until visit returns false, and report whether it never did.

// downFrom visits those up to a priority, the highest first.
func (t *subtable) downFrom(head *Entry, priority uint16, visit func(*Entry) bool) bool {
	return (head.priority > priority || visit(head)) && t.behind(head, priority, visit)
}

// behind is downFrom without the head itself.
func (t *subtable) behind(head *Entry, priority uint16, visit func(*Entry) bool) bool {
	if !head.shadows {
		return true
	}
	hash, more := uint32(head.hash()), true
	t.shadowed.AscendGreaterOrEqual(shadowed{hash, priority, noSlot}, func(s shadowed) bool {
		if s.hash != hash {
			return false
		}
		e := t.space.entry(s.slot)
		more = !slices.Equal(e.values, head.values) || visit(e)
		return more
	})
	return more
}

// ofPriority visits those of one priority. The head may be nil.
func (t *subtable) ofPriority(head *Entry, priority uint16, visit func(*Entry) bool) bool {
	more := true
	if head != nil {
		t.downFrom(head, priority, func(e *Entry) bool {
			if e.priority != priority {
				return false
			}
			more = visit(e)
			return more
		})
	}
	return more
}

// priorities counts a subtable's rules by their priorities. Most have only one.
type priorities struct {
	top   priorityCount
	lower *btree.BTreeG[priorityCount] // nil if there never was one
}

type priorityCount struct {
	priority uint16
	rules    uint32
}

func (p *priorities) highest() uint16 { return p.top.priority }

func (p *priorities) has(priority uint16) bool {
	return priority == p.top.priority || p.lower != nil && p.lower.Has(priorityCount{priority: priority})
}

func (p *priorities) add(priority uint16) {
	if p.top.rules == 0 || priority == p.top.priority {
		p.top = priorityCount{priority, p.top.rules + 1}
		return
	}
	if p.lower == nil {
		p.lower = btree.NewG(treeDegree, func(a, b priorityCount) bool { return a.priority < b.priority })
	}
	count := priorityCount{priority, 1}
	if priority > p.top.priority {
		count, p.top = p.top, count
	}
	if had, found := p.lower.ReplaceOrInsert(count); found {
		p.lower.ReplaceOrInsert(priorityCount{priority, had.rules + 1})
	}
}

func (p *priorities) remove(priority uint16) {
	if priority != p.top.priority {
		if had, _ := p.lower.Delete(priorityCount{priority: priority}); had.rules > 1 {
			p.lower.ReplaceOrInsert(priorityCount{priority, had.rules - 1})
		}
	} else if p.top.rules--; p.top.rules == 0 && p.lower != nil {
		p.top, _ = p.lower.DeleteMax()
	}
}
