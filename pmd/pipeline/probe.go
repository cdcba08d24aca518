package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Hit names a megaflow of one pipeline. The zero value names none.
type Hit uint64

// Probe returns the megaflow that a frame would match on a port, and sets mask to
// the bits that it reads. The frame is neither counted nor taken.
func (p *Pipeline) Probe(port datapath.PortID, b *packet.Buffer, mask *flow.Key) (Hit, *datapath.Program) {
	classifier := p.table.Classifier(originOf(port))
	if classifier == nil {
		return 0, nil
	}
	var value [1]uint64
	if classifier.Lookup(p.admit(port, []*packet.Buffer{b}), value[:]); value[0] == 0 || !p.Live(Hit(value[0])) {
		return 0, nil
	}
	*mask = flow.Key{}
	for term := range p.holdings.megaflow(p.shared.Records.IDAt(slotOf(value[0]))).Terms() {
		mask.Words()[term.Word] = term.Mask
	}
	return Hit(value[0]), p.memory.Program(p.record(value[0]).Program)
}

// Live reports whether the megaflow still matches, and does what it was installed to do.
func (p *Pipeline) Live(megaflow Hit) bool {
	record := p.record(uint64(megaflow))
	return p.isLive(uint64(megaflow)) && record.Program == record.Installed
}

// CountHits counts packets that went by a megaflow without passing through the pipeline.
func (p *Pipeline) CountHits(megaflow Hit, hits datapath.Counters) {
	if value := uint64(megaflow); p.record(value).Serial.Load() == serialOf(value) {
		p.countHits(value, hits)
	}
}
