package megaflow

import (
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// A packet that recirculates meets several megaflows, and may wait for the slow
// path between them. If only its last one changes, it goes wholly by the old
// pipeline or wholly by the new. If an earlier one changes, it could go by a
// mixture. So then the workers take no new packets until those that are under way
// have finished by the old pipeline, and all megaflows have been replaced.

// RevalidateAtOnce is Revalidate for a change that no packet may see in part.
// The pipeline must have changed only by that since the cache was last used, and
// flip must switch it between its old and its new state. What else the forwarder
// sends up meanwhile goes to h.
func (c *Cache) RevalidateAtOnce(now time.Time, flip func(), h datapath.Handler) {
	f := finisher{cache: c, now: now, flip: flip, handler: h}
	c.flows.Atomically(func() (pause bool) {
		c.revalidate(now)
		if pause, c.underWay = c.underWay, false; pause {
			c.stats.Pauses++
		}
		return pause
	}, &f)
	f.returnToPresent()
	c.underWay = false
	for _, do := range f.postponed {
		do()
	}
	c.Revalidate(now)
}

// noteUnderWay is told of translations that packets may have begun by, and that no megaflow stands for any more.
func (c *Cache) noteUnderWay(states []*xlate.State) {
	c.underWay = c.underWay || slices.ContainsFunc(states, (*xlate.State).Recirculates)
}

// finisher takes the packets that are under way to their end, by the old
// pipeline. All that could change the pipeline waits until the new one is back.
type finisher struct {
	cache     *Cache
	now       time.Time
	flip      func()
	handler   datapath.Handler
	inPast    bool
	postponed []func()
}

func (f *finisher) Miss(ticket datapath.Ticket, key *flow.Key, length int) {
	if !f.inPast {
		f.flip()
		f.inPast = true
	}
	c := f.cache
	c.stats.Misses++
	c.stats.Uncached++
	result := c.pipeline.Translate(key, f.now).Clone()
	c.flows.AnswerOnce(ticket, result.Actions)
	f.postponed = append(f.postponed, func() { c.Account(result, length, f.now) })
}

func (f *finisher) Upcall(cookie uint64, key *flow.Key, frame []byte) {
	keptKey, keptFrame := *key, slices.Clone(frame)
	f.postponed = append(f.postponed, func() { f.handler.Upcall(cookie, &keptKey, keptFrame) })
}

func (f *finisher) Reset() {
	f.returnToPresent()
	f.handler.Reset()
}

func (f *finisher) returnToPresent() {
	if f.inPast {
		f.flip()
		f.inPast = false
	}
}
