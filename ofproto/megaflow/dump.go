package megaflow

import (
	"iter"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
)

// Flow describes a megaflow.
type Flow struct {
	Key, Mask *flow.Key // Key is that of the packet that caused it
	Actions   []datapath.Action
	datapath.Counters
	Used time.Time // as of the last credit
}

// Snapshot lists the megaflows as they are now. The list stays valid, and may be
// read without the cache's lock, but each Flow's Key only until the next.
func (c *Cache) Snapshot() iter.Seq[Flow] {
	flows, samples := make([]Flow, len(c.entries)), make([]sample, len(c.entries))
	for i, e := range c.entries {
		flows[i] = Flow{Mask: &e.mask.key, Actions: c.flows.Actions(e.id), Counters: e.counted, Used: time.Unix(0, e.used)}
		samples[i] = e.sample
	}
	return func(yield func(Flow) bool) {
		var key flow.Key
		for i, f := range flows {
			samples[i].expand(&key)
			if f.Key = &key; !yield(f) {
				return
			}
		}
	}
}
