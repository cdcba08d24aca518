package megaflow

import "time"

const (
	// SweepInterval is how far counters and the ages of rules may lag behind
	// traffic, unless Credit is called.
	SweepInterval = 500 * time.Millisecond
	// sweepSlice bounds the megaflows that one Tick visits.
	sweepSlice = 2048
)

// Credit brings every counter of the pipeline up to date.
func (c *Cache) Credit(now time.Time) {
	for _, e := range c.entries {
		c.credit(e, now)
	}
	for _, e := range c.retired {
		c.credit(e, now)
	}
}

// Tick credits some megaflows, and removes those that are idle. It does a
// bounded amount of work, and reports whether it should be called again at once.
func (c *Cache) Tick(now time.Time) (more bool) {
	if c.sweepAt == 0 {
		if now.Before(c.nextSweep) {
			return false
		}
		c.sweepAt, c.nextSweep = len(c.entries), now.Add(SweepInterval)
		c.pipeline.ExpireStates()
	}
	maxIdle := c.limits.MaxIdle
	if len(c.entries) >= c.limits.MaxFlows {
		maxIdle = min(maxIdle, SweepInterval)
	}
	// Downwards, as a removal fills its gap from the top.
	c.sweepAt = min(c.sweepAt, len(c.entries))
	for end := max(0, c.sweepAt-sweepSlice); c.sweepAt > end; {
		c.sweepAt--
		e := c.entries[c.sweepAt]
		c.credit(e, now)
		idle := time.Duration(now.UnixNano() - e.used)
		if idle >= min(restAfter, maxIdle) {
			c.record(e)
		}
		if idle >= maxIdle || len(c.entries) > c.limits.MaxFlows {
			c.stats.Expired++
			c.remove(e)
		}
	}
	if len(c.retired) > 0 {
		c.Sync(now)
	}
	return c.sweepAt > 0
}

// Purge removes every megaflow, and credits all that they counted.
func (c *Cache) Purge(now time.Time) {
	for len(c.entries) > 0 {
		c.remove(c.entries[len(c.entries)-1])
	}
	c.Sync(now)
}
