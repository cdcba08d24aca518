package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/emc"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// recirculate looks parsed packets up again under a new origin.
func (p *Pipeline) recirculate(group []*flow.Packet, inPort, recircID uint32) {
	if !p.descend(group) {
		return
	}
	origin := flow.Origin(inPort, recircID)
	for _, pkt := range group {
		pkt.Words()[flow.WordInPort] = origin
	}
	p.forward(p.table.Classifier(origin), group, progress{parsed: true})
	p.depth--
}

// descend counts a recirculation, or drops the packets and reports false if it is one too many.
func (p *Pipeline) descend(group []*flow.Packet) bool {
	if p.depth%searchDepth == MaxRecirculations {
		p.drop(datapath.DropRecirculationLimit, group...)
		return false
	}
	p.shared.Counters.Recirculations += uint64(len(group))
	p.depth++
	return true
}

// recirculateEach is recirculate with an ID for each packet, as tenants' zones give them.
func (p *Pipeline) recirculateEach(group []*flow.Packet, to operands[datapath.Recirculate]) {
	inPort, first, differences := group[0].InPort.Get(), to.of(group[0]).ID, uint32(0)
	if !to.alike() {
		for _, pkt := range group {
			differences |= to.of(pkt).ID ^ first
		}
	}
	if differences == 0 {
		p.recirculate(group, inPort, first)
	} else if p.descend(group) {
		for _, pkt := range group {
			pkt.Words()[flow.WordInPort] = flow.Origin(inPort, to.of(pkt).ID)
		}
		p.forwardEach(group)
		p.depth--
	}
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
