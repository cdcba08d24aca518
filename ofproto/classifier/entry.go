package classifier

import (
	"math"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Version numbers the states of a table in their order.
type Version uint64

// Newest stands for the state with every change so far.
const Newest Version = math.MaxUint64

// Role is what a rule does in lookups.
type Role uint8

// The roles.
const (
	Ordinary Role = iota
	Conjunct      // it is a clause of conjunctive matches
	Gone          // it is kept for earlier versions
)

// slot is the place of a rule in its classifier. Indexes hold slots, which are
// half as large as pointers and give the collector no work.
type slot uint32

const noSlot slot = 0

// Entry is the classifier's part of a rule: its match and priority, and a stamp.
type Entry struct {
	shape    *shape
	values   []uint64 // one for each word of shape, masked
	since    Version
	slot     slot
	priority uint16
	role     Role
	shadows  bool // it is the head of a match that has more rules
}

func (e *Entry) entry() *Entry { return e }

// Stamp says what the rule is from a version on.
func (e *Entry) Stamp(since Version, role Role) { e.since, e.role = since, role }

// Since returns the version of the stamp.
func (e *Entry) Since() Version { return e.since }

// Role returns the role of the stamp.
func (e *Entry) Role() Role { return e.role }

// Clause says that a rule satisfies one of the clauses of a conjunctive match.
type Clause struct {
	ID    uint32
	Index uint8 // from zero
	Count uint8 // at most 64
}

// Priority returns the rule's priority.
func (e *Entry) Priority() uint16 { return e.priority }

// Kept reports whether the rule is in a classifier, even if it is gone.
func (e *Entry) Kept() bool { return e.slot != noSlot }

// Inserted reports whether the rule is in a classifier, and not gone.
func (e *Entry) Inserted() bool { return e.Kept() && e.role != Gone }

// Match overwrites value and mask with the rule's match.
func (e *Entry) Match(value, mask *flow.Key) {
	*value, *mask = flow.Key{}, flow.Key{}
	for i, v := range e.Values() {
		bits := e.shape.words[i]
		value.Words()[bits.Word], mask.Words()[bits.Word] = v, bits.Mask
	}
}

// Mask returns the nonzero words of the rule's mask, which must not be changed.
// Rules with equal masks usually share the slice.
func (e *Entry) Mask() []Bits { return e.shape.words }

// Values returns the masked value of each word of Mask. They must not be changed.
func (e *Entry) Values() []uint64 { return e.values }

// AppendTerms appends the rule's match.
func (e *Entry) AppendTerms(terms []flow.Term) []flow.Term {
	for i, bits := range e.shape.words {
		terms = append(terms, flow.Term{Word: bits.Word, Mask: bits.Mask, Value: e.values[i]})
	}
	return terms
}

// Within reports whether the rule matches nothing outside the given match.
func (e *Entry) Within(value, mask *flow.Key) bool {
	return e.shape.covers(mask) && e.agrees(value, mask)
}

func (e *Entry) prepare(s *shape, value *flow.Key, priority uint16) {
	values := make([]uint64, len(s.words))
	for i, bits := range s.words {
		values[i] = value.Words()[bits.Word] & bits.Mask
	}
	e.shape, e.values, e.priority = s, values, priority
}

// hash is that of each key that the rule matches.
func (e *Entry) hash() (h uint64) {
	for _, v := range e.values {
		h = Mix(h, v)
	}
	return h
}

func (e *Entry) matches(key *flow.Key) bool {
	for i, v := range e.Values() {
		if bits := e.shape.words[i]; key.Words()[bits.Word]&bits.Mask != v {
			return false
		}
	}
	return true
}

// agrees reports whether some key matches both the rule and the given match.
func (e *Entry) agrees(value, mask *flow.Key) bool {
	for i, v := range e.Values() {
		if bits := e.shape.words[i]; (value.Words()[bits.Word]^v)&bits.Mask&mask.Words()[bits.Word] != 0 {
			return false
		}
	}
	return true
}
