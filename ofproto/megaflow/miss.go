package megaflow

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// miss is a parked packet.
type miss struct {
	ticket datapath.Ticket
	length int
	key    flow.Key
}

// Miss answers for a parked packet, and installs a megaflow for those like it. It
// may gather misses to translate them side by side, until the next Flush or Revalidate.
func (c *Cache) Miss(ticket datapath.Ticket, key *flow.Key, length int, now time.Time) {
	c.residents.Heed(now)
	if c.crew.batch() == 1 && len(c.queued) == 0 {
		c.heed(now)
		result := c.pipeline.Translate(key, now)
		c.crew.note(result)
		c.answer(ticket, length, result, now)
		return
	}
	j := addJob(&c.queued)
	if j.ticket, j.length, j.key = ticket, length, *key; len(c.queued) == maxJobs {
		c.serveQueued(now)
	}
}

// heed has the megaflows follow what an earlier packet taught the pipeline, if that is quickly done.
func (c *Cache) heed(now time.Time) {
	if c.round.phase == idle && c.begin() && !c.round.guarded() {
		c.advance(c.slice, now)
	}
}

func (c *Cache) serveQueued(now time.Time) {
	if len(c.queued) == 0 {
		return
	}
	c.heed(now)
	c.runJobs(c.queued, now, func(j *job) {
		c.answer(j.ticket, j.length, &j.result, now)
		if len(j.result.Changes) > 0 {
			c.crew.lookups = 0 // packets that teach are better taken one by one
			c.heed(now)
		}
	})
	c.queued = c.queued[:0]
}

func (c *Cache) servePostponed(now time.Time) {
	postponed := c.round.postponed
	c.round.postponed = nil
	for i := range postponed {
		m := &postponed[i]
		c.answer(m.ticket, m.length, c.pipeline.Translate(&m.key, now), now)
	}
}

func (c *Cache) answer(ticket datapath.Ticket, length int, result *xlate.Result, now time.Time) {
	if r := &c.round; r.guarded() {
		switch before := c.pipeline.State(result.Key.RecircID.Get()); {
		case before.Past():
			r.finishedAny = true
		case c.pipeline.Exposed(before) && r.phase == draining && !r.metAll:
			r.finishedAny, result = true, c.pipeline.TranslatePast(result.Key, now)
		case c.pipeline.Exposed(before) || c.anyExposed(result.States):
			r.postponed = append(r.postponed, miss{ticket, length, *result.Key})
			return
		}
	}
	var id datapath.FlowID
	if !result.Uncacheable && !c.residents.Awaits(result) {
		before := c.byMatch.items
		if id = c.admit(result, c.limits.MaxFlows, now); id == 0 || c.byMatch.items > before {
			c.residents.Missed(result.Key, now)
		}
	}
	if id == 0 {
		c.AnswerOnce(ticket, length, result, now)
		return
	}
	c.stats.Misses++
	c.flows.Answer(ticket, id)
	c.apply(result, now)
}

// AnswerOnce answers for a parked packet by its translation, and installs nothing.
func (c *Cache) AnswerOnce(ticket datapath.Ticket, length int, result *xlate.Result, now time.Time) {
	c.stats.Misses++
	c.stats.Uncached++
	if c.flows.AnswerOnce(ticket, result.Actions) {
		c.Account(result, length, now)
	}
}

// admit returns the megaflow for a translation, installing it unless an earlier
// miss did. It returns zero if there is no room below a limit.
func (c *Cache) admit(result *xlate.Result, limit int, now time.Time) datapath.FlowID {
	key := result.Key
	m := c.chooseMask(result).match(key)
	c.byMatch.prefetch(m.hash) // it arrives while the trail is found
	t := c.holdTrail(m.mask, result)
	if id := c.find(m); id != 0 || c.byMatch.items >= limit {
		c.releaseTrail(t)
		return id
	}
	if twins := c.costlyTwins(t, key, &result.Mask); twins != nil {
		defer c.releaseTrail(t)
		return c.unmerge(twins, key, result, now)
	}
	return c.install(m, t, result.Actions, 0, now)
}
