package table

import (
	"math"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/grow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/classifier"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// Txn is a transaction. After a method fails, only Abort may follow.
type Txn struct {
	set     *Set // nil once it has ended
	now     instant
	version Version // that it builds, and stamps the rules that it changes with

	log      []*Rule           // those rules; the ones that were there before have a revision
	groups   map[uint32]*Group // as they were
	meters   map[uint32]*Meter
	orphaned []learnTarget
	changes  []RuleChange
}

// Diff is the net effect of a transaction. It is valid until the next Begin.
type Diff struct {
	Rules []RuleChange
	// Groups and Meters hold what the changed ones were before: nil if they are new.
	Groups map[uint32]*Group
	Meters map[uint32]*Meter
	// Changes counts the rules and groups that differ, and Redundant those that were written to no effect.
	Changes, Redundant int
	// Tables holds those with a rule that packets would notice the change of.
	Tables TableSet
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
	Before *Settings // nil if Added
	Kind   ChangeKind
	Reason openflow.FlowRemovedReason // if Removed
	// Replaced tells a modification by an add from one by a modify.
	Replaced bool
	// Reset asks for Rule.ResetCounters, once the caches have credited what they counted.
	Reset bool
}

// Noticed reports whether the megaflows that could meet the rule must be translated again.
func (c *RuleChange) Noticed() bool { return c.Kind != Rewritten || c.Reset }

// keptLog is the longest log whose memory the next transaction reuses.
const keptLog = 1024

// Begin opens the set's one transaction.
func (s *Set) Begin(now time.Time) *Txn {
	t := &s.txn
	clear(t.changes)
	*t = Txn{set: s, now: instantOf(now), version: s.version + 1, log: t.log, changes: t.changes[:0]}
	s.published = s.flows
	return t
}

// Open reports whether a transaction has begun and not ended.
func (s *Set) Open() bool { return s.txn.set != nil }

// Version returns the one that the transaction builds, in which its changes so far can be seen.
func (t *Txn) Version() Version { return t.version }

// Expect makes room for changes to about so many rules.
func (t *Txn) Expect(rules int) { t.log = slices.Grow(t.log, rules) }

// touch keeps a rule's state ahead of its first change.
func (t *Txn) touch(r *Rule) {
	if r.Since() != t.version {
		r.past = &revision{Settings: r.Settings, since: r.Since(), older: r.past, ages: r.ages, open: true}
		r.Stamp(t.version, r.Role())
		t.log = grow.Append(t.log, r)
	}
}

func (t *Txn) update(r *Rule, settings Settings, reset bool) {
	if t.touch(r); reset && r.past != nil {
		r.past.reset = true
	}
	t.set.unindex(r)
	r.Settings, r.modified = settings, t.now
	t.set.index(r)
}

func (t *Txn) remove(r *Rule, reason openflow.FlowRemovedReason) {
	table := &t.set.Tables[r.table]
	t.touch(r)
	if t.set.unindex(r); r.past == nil { // no other version has it
		table.remove(r)
		return
	}
	r.Stamp(t.version, classifier.Gone)
	r.past.reason = reason
	table.flows--
}

func (t *Txn) removeAll(rules []*Rule, reason openflow.FlowRemovedReason) {
	t.Expect(len(rules))
	for _, r := range rules {
		t.set.Pace()
		t.remove(r, reason)
	}
}

// Commit is Prepare and then Publish.
func (t *Txn) Commit() Diff {
	defer t.Publish()
	return t.Prepare()
}

// Prepare returns the transaction's net effect. Only Publish may follow.
func (t *Txn) Prepare() (diff Diff) {
	t.deleteOrphans()
	t.changes = slices.Grow(t.changes, len(t.log))
	for _, r := range t.log {
		t.set.Pace()
		change, left := changeOf(r)
		if left {
			t.changes = append(t.changes, change)
		}
		if change.Kind != Rewritten {
			diff.Changes++
		}
		if change.Noticed() {
			diff.Tables.Add(r.table)
		}
		switch {
		case r.past == nil:
		case change.Kind == Rewritten: // all versions can share it as it is now
			r.Stamp(r.past.since, r.Role())
			r.past = r.past.older
		default:
			r.past.open, t.set.superseded = false, grow.Append(t.set.superseded, superseded{r, t.version})
		}
	}
	touched := len(t.log) + len(t.groups)
	t.keepEqualGroups()
	diff.Changes += len(t.groups)
	diff.Rules, diff.Groups, diff.Meters, diff.Redundant = t.changes, t.groups, t.meters, touched-diff.Changes
	return diff
}

// Publish makes the transaction the set's latest version, in constant time.
func (t *Txn) Publish() {
	t.set.version = t.version
	t.end()
}

func (t *Txn) end() {
	if t.set = nil; cap(t.log) > keptLog {
		t.log, t.changes = nil, nil
	}
	clear(t.log)
	t.log = t.log[:0]
}

// changeOf describes a rule of the log, and reports whether anything is left of its change.
func changeOf(r *Rule) (c RuleChange, left bool) {
	before := r.past
	switch {
	case before == nil && r.Inserted():
		return RuleChange{Rule: r, Kind: Added}, true
	case before == nil:
		return c, false
	case !r.Inserted():
		return RuleChange{Rule: r, Before: &before.Settings, Kind: Removed, Reason: before.reason}, true
	}
	c = RuleChange{Rule: r, Before: &before.Settings, Replaced: before.replaced, Reset: before.reset}
	if !before.equal(r.Settings) {
		c.Kind = Modified
	}
	return c, c.Noticed() || !before.revived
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
	// Later rules go first, since a new one may stand in an old one's place.
	for _, r := range slices.Backward(t.log) {
		s.Pace()
		table, before, present := &s.Tables[r.table], r.past, r.Inserted()
		if present {
			s.unindex(r)
		}
		switch {
		case before != nil:
			if !present {
				table.flows++
			}
			r.restore(before, t.now)
			s.index(r)
		case present:
			table.remove(r)
		}
	}
	s.pastGroups.undo(t.groups, s.Groups)
	s.pastMeters.undo(t.meters, s.Meters)
	s.parents = nil
	t.end()
}

// restore brings back a revision. Packets may have been credited since the transaction's time.
func (r *Rule) restore(before *revision, now instant) {
	if r.used != now {
		before.ages.used = r.used
	}
	r.Settings, r.ages, r.past = before.Settings, before.ages, before.older
	r.Stamp(before.since, classifier.Ordinary)
}
