package pipeline

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/dpcls"
	"github.com/dpdkswitchd/dpdkswitchd/emc"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
)

// cache is the exact-match cache in front of one classifier.
type cache struct {
	emc.Cache
	maskChanges uint64
}

// In emc and dpcls, a megaflow's value is its serial and its ID. The serial
// tells a cached value of a removed megaflow from a later one with the same ID.
func valueOf(id datapath.FlowID, serial uint32) uint64 { return uint64(serial)<<32 | uint64(id) }
func serialOf(value uint64) uint32                     { return uint32(value >> 32) }

func (p *Pipeline) record(value uint64) *datapath.FlowRecord {
	return &p.shared.Flows[value%datapath.MaxFlows]
}

// noProgram marks a packet that has no megaflow. No program lies at this place.
const noProgram datapath.ProgramRef = 0

// forward looks parsed packets of one origin up, and takes them.
func (p *Pipeline) forward(classifier *dpcls.Classifier[cache], group []*flow.Packet) {
	if classifier == nil {
		p.park(group...)
		return
	}
	var valueRoom [MaxBurst]uint64
	var programRoom [MaxBurst]datapath.ProgramRef
	values, programs := valueRoom[:len(group)], programRoom[:len(group)]
	if constant := classifier.Constant(); constant != 0 {
		p.releaseEarlier(constant)
		for i := range values {
			values[i] = constant
		}
	} else if !p.DisableEMC {
		p.exactCache(classifier).Lookup(&p.caches, group, values)
	}
	// A burst often has one megaflow throughout, and is then counted and run as a whole.
	if len(group) > 0 && leadingRun(values) == len(group) && p.record(values[0]).Live == serialOf(values[0]) {
		p.shared.Counters.EMCHits += uint64(len(group))
		p.executeAll(p.record(values[0]), group)
		return
	}
	missed := credit(&p.shared.Flows, group, values, programs)
	p.shared.Counters.EMCHits += uint64(len(group) - missed)
	if missed > 0 {
		kept := p.classify(classifier, group, programs)
		group, programs = group[:kept], programs[:kept]
	}
	p.execute(group, programs)
}

func (p *Pipeline) exactCache(classifier *dpcls.Classifier[cache]) *cache {
	c := &classifier.State
	if c.maskChanges != classifier.MaskChanges {
		var union flow.Key
		classifier.Union(&union)
		c.SetMask(&p.caches, &union)
		c.maskChanges = classifier.MaskChanges
	}
	return c
}

// credit counts each packet on its megaflow and stores the program. It returns
// how many packets have no live megaflow.
func credit(records *[datapath.MaxFlows]datapath.FlowRecord, group []*flow.Packet, values []uint64, programs []datapath.ProgramRef) (missed int) {
	values, programs = values[:len(group)], programs[:len(group)]
	for i, pkt := range group {
		value := values[i]
		record := (*datapath.FlowRecord)(unsafe.Add(unsafe.Pointer(records), uintptr(uint32(value))*unsafe.Sizeof(records[0])))
		if record.Live != serialOf(value) {
			programs[i] = noProgram
			missed++
			continue
		}
		record.Packets++
		record.Bytes += uint64(pkt.Buf.Len())
		programs[i] = record.Program
	}
	return missed
}

// classify asks dpcls about the packets that have no program. It parks those
// that miss there too, moves the rest to the front, and returns their number.
func (p *Pipeline) classify(classifier *dpcls.Classifier[cache], group []*flow.Packet, programs []datapath.ProgramRef) int {
	var packetRoom [MaxBurst]*flow.Packet
	var valueRoom [MaxBurst]uint64
	var found [MaxBurst]datapath.ProgramRef
	asked := packetRoom[:0]
	for i, pkt := range group {
		if programs[i] == noProgram {
			asked = append(asked, pkt)
		}
	}
	values := valueRoom[:len(asked)]
	p.shared.Counters.SubtableVisits += uint64(classifier.Lookup(asked, values))
	p.releaseEarlier(values...)
	if missed := credit(&p.shared.Flows, asked, values, found[:]); missed < len(asked) {
		p.shared.Counters.DpclsHits += uint64(len(asked) - missed)
		if !p.DisableEMC {
			classifier.State.Insert(&p.caches, asked, values, p.now)
		}
	}

	kept, answer := 0, 0
	for i, pkt := range group {
		program := programs[i]
		if program == noProgram {
			program = found[answer]
			answer++
		}
		if program == noProgram {
			p.park(pkt)
			continue
		}
		group[kept], programs[kept] = pkt, program
		kept++
	}
	return kept
}

// recirculate looks parsed packets up again under a new origin.
func (p *Pipeline) recirculate(group []*flow.Packet, inPort, recircID uint32) {
	if p.depth == MaxRecirculations {
		p.drop(datapath.DropRecirculationLimit, group...)
		return
	}
	origin := flow.Origin(inPort, recircID)
	for _, pkt := range group {
		pkt.Words()[flow.WordInPort] = origin
	}
	p.shared.Counters.Recirculations += uint64(len(group))
	p.depth++
	p.forward(p.table.Classifier(origin), group)
	p.depth--
}
