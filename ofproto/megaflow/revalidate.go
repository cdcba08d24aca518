package megaflow

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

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

func (c *Cache) retranslate(e *entry, now time.Time) {
	c.byMatch.prefetch(e.hash) // for a successor
	c.credit(e, now)
	c.record(e)
	c.reconcile(e, c.pipeline.Translate(c.sampleOf(e, &c.key), now), now)
}

// Only a real packet may change the pipeline, so after such a translation the next one has to miss.
func isCacheable(result *xlate.Result) bool { return !result.Uncacheable && len(result.Changes) == 0 }

// agrees reports whether a megaflow can stand for a translation of its sample.
func (c *Cache) agrees(e *entry, result *xlate.Result) bool {
	return isCacheable(result) && c.trailOf(e).mask.covers(&result.Mask) && c.flows.Does(e.id, result.Actions)
}

// reconcile keeps a megaflow if it agrees with a translation of its sample, and else supersedes it.
func (c *Cache) reconcile(e *entry, result *xlate.Result, now time.Time) {
	if c.stats.Revalidated++; c.agrees(e, result) {
		c.adopt(e, result)
	} else {
		c.supersede(e, result, now)
	}
}

// supersede replaces or removes a megaflow. A successor is installed before its
// predecessor goes, so that a busy flow never misses.
func (c *Cache) supersede(e *entry, result *xlate.Result, now time.Time) {
	key, old := result.Key, c.trailOf(e)
	cacheable, fits := isCacheable(result), old.mask.covers(&result.Mask)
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
