package pipeline

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// execute runs each parsed packet's program, and takes the packets. They came in
// on one port. Packets with the same program keep their order.
func (p *Pipeline) execute(group []*flow.Packet, programs []datapath.ProgramRef) {
	if len(group) == 0 {
		return
	}
	if p.interpretAlike(group, programs) {
		return
	}
	var room [packet.MaxBurst]*packet.Buffer
	left := p.runHeaders(portOf(group[0]), buffersOf(group, &room), programs)
	p.interpret(keep(group, left), keep(programs, left))
}

// interpretAlike is execute if the programs all have one shape, and nothing for their headers to do. Else it reports false.
func (p *Pipeline) interpretAlike(group []*flow.Packet, programs []datapath.ProgramRef) bool {
	code := unsafe.Pointer(&p.memory.Programs)
	leader := datapath.ProgramAt(code, programs[0])
	if leader.Exit != datapath.ExitInterpreter || leader.Edits != 0 || p.sampler.picked {
		return false
	}
	state, shape, differences := progress{parsed: true}, leader.Shape, datapath.ProgramRef(0)
	for i, ref := range programs[:len(group)] {
		if datapath.ProgramAt(code, ref).Shape != shape {
			return false
		}
		group[i].Program, differences = uint32(ref), differences|(ref^programs[0])
	}
	if differences != 0 {
		state.leader = programs[0]
	}
	p.run(leader.Ops(), group, state)
	return true
}

func buffersOf(group []*flow.Packet, room *[packet.MaxBurst]*packet.Buffer) []*packet.Buffer {
	frames := room[:len(group)]
	for i, pkt := range group {
		packet.Store(&frames[i], pkt.Buf)
	}
	return frames
}

// interpret runs the ops of each packet's program, whose rewrite runHeaders has
// made. Each op runs once, for all the packets whose programs have one shape.
func (p *Pipeline) interpret(group []*flow.Packet, programs []datapath.ProgramRef) {
	if len(group) == 0 {
		return
	}
	if leadingRun(programs) == len(group) {
		program := p.memory.Program(programs[0])
		if program.Edits != 0 {
			noteRewrites(group)
		}
		p.run(program.Ops(), group, progress{parsed: true})
		return
	}
	var shapeRoom [packet.MaxBurst]uint64
	var edits datapath.Edits
	code, shapes := unsafe.Pointer(&p.memory.Programs), shapeRoom[:len(group)]
	for i, pkt := range group {
		program := datapath.ProgramAt(code, programs[i])
		pkt.Program, shapes[i], edits = uint32(programs[i]), program.Shape, edits|program.Edits
	}
	if edits != 0 {
		noteRewrites(group)
	}
	if leadingRun(shapes) < len(group) {
		var sorted sortedBurst
		group, shapes = sorted.fill(&p.kin, group, shapes)
	}
	for len(group) > 0 {
		same, leader := leadingRun(shapes), datapath.ProgramRef(group[0].Program)
		p.run(datapath.ProgramAt(code, leader).Ops(), group[:same], progress{parsed: true, leader: leader})
		group, shapes = group[same:], shapes[same:]
	}
}

// executeAll counts and runs, as a whole, packets that all have one megaflow. A burst often does.
func (p *Pipeline) executeAll(value uint64, group []*flow.Packet, state progress) {
	p.countHits(value, state.measure(group))
	ref := p.record(value).Program
	if program := p.memory.Program(ref); program.Edits&datapath.EditHeaders == 0 && !p.sampler.picked {
		p.run(program.Ops(), group, state)
		return
	}
	if !state.parsed {
		flow.Parse(group, p.VLANs)
	}
	var programRoom [packet.MaxBurst]datapath.ProgramRef
	programs := programRoom[:len(group)]
	for i := range programs {
		programs[i] = ref
	}
	p.execute(group, programs)
}

// leadingRun counts the elements at the front that equal the first.
func leadingRun[T comparable](list []T) int {
	first := list[0]
	for i, element := range list {
		if element != first {
			return i
		}
	}
	return len(list)
}
