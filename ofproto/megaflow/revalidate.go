package megaflow

import (
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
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

// Revalidate brings the megaflows in line with all changes so far, and sends the
// forwarder every command that is waiting.
func (c *Cache) Revalidate(now time.Time) {
	c.revalidate(now)
	c.flows.Flush()
}

// Sync revalidates, and returns once packets see the result. The counters of
// removed rules are then final.
func (c *Cache) Sync(now time.Time) {
	c.revalidate(now)
	c.flows.Sync()
	for _, e := range c.retired {
		id := e.id
		c.credit(e, now)
		c.forget(e)
		c.flows.Release(id)
	}
	c.retired = nil
}

func (c *Cache) revalidate(now time.Time) {
	for !c.busy {
		stale := c.takeStale()
		if len(stale) == 0 {
			return
		}
		for _, id := range stale {
			c.retranslate(c.entries.at(id), now)
		}
	}
}

// takeStale turns the noted changes into a list of megaflows.
func (c *Cache) takeStale() (stale []datapath.FlowID) {
	c.markStaleTrails()
	all := c.pipeline.TakeAllInvalid()
	for _, t := range c.stale {
		t.stale = false
		for id := t.first; id != 0 && !all; id = c.entries.at(id).next {
			stale = push(stale, id)
		}
	}
	if c.stale = nil; all {
		for e := range c.entries.installed() {
			stale = push(stale, e.id)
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
	d.marked, c.marked = true, push(c.marked, d)
	for _, t := range d.users {
		if !t.stale {
			t.stale, c.stale = true, push(c.stale, t)
		}
	}
}

func (c *Cache) retranslate(e *entry, now time.Time) {
	c.byMatch.prefetch(e.hash) // for a successor
	c.credit(e, now)
	c.record(e)
	c.reconcile(e, c.pipeline.Translate(c.sampleOf(e, &c.key), now), now)
}

// reconcile keeps, replaces or removes a megaflow. A successor is installed
// before its predecessor goes, so that a busy flow never misses.
func (c *Cache) reconcile(e *entry, result *xlate.Result, now time.Time) {
	c.stats.Revalidated++
	key, old := result.Key, c.trailOf(e)
	fits := old.mask.covers(&result.Mask, setWords(&result.Mask, new([flow.DatapathWords]flow.Word)))
	// Only a real packet may change the pipeline, so the next one has to miss.
	cacheable := !result.Uncacheable && len(result.Changes) == 0
	if cacheable && fits && c.flows.Does(e.id, result.Actions) {
		c.adopt(e, result)
		return
	}
	c.stats.Replaced++
	c.noteUnderWay(old.states)
	var successor datapath.FlowID
	if cacheable && fits {
		successor = c.install(match{old.mask, key, e.hash}, c.holdTrail(old.mask, result), result.Actions, e.id, now)
	} else if cacheable {
		// One that is there already is either right, or about to be put right.
		if m := c.chooseMask(key, &result.Mask).match(key); c.find(m) == 0 {
			successor = c.install(m, c.holdTrail(m.mask, result), result.Actions, 0, now)
		}
	}
	if successor != 0 {
		c.entries.at(successor).used = e.used
	}
	c.remove(e)
}
