package megaflow

import (
	"iter"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/journal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/residence"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// Recorded is what a journal has of megaflows.
type Recorded struct {
	flows    map[datapath.FlowID]recordedFlow
	stateIDs map[uint64]uint32
	// Residents reads the records of its own kinds.
	Residents *residence.Recorded
}

// NewRecorded returns what an empty journal has.
func NewRecorded() Recorded {
	return Recorded{map[datapath.FlowID]recordedFlow{}, map[uint64]uint32{}, new(residence.Recorded)}
}

type recordedFlow struct {
	counters datapath.Counters // the part that the journal has credited
	serial   uint32            // given with the accounts
	accounts []xlate.Account
	named    bool // they were given, though there may be none
}

// Read reads a record of journal.KindRecorded, journal.KindAccounts or journal.KindStateID.
func (r Recorded) Read(p *table.Replay, kind journal.Kind) {
	if kind == journal.KindStateID {
		name := p.Uint()
		r.stateIDs[name] = uint32(p.Uint())
		return
	}
	id := datapath.FlowID(p.Uint())
	f := r.flows[id]
	if kind == journal.KindAccounts {
		f.serial, f.accounts, f.named = uint32(p.Uint()), xlate.ReadAccounts(p), true
	} else if f.counters = (datapath.Counters{Packets: p.Uint(), Bytes: p.Uint()}); f.counters.Packets == 0 {
		delete(r.flows, id)
		return
	}
	r.flows[id] = f
}

// InheritIDs is for translations ahead of Cache.Inherit, whose recirculations must meet the inherited megaflows.
func (r Recorded) InheritIDs(pipeline *xlate.Datapath) { pipeline.InheritIDs(r.stateIDs) }

// CreditAccounts credits the rest of the packets of the megaflows whose accounts
// are named, and reports whether there were any.
func (r Recorded) CreditAccounts(p *table.Replay, countersOf func(datapath.FlowID, uint32) datapath.Counters, now time.Time) (credited bool) {
	for id, f := range r.flows {
		if f.accounts == nil {
			continue
		}
		// A forwarder that never had the megaflow has counted nothing.
		if total := countersOf(id, f.serial); total.Packets > f.counters.Packets {
			rest := total.Minus(f.counters)
			for _, account := range f.accounts {
				account.Credit(p, rest.Packets, rest.Bytes, now)
			}
			f.counters, credited = total, true
			r.flows[id] = f
		}
	}
	return credited
}

// Inherit takes over the megaflows of an earlier control process, once the pipeline
// is as that left it. It credits what they counted meanwhile, and puts right those
// that no longer agree with the pipeline.
//
// Such a one does what earlier rules said until it is gone, so its packets still
// belong in the accounts that the journal names. It stays in recorded, for
// CreditAccounts after a Sync.
func (c *Cache) Inherit(megaflows iter.Seq[datapath.Megaflow], recorded Recorded, now time.Time) {
	c.residents.Inherit(recorded.Residents, now)
	c.pipeline.InheritIDs(recorded.stateIDs)
	defer c.pipeline.InheritIDs(nil)
	var untranslated xlate.Result
	for m := range megaflows {
		mask := c.exactMask(m.Key, m.Mask)
		e := c.enter(m.ID, mask.match(m.Key), c.holdTrail(mask, &untranslated), now)
		// If it has counted less, the journal speaks of the last forwarder: control died as it completed an upgrade.
		if journalled := recorded.flows[m.ID].counters; c.flows.Counters(m.ID).Packets >= journalled.Packets {
			e.counted, e.recorded = journalled, journalled
		}
	}
	// A recirculation ID means something only once a megaflow that leads to it was translated.
	waiting := slices.Collect(c.entries.all())
	for before := -1; len(waiting) != before; {
		before = len(waiting)
		waiting = slices.DeleteFunc(waiting, func(e *entry) bool {
			if id := c.sampleOf(e, &c.key).RecircID.Get(); id != 0 && c.pipeline.State(id) == nil {
				return false
			}
			result := c.pipeline.Translate(&c.key, now)
			if result.Searches && !recorded.flows[e.id].named { // the megaflow does not
				result = c.pipeline.TranslateUncut(&c.key, now)
			}
			agrees := c.agrees(e, result)
			if agrees || !recorded.flows[e.id].named {
				delete(recorded.flows, e.id)
				c.adopt(e, result)
				c.credit(e, now)
			}
			if c.stats.Revalidated++; !agrees {
				c.supersede(e, result, now)
			}
			return true
		})
	}
	for _, e := range waiting {
		c.remove(e)
	}
}
