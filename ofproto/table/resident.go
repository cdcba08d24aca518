package table

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/classifier"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// This is what it takes to keep a copy of a table in the forwarder.

// Kept lists the rules of all versions, and some nils, without reading any rule.
func (t *Table) Kept() []*Rule { return t.rules.Kept() }

// Tie is lower for the one of two rules with one priority that a lookup would now prefer.
func (t *Table) Tie(r *Rule) uint32 { return t.rules.Tie(r) }

// JumpsTo returns the least LowestJump that any flow of the table has had.
func (t *Table) JumpsTo() uint8 { return t.jumpsTo }

// Clauses returns the conjunctions that the actions are clauses of.
func (a *Actions) Clauses() []classifier.Clause { return a.clauses() }

// WritesActions reports whether any flow has ever had an instruction that adds to the action set.
func (s *Set) WritesActions() bool { return s.writesActions }

func (s *Set) noteWrites(a *Actions) {
	s.writesActions = s.writesActions || slices.ContainsFunc(a.List, func(action openflow.Action) bool {
		_, writes := action.(*openflow.WriteActions)
		return writes
	})
}

// Visited returns what Journal.VisitAccount named, as far as it still exists. Named says whether that included a rule.
func (p *Replay) Visited(a Account) (t *Table, r *Rule, named bool) {
	t, _ = p.objects[a.object].(*Table)
	return t, p.ruleAt(a.rule), a.rule != 0
}
