package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/packet"
)

// execute runs each parsed packet's program, and takes the packets. They came in
// on one port. Packets with the same program keep their order.
func (p *Pipeline) execute(group []*flow.Packet, programs []datapath.ProgramRef) {
	if len(group) == 0 {
		return
	}
	if leadingRun(programs) < len(group) || p.memory.Program(programs[0]).Exit != datapath.ExitInterpreter {
		var room [MaxBurst]*packet.Buffer
		left := p.runHeaders(portOf(group[0]), buffersOf(group, &room), programs)
		group, programs = keep(group, left), keep(programs, left)
	}
	p.interpret(group, programs)
}

func buffersOf(group []*flow.Packet, room *[MaxBurst]*packet.Buffer) []*packet.Buffer {
	frames := room[:len(group)]
	for i, pkt := range group {
		packet.Store(&frames[i], pkt.Buf)
	}
	return frames
}

// interpret runs the ops of each packet's program.
func (p *Pipeline) interpret(group []*flow.Packet, programs []datapath.ProgramRef) {
	// Gathering pays only while it finds company, and would take quadratic time if it never did.
	for patience := 2; len(group) > 0; {
		same := leadingRun(programs)
		if same < len(group) && patience > 0 {
			if same = gather(group, programs, same); same <= 2 {
				patience--
			}
		}
		p.run(p.memory.Program(programs[0]).Ops(), group[:same], progress{parsed: true})
		group, programs = group[same:], programs[same:]
	}
}

// executeAll counts and runs, as a whole, packets that all have one megaflow. A burst often does.
func (p *Pipeline) executeAll(value uint64, group []*flow.Packet, state progress) {
	record := p.record(value)
	record.Add(state.measure(group))
	p.shared.Counters.EMCHits += uint64(len(group))
	// Where a program has no edits to combine, an op at a time is the faster way.
	program := p.memory.Program(record.Program)
	if program.Edits&datapath.EditHeaders == 0 {
		p.run(program.Ops(), group, state)
		return
	}
	if !state.parsed {
		flow.Parse(group, p.VLANs)
	}
	var programs [MaxBurst]datapath.ProgramRef
	for i := range programs {
		programs[i] = record.Program
	}
	p.execute(group, programs[:len(group)])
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

// gather moves all packets that have the program of the leading run, which is
// same long, up behind it, and returns their number. No packet passes one with
// the same program.
func gather(group []*flow.Packet, programs []datapath.ProgramRef, same int) int {
	var others [MaxBurst]*flow.Packet
	var otherPrograms [MaxBurst]datapath.ProgramRef
	program, rest := programs[0], 0
	for i := same; i < len(group); i++ {
		if programs[i] == program {
			group[same] = group[i]
			same++
		} else {
			others[rest], otherPrograms[rest] = group[i], programs[i]
			rest++
		}
	}
	copy(group[same:], others[:rest])
	copy(programs[same:], otherPrograms[:rest])
	return same
}
