package megaflow

import (
	"iter"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Flow describes a megaflow.
type Flow struct {
	Key, Mask *flow.Key // Key is that of the packet that caused it
	Actions   []datapath.Action
	datapath.Counters
	Used time.Time // as of the last credit
}

// Snapshot lists the megaflows, and calls Pause on the way. The list stays valid, and may be
// read without the cache's lock, but each Flow's Key only until the next.
func (c *Cache) Snapshot() iter.Seq[Flow] {
	type kept struct {
		Flow
		common datapath.Sample
		rare   rareWords
	}
	flows := make([]kept, 0, c.byMatch.items)
	for e := range c.entries.installed() {
		f := Flow{Mask: &c.trailOf(e).mask.key, Actions: c.flows.Actions(e.id), Counters: e.counted, Used: time.Unix(0, e.used)}
		flows = append(flows, kept{f, *c.flows.Sample(e.id), c.rare.of(e.id)})
		if len(flows)%c.slice == 0 {
			c.Pause()
		}
	}
	return func(yield func(Flow) bool) {
		var key flow.Key
		for _, f := range flows {
			f.rare.expand(&f.common, &key)
			if f.Key = &key; !yield(f.Flow) {
				return
			}
		}
	}
}
