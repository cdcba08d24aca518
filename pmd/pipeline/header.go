package pipeline

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// runHeaders takes the frames whose programs' headers tell all, and returns the
// others, for interpret, with their headers' edits made. The frames came in on one
// port, and have their layers.
func (p *Pipeline) runHeaders(in datapath.PortID, frames []*packet.Buffer, programs []datapath.ProgramRef) burstSet {
	if programs = programs[:len(frames)]; p.sampler.picked {
		p.useVariants(programs)
	}
	code, exits := unsafe.Pointer(&p.memory.Programs), p.outputs.exits
	p.sendOverfull()
	before := len(exits.Listed())
	left, edits := exits.Sort(code, frames, programs)
	for _, exit := range exits.Listed()[before:] {
		_, toPort := exit.Port()
		p.outputs.drops = p.outputs.drops || !toPort
	}
	if p.outputs.drops {
		p.dropQueued(in, datapath.ExitDropped, datapath.DropByRule)
		p.dropQueued(in, datapath.ExitMissed, datapath.DropTableMiss)
	}
	if edits&datapath.EditTags != 0 {
		p.runTagOps(in, frames, programs)
	}
	return burstSet(left)
}

// runTagOps edits frames that wait in their queues, and takes out those that have no room for a tag.
func (p *Pipeline) runTagOps(in datapath.PortID, frames []*packet.Buffer, programs []datapath.ProgramRef) {
	code := unsafe.Pointer(&p.memory.Programs)
	for i, b := range frames {
		program := datapath.ProgramAt(code, programs[i])
		if program.Edits&datapath.EditTags == 0 {
			continue
		}
		for op := program.Ops(); op.Code != datapath.OpOutput; op = op.Next() {
			if op.Code == datapath.OpSetQueue { // too little for a call
				setQueue(op, b)
			} else if !editTag(op, b) {
				p.outputs.exits.Queue(program.Exit).Remove(b)
				p.memory.CountDrops(p.shared, in, datapath.DropNoHeadroom, b)
				p.free(b)
				break
			}
		}
	}
}

func (p *Pipeline) dropQueued(in datapath.PortID, exit datapath.Exit, reason datapath.DropReason) {
	if frames := p.outputs.exits.Queue(exit).Take(); len(frames) > 0 {
		p.memory.CountDrops(p.shared, in, reason, frames...)
		p.io.Free(frames)
	}
}
