package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/dpcls"
	"github.com/dpdkswitchd/dpdkswitchd/emc"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// cache is the exact-match cache in front of one classifier.
type cache struct {
	emc.Cache
	link        flow.LinkMask
	maskChanges uint64
	sifts       bool // the next burst is likely to need no keys
	blind       bool // it is likely to have one program, which begins without them
}

// In emc and dpcls, a megaflow's value is its serial and its slot. The serial
// tells a cached value of a removed megaflow from a later one in the same slot.
func valueOf(slot datapath.Slot, serial uint32) uint64 { return uint64(serial)<<32 | uint64(slot) }
func slotOf(value uint64) datapath.Slot                { return datapath.Slot(value) }
func serialOf(value uint64) uint32                     { return uint32(value >> 32) }

func (p *Pipeline) record(value uint64) *datapath.FlowRecord {
	return p.shared.Records.At(slotOf(value))
}

func (p *Pipeline) countHits(value uint64, hits datapath.Counters) {
	p.shared.Records.Count(slotOf(value), hits.Packets, hits.Bytes)
	p.shared.Counters.EMCHits += hits.Packets
}

func (p *Pipeline) isLive(value uint64) bool { return p.record(value).Live == serialOf(value) }

// noProgram marks a packet that has no megaflow. No program lies at this place.
const noProgram datapath.ProgramRef = 0

// forward looks parsed packets of one origin up, and takes them.
func (p *Pipeline) forward(classifier *dpcls.Classifier[cache], group []*flow.Packet, state progress) {
	if classifier == nil || len(group) == 0 {
		p.park(group...)
		return
	}
	if value := p.commonValue(classifier, group); p.isLive(value) {
		p.executeAll(value, group, state)
		return
	}
	var valueRoom [packet.MaxBurst]uint64
	values := valueRoom[:len(group)]
	if !p.DisableEMC {
		p.exactCache(classifier).Lookup(&p.caches, group, values)
		p.weigh(&classifier.State, len(group))
	}
	if leadingRun(values) == len(group) && p.isLive(values[0]) {
		p.executeAll(values[0], group, state)
		return
	}
	var frameRoom [packet.MaxBurst]*packet.Buffer
	var programRoom [packet.MaxBurst]datapath.ProgramRef
	frames, programs := buffersOf(group, &frameRoom), programRoom[:len(group)]
	if !p.creditCached(frames, values, programs) {
		p.classify(group, programs)
		return
	}
	if p.interpretAlike(group, programs) {
		return
	}
	left := p.runHeaders(portOf(group[0]), frames, programs)
	classifier.State.sifts = flow.LooksPlain(group[0]) && suitsSifting(values, left)
	p.interpret(keep(group, left), keep(programs, left))
}

// sift is forward for frames that have just come in. It makes keys only for those
// that turn out to need them. It stops at a frame that is not plain, and returns the rest.
func (p *Pipeline) sift(classifier *dpcls.Classifier[cache], port datapath.PortID, frames []*packet.Buffer) (rest []*packet.Buffer) {
	var valueRoom [packet.MaxBurst]uint64
	var programRoom [packet.MaxBurst]datapath.ProgramRef
	c := p.exactCache(classifier)
	count, bytes := c.Sift(&p.caches, frames, valueRoom[:])
	if c.sifts = false; count == 0 {
		return frames
	}
	p.weigh(c, count)
	p.shared.Ports[port].Rx.Add(datapath.Counters{Packets: uint64(count), Bytes: bytes})
	frames, rest = frames[:count], frames[count:]
	values, programs := valueRoom[:count], programRoom[:count]
	if !p.creditCached(frames, values, programs) {
		p.classify(p.admit(port, frames), programs)
		return rest
	}
	left := p.runHeaders(port, frames, programs)
	if c.sifts = suitsSifting(values, left); left != 0 {
		p.interpret(p.admit(port, keep(frames, left)), keep(programs, left))
	}
	return rest
}

// weigh counts the lookups in a cache that has outgrown those of the processor.
func (p *Pipeline) weigh(c *cache, lookups int) {
	const visitsPerLookup = 2
	if c.Huge() {
		p.shared.Counters.ColdVisits += uint64(visitsPerLookup * lookups)
	}
}

// suitsSifting reports whether a burst has several megaflows, and left few packets to the interpreter.
func suitsSifting(values []uint64, left burstSet) bool {
	return left.len() <= len(values)/4 && leadingRun(values) < len(values)
}

// creditCached is credit for the values that emc gave. It reports whether all were live.
func (p *Pipeline) creditCached(frames []*packet.Buffer, values []uint64, programs []datapath.ProgramRef) bool {
	missed := credit(&p.shared.Records, frames, values, programs)
	p.shared.Counters.EMCHits += uint64(len(frames) - missed)
	return missed == 0
}

// linkValue is commonValue for frames that have not been parsed. It serves ports
// that switch by VLAN or Ethernet address, and parses only the first frame.
func (p *Pipeline) linkValue(classifier *dpcls.Classifier[cache], frames []*packet.Buffer, survey packet.Survey, port datapath.PortID) uint64 {
	if !classifier.State.blind || survey.Shortest < flow.LinkLen || !p.exactCache(classifier).link.Agree(frames) {
		return 0
	}
	return p.commonValue(classifier, p.admit(port, frames[:1]))
}

// commonValue returns the value of all the packets if it is plain that they have one, else zero.
func (p *Pipeline) commonValue(classifier *dpcls.Classifier[cache], group []*flow.Packet) uint64 {
	var value [1]uint64
	if value[0] = classifier.Constant(); value[0] != 0 {
		p.releaseEarlier(value[0])
	} else if !p.DisableEMC && p.exactCache(classifier).Alike(group) {
		classifier.State.Lookup(&p.caches, group[:1], value[:])
	}
	if p.isLive(value[0]) {
		program := p.memory.Program(p.record(value[0]).Program)
		classifier.State.blind = program.Edits&datapath.EditHeaders == 0 && program.Ops().Code.Is(datapath.Blind)
	}
	return value[0]
}

func (p *Pipeline) exactCache(classifier *dpcls.Classifier[cache]) *cache {
	c := &classifier.State
	if c.maskChanges != classifier.MaskChanges {
		var union flow.Key
		classifier.Union(&union)
		c.SetMask(&p.caches, &union)
		c.link, c.maskChanges = union.Link(), classifier.MaskChanges
	}
	return c
}

// credit counts each packet on its megaflow and stores the program. It returns
// how many packets have no live megaflow.
func credit(records *datapath.Records, frames []*packet.Buffer, values []uint64, programs []datapath.ProgramRef) (missed int) {
	values, programs = values[:len(frames)], programs[:len(frames)]
	for i, b := range frames {
		value := values[i]
		record := records.At(slotOf(value))
		if record.Live != serialOf(value) {
			programs[i] = noProgram
			missed++
			continue
		}
		programs[i] = record.Program
		records.Count(slotOf(value), 1, uint64(b.Len()))
	}
	return missed
}

// classify asks dpcls about the packets that have no program. It parks those
// that miss there too, and runs the programs of all others.
func (p *Pipeline) classify(group []*flow.Packet, programs []datapath.ProgramRef) {
	var packetRoom [packet.MaxBurst]*flow.Packet
	var found [packet.MaxBurst]datapath.ProgramRef
	asked := packetRoom[:0]
	for i, pkt := range group {
		if programs[i] == noProgram {
			asked = append(asked, pkt)
		}
	}
	for first, end := 0, 0; first < len(asked); first = end {
		origin := asked[first].Words()[flow.WordInPort]
		for end < len(asked) && asked[end].Words()[flow.WordInPort] == origin {
			end++
		}
		if classifier := p.table.Classifier(origin); classifier != nil {
			p.search(classifier, asked[first:end], found[first:])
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
	p.execute(group[:kept], programs[:kept])
}

// search is credit for the values that dpcls has for packets of one origin, which it offers to emc.
func (p *Pipeline) search(classifier *dpcls.Classifier[cache], group []*flow.Packet, programs []datapath.ProgramRef) {
	var valueRoom [packet.MaxBurst]uint64
	values := valueRoom[:len(group)]
	visits := uint64(classifier.Lookup(group, values))
	p.shared.Counters.SubtableVisits += visits
	p.releaseEarlier(values...)
	if missed := credit(&p.shared.Records, buffersOf(group, new([packet.MaxBurst]*packet.Buffer)), values, programs); missed < len(group) {
		p.shared.Counters.DpclsHits += uint64(len(group) - missed)
		if !p.DisableEMC {
			p.shared.Counters.ColdVisits += visits
			classifier.State.Insert(&p.caches, group, values, p.now)
		}
	}
}
