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
// A Classifier takes no locks, and even a lookup may write to it.
package classifier

import (
	"iter"
	"reflect"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Classifier holds rules of type R, a struct whose first field is an Entry.
type Classifier[R any] struct{ space tupleSpace }

// New returns an empty classifier.
func New[R any]() *Classifier[R] {
	if reflect.TypeFor[R]().Field(0).Type != reflect.TypeFor[Entry]() {
		panic("classifier: a rule must begin with an Entry")
	}
	return new(Classifier[R])
}

func entryOf[R any](rule *R) *Entry { return (*Entry)(unsafe.Pointer(rule)) }
func ruleOf[R any](e *Entry) *R     { return (*R)(unsafe.Pointer(e)) }

// Len counts the rules.
func (c *Classifier[R]) Len() int { return c.space.rules }

// Prepare gives a rule that is in no classifier its match and priority.
func (c *Classifier[R]) Prepare(rule *R, value, mask *flow.Key, priority uint16) {
	entryOf(rule).prepare(c.space.shapeOf(mask), value, priority)
}

// Insert adds a prepared rule, or one that was removed. If a rule has the same
// match and priority, Insert changes nothing and returns that one.
func (c *Classifier[R]) Insert(rule *R) (existing *R) {
	return ruleOf[R](c.space.insert(entryOf(rule)))
}

// Remove takes out a rule that is in the classifier. The rule keeps its match.
func (c *Classifier[R]) Remove(rule *R) { c.space.remove(entryOf(rule)) }

// SetClauses makes a rule a clause of conjunctive matches, or with none an
// ordinary rule. Removal keeps them.
func (c *Classifier[R]) SetClauses(rule *R, clauses []Clause) {
	entryOf(rule).setClauses(clauses)
}

// Find returns the rule with exactly this match and priority, or nil.
func (c *Classifier[R]) Find(value, mask *flow.Key, priority uint16) *R {
	return ruleOf[R](c.space.find(value, mask, priority))
}

// Lookup returns the best rule for a key, or nil, and describes the search in
// footprint. It borrows key.ConjID, which must be zero.
func (c *Classifier[R]) Lookup(key *flow.Key, footprint *Footprint) *R {
	return ruleOf[R](c.space.lookup(key, footprint))
}

// All yields every rule. The classifier must not change meanwhile.
func (c *Classifier[R]) All() iter.Seq[*R] { return c.Within(&anything, &anything) }

var anything flow.Key

// Within yields the rules that match nothing outside the given match. The
// classifier must not change meanwhile.
func (c *Classifier[R]) Within(value, mask *flow.Key) iter.Seq[*R] {
	return func(yield func(*R) bool) {
		c.space.within(value, mask, func(e *Entry) bool { return yield(ruleOf[R](e)) })
	}
}

// Overlaps reports whether some key matches both the given match and a rule of
// the same priority.
func (c *Classifier[R]) Overlaps(value, mask *flow.Key, priority uint16) bool {
	return c.space.overlaps(value, mask, priority)
}
