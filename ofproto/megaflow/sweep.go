package megaflow

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/grow"
)

const (
	// SweepInterval is how far counters and the ages of rules may lag behind
	// traffic, unless Credit is called.
	SweepInterval = 500 * time.Millisecond
	// A reading that nobody waits for is followed by a rest of so long for each active megaflow.
	restPerActive = 2 * time.Microsecond
)

// beginReading lists the megaflows that have counted since the last reading. It
// returns how many will ever have been read once those are.
func (c *Cache) beginReading(now time.Time) uint64 {
	for id := range c.flows.Active() {
		c.unread = grow.Append(c.unread, id)
	}
	c.readingBegan, c.nextReading = now, now.Add(min(SweepInterval, restPerActive*time.Duration(len(c.unread))))
	return c.read + uint64(len(c.unread))
}

// readSome credits some of those, and returns how many were ever read.
func (c *Cache) readSome(now time.Time) uint64 {
	n := min(len(c.unread), 4*c.slice)
	for _, id := range c.unread[:n] {
		if e := c.entries.find(id); e != nil {
			c.credit(e, now)
		}
	}
	if c.unread, c.read = c.unread[n:], c.read+uint64(n); len(c.unread) == 0 {
		c.unread, c.creditedUntil = nil, c.readingBegan
	}
	return c.read
}

// Credit brings every counter of the pipeline up to date.
func (c *Cache) Credit(now time.Time) {
	for goal := c.beginReading(now); c.readSome(now) < goal; {
		c.Pause()
	}
	c.residents.Credit(now, c.Pause)
}

// CreditedUntil returns a time up to which rules have been credited with all their
// packets, so that they can time out by it. It is now, unless many megaflows are
// active: it does a bounded amount of work, and leaves the rest to Tick.
func (c *Cache) CreditedUntil(now time.Time) time.Time {
	if len(c.unread) == 0 && !now.Before(c.nextReading) {
		c.beginReading(now)
		c.readSome(now)
	}
	if until := c.residents.CreditedUntil(now); until.Before(c.creditedUntil) {
		return until
	}
	return c.creditedUntil
}

// Tick credits some megaflows, and removes those that are idle. It does a
// bounded amount of work, and reports whether it should be called again at once.
func (c *Cache) Tick(now time.Time) (more bool) {
	if c.sweepAt == 0 && !now.Before(c.nextSweep) {
		c.sweepAt, c.nextSweep = c.entries.end(), now.Add(SweepInterval)
		c.pipeline.ExpireStates()
		c.beginReading(now)
	}
	switch c.readSome(now); {
	case len(c.unread) > 0:
	case c.final > 0:
		c.release(now)
	case c.sweepAt > 0:
		if c.sweep(now); len(c.retired) > 0 {
			c.syncRetired()
			c.release(now)
		}
	}
	return c.residents.Tick(now) || len(c.unread)+c.final > 0 || c.sweepAt > 0
}

func (c *Cache) sweep(now time.Time) {
	maxIdle := c.limits.MaxIdle
	if c.byMatch.items >= c.limits.MaxFlows {
		maxIdle = min(maxIdle, SweepInterval)
	}
	end := c.sweepAt
	c.sweepAt -= min(end, datapath.FlowID(2*c.slice))
	for e := range c.entries.between(c.sweepAt, end) {
		// A round may hold two generations of megaflows for a while.
		surplus := c.byMatch.items > c.limits.MaxFlows && c.round.phase == idle
		if e.retired {
			continue
		}
		if e.idle(now) >= maxIdle {
			c.credit(e, now)
		}
		if e.idle(now) >= min(restAfter, maxIdle) {
			c.record(e)
		}
		if e.idle(now) >= maxIdle || surplus {
			c.stats.Expired++
			c.remove(e)
		}
	}
}

func (e *entry) idle(now time.Time) time.Duration { return time.Duration(now.UnixNano() - e.used) }

// Purge removes every megaflow, and credits all that they counted.
func (c *Cache) Purge(now time.Time) {
	for at := c.entries.end(); at > 0; {
		c.CatchUp(now)
		end := at
		at -= min(end, datapath.FlowID(2*c.slice))
		for e := range c.entries.between(at, end) {
			if !e.retired {
				c.remove(e)
			}
		}
		if at > 0 {
			c.Pause()
		}
	}
	c.Sync(now)
}
