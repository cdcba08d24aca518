package pipeline

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// runHeaders takes the frames whose programs' headers tell all, and returns the
// others, for interpret, with their headers' edits made. The frames came in on one
// port, and have their layers.
//
// Traffic mixes exits at random, so no loop here branches on one.
func (p *Pipeline) runHeaders(in datapath.PortID, frames []*packet.Buffer, programs []datapath.ProgramRef) (left burstSet) {
	if programs = programs[:len(frames)]; p.sampler.picked {
		p.useVariants(programs)
	}
	code, bound := unsafe.Pointer(&p.memory.Programs), (*[datapath.NumExits]burstSet)(p.outputs.bound)
	edits := sortByExit(code, programs, bound)
	if edits&datapath.EditHeaders != 0 {
		datapath.RewriteFrames(frames, &programAt(code, 0).Rewrite, programs)
	}
	var stuck burstSet
	if edits&datapath.EditTags != 0 {
		stuck = runTagOps(code, frames, programs)
		p.dropSet(in, datapath.DropNoHeadroom, frames, stuck)
	}
	for pending := allOf(len(frames)); pending != 0; {
		exit := programAt(code, programs[pending.first()]).Exit
		set := bound[exit]
		bound[exit], pending = 0, pending&^set
		switch port, toPort := exit.Port(); {
		case toPort:
			p.enqueue(port, frames, set&^stuck)
		case exit == datapath.ExitDropped:
			p.dropSet(in, datapath.DropByRule, frames, set)
		case exit == datapath.ExitMissed:
			p.dropSet(in, datapath.DropTableMiss, frames, set)
		default:
			left = set
		}
	}
	return left
}

// programAt is Memory.Program without its check: control has vouched for each reference.
func programAt(code unsafe.Pointer, ref datapath.ProgramRef) *datapath.Program {
	return (*datapath.Program)(unsafe.Add(code, uintptr(ref)*8))
}

// sortByExit adds each index to the set of its exit, and returns all the programs' edits.
func sortByExit(code unsafe.Pointer, programs []datapath.ProgramRef, bound *[datapath.NumExits]burstSet) (edits datapath.Edits) {
	bit := burstSet(1)
	for _, ref := range programs {
		program := programAt(code, ref)
		bound[program.Exit] |= bit
		edits, bit = edits|program.Edits, bit<<1
	}
	return edits
}

// runTagOps returns the frames that had no room for a tag.
func runTagOps(code unsafe.Pointer, frames []*packet.Buffer, programs []datapath.ProgramRef) (stuck burstSet) {
	for i, b := range frames {
		program := programAt(code, programs[i])
		if program.Edits&datapath.EditTags == 0 {
			continue
		}
		for op := program.Ops(); op.Code != datapath.OpOutput; op = op.Next() {
			if !editTag(op, b) {
				stuck |= 1 << i
				break
			}
		}
	}
	return stuck
}

func (p *Pipeline) enqueue(port datapath.PortID, frames []*packet.Buffer, set burstSet) {
	q := p.queueWithRoom(port)
	if q.count+set.len() > packet.MaxBurst {
		p.send(q)
	}
	q.addSet(frames, set)
}

func (p *Pipeline) dropSet(in datapath.PortID, reason datapath.DropReason, frames []*packet.Buffer, set burstSet) {
	q := &p.outputs.garbage
	if q.count+set.len() > packet.MaxBurst {
		p.freeGarbage()
	}
	p.memory.CountDrops(p.shared, in, reason, q.addSet(frames, set)...)
}
