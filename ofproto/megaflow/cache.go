// Package megaflow keeps the forwarder's megaflows in step with the pipeline.
//
// After Sync, every installed megaflow does to each packet that it matches
// what a fresh translation would do. To get there without visiting them all, the
// cache remembers each translation's trail: its table lookups, and tags for all
// else that it depended on. Every packet that a megaflow counts is credited once.
//
// A Cache takes no locks: its owner serializes calls to it with all changes to the
// pipeline. No call works for longer than a slice without calling Pause. Within a
// call, translations may be shared among goroutines.
package megaflow

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/residence"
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
	Generations uint64 // recirculation IDs that were renewed, so that no packet saw a part of a transaction
	Shared      uint64 // translations that ran in batches on several cores
	Compared    uint64 // lookups that were tested against a changed rule
}

// Cache is the control process's record of the megaflows.
type Cache struct {
	// Pause is called between the slices of CatchUp, Sync, Credit and Purge. The
	// cache and the pipeline may be used and changed meanwhile.
	Pause func()
	// Inbox takes what the forwarder sends up while the cache itself polls it. It passes misses on to Miss.
	Inbox datapath.Handler

	flows     datapath.Flows
	pipeline  *xlate.Datapath
	residents *residence.Keeper
	journal   *table.Journal   // may be nil
	tallies   datapath.Tallies // set with the journal
	limits    Limits
	stats     Stats

	entries    store
	rare       rareParts
	byMatch    hashTable[datapath.FlowID] // the installed ones
	partitions map[uint64][]*mask
	trails     trails
	index      index

	slice  int // see defaultSlice
	round  round
	prompt worklist // for changes that have no versions, and so apply at once
	next   worklist // for the next round
	crew   crew
	queued []job // misses
	upsets int   // counts what makes earlier translations void
	busy   bool  // a translation's result is in use

	retired  []*entry // removed from the forwarder, but not yet counted to the end
	final    int      // so many of those count no more
	released uint64

	unread                    []datapath.FlowID // active, and not yet credited
	read                      uint64
	readingBegan, nextReading time.Time
	creditedUntil             time.Time

	sweepAt   datapath.FlowID // the entries below it are still to be visited in this sweep
	nextSweep time.Time

	journalledIDs map[uint64]uint32 // see nameStates

	// Scratch.
	key, mask, other flow.Key
	lookups          []*dependency
	jobs             []job
}

// New returns an empty cache for a forwarder that has no megaflows.
func New(flows datapath.Flows, pipeline *xlate.Datapath) *Cache {
	c := &Cache{Pause: func() {}, flows: flows, pipeline: pipeline, slice: defaultSlice, crew: newCrew(pipeline)}
	forwarder, _ := flows.(residence.Forwarder)
	c.residents = residence.New(forwarder, pipeline, host{c})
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
	c.residents.Reset(now)
	c.reset(now, func(*entry) {})
}

func (c *Cache) reset(now time.Time, credited func(*entry)) {
	for e := range c.entries.all() {
		c.credit(e, now)
		credited(e)
		c.forget(e)
	}
	if c.round.phase != idle {
		c.end()
	}
	c.round, c.queued = round{begun: c.round.begun, finished: c.round.begun, wanted: c.round.wanted}, c.queued[:0]
	for phase := range c.round.lists {
		c.round.lists[phase].mark = 1 << phase
	}
	c.prompt, c.next = worklist{mark: 1 << len(c.round.lists)}, worklist{}
	c.retired, c.final, c.released = nil, 0, c.released+uint64(len(c.retired))
	c.sweepAt, c.stats.Masks = 0, 0
	c.byMatch, c.partitions, c.index = hashTable[datapath.FlowID]{}, map[uint64][]*mask{}, newIndex()
}

// apply lets a real packet change the pipeline.
func (c *Cache) apply(result *xlate.Result, now time.Time) {
	c.busy, c.upsets = true, c.upsets+len(result.Changes)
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
