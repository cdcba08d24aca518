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
	id      datapath.FlowID
	at      int32 // in Cache.entries; negative once retired
	counted datapath.Counters
	used    int64 // in Unix nanoseconds: when counted last grew, or else the installation
	stale   bool

	mask   *mask
	sample sample
	hash   uint64
	next   *entry

	edges   []edge
	effects []xlate.Effect
	states  []*xlate.State
}

// sample is the whole key of the packet that caused a megaflow, so that if the
// megaflow must be split, its successor is ready for that packet's flow. It holds
// a bitmap of the nonzero words, and then those words.
type sample []uint64

const sampleBitmap = (flow.DatapathWords + 63) / 64

func sampleOf(key *flow.Key) sample {
	var buffer [sampleBitmap + flow.DatapathWords]uint64
	n := sampleBitmap
	for w, value := range key.Words()[:flow.DatapathWords] {
		if value != 0 {
			buffer[w/64] |= 1 << (w % 64)
			buffer[n] = value
			n++
		}
	}
	return slices.Clone(buffer[:n])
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
	for e := c.byMatch[m.hash(key)]; e != nil; e = e.next {
		if e.mask != m {
			continue
		}
		var other flow.Key
		e.sample.expand(&other)
		if !slices.ContainsFunc(m.words, func(b classifier.Bits) bool { return (other.Words()[b.Word]^key.Words()[b.Word])&b.Mask != 0 }) {
			return e
		}
	}
	return nil
}

// install adds a megaflow, or returns nil if the forwarder refuses it.
func (c *Cache) install(m *mask, key *flow.Key, result *xlate.Result, now time.Time) *entry {
	id, err := c.flows.Install(key, &m.key, result.Actions)
	if err != nil {
		return nil
	}
	e := &entry{id: id, at: int32(len(c.entries)), used: now.UnixNano(), mask: m, sample: sampleOf(key), hash: m.hash(key)}
	e.next, c.byMatch[e.hash] = c.byMatch[e.hash], e
	c.entries = append(c.entries, e)
	c.holdMask(m)
	c.adopt(e, result)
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
}

// remove takes a megaflow out of the forwarder.
func (c *Cache) remove(e *entry) {
	c.flows.Remove(e.id)
	c.retire(e)
}

// retire forgets a megaflow that no longer matches, but for its last counts.
func (c *Cache) retire(e *entry) {
	switch head := c.byMatch[e.hash]; {
	case head != e:
		for head.next != e {
			head = head.next
		}
		head.next = e.next
	case e.next != nil:
		c.byMatch[e.hash] = e.next
	default:
		delete(c.byMatch, e.hash)
	}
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
