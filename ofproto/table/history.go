package table

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/classifier"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// Version numbers the states of a set. Each transaction makes the next.
type Version = classifier.Version

// Version returns the latest that was published.
func (s *Set) Version() Version { return s.version }

// revision is a rule as it was before a transaction changed it.
type revision struct {
	Settings
	since Version
	older *revision

	// For that transaction.
	ages                     ages
	reason                   openflow.FlowRemovedReason
	open                     bool // it may yet be aborted
	replaced, reset, revived bool
}

// At returns the settings that a version gives the rule, or nil if it lacks the rule.
func (r *Rule) At(v Version) *Settings {
	if v >= r.Since() {
		if r.Role() == classifier.Gone {
			return nil
		}
		return &r.Settings
	}
	for p := r.past; p != nil; p = p.older {
		if v >= p.since {
			return &p.Settings
		}
	}
	return nil
}

// Standing implements classifier.Rule.
func (r *Rule) Standing(v Version) (clauses []classifier.Clause, present bool) {
	if s := r.At(v); s != nil {
		return s.Actions.clauses(), true
	}
	return nil, false
}

// committed returns the rule's settings without the changes of a transaction that may yet be aborted.
func (r *Rule) committed() *Settings {
	if r.past != nil && r.past.open {
		return &r.past.Settings
	}
	return &r.Settings
}

// Group returns a group as a version has it, or nil.
func (s *Set) Group(id uint32, v Version) *Group { return s.pastGroups.at(s.Groups, id, v) }

// Meter returns a meter as a version has it, or nil.
func (s *Set) Meter(id uint32, v Version) *Meter { return s.pastMeters.at(s.Meters, id, v) }

// history holds what the entries of a map were, the oldest first.
type history[T any] map[uint32][]former[T]

type former[T any] struct {
	object *T      // nil for none
	until  Version // the first without it
}

func (h history[T]) at(current map[uint32]*T, id uint32, v Version) *T {
	for _, f := range h[id] {
		if v < f.until {
			return f.object
		}
	}
	return current[id]
}

// remember logs an entry of current, or its absence, ahead of a transaction's first change to it.
func (h history[T]) remember(log *map[uint32]*T, current map[uint32]*T, id uint32, v Version) {
	if *log == nil {
		*log = map[uint32]*T{}
	}
	if _, logged := (*log)[id]; !logged {
		(*log)[id], h[id] = current[id], append(h[id], former[T]{current[id], v})
	}
}

// undo takes back the changes of a log.
func (h history[T]) undo(log, current map[uint32]*T) {
	for id, object := range log {
		if current[id], h[id] = object, h[id][:len(h[id])-1]; object == nil {
			delete(current, id)
		}
		if len(h[id]) == 0 {
			delete(h, id)
		}
	}
}

func (h history[T]) forget(oldest Version) {
	for id, formers := range h {
		if h[id] = slices.DeleteFunc(formers, func(f former[T]) bool { return f.until <= oldest }); len(h[id]) == 0 {
			delete(h, id)
		}
	}
}

// superseded is a rule that has a revision for the versions before one.
type superseded struct {
	rule  *Rule
	until Version
}

// Remembers reports whether the set keeps anything for the versions before one.
func (s *Set) Remembers(oldest Version) bool {
	return len(s.superseded) > 0 && s.superseded[0].until <= oldest || len(s.pastGroups)+len(s.pastMeters) > 0 && s.forgotten < oldest
}

// Forget frees what only the versions before one have, for at most so many rules.
// Until then, rules that are gone still make megaflows narrower than they need be.
// It counts as a change to the set, but is no transaction.
func (s *Set) Forget(oldest Version, limit int) {
	if s.forgotten < oldest {
		s.forgotten = oldest
		s.pastGroups.forget(oldest)
		s.pastMeters.forget(oldest)
	}
	for ; limit > 0 && len(s.superseded) > 0 && s.superseded[0].until <= oldest; limit-- {
		r := s.superseded[0].rule
		if s.superseded[0], s.superseded = (superseded{}), s.superseded[1:]; len(s.superseded) == 0 {
			s.superseded = nil
		}
		if r.Since() > oldest {
			r.forgetRevisions(oldest)
		} else if r.past = nil; r.Role() == classifier.Gone && r.Kept() {
			s.Tables[r.table].rules.Remove(r)
		}
	}
}

func (r *Rule) forgetRevisions(oldest Version) {
	for p := r.past; p != nil; p = p.older {
		if p.since <= oldest {
			p.older = nil
		}
	}
}
