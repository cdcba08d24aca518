package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/emc"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// recirculateEach looks parsed packets up again, each under its ID.
func (p *Pipeline) recirculateEach(group []*flow.Packet, to operands[datapath.Recirculate], bytes uint64) {
	if p.descend(group) {
		p.forwardTo(group, to, bytes)
		p.depth--
	}
}

// recirculate looks parsed packets up again under a new origin.
func (p *Pipeline) recirculate(group []*flow.Packet, inPort, recircID uint32) {
	if p.descend(group) {
		p.forwardAt(group, flow.Origin(inPort, recircID), 0)
		p.depth--
	}
}

// descend counts a recirculation, or drops the packets and reports false if it is one too many.
func (p *Pipeline) descend(group []*flow.Packet) bool {
	if p.depth%searchDepth == MaxRecirculations {
		p.drop(datapath.DropRecirculationLimit, group...)
		return false
	}
	p.depth++
	return true
}

// forwardAt is forward under a new origin. Bytes is as in progress.
func (p *Pipeline) forwardAt(group []*flow.Packet, origin, bytes uint64) {
	p.shared.Counters.Recirculations += uint64(len(group))
	setOrigin(group, origin)
	p.forward(p.table.Classifier(origin), group, progress{parsed: true, bytes: bytes})
}

func setOrigin(group []*flow.Packet, origin uint64) {
	for _, pkt := range group {
		pkt.Words()[flow.WordInPort] = origin
	}
}

// commonOrigin returns the one that packets of one input port recirculate under, if they all have the same ID.
func commonOrigin(group []*flow.Packet, to operands[datapath.Recirculate]) (origin uint64, common bool) {
	first := to.of(group[0]).ID
	if !to.alike() {
		for _, pkt := range group {
			if to.of(pkt).ID != first {
				return 0, false
			}
		}
	}
	return flow.Origin(group[0].InPort.Get(), first), true
}

// forwardTo is forwardAt with a recirculation ID for each packet, as tenants' zones give them.
func (p *Pipeline) forwardTo(group []*flow.Packet, to operands[datapath.Recirculate], bytes uint64) {
	if origin, common := commonOrigin(group, to); common {
		p.forwardAt(group, origin, bytes)
		return
	}
	inPort := group[0].InPort.Get()
	p.shared.Counters.Recirculations += uint64(len(group))
	for _, pkt := range group {
		pkt.Words()[flow.WordInPort] = flow.Origin(inPort, to.of(pkt).ID)
	}
	p.forwardEach(group)
}

// forwardEach is forward for packets of one input port that each have an origin of their own.
func (p *Pipeline) forwardEach(group []*flow.Packet) {
	var caches [packet.MaxBurst]*emc.Cache
	var valueRoom [packet.MaxBurst]uint64
	var programRoom [packet.MaxBurst]datapath.ProgramRef
	values, programs := valueRoom[:len(group)], programRoom[:len(group)]
	if !p.DisableEMC {
		for i, pkt := range group {
			if classifier := p.table.Classifier(pkt.Words()[flow.WordInPort]); classifier != nil {
				caches[i%packet.MaxBurst] = &p.exactCache(classifier).Cache
			}
		}
		emc.LookupEach(&p.caches, caches[:], group, values)
	}
	if p.creditCached(buffersOf(group, new([packet.MaxBurst]*packet.Buffer)), values, programs) {
		p.execute(group, programs)
	} else {
		p.classify(group, programs)
	}
}
