package megaflow

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// This file prepares the forwarder for a time without control.

// lease tells the forwarder when the first of a megaflow's rules will have had its time.
// A rule's time may be put off without a new translation, so each credit tells again.
func (c *Cache) lease(e *entry) {
	var until time.Time
	for visit := range c.trailOf(e).visits {
		if end, ends := visit.Rule.HardEnd(); ends && (until.IsZero() || end.Before(until)) {
			until = end
		}
	}
	c.flows.Lease(e.id, until)
}

// Keep sees to it that a packet which is yet to come has a megaflow, which is not idle before a time.
// It does nothing for a packet that would teach the pipeline something, or recirculate.
func (c *Cache) Keep(key *flow.Key, until, now time.Time) {
	result := c.pipeline.Translate(key, now)
	if !isCacheable(result) || len(result.States) > 0 {
		return
	}
	if id := c.admit(result, MostFlows, now); id != 0 {
		e := c.entries.at(id)
		e.used = max(e.used, until.UnixNano())
	}
}
