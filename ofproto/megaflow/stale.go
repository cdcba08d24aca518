package megaflow

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/grow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// Testing a rule against a lookup is about this many times cheaper than a
// translation. Past so many changed rules, every user of the table is translated.
const maxScans = 512

// RuleChanged notes that a rule was added, modified or removed.
func (c *Cache) RuleChanged(t *table.Table, rule *table.Rule) {
	l := c.index.tables[t]
	if l == nil {
		return
	}
	if len(l.changes) == 0 {
		c.index.changed = append(c.index.changed, l)
	}
	if l.allChanged = len(l.changes) == maxScans; !l.allChanged {
		l.changes = append(l.changes, &rule.Entry)
	}
}

// takeStale turns the noted changes into a list of megaflows.
func (c *Cache) takeStale() (stale []datapath.FlowID) {
	c.markStaleTrails()
	all := c.pipeline.TakeAllInvalid()
	for _, t := range c.stale {
		t.stale = false
		for id := t.first; id != 0 && !all; id = c.entries.at(id).next {
			stale = grow.Append(stale, id)
		}
	}
	if c.stale = nil; all {
		for e := range c.entries.installed() {
			stale = grow.Append(stale, e.id)
		}
	}
	slices.Sort(stale) // as their entries, samples and counters lie in memory
	return stale
}

func (c *Cache) markStaleTrails() {
	for tag := range c.pipeline.Invalidated() {
		if d := c.index.tagged(tag); d != nil {
			c.markUsers(d)
		}
	}
	for _, l := range c.index.changed {
		if l.allChanged {
			for _, d := range l.rows {
				c.markUsers(d)
			}
		} else {
			for _, rule := range l.changes {
				l.overlapping(rule, c.markUsers)
			}
		}
		l.changes, l.allChanged = nil, false
	}
	c.index.changed = c.index.changed[:0]
	for _, d := range c.marked {
		d.marked = false
	}
	c.marked = nil
}

func (c *Cache) markUsers(d *dependency) {
	if d.marked {
		return
	}
	d.marked, c.marked = true, grow.Append(c.marked, d)
	for _, t := range d.users {
		if !t.stale {
			t.stale, c.stale = true, grow.Append(c.stale, t)
		}
	}
}
