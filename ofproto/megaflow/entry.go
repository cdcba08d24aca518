package megaflow

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/grow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/classifier"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// entry is one megaflow. It fills a cache line, and holds no pointers.
type entry struct {
	counted  datapath.Counters
	recorded datapath.Counters // the part of counted that the journal has
	used     int64             // in Unix nanoseconds: when counted last grew, or else the installation

	id             datapath.FlowID
	trail          trailID
	previous, next datapath.FlowID // on the trail
	hash           uint32          // in Cache.byMatch
	retired        bool
}

// match is a key under a mask.
type match struct {
	mask *mask
	key  *flow.Key
	hash uint32
}

func (m *mask) match(key *flow.Key) match {
	h := m.seed
	for _, b := range m.words {
		h = classifier.Mix(h, key.Words()[b.Word]&b.Mask)
	}
	return match{m, key, uint32(h)}
}

// find returns the ID of the megaflow that has this match, or zero.
func (c *Cache) find(m match) datapath.FlowID {
	return c.byMatch.find(m.hash, func(id datapath.FlowID) bool {
		e := c.entries.at(id)
		return c.trailOf(e).mask == m.mask && c.sampleMatches(e, m.key, m.mask.words, &m.mask.key)
	})
}

// install adds a megaflow, which takes over a hold on its trail. It returns zero
// if the forwarder refuses it.
func (c *Cache) install(m match, t *trail, actions []datapath.Action, replaced datapath.FlowID, now time.Time) datapath.FlowID {
	id, err := c.flows.Install(m.key, m.mask.words, actions, replaced)
	if err != nil {
		c.releaseTrail(t)
		return 0
	}
	if e := c.enter(id, m, t, now); t.named() {
		c.nameAccounts(e)
	}
	return id
}

// enter notes a megaflow that the forwarder has.
func (c *Cache) enter(id datapath.FlowID, m match, t *trail, now time.Time) *entry {
	e := c.entries.take(id)
	e.trail, e.used, e.id, e.hash = t.id, now.UnixNano(), id, m.hash
	c.rare.keep(id, m.key)
	c.byMatch.add(e.hash, id)
	c.holdMask(m.mask)
	c.join(e)
	c.lease(e)
	return e
}

// adopt makes an entry depend on, and credit, what a new translation did.
func (c *Cache) adopt(e *entry, result *xlate.Result) {
	old := c.trailOf(e)
	// The new one is held first, so that what is on both is never dropped.
	if t := c.holdTrail(old.mask, result); t != old {
		c.leave(e)
		e.trail = t.id
		if c.join(e); t.named() {
			c.nameAccounts(e)
		}
	}
	c.releaseTrail(old)
	c.lease(e)
}

// remove takes a megaflow out of the forwarder, and retires it: only its last counts are awaited.
func (c *Cache) remove(e *entry) {
	c.flows.Remove(e.id)
	m := c.trailOf(e).mask
	if c.noteUnderWay(c.trailOf(e).states); !c.trailOf(e).named() {
		c.nameAccounts(e)
	}
	c.byMatch.remove(e.hash, e.id)
	c.leave(e)
	c.releaseMask(m)
	e.retired, c.retired = true, grow.Append(c.retired, e)
}

// forget lets go of a megaflow whose last packets have been credited.
func (c *Cache) forget(e *entry) {
	c.recordEnd(e)
	c.releaseTrail(c.trailOf(e))
	c.rare.drop(e.id)
	c.entries.free(e)
}

// credit passes on what a megaflow has counted since the last time.
func (c *Cache) credit(e *entry, now time.Time) {
	if total := c.flows.Counters(e.id); total != e.counted {
		c.trailOf(e).credit(total.Minus(e.counted), now)
		e.counted, e.used = total, max(e.used, now.UnixNano())
		c.lease(e)
	}
}
