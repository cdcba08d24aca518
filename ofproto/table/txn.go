package table

import (
	"math"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// Txn is a transaction. Its changes are visible in the Set at once. After a
// method fails, only Abort may follow.
type Txn struct {
	set *Set
	now instant

	log      []RuleChange
	removed  []*Rule           // not yet in graves
	graves   map[string]*Rule  // removed rules that an add may bring back, by identity
	groups   map[uint32]*Group // as they were
	meters   map[uint32]*Meter
	orphaned []learnTarget
	scratch  []byte
}

// Diff is the net effect of a transaction. It is valid until the next Begin.
type Diff struct {
	Rules []RuleChange
	// Groups and Meters hold what the changed ones were before: nil if they are new.
	Groups map[uint32]*Group
	Meters map[uint32]*Meter
	// Changes counts the rules and groups that differ, and Redundant those that were written to no effect.
	Changes, Redundant int
}

// ChangeKind is what happened to a rule.
type ChangeKind uint8

// The kinds.
const (
	// Rewritten means that a flow mod gave the rule the settings that it had.
	Rewritten ChangeKind = iota
	Added
	Modified
	Removed
)

// RuleChange is what a transaction did to one rule.
type RuleChange struct {
	Rule   *Rule
	Kind   ChangeKind
	Reason openflow.FlowRemovedReason // if Removed
	// Replaced tells a modification by an add from one by a modify.
	Replaced bool
	// Reset asks for Rule.ResetCounters, once the caches have credited what they counted.
	Reset bool

	existed, revived bool
	Before           Settings // unless Added
	ages             ages
}

// keptLog is the longest log whose memory the next transaction reuses.
const keptLog = 1024

// Begin opens the set's one transaction.
func (s *Set) Begin(now time.Time) *Txn {
	t := &s.txn
	clear(t.log)
	*t = Txn{set: s, now: instantOf(now), log: t.log[:0], scratch: t.scratch}
	return t
}

// Expect makes room for changes to about so many rules.
func (t *Txn) Expect(rules int) { t.log = slices.Grow(t.log, rules) }

// touch logs a rule's state ahead of its first change.
func (t *Txn) touch(r *Rule, existed bool) *RuleChange {
	if r.logged == 0 {
		t.log = append(t.log, RuleChange{Rule: r, existed: existed, Before: r.Settings, ages: r.ages})
		r.logged = int32(len(t.log))
	}
	return &t.log[r.logged-1]
}

func (t *Txn) update(r *Rule, settings Settings, reset bool) *RuleChange {
	change := t.touch(r, true)
	change.Reset = change.Reset || reset
	t.set.unindex(r)
	r.Settings, r.modified = settings, t.now
	t.set.index(r)
	return change
}

func (t *Txn) remove(r *Rule, reason openflow.FlowRemovedReason) {
	change := t.touch(r, true)
	change.Reason = reason
	t.set.Tables[r.table].remove(r)
	t.set.unindex(r)
	if change.existed && r.Flags&openflow.FlowSendRemoved == 0 {
		t.removed = append(t.removed, r)
	}
}

func (t *Txn) removeAll(rules []*Rule, reason openflow.FlowRemovedReason) {
	t.Expect(len(rules))
	for _, r := range rules {
		t.remove(r, reason)
	}
}

// exhume returns the rule that this transaction removed and that r repeats, or nil.
func (t *Txn) exhume(r *Rule) *Rule {
	if t.graves == nil {
		if len(t.removed) == 0 {
			return nil
		}
		t.graves = make(map[string]*Rule, len(t.removed))
	}
	for _, old := range t.removed {
		t.scratch = old.appendIdentity(t.scratch[:0])
		t.graves[string(t.scratch)] = old
	}
	t.removed = t.removed[:0]
	t.scratch = r.appendIdentity(t.scratch[:0])
	if old := t.graves[string(t.scratch)]; old != nil && old.equal(r.Settings) {
		return old
	}
	return nil
}

// Commit ends the transaction, and returns its net effect.
func (t *Txn) Commit() Diff {
	t.deleteOrphans()
	net, changes, touched := t.log[:0], 0, len(t.log)+len(t.groups)
	for _, change := range t.log {
		if change.Rule.logged = 0; change.classify() {
			if net = append(net, change); change.Kind != Rewritten {
				changes++
			}
		}
	}
	t.keepEqualGroups()
	changes += len(t.groups)
	diff := Diff{Rules: net, Groups: t.groups, Meters: t.meters, Changes: changes, Redundant: touched - changes}
	t.removed, t.graves = nil, nil
	if cap(t.log) > keptLog {
		t.log = nil
	}
	return diff
}

// classify sets Kind, and reports whether anything is left of the change.
func (c *RuleChange) classify() bool {
	switch exists := c.Rule.Inserted(); {
	case !c.existed:
		c.Kind, c.Reset = Added, false
		return exists
	case !exists:
		c.Kind, c.Reset = Removed, false
	case !c.Before.equal(c.Rule.Settings):
		c.Kind = Modified
	default:
		return !c.revived || c.Reset
	}
	return true
}

// deleteOrphans deletes the learnt flows whose last learn action with delete_learned has gone.
func (t *Txn) deleteOrphans() {
	for i := 0; i < len(t.orphaned); i++ {
		if target := t.orphaned[i]; t.set.learners[target] == 0 {
			filter := openflow.AllFlows()
			filter.Table, filter.Cookie, filter.CookieMask = target.table, target.cookie, math.MaxUint64
			t.removeAll(slices.Collect(t.set.Select(filter)), openflow.RemovedDelete)
		}
	}
}

// Abort undoes the transaction.
func (t *Txn) Abort() {
	s := t.set
	// All go out before any comes back, since a new rule may stand in an old one's place.
	for _, change := range t.log {
		if r := change.Rule; r.Inserted() {
			s.Tables[r.table].remove(r)
			s.unindex(r)
		}
	}
	for _, change := range t.log {
		r := change.Rule
		if r.logged = 0; change.existed {
			r.Settings, r.ages = change.Before, change.ages
			s.Tables[r.table].insert(r)
			s.index(r)
		}
	}
	swapAll(s.Groups, t.groups)
	swapAll(s.Meters, t.meters)
	*t = Txn{}
}
