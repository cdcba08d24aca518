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
	for e := range c.entries.all() {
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
		c.sweepAt, c.nextSweep = c.entries.end(), now.Add(SweepInterval)
		c.pipeline.ExpireStates()
	}
	maxIdle := c.limits.MaxIdle
	if c.byMatch.items >= c.limits.MaxFlows {
		maxIdle = min(maxIdle, SweepInterval)
	}
	end := c.sweepAt
	c.sweepAt -= min(end, sweepSlice)
	for e := range c.entries.between(c.sweepAt, end) {
		if e.retired {
			continue
		}
		c.credit(e, now)
		idle := time.Duration(now.UnixNano() - e.used)
		if idle >= min(restAfter, maxIdle) {
			c.record(e)
		}
		if idle >= maxIdle || c.byMatch.items > c.limits.MaxFlows {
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
	for e := range c.entries.installed() {
		c.remove(e)
	}
	c.Sync(now)
}
