package table

import "slices"

// History holds the differences of some commits in a row, so that lookups can
// be shown the sets as they were before them.
type History struct {
	steps []step
}

// step holds the other state of what one commit changed.
type step struct {
	set    *Set
	rules  []ruleState
	groups map[uint32]*Group
	meters map[uint32]*Meter
}

type ruleState struct {
	rule     *Rule
	settings Settings
	present  bool
}

// Record adds the latest commit.
func (h *History) Record(set *Set, diff *Diff) {
	s := step{set: set, groups: diff.Groups, meters: diff.Meters}
	for _, c := range diff.Rules {
		if c.Kind != Rewritten {
			s.rules = append(s.rules, ruleState{c.Rule, c.Before, c.Kind != Added})
		}
	}
	if len(s.rules)+len(s.groups)+len(s.meters) > 0 {
		h.steps = append(h.steps, s)
	}
}

// Empty reports whether the recorded commits changed nothing.
func (h *History) Empty() bool { return len(h.steps) == 0 }

// Flip takes the recorded commits back, or makes them again. While they are
// taken back, the sets may only be looked up in. It reports each group that it swaps.
func (h *History) Flip(swapped func(set *Set, group uint32)) {
	slices.Reverse(h.steps)
	for _, s := range h.steps {
		s.flipRules()
		swapAll(s.set.Meters, s.meters)
		swapAll(s.set.Groups, s.groups)
		for id := range s.groups {
			swapped(s.set, id)
		}
	}
}

func (s *step) flipRules() {
	// All go out before any comes in, since one may stand in another's place.
	wanted := make([]bool, len(s.rules))
	for i := range s.rules {
		other := &s.rules[i]
		r := other.rule
		if wanted[i], other.present = other.present, r.Inserted(); other.present {
			s.set.Tables[r.table].rules.Remove(r)
		}
		r.Settings, other.settings = other.settings, r.Settings
	}
	for i, other := range s.rules {
		if r := other.rule; wanted[i] {
			s.set.setClauses(r)
			s.set.Tables[r.table].rules.Insert(r)
		}
	}
}

// swapAll exchanges the entries of other with those of current. Nil stands for absence.
func swapAll[T any](current, other map[uint32]*T) {
	for id, object := range other {
		if other[id], current[id] = current[id], object; object == nil {
			delete(current, id)
		}
	}
}

// remember logs an entry of current, or its absence, ahead of its first change.
func remember[T any](log *map[uint32]*T, current map[uint32]*T, id uint32) {
	if *log == nil {
		*log = map[uint32]*T{}
	}
	if _, logged := (*log)[id]; !logged {
		(*log)[id] = current[id]
	}
}
