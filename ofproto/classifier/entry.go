package classifier

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Entry is the classifier's part of a rule: its match and priority.
type Entry struct {
	next     *Entry // the same match at a lower priority
	shape    *shape
	values   *uint64 // one for each word of shape, masked
	clauses  *[]Clause
	priority uint16
	inserted bool
}

// Clause says that a rule satisfies one of the clauses of a conjunctive match.
type Clause struct {
	ID    uint32
	Index uint8 // from zero
	Count uint8 // at most 64
}

// Priority returns the rule's priority.
func (e *Entry) Priority() uint16 { return e.priority }

// Inserted reports whether the rule is in a classifier.
func (e *Entry) Inserted() bool { return e.inserted }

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
func (e *Entry) Values() []uint64 { return unsafe.Slice(e.values, len(e.shape.words)) }

// Within reports whether the rule matches nothing outside the given match.
func (e *Entry) Within(value, mask *flow.Key) bool {
	return e.shape.covers(mask) && e.agrees(value, mask)
}

func (e *Entry) prepare(s *shape, value *flow.Key, priority uint16) {
	values := make([]uint64, len(s.words))
	for i, bits := range s.words {
		values[i] = value.Words()[bits.Word] & bits.Mask
	}
	e.shape, e.values, e.priority = s, unsafe.SliceData(values), priority
}

func (e *Entry) setClauses(clauses []Clause) {
	e.clauses = nil
	if len(clauses) > 0 {
		kept := clauses
		e.clauses = &kept
	}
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
