package megaflow

import (
	"math/bits"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/grow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// worklist holds the megaflows to translate again, and what leads to more of them.
// Each of its steps is short. An ID on it may have gone, or passed to another megaflow.
type worklist struct {
	rules        []changedRule
	dependencies []*dependency
	trails       []*trail
	ids          idSet

	mark  marks // of the dependencies and trails that it holds
	scans int   // of whole tables' lookups, for rules
}

// marks has a bit for each worklist.
type marks uint8

type changedRule struct {
	table *table.Table
	rule  *table.Rule // nil for any
}

const (
	// A transaction that changes more rules is taken to change their whole tables.
	maxNotedRules = 4096
	// Testing a rule against a lookup is about this many times cheaper than a
	// translation. Past so many scans, every user of the table is translated.
	maxScans = 512
	// So many steps along a list count as one translation.
	stepsPerWork = 16
)

func (w *worklist) empty() bool { return len(w.rules)+len(w.dependencies)+len(w.trails)+w.ids.len == 0 }

// take moves the rules of another list to this one.
func (w *worklist) take(other *worklist) {
	w.rules, w.scans = append(w.rules, other.rules...), 0
	clear(other.rules)
	other.rules = other.rules[:0]
}

func (w *worklist) addDependency(d *dependency) {
	if d.marks&w.mark == 0 {
		d.marks, w.dependencies = d.marks|w.mark, grow.Append(w.dependencies, d)
	}
}

func (w *worklist) addTrail(t *trail) {
	if t.marks&w.mark == 0 {
		t.marks, w.trails = t.marks|w.mark, grow.Append(w.trails, t)
	}
}

func pop[T any](list *[]T) (item T) {
	last := len(*list) - 1
	item, (*list)[last] = (*list)[last], item
	if *list = (*list)[:last]; last == 0 && cap(*list) > maxNotedRules {
		*list = nil
	}
	return item
}

// Committed notes the latest transaction on a bridge's set. One that a packet caused,
// as by a learn action, need not reach all stages of other packets at once.
func (c *Cache) Committed(b *xlate.Bridge, diff *table.Diff, byPacket bool) {
	w := &c.prompt
	waits := b.Committed(diff, byPacket)
	if c.residents.Committed(b, diff, waits); waits {
		w = &c.next
	}
	note := func(id uint8, rule *table.Rule) {
		// While a round runs, new megaflows are still made by the tables without this change.
		if t := &b.Set.Tables[id]; c.round.phase != idle || c.index.tables[t] != nil {
			w.rules = append(w.rules, changedRule{t, rule})
		}
	}
	if len(diff.Rules) > maxNotedRules {
		for id := range diff.Tables.All {
			note(id, nil)
		}
		return
	}
	for i := range diff.Rules {
		if change := &diff.Rules[i]; change.Noticed() {
			note(change.Rule.Table(), change.Rule)
		}
	}
}

// takeInvalid moves the pipeline's invalid tags to the prompt work.
func (c *Cache) takeInvalid() {
	for tag := range c.pipeline.Invalidated() {
		if d := c.index.tagged(tag); d != nil {
			c.prompt.addDependency(d)
		}
	}
	if c.pipeline.TakeAllInvalid() {
		c.prompt.ids.addBelow(c.entries.end())
	}
}

// expand turns what a list holds into IDs, for so much work, and returns what is left of that.
func (c *Cache) expand(w *worklist, budget int) int {
	steps := budget * stepsPerWork
	for steps > 0 && len(w.rules) > 0 {
		steps -= 1 + c.expandRule(w, pop(&w.rules))
	}
	for steps > 0 && len(w.dependencies) > 0 {
		d := pop(&w.dependencies)
		d.marks &^= w.mark
		for _, t := range d.users {
			w.addTrail(t)
		}
		steps -= 1 + len(d.users)
	}
	for steps > 0 && len(w.trails) > 0 {
		t := pop(&w.trails)
		t.marks &^= w.mark
		for id := t.first; id != 0; id = c.entries.at(id).next {
			w.ids.add(id)
			steps--
		}
		steps--
	}
	if len(w.rules)+len(w.dependencies)+len(w.trails) > 0 {
		return 0
	}
	return max(1, steps/stepsPerWork)
}

// expandRule returns the steps that it took.
func (c *Cache) expandRule(w *worklist, changed changedRule) int {
	l := c.index.tables[changed.table]
	switch {
	case l == nil:
		return 0
	case changed.rule != nil && w.scans < maxScans:
		tested := l.overlapping(&changed.rule.Entry, w.addDependency)
		if c.stats.Compared += uint64(tested); tested > len(l.rows)/2 {
			w.scans++
		}
		return tested / stepsPerWork // they lie side by side
	}
	for _, d := range l.rows {
		w.addDependency(d)
	}
	w.rules = slices.DeleteFunc(w.rules, func(other changedRule) bool { return other.table == changed.table })
	return len(l.rows) + len(w.rules)
}

// idSet is a set of IDs, which leave it in the order in which their entries, samples and counters lie in memory.
type idSet struct {
	words  []uint64
	groups []uint64 // a bit for each word that is not zero
	len    int
	next   int // the group at which pop goes on, so that IDs which keep coming back starve no others
}

func (s *idSet) add(id datapath.FlowID) {
	w, bit := int(id/64), uint64(1)<<(id%64)
	if w >= len(s.words) {
		s.groups = append(s.groups, make([]uint64, w/64+1-len(s.groups))...)
		s.words = append(s.words, make([]uint64, 64*len(s.groups)-len(s.words))...)
	}
	if s.words[w]&bit == 0 {
		s.words[w], s.groups[w/64], s.len = s.words[w]|bit, s.groups[w/64]|1<<(w%64), s.len+1
	}
}

func (s *idSet) addBelow(end datapath.FlowID) {
	for id := range end {
		s.add(id)
	}
}

// pop removes an ID from a set that is not empty.
func (s *idSet) pop() datapath.FlowID {
	for s.groups[s.next] == 0 {
		s.next = (s.next + 1) % len(s.groups)
	}
	w := s.next*64 + bits.TrailingZeros64(s.groups[s.next])
	id := w*64 + bits.TrailingZeros64(s.words[w])
	if s.words[w] &= s.words[w] - 1; s.words[w] == 0 {
		s.groups[s.next] &^= 1 << (w % 64)
	}
	s.len--
	return datapath.FlowID(id)
}
