package megaflow

import (
	"cmp"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Tally remembers the megaflows' packet counts, by FlowID. The zero value has seen none.
type Tally []uint64

// Busiest returns the n megaflows that took the most packets since the tally
// was last given, as far as they are credited, busiest first, with just those packets as their counters.
func (c *Cache) Busiest(n int, tally *Tally) []Flow {
	type ranked struct {
		*entry
		packets uint64
	}
	var best []ranked
	for e := range c.entries.installed() {
		if missing := int(e.id) + 1 - len(*tally); missing > 0 {
			*tally = append(*tally, make(Tally, missing)...)
		}
		total, before := e.counted.Packets, (*tally)[e.id]
		if (*tally)[e.id] = total; total < before { // another megaflow has the ID now
			before = 0
		}
		if recent := total - before; recent > 0 && (len(best) < n || recent > best[n-1].packets) {
			at, _ := slices.BinarySearchFunc(best, recent, func(r ranked, packets uint64) int { return cmp.Compare(packets, r.packets) })
			best = slices.Insert(best[:min(len(best), n-1)], at, ranked{e, recent})
		}
	}
	flows := make([]Flow, len(best))
	for i, r := range best {
		flows[i] = Flow{Key: c.sampleOf(r.entry, new(flow.Key)), Mask: &c.trailOf(r.entry).mask.key, Actions: c.flows.Actions(r.id), Counters: datapath.Counters{Packets: r.packets}}
	}
	return flows
}
