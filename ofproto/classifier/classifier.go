// Package classifier finds the highest-priority rule that matches a flow key,
// and reports which bits of the key decided that.
//
// The report, a Footprint, is what megaflows are made of. It may name too many
// bits, which only costs cache entries. It never names too few: any key that
// agrees with the looked-up one on those bits finds the same rule.
//
// Rules with one mask share a subtable, which is a hash table, and a lookup
// tries one subtable after another. Three things keep it from reading bits that
// do not matter:
//
//   - Subtables are tried by descending priority, until none can beat the best rule so far.
//   - A subtable is probed in stages (metadata, L2, L3, L4), and left at the first that misses.
//   - Before a stage, prefix tries over addresses and ports may show from a few
//     leading bits that no rule of the subtable can match.
//
// A classifier holds the rules of several versions of its table at once, and a
// lookup names the version that it means. Any number of calls to Lookup and Find
// may run side by side, but none beside another method.
package classifier

import (
	"iter"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/grow"
)

// Rule is a pointer to a struct that embeds an Entry.
type Rule interface {
	comparable
	entry() *Entry
	// Standing tells whether a version has the rule, and as which clauses of
	// conjunctive matches. It is asked only where the entry's stamp does not tell.
	Standing(Version) (clauses []Clause, present bool)
}

// Classifier holds rules.
type Classifier[R Rule] struct {
	space tupleSpace
	rules []R // by slot: mostly in the order of arrival, and so of memory, which makes a scan fast
	free  []slot
}

// New returns an empty classifier. It calls pace for each rule that a scan passes.
// Lookups may run during that call.
func New[R Rule](pace func()) *Classifier[R] {
	c := new(Classifier[R])
	c.space.pace = pace
	c.space.entry = func(at slot) *Entry { return c.rules[at].entry() }
	c.space.standing = func(e *Entry, v Version) ([]Clause, bool) { return c.rules[e.slot].Standing(v) }
	return c
}

func (c *Classifier[R]) ruleOf(e *Entry) (none R) {
	if e == nil {
		return none
	}
	return c.rules[e.slot]
}

// Len counts the rules, of whatever version.
func (c *Classifier[R]) Len() int { return max(0, len(c.rules)-len(c.free)-1) }

// Prepare gives a rule that is in no classifier its match and priority.
func (c *Classifier[R]) Prepare(rule R, value, mask *flow.Key, priority uint16) {
	rule.entry().prepare(c.space.shapeOf(mask), value, priority)
}

// Twins yields the rules that have the match and priority of a prepared one.
func (c *Classifier[R]) Twins(rule R) iter.Seq[R] {
	return func(yield func(R) bool) {
		e := rule.entry()
		if t := c.space.subtableOf(e.shape); t != nil {
			t.ofPriority(t.headOf(e), e.priority, func(twin *Entry) bool { return yield(c.rules[twin.slot]) })
		}
	}
}

// Insert adds a prepared rule, or one that was removed. No version may have both it and a twin.
func (c *Classifier[R]) Insert(rule R) {
	e := rule.entry()
	if last := len(c.free) - 1; last >= 0 {
		e.slot, c.free = c.free[last], c.free[:last]
		c.rules[e.slot] = rule
	} else {
		if len(c.rules) == 0 {
			c.rules = make([]R, 1) // for noSlot
		}
		e.slot, c.rules = slot(len(c.rules)), grow.Append(c.rules, rule)
	}
	c.space.insert(e)
}

// Remove takes a rule out of all versions. The rule keeps its match.
func (c *Classifier[R]) Remove(rule R) {
	var none R
	e := rule.entry()
	c.space.remove(e)
	c.rules[e.slot], c.free, e.slot = none, grow.Append(c.free, e.slot), noSlot
	if c.Len() <= len(c.rules)/sparse {
		c.compact()
	}
}

// Slots are given back once only one in sparse is in use.
const sparse = 64

func (c *Classifier[R]) compact() {
	var none R
	kept, moved := make([]R, 1, 1+c.Len()), make([]slot, len(c.rules))
	for from, rule := range c.rules {
		if rule != none {
			moved[from], kept = slot(len(kept)), append(kept, rule)
			rule.entry().slot = moved[from]
		}
	}
	c.rules, c.free = kept, nil
	for _, t := range c.space.subtables {
		t.renumber(moved)
	}
}

// Find returns the rule of a version that has exactly this match and priority, or nil.
func (c *Classifier[R]) Find(value, mask *flow.Key, priority uint16, v Version) R {
	return c.ruleOf(c.space.find(value, mask, priority, v))
}

// Lookup returns a version's best rule for a key, or nil, and describes the
// search in footprint. It borrows key.ConjID, which must be zero.
func (c *Classifier[R]) Lookup(key *flow.Key, v Version, footprint *Footprint) R {
	return c.ruleOf(c.space.lookup(key, v, footprint))
}

// Kept lists the rules of all versions, and some zero values.
func (c *Classifier[R]) Kept() []R { return slices.Clone(c.rules) }

// Tie is lower for the one of two rules with one priority that a lookup would now prefer.
func (c *Classifier[R]) Tie(rule R) uint32 {
	t := c.space.subtableOf(rule.entry().shape)
	return uint32(^t.priorities.highest())<<16 | uint32(uint16(t.order))
}

// All yields the rules that are not gone. The classifier must not change meanwhile.
func (c *Classifier[R]) All() iter.Seq[R] {
	return func(yield func(R) bool) {
		var none R
		for _, rule := range c.rules {
			if c.space.pace(); rule != none && rule.entry().role != Gone && !yield(rule) {
				return
			}
		}
	}
}

// Within is All for the rules that match nothing outside the given match.
func (c *Classifier[R]) Within(value, mask *flow.Key) iter.Seq[R] {
	return func(yield func(R) bool) {
		c.space.within(value, mask, func(e *Entry) bool { return yield(c.rules[e.slot]) })
	}
}

// Overlaps reports whether some key matches both the given match and a rule of
// the same priority that is not gone.
func (c *Classifier[R]) Overlaps(value, mask *flow.Key, priority uint16) bool {
	return c.space.overlaps(value, mask, priority)
}
