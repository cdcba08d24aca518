package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/packet"
)

// queue gathers the frames of a burst that go to one place.
type queue struct {
	count  int
	room   int    // MaxBurst while the queue is listed for the next flush, else zero
	next   *queue // among those that are waiting
	port   datapath.PortID
	frames [MaxBurst]*packet.Buffer
}

type outputs struct {
	queues  []queue // by port
	waiting *queue
	garbage queue
}

func newOutputs() outputs { return outputs{queues: offheap.Make[queue](datapath.MaxPorts)} }

// queueWithRoom returns a port's queue, listed for the next flush and not full.
func (p *Pipeline) queueWithRoom(port datapath.PortID) *queue {
	q := &p.outputs.queues[port]
	if q.room == 0 {
		q.port, q.room, q.next, p.outputs.waiting = port, MaxBurst, p.outputs.waiting, q
	}
	if q.count == MaxBurst {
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
	packet.Store(&q.frames[uint(q.count)%MaxBurst], b)
	q.count++
}

func (p *Pipeline) free(b *packet.Buffer) {
	q := &p.outputs.garbage
	if q.count == MaxBurst {
		p.io.Free(q.frames[:])
		q.count = 0
	}
	q.add(b)
}

// flush sends what the burst has gathered, to the ports and to control.
func (p *Pipeline) flush() {
	for q := p.outputs.waiting; q != nil; q = q.next {
		if q.count > 0 {
			p.send(q)
		}
		q.room = 0
	}
	p.outputs.waiting = nil
	if q := &p.outputs.garbage; q.count > 0 {
		p.io.Free(q.frames[:q.count])
		q.count = 0
	}
	if p.sentUp {
		p.sentUp = false
		p.misses.Publish()
		p.upcalls.Publish()
		p.memory.PollBell.Ring()
	}
}
