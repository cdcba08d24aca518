package megaflow

import (
	"math/bits"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/classifier"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// entry is one megaflow.
type entry struct {
	id       datapath.FlowID
	at       int32 // in Cache.entries; negative once retired
	counted  datapath.Counters
	recorded datapath.Counters // the part of counted that the journal has
	used     int64             // in Unix nanoseconds: when counted last grew, or else the installation
	stale    bool
	named    bool // the journal has its accounts

	mask   *mask
	sample sample
	link   link[entry]

	edges   []edge
	effects []xlate.Effect
	states  []*xlate.State

	// Room that saves a simple megaflow two allocations.
	sampleRoom [8]uint64
	edgeRoom   [3]edge
}

// sample is the whole key of the packet that caused a megaflow, so that if the
// megaflow must be split, its successor is ready for that packet's flow. It holds
// a bitmap of the nonzero words, and then those words.
type sample []uint64

const sampleBitmap = (flow.DatapathWords + 63) / 64

// sampleOf uses room if that is enough.
func sampleOf(key *flow.Key, room []uint64) sample {
	s := room[:sampleBitmap]
	for w, value := range usedWords(key) {
		if value != 0 {
			s[w/64] |= 1 << (w % 64)
			s = append(s, value)
		}
	}
	return s
}

func (s sample) expand(key *flow.Key) {
	*key = flow.Key{}
	values := s[sampleBitmap:]
	for i, present := range s[:sampleBitmap] {
		for ; present != 0; present &= present - 1 {
			key.Words()[i*64+bits.TrailingZeros64(present)], values = values[0], values[1:]
		}
	}
}

func (m *mask) hash(key *flow.Key) uint64 {
	h := m.seed
	for _, b := range m.words {
		h = classifier.Mix(h, key.Words()[b.Word]&b.Mask)
	}
	return h
}

// find returns the megaflow of this mask that matches a key, or nil.
func (c *Cache) find(m *mask, key *flow.Key) *entry {
	return c.byMatch.find(m.hash(key), func(e *entry) bool {
		var other flow.Key
		e.sample.expand(&other)
		differs := func(b classifier.Bits) bool { return (other.Words()[b.Word]^key.Words()[b.Word])&b.Mask != 0 }
		return e.mask == m && !slices.ContainsFunc(m.words, differs)
	})
}

// install adds a megaflow, or returns nil if the forwarder refuses it.
func (c *Cache) install(m *mask, key *flow.Key, result *xlate.Result, now time.Time) *entry {
	id, err := c.flows.Install(key, &m.key, result.Actions)
	if err != nil {
		return nil
	}
	e := c.enter(id, m, key, now)
	c.adopt(e, result)
	return e
}

// enter notes a megaflow that the forwarder has.
func (c *Cache) enter(id datapath.FlowID, m *mask, key *flow.Key, now time.Time) *entry {
	e := &entry{id: id, at: int32(len(c.entries)), used: now.UnixNano(), mask: m}
	e.sample, e.edges = sampleOf(key, e.sampleRoom[:]), e.edgeRoom[:0]
	c.byMatch.add(&e.link, e, m.hash(key))
	c.entries = push(c.entries, e)
	c.holdMask(m)
	return e
}

// adopt makes an entry depend on, and credit, what a translation did.
func (c *Cache) adopt(e *entry, result *xlate.Result) {
	c.pipeline.Hold(result.States)
	c.pipeline.Release(e.states)
	e.states = append(e.states[:0], result.States...)
	clear(e.effects)
	e.effects = append(e.effects[:0], result.Effects...)
	c.index.link(e, result)
	if result.Key.RecircID.Get() != 0 {
		c.nameAccounts(e)
	}
}

// remove takes a megaflow out of the forwarder.
func (c *Cache) remove(e *entry) {
	c.flows.Remove(e.id)
	c.retire(e)
}

// retire forgets a megaflow that no longer matches, but for its last counts.
func (c *Cache) retire(e *entry) {
	if !e.named {
		c.nameAccounts(e)
	}
	c.byMatch.remove(&e.link)
	last := len(c.entries) - 1
	c.entries[e.at], c.entries[last].at = c.entries[last], e.at
	c.entries[last], c.entries, e.at = nil, c.entries[:last], -1
	c.releaseMask(e.mask)
	c.index.unlink(e.edges)
	c.retired = append(c.retired, e)
}

// credit passes on what a megaflow has counted since the last time.
func (c *Cache) credit(e *entry, now time.Time) {
	total := c.flows.Counters(e.id)
	if total == e.counted {
		return
	}
	packets, bytes := total.Packets-e.counted.Packets, total.Bytes-e.counted.Bytes
	e.counted, e.used = total, now.UnixNano()
	for _, edge := range e.edges {
		if edge.to.visit.Table != nil {
			edge.to.visit.Credit(packets, bytes, now)
		}
	}
	for _, effect := range e.effects {
		effect.Credit(packets, bytes, now)
	}
}
