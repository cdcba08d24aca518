package megaflow

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/journal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// A megaflow's counters outlive the control process, so a busy one needs no
// journal. Its packets are recorded only when it rests, goes, or comes to count
// for something else. The journal also says how many those were, and a successor
// credits the rest by translating the megaflow again.
//
// Two kinds cannot be translated again: one that has been replaced or removed, and
// one of a recirculation that no other megaflow leads to. So for the retired and the
// recirculated, the journal names the accounts that their packets count in. It does so
// too for one that ends in a search, as another translation may be cut elsewhere.

// named reports whether the journal names the accounts of the trail's installed megaflows.
func (t *trail) named() bool { return t.mask.recirculated() || t.searches }

// restAfter is how long a megaflow is idle before its packets are recorded.
const restAfter = 3 * SweepInterval

// SetJournal goes on in a journal that has all counters as they are now, or with nil in none.
func (c *Cache) SetJournal(j *table.Journal, tallies datapath.Tallies) {
	c.journal, c.tallies, c.journalledIDs = j, tallies, map[uint64]uint32{}
	c.residents.SetJournal(j)
	for _, t := range c.trails.byID {
		if t != nil {
			c.nameStates(t.states)
		}
	}
	for e := range c.entries.all() {
		e.recorded = datapath.Counters{}
		if c.setRecorded(e, e.counted); e.retired || c.trailOf(e).named() {
			c.nameAccounts(e)
		}
	}
}

// nameStates journals the IDs that a successor would not give the states by itself.
func (c *Cache) nameStates(states []*xlate.State) {
	for _, s := range states {
		id, named := c.journalledIDs[s.Name()]
		if !named {
			id = uint32(s.Name())
		}
		if id != s.ID() && c.journal != nil {
			c.journalledIDs[s.Name()] = s.ID()
			c.journal.Begin(journal.KindStateID, s.Name(), uint64(s.ID()))
		}
	}
}

// nameAccounts must be called again whenever they change.
func (c *Cache) nameAccounts(e *entry) {
	if c.journal == nil {
		return
	}
	c.journal.Begin(journal.KindAccounts, uint64(e.id), uint64(c.tallies.Serial(e.id)))
	for visit := range c.trailOf(e).visits {
		visit.WriteAccount(c.journal)
	}
	xlate.EndAccounts(c.journal, c.trailOf(e).effects)
}

func (c *Cache) setRecorded(e *entry, counters datapath.Counters) {
	if e.recorded != counters {
		c.writeRecorded(e, counters)
	}
}

func (c *Cache) writeRecorded(e *entry, counters datapath.Counters) {
	if e.recorded = counters; c.journal != nil {
		c.journal.Begin(journal.KindRecorded, uint64(e.id), counters.Packets, counters.Bytes)
	}
}

// recordEnd reports the last packets of a megaflow, and that its ID stands for nothing any more.
func (c *Cache) recordEnd(e *entry) {
	c.record(e)
	c.writeRecorded(e, datapath.Counters{})
}

// record reports to the journal what a megaflow has been credited with since the last time.
func (c *Cache) record(e *entry) {
	if e.counted == e.recorded || c.journal == nil {
		return
	}
	packets, bytes := e.counted.Packets-e.recorded.Packets, e.counted.Bytes-e.recorded.Bytes
	for visit := range c.trailOf(e).visits {
		visit.Record(c.journal, packets, bytes)
	}
	for _, effect := range c.trailOf(e).effects {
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
