package megaflow

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/classifier"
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
		c.credit(e, now)
		c.forget(e)
		c.flows.Release(e.id)
	}
	c.retired = nil
}

// forget lets go of a megaflow whose last packets have been credited.
func (c *Cache) forget(e *entry) {
	c.recordEnd(e)
	c.pipeline.Release(e.states)
}

func (c *Cache) revalidate(now time.Time) {
	for !c.busy && c.findStale() {
		stale := c.stale
		for _, e := range stale {
			if e.stale = false; e.at >= 0 {
				c.retranslate(e, now)
			}
		}
		clear(stale)
		c.stale = stale[:0]
	}
}

// findStale turns the noted changes into a list of megaflows, and reports whether there are any.
func (c *Cache) findStale() bool {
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
	if c.pipeline.TakeAllInvalid() {
		c.mark(c.entries)
	}
	for _, d := range c.marked {
		d.marked = false
	}
	clear(c.marked)
	c.marked = c.marked[:0]
	return len(c.stale) > 0
}

func (c *Cache) markUsers(d *dependency) {
	if !d.marked {
		d.marked, c.marked = true, append(c.marked, d)
		c.mark(d.users)
	}
}

func (c *Cache) mark(entries []*entry) {
	for _, e := range entries {
		if !e.stale {
			e.stale, c.stale = true, append(c.stale, e)
		}
	}
}

func (c *Cache) retranslate(e *entry, now time.Time) {
	c.credit(e, now)
	c.record(e)
	e.sample.expand(&c.key)
	c.reconcile(e, c.pipeline.Translate(&c.key, now), now)
}

// reconcile keeps, replaces or removes a megaflow. A successor is installed
// before its predecessor goes, so that a busy flow never misses.
func (c *Cache) reconcile(e *entry, result *xlate.Result, now time.Time) {
	c.stats.Revalidated++
	key := result.Key
	var buffer [16]classifier.Bits
	fits := e.mask.covers(appendWords(buffer[:0], &result.Mask))
	// Only a real packet may change the pipeline, so the next one has to miss.
	cacheable := !result.Uncacheable && len(result.Changes) == 0
	if cacheable && fits && c.flows.Does(e.id, result.Actions) {
		c.adopt(e, result)
		return
	}
	c.stats.Replaced++
	c.noteUnderWay(e.states)
	var successor *entry
	if cacheable {
		mask := e.mask
		if !fits {
			mask = c.chooseMask(key, &result.Mask)
		}
		// One that is there already is either right, or about to be put right.
		if fits || c.find(mask, key) == nil {
			successor = c.install(mask, key, result, now)
		}
	}
	if successor != nil {
		successor.used = e.used
	}
	if successor != nil && fits {
		c.retire(e)
	} else {
		c.remove(e)
	}
}
