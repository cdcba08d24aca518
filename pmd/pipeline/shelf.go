package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
)

// shelf holds, by FlowID and as the messages that brought them, the megaflows
// that a worker is unlikely to need. That costs a fraction of a place in dpcls.
// A packet that needs one after all misses, and its answer brings the megaflow down.
type shelf []*datapath.InstallMessage

// ShelveOthersMegaflows makes the pipeline shelve the megaflows of the origins that
// it has had no packet from. It suits a worker that takes over no other's queues.
func (p *Pipeline) ShelveOthersMegaflows() {
	p.shelf = offheap.Make[*datapath.InstallMessage](datapath.MaxFlows)
}

func (s shelf) get(id datapath.FlowID) *datapath.InstallMessage {
	if s == nil {
		return nil
	}
	return s[id]
}

// shelve reports whether it took the megaflow.
func (p *Pipeline) shelve(message *datapath.InstallMessage) bool {
	if p.shelf == nil || p.table.Classifier(message.Origin) != nil {
		return false
	}
	words := offheap.Alloc[uint64](&p.arena, len(message.Words()))
	copy(words, message.Words())
	p.shelf[message.ID], _ = datapath.Split[datapath.InstallMessage](words)
	return true
}

func (p *Pipeline) discardShelved(id datapath.FlowID) {
	if message := p.shelf.get(id); message != nil {
		p.shelf[id] = nil
		offheap.Release(&p.arena, message.Words())
	}
}

// unshelve lets packets find a megaflow, if it is shelved.
func (p *Pipeline) unshelve(id datapath.FlowID) {
	if message := p.shelf.get(id); message != nil {
		p.insert(message, message.Match())
		p.parked.forgetSweepsSince(message.Serial)
		p.discardShelved(id)
	}
}
