package pipeline

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// outputs gathers the frames of a burst that go to one place.
type outputs struct {
	exits   *datapath.Exits
	drops   bool // an exit that is no port is listed
	garbage datapath.ExitQueue
}

func newOutputs() outputs { return outputs{exits: &offheap.Make[datapath.Exits](1)[0]} }

func (o *outputs) close() { offheap.Free(unsafe.Slice(o.exits, 1)) }

// queueWithRoom returns a port's queue, listed for the next flush and with less than a burst.
func (p *Pipeline) queueWithRoom(port datapath.PortID) *datapath.ExitQueue {
	q := p.outputs.exits.Queue(datapath.Exit(port))
	if q.Len() >= packet.MaxBurst {
		p.send(port, q)
	}
	return q
}

func (p *Pipeline) send(port datapath.PortID, q *datapath.ExitQueue) {
	for rest := q.Take(); len(rest) > 0; {
		frames := rest[:min(len(rest), packet.MaxBurst)]
		rest = rest[len(frames):]
		p.io.Send(port, frames, packet.SurveyOf(frames))
	}
}

// sendOverfull leaves no queue with more than a burst.
func (p *Pipeline) sendOverfull() {
	for _, exit := range p.outputs.exits.Listed() {
		if q := p.outputs.exits.Queue(exit); q.Len() > packet.MaxBurst {
			p.send(datapath.PortID(exit), q)
		}
	}
}

func (p *Pipeline) free(b *packet.Buffer) {
	q := &p.outputs.garbage
	if q.Len() == packet.MaxBurst {
		p.io.Free(q.Take())
	}
	q.Add(b)
}

// flush leaves nothing of a burst undone.
func (p *Pipeline) flush() {
	if p.searcher.Unsettled() {
		p.searcher.Settle()
	}
	p.sendAll()
}

// sendAll sends what the burst has gathered, to the ports and to control.
func (p *Pipeline) sendAll() {
	o := &p.outputs
	for _, exit := range o.exits.Listed() {
		p.send(datapath.PortID(exit), o.exits.Queue(exit))
	}
	o.exits.Unlist()
	if o.drops = false; o.garbage.Len() > 0 {
		p.io.Free(o.garbage.Take())
	}
	if p.links.sent {
		p.flushLinks()
	}
	if p.sentUp {
		p.sentUp = false
		p.misses.Publish()
		p.upcalls.Publish()
		p.memory.PollBell.Ring()
	}
}
