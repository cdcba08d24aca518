// Package megaflow keeps the forwarder's megaflows in step with the pipeline.
//
// After Revalidate, every installed megaflow does to each packet that it matches
// what a fresh translation would do. To get there without visiting them all, the
// cache remembers each translation's trail: its table lookups, and tags for all
// else that it depended on. Every packet that a megaflow counts is credited once.
//
// A Cache takes no locks and starts no goroutines: its owner serializes calls to
// it with all changes to the pipeline.
package megaflow

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// Defaults of Limits.
const (
	DefaultMaxFlows = 500_000
	DefaultMaxIdle  = 10 * time.Second
)

// MostFlows bounds Limits.MaxFlows. It leaves IDs for megaflows that are being replaced.
const MostFlows = datapath.MaxFlows / 4

// Limits bound the cache. Zero values mean the defaults.
type Limits struct {
	MaxFlows int           // past it, packets are handled one by one
	MaxIdle  time.Duration // a megaflow that sees no packet for this long is removed
}

// Stats count what the cache has done.
type Stats struct {
	Flows, Masks int // at present

	Misses      uint64
	Uncached    uint64 // misses that left no megaflow
	Revalidated uint64 // translations of installed megaflows
	Replaced    uint64 // of those, the ones that changed or removed the megaflow
	Expired     uint64
	Pauses      uint64 // of the workers, by RevalidateAtOnce
}

// Cache is the control process's record of the megaflows.
type Cache struct {
	flows    datapath.Flows
	pipeline *xlate.Datapath
	journal  *table.Journal   // may be nil
	tallies  datapath.Tallies // set with the journal
	limits   Limits
	stats    Stats

	entries    store
	rare       rareParts
	byMatch    hashTable[datapath.FlowID] // the installed ones
	partitions map[uint64][]*mask
	trails     trails
	index      index

	marked   []*dependency // scratch of markStaleTrails
	stale    []*trail      // whose megaflows are to be translated again
	retired  []*entry      // removed from the forwarder, but not yet counted to the end
	underWay bool          // see noteUnderWay
	busy     bool          // a translation's result is in use

	sweepAt   datapath.FlowID // the entries below it are still to be visited in this round
	nextSweep time.Time

	// Scratch.
	key, mask flow.Key
	lookups   []*dependency
}

// New returns an empty cache for a forwarder that has no megaflows.
func New(flows datapath.Flows, pipeline *xlate.Datapath) *Cache {
	c := &Cache{flows: flows, pipeline: pipeline}
	c.SetLimits(Limits{})
	c.Reset(time.Time{})
	return c
}

// SetLimits changes the limits. Megaflows beyond them go at the next sweep.
func (c *Cache) SetLimits(limits Limits) {
	if limits.MaxFlows <= 0 {
		limits.MaxFlows = DefaultMaxFlows
	}
	if limits.MaxIdle <= 0 {
		limits.MaxIdle = DefaultMaxIdle
	}
	limits.MaxFlows = min(limits.MaxFlows, MostFlows)
	c.limits = limits
}

// Limits returns the limits in force.
func (c *Cache) Limits() Limits { return c.limits }

// Stats returns the cache's counters.
func (c *Cache) Stats() Stats {
	stats := c.stats
	stats.Flows = c.byMatch.items
	return stats
}

// Reset forgets every megaflow, but for what it counted, because the forwarder was replaced.
func (c *Cache) Reset(now time.Time) {
	c.Credit(now)
	for e := range c.entries.all() {
		c.forget(e)
	}
	c.retired, c.sweepAt, c.stats.Masks = nil, 0, 0
	c.byMatch, c.partitions, c.index = hashTable[datapath.FlowID]{}, map[uint64][]*mask{}, newIndex()
}

// Miss answers for a parked packet, and installs a megaflow for those like it.
// The caller flushes, with Revalidate, after a batch of misses.
func (c *Cache) Miss(ticket datapath.Ticket, key *flow.Key, length int, now time.Time) {
	// An earlier packet may have taught the pipeline something.
	c.revalidate(now)
	c.stats.Misses++
	result := c.pipeline.Translate(key, now)
	var id datapath.FlowID
	if !result.Uncacheable {
		id = c.admit(key, result, now)
	}
	if id == 0 {
		c.stats.Uncached++
		c.flows.AnswerOnce(ticket, result.Actions)
		c.Account(result, length, now)
		return
	}
	c.flows.Answer(ticket, id)
	c.apply(result, now)
}

// admit returns the megaflow for a translation, installing it unless an earlier
// miss did. It returns zero if there is no room.
func (c *Cache) admit(key *flow.Key, result *xlate.Result, now time.Time) datapath.FlowID {
	m := c.chooseMask(key, &result.Mask).match(key)
	c.byMatch.prefetch(m.hash) // it arrives while the trail is found
	t := c.holdTrail(m.mask, result)
	if id := c.find(m); id != 0 || c.byMatch.items >= c.limits.MaxFlows {
		c.releaseTrail(t)
		return id
	}
	if twins := c.costlyTwins(t, key, &result.Mask); twins != nil {
		defer c.releaseTrail(t)
		return c.unmerge(twins, key, result, now)
	}
	return c.install(m, t, result.Actions, 0, now)
}

// apply lets a real packet change the pipeline.
func (c *Cache) apply(result *xlate.Result, now time.Time) {
	c.busy = true
	for _, change := range result.Changes {
		change.Apply(now)
	}
	c.busy = false
}

// Execute runs a packet of the control process through the forwarder. The
// result must be that of the packet's own translation.
func (c *Cache) Execute(result *xlate.Result, frame []byte, now time.Time) error {
	if err := c.flows.Execute(result.Key, frame, result.Actions); err != nil {
		return err
	}
	c.Account(result, len(frame), now)
	return nil
}

// Account counts a packet that no megaflow did, and lets it change the pipeline.
func (c *Cache) Account(result *xlate.Result, length int, now time.Time) {
	c.noteUnderWay(result.States)
	result.Credit(1, uint64(length), now)
	c.recordOnce(result, length)
	c.apply(result, now)
}
