package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Probe returns the megaflow that a frame would match on a port, or nil, and sets
// mask to the bits that it reads. The frame is neither counted nor taken.
func (p *Pipeline) Probe(port datapath.PortID, b *packet.Buffer, mask *flow.Key) *datapath.FlowRecord {
	classifier := p.table.Classifier(originOf(port))
	if classifier == nil {
		return nil
	}
	var value [1]uint64
	if classifier.Lookup(p.admit(port, []*packet.Buffer{b}), value[:]); value[0] == 0 {
		return nil
	}
	*mask = flow.Key{}
	for term := range p.megaflows[datapath.FlowID(value[0])].Terms() {
		mask.Words()[term.Word] = term.Mask
	}
	return p.record(value[0])
}
