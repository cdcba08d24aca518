package forwarder

import (
	"iter"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

// activity joins what the workers have marked as counted. It is empty between uses.
type activity struct {
	groups []datapath.Groups // by block
	blocks []datapath.BlockID
}

func (f *flows) Active() iter.Seq[datapath.FlowID] {
	return func(yield func(datapath.FlowID) bool) {
		a, workers := &f.activity, f.session.memory.UsedWorkers()
		a.groups = append(a.groups, make([]datapath.Groups, len(f.ids.blocks)-len(a.groups))...)
		for i := range workers {
			for block, groups := range workers[i].Records.TakeCounted() {
				if a.groups[block] == 0 {
					a.blocks = append(a.blocks, block)
				}
				a.groups[block] |= groups
			}
		}
		for len(a.blocks) > 0 {
			block := a.blocks[len(a.blocks)-1]
			for id := block.First(); id < (block + 1).First(); id++ {
				if a.groups[block].Has(id) && f.megaflows.at(id).program != nil && !yield(id) {
					return // the next call goes on from this block
				}
			}
			a.blocks, a.groups[block] = a.blocks[:len(a.blocks)-1], 0
		}
	}
}
