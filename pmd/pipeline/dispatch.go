package pipeline

import (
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
	var room [MaxBurst]*packet.Buffer
	left := p.runHeaders(portOf(group[0]), buffersOf(group, &room), programs)
	p.interpret(keep(group, left), keep(programs, left))
}

func buffersOf(group []*flow.Packet, room *[MaxBurst]*packet.Buffer) []*packet.Buffer {
	frames := room[:len(group)]
	for i, pkt := range group {
		packet.Store(&frames[i], pkt.Buf)
	}
	return frames
}

// interpret runs what runHeaders has left of each packet's program.
func (p *Pipeline) interpret(group []*flow.Packet, programs []datapath.ProgramRef) {
	if len(group) > 2 && leadingRun(programs) < len(group) {
		var sorted sortedBurst
		group, programs = sorted.fill(&p.kin, group, programs)
	}
	for len(group) > 0 {
		same, program := leadingRun(programs), p.memory.Program(programs[0])
		if program.Edits != 0 {
			editKeys(program, group[:same])
		}
		p.run(program.Rest(), group[:same], progress{parsed: true})
		group, programs = group[same:], programs[same:]
	}
}

// executeAll counts and runs, as a whole, packets that all have one megaflow. A burst often does.
func (p *Pipeline) executeAll(value uint64, group []*flow.Packet, state progress) {
	record := p.record(value)
	p.countHits(value, state.measure(group))
	// Where a program has no edits to combine, or few packets, an op at a time is the faster way.
	const few = 2
	program := p.memory.Program(record.Program)
	if program.Edits&datapath.EditHeaders == 0 || program.Exit == datapath.ExitInterpreter || len(group) <= few {
		p.run(program.Ops(), group, state)
		return
	}
	if !state.parsed {
		flow.Parse(group, p.VLANs)
	}
	var programRoom [MaxBurst]datapath.ProgramRef
	programs := programRoom[:len(group)]
	for i := range programs {
		programs[i] = record.Program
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
