package megaflow

import (
	"iter"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// A megaflow's counters outlive the control process, so a busy one needs no
// journal. Its packets are recorded only when it rests, goes, or comes to count
// for something else. The journal also says how many those were, and a successor
// credits the rest by translating the megaflow again.

// RecordRecorded is the kind of record that Recorded.Read reads.
const RecordRecorded = table.FirstFreeRecord

// restAfter is how long a megaflow is idle before its packets are recorded.
const restAfter = 3 * SweepInterval

// Recorded holds, for megaflows, the part of their counters that a journal has.
type Recorded map[datapath.FlowID]datapath.Counters

// Read reads the rest of a record.
func (r Recorded) Read(p *table.Replay) {
	id, counters := datapath.FlowID(p.Uint()), datapath.Counters{Packets: p.Uint(), Bytes: p.Uint()}
	if r[id] = counters; counters == (datapath.Counters{}) {
		delete(r, id)
	}
}

// SetJournal goes on in a journal that has all counters as they are now, or with nil in none.
func (c *Cache) SetJournal(j *table.Journal) {
	c.journal = j
	for _, e := range slices.Concat(c.entries, c.retired) {
		e.recorded = datapath.Counters{}
		c.setRecorded(e, e.counted)
	}
}

func (c *Cache) setRecorded(e *entry, counters datapath.Counters) {
	if e.recorded != counters && c.journal != nil {
		c.journal.Uint(RecordRecorded, uint64(e.id), counters.Packets, counters.Bytes)
		c.journal.Spill()
	}
	e.recorded = counters
}

// record reports to the journal what a megaflow has been credited with since the last time.
func (c *Cache) record(e *entry) {
	if e.counted == e.recorded || c.journal == nil {
		return
	}
	packets, bytes := e.counted.Packets-e.recorded.Packets, e.counted.Bytes-e.recorded.Bytes
	for _, edge := range e.edges {
		if edge.to.visit.Table != nil {
			edge.to.visit.Record(c.journal, packets, bytes)
		}
	}
	for _, effect := range e.effects {
		xlate.RecordEffect(c.journal, effect, packets, bytes)
	}
	c.setRecorded(e, e.counted)
}

// recordOnce reports a packet that no megaflow counted.
func (c *Cache) recordOnce(result *xlate.Result, length int) {
	if c.journal == nil {
		return
	}
	for i := range result.Lookups {
		result.Lookups[i].Record(c.journal, 1, uint64(length))
	}
	for _, effect := range result.Effects {
		xlate.RecordEffect(c.journal, effect, 1, uint64(length))
	}
}

// Inherit takes over the megaflows of an earlier control process, once the pipeline
// is as that left it. It credits what they counted meanwhile, and puts right those
// that no longer agree with the pipeline.
func (c *Cache) Inherit(megaflows iter.Seq[datapath.Megaflow], recorded Recorded, now time.Time) {
	for m := range megaflows {
		e := c.enter(m.ID, c.exactMask(m.Key, m.Mask), m.Key, now)
		e.counted, e.recorded = recorded[m.ID], recorded[m.ID]
	}
	// A recirculation ID means something only once a megaflow that leads to it was translated.
	waiting := slices.Clone(c.entries)
	for before := -1; len(waiting) != before; {
		before = len(waiting)
		waiting = slices.DeleteFunc(waiting, func(e *entry) bool {
			e.sample.expand(&c.key)
			if id := c.key.RecircID.Get(); id != 0 && !c.pipeline.Knows(id) {
				return false
			}
			result := c.pipeline.Translate(&c.key, now)
			c.adopt(e, result)
			c.credit(e, now)
			c.reconcile(e, result, now)
			return true
		})
	}
	for _, e := range waiting {
		c.remove(e)
	}
}

// exactMask returns the mask of a key's partition that has just these bits.
func (c *Cache) exactMask(key, bits *flow.Key) *mask {
	origin := key.Words()[flow.WordInPort]
	if p := c.partitions[origin]; p != nil {
		if at := slices.IndexFunc(p.masks, func(m *mask) bool { return m.key == *bits }); at >= 0 {
			return p.masks[at]
		}
	}
	return newMask(origin, bits)
}
