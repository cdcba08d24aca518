package megaflow

import (
	"iter"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/residence"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// During a datapath.Succession the cache speaks to a forwarder that forwards nothing. So
// nothing here pauses: a change of the tables would not reach the packets.

// warm gives the new forwarder a megaflow for each of the old one's.
func (c *Cache) warm(megaflows iter.Seq[datapath.Bequest], now time.Time) {
	c.revalidateAll(now)
	// A recirculation ID means something only once a megaflow that leads to it was translated.
	var done []bool
	for more := true; more; {
		n := -1
		more = false
		for m := range megaflows {
			if n++; n == len(done) {
				done = append(done, m.Lapsed)
			}
			if id := m.Key.RecircID.Get(); done[n] || id != 0 && c.pipeline.State(id) == nil {
				continue
			}
			if result := c.pipeline.Translate(m.Key, now); isCacheable(result) {
				c.admit(result, c.limits.MaxFlows, now)
			}
			done[n], more = true, true
		}
		more = more && slices.Contains(done, false)
	}
	c.flows.Sync()
}

func (c *Cache) revalidateAll(now time.Time) {
	for c.Revalidate(now) {
	}
}

// Succeed is Inherit for the megaflows of a forwarder that is to be replaced. It completes
// the succession, and credits what they have counted beyond the journal.
func (c *Cache) Succeed(s datapath.Succession, recorded Recorded, p *table.Replay, now time.Time) error {
	c.residents.Inherit(recorded.Residents, now)
	c.pipeline.InheritIDs(recorded.stateIDs)
	defer c.pipeline.InheritIDs(nil)
	c.warm(s.Megaflows(), now)
	legacy, err := s.Complete()
	if err != nil {
		return err
	}
	recorded.CreditAccounts(p, legacy.CountersOf, now)
	recorded.Residents.Credit(legacy, now)
	for m := range s.Megaflows() {
		if f, total := recorded.flows[m.ID], legacy.Megaflows[m.MegaflowName]; !f.named && m.Key.RecircID.Get() == 0 && total.Packets > f.counters.Packets {
			rest := total.Minus(f.counters)
			c.pipeline.TranslateUncut(m.Key, now).Credit(rest.Packets, rest.Bytes, now)
		}
	}
	return nil
}

// Estate is what a cache that goes on must remember of the forwarder that it has left.
type Estate struct {
	debts     []debt
	residents residence.Estate
}

// debt is a megaflow, and what it has been credited with.
type debt struct {
	id       datapath.FlowID
	counted  datapath.Counters
	accounts *accounts
}

// accounts are those of a trail.
type accounts struct {
	visits  []xlate.Visit
	effects []xlate.Effect
}

// leaving is a handler for the Poll that finds another forwarder.
type leaving struct {
	datapath.Handler
	reset func()
}

func (l leaving) Reset() { l.reset() }

// Leave turns to the new forwarder of a succession that has just begun, and gives that the resident tables.
func (c *Cache) Leave(now time.Time) *Estate {
	var estate Estate
	byTrail := map[*trail]*accounts{}
	c.flows.Poll(leaving{c.Inbox, func() {
		estate.residents = c.residents.Leave(now)
		c.reset(now, func(e *entry) {
			t := c.trailOf(e)
			if byTrail[t] == nil {
				byTrail[t] = &accounts{effects: slices.Clone(t.effects)}
				for visit := range t.visits {
					byTrail[t].visits = append(byTrail[t].visits, *visit)
				}
			}
			estate.debts = append(estate.debts, debt{e.id, e.counted, byTrail[t]})
		})
	}}, 1)
	c.revalidateAll(now)
	c.residents.Rebuild(estate.residents)
	return &estate
}

// Follow completes the succession that Leave began, and credits what the old forwarder has counted since.
// If that one goes on, the cache takes up its megaflows again.
func (c *Cache) Follow(s datapath.Succession, estate *Estate, forwarder datapath.Restartable, now time.Time) error {
	c.warm(s.Megaflows(), now)
	legacy, err := s.Complete()
	if err != nil {
		c.flows.Poll(c.Inbox, 1)
		recorded := NewRecorded()
		for _, d := range estate.debts {
			recorded.flows[d.id] = recordedFlow{counters: d.counted}
		}
		c.Inherit(forwarder.Inherit(), recorded, now)
		return err
	}
	c.residents.CreditEstate(estate.residents, legacy, now)
	totals := map[datapath.FlowID]datapath.Counters{}
	for m := range s.Megaflows() {
		totals[m.ID] = legacy.Megaflows[m.MegaflowName]
	}
	for _, d := range estate.debts {
		if total := totals[d.id]; total.Packets > d.counted.Packets {
			c.creditAccounts(d.accounts, total.Minus(d.counted), now)
		}
	}
	return nil
}

func (c *Cache) creditAccounts(a *accounts, rest datapath.Counters, now time.Time) {
	for i := range a.visits {
		if a.visits[i].Credit(rest.Packets, rest.Bytes, now); c.journal != nil {
			a.visits[i].Record(c.journal, rest.Packets, rest.Bytes)
		}
	}
	for _, effect := range a.effects {
		if effect.Credit(rest.Packets, rest.Bytes, now); c.journal != nil {
			xlate.RecordEffect(c.journal, effect, rest.Packets, rest.Bytes)
		}
	}
}
