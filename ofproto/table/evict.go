package table

import (
	"cmp"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// evictor ranks the rules of a table that have timeouts. The first to go is in
// the largest group, of the least importance there, and nearest to its end.
type evictor struct {
	fields []flow.Subfield
	groups map[string]*evictionGroup
	ranked indexedHeap[*evictionGroup]
}

type evictionGroup struct {
	values     string
	candidates indexedHeap[*candidate]
	index      int
}

type candidate struct {
	rule     *Rule
	group    *evictionGroup
	deadline instant // may be early, like a timer's
	index    int
}

func (c *candidate) place() *int     { return &c.index }
func (g *evictionGroup) place() *int { return &g.index }

func (c *candidate) before(other *candidate) bool {
	return cmp.Or(cmp.Compare(c.rule.Importance, other.rule.Importance), cmp.Compare(c.deadline, other.deadline)) < 0
}

func (g *evictionGroup) before(other *evictionGroup) bool {
	if len(g.candidates) != len(other.candidates) {
		return len(g.candidates) > len(other.candidates)
	}
	return g.candidates[0].before(other.candidates[0])
}

func (e *evictor) add(r *Rule) {
	values := string(r.appendValues(nil, e.fields))
	g := e.groups[values]
	if g == nil {
		g = &evictionGroup{values: values}
		e.groups[values] = g
	}
	r.timer.candidate = &candidate{rule: r, group: g, deadline: r.deadline()}
	if g.candidates.add(r.timer.candidate); len(g.candidates) == 1 {
		e.ranked.add(g)
	} else {
		e.ranked.fix(g)
	}
}

func (e *evictor) remove(r *Rule) {
	g := r.timer.candidate.group
	if len(g.candidates) == 1 {
		e.ranked.remove(g)
		delete(e.groups, g.values)
		return
	}
	g.candidates.remove(r.timer.candidate)
	e.ranked.fix(g)
}

// victim returns the rule to evict, or nil.
func (e *evictor) victim() *Rule {
	for e != nil && len(e.ranked) > 0 {
		c := e.ranked[0].candidates[0]
		if c.deadline == c.rule.deadline() {
			return c.rule
		}
		c.deadline = c.rule.deadline()
		c.group.candidates.fix(c)
		e.ranked.fix(c.group)
	}
	return nil
}

// shrink evicts until a table is within its limit, and reports whether it is.
func (t *Txn) shrink(table *Table) bool {
	for table.Len() > table.Limit {
		r := table.evictor.victim()
		if r == nil {
			return false
		}
		t.remove(r, openflow.RemovedEviction)
		t.set.Pace()
	}
	return true
}

// Configure sets a table's limit and evicts what exceeds it. Abort does not restore the settings.
func (t *Txn) Configure(id uint8, config Config) {
	table := &t.set.Tables[id]
	if config.Evict != table.Evict || !slices.Equal(config.EvictionGroups, table.EvictionGroups) {
		table.evictor = nil
		if config.Evict {
			table.evictor = &evictor{fields: config.EvictionGroups, groups: map[string]*evictionGroup{}}
			for r := range table.rules.All() {
				if r.timer != nil {
					table.evictor.add(r)
				}
			}
		}
	}
	table.Config = config
	t.shrink(table)
}
