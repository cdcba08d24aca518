package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// queue gathers the frames of a burst that go to one place.
type queue struct {
	count  int
	listed bool   // for the next flush
	next   *queue // among those that are waiting
	port   datapath.PortID
	frames [packet.MaxBurst]*packet.Buffer
}

type outputs struct {
	queues  []queue    // by port
	bound   []burstSet // by exit: the frames that runHeaders has yet to bring there
	waiting *queue
	garbage queue
}

func newOutputs() outputs {
	return outputs{queues: offheap.Make[queue](datapath.MaxPorts), bound: offheap.Make[burstSet](int(datapath.NumExits))}
}

// queueWithRoom returns a port's queue, listed for the next flush and not full.
func (p *Pipeline) queueWithRoom(port datapath.PortID) *queue {
	q := &p.outputs.queues[port]
	if !q.listed {
		q.port, q.listed, q.next, p.outputs.waiting = port, true, p.outputs.waiting, q
	}
	if q.count == packet.MaxBurst {
		p.send(q)
	}
	return q
}

func (p *Pipeline) send(q *queue) {
	frames := q.frames[:q.count]
	p.io.Send(q.port, frames, packet.SurveyOf(frames))
	q.count = 0
}

func (q *queue) add(b *packet.Buffer) {
	packet.Store(&q.frames[uint(q.count)%packet.MaxBurst], b)
	q.count++
}

// addSet adds frames for which there is room, and returns them.
func (q *queue) addSet(frames []*packet.Buffer, set burstSet) []*packet.Buffer {
	added := q.frames[q.count:][:set.len()]
	for i := range added {
		packet.Store(&added[i], frames[set.first()])
		set = set.rest()
	}
	q.count += len(added)
	return added
}

func (p *Pipeline) free(b *packet.Buffer) {
	q := &p.outputs.garbage
	if q.count == packet.MaxBurst {
		p.freeGarbage()
	}
	q.add(b)
}

func (p *Pipeline) freeGarbage() {
	q := &p.outputs.garbage
	p.io.Free(q.frames[:q.count])
	q.count = 0
}

// flush sends what the burst has gathered, to the ports and to control.
func (p *Pipeline) flush() {
	for q := p.outputs.waiting; q != nil; q = q.next {
		if q.count > 0 {
			p.send(q)
		}
		q.listed = false
	}
	p.outputs.waiting = nil
	if p.outputs.garbage.count > 0 {
		p.freeGarbage()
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
