package pmd

import (
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/spin"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/pipeline"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/qos"
)

// egressQueues are those of a port whose device keeps none itself. A worker holds
// the lock until the frames are sent, so that those of a queue stay in order.
type egressQueues struct {
	sync.Locker
	qos.Scheduler
	config datapath.Queueing
	fit    device.Shape // what the held frames were made to fit
}

// with returns the queues for a link: q itself if nothing has changed for them, or nil if it needs none.
func (q *egressQueues) with(config datapath.Queueing, l *link) *egressQueues {
	fit := device.Shape{MTU: l.shape.MTU, MinFrame: l.shape.MinFrame, Checksums: l.shape.Checksums, Segments: l.shape.Segments}
	switch {
	case config.Discipline == "" || l.shape.Queues:
		return nil
	case q != nil && q.fit == fit && reflect.DeepEqual(q.config, config):
		return q
	case l.polled:
		return &egressQueues{new(spin.Lock), qos.New(config, monotonic()), config, fit}
	}
	return &egressQueues{new(sync.Mutex), qos.New(config, monotonic()), config, fit}
}

// retireQueues closes queues that a port's link no longer has, and keeps their counts.
func (m *manager) retireQueues(p *port, q *egressQueues) {
	m.everyWorker(func(*worker) {})
	lost := q.Close()
	m.kernel.do(func() { m.kernel.shared.Ports[p.id].Drops[datapath.DropEgressQueue] += lost })
	p.queueCounts = withEarlier(q.Counters(), p.queueCounts)
}

// withEarlier adds to each queue's counters those that it had before. Both lists are in order.
func withEarlier(counters, earlier []datapath.QueueCounters) []datapath.QueueCounters {
	for _, before := range earlier {
		if at, found := slices.BinarySearchFunc(counters, before.ID, func(c datapath.QueueCounters, id datapath.QueueID) int { return int(c.ID) - int(id) }); found {
			counters[at].Sent.Add(before.Sent)
			counters[at].Dropped += before.Dropped
		}
	}
	return counters
}

// QueueCounters returns those of ports' egress queues.
func (s *Service) QueueCounters(ids []datapath.PortID, counters *map[datapath.PortID][]datapath.QueueCounters) error {
	defer s.m.lock()()
	for _, id := range ids {
		p := s.m.ports[id]
		if p == nil {
			continue
		}
		if l := s.m.links[id].Load(); l.queues != nil {
			(*counters)[id] = withEarlier(l.queues.Counters(), p.queueCounts)
		} else if l.shape.Queues {
			(*counters)[id] = qos.Kernel{IfIndex: p.status.IfIndex}.Counters()
		}
	}
	return nil
}

// backlogs are the ports on which a worker has left frames waiting. It sees to them until none is left.
type backlogs struct {
	ports  []datapath.PortID
	listed pipeline.PortSet
	room   [packet.MaxBurst]*packet.Buffer
}

// enqueue is transmit for a port with queues.
func (w *worker) enqueue(l *link, frames []*packet.Buffer, bytes uint64) {
	l.queues.Lock()
	defer l.queues.Unlock()
	if held, refused := l.queues.Offer(frames, w.now); held|refused != 0 {
		passing, taken := frames[:0], w.backlogs.room[:0]
		for i, b := range frames {
			if (held|refused)>>i&1 == 0 {
				passing = append(passing, b)
				continue
			}
			if taken = append(taken, b); refused>>i&1 != 0 {
				w.memory.CountDrops(w.shared, l.id, datapath.DropEgressQueue, b)
			}
		}
		w.Free(taken)
		if frames, bytes = passing, measure(passing).Bytes; held != 0 && !w.backlogs.listed.Has(l.id) {
			w.backlogs.listed.Add(l.id)
			w.backlogs.ports = append(w.backlogs.ports, l.id)
		}
	}
	w.deliver(l, 0, frames, bytes)
}

// release sends the waiting frames whose time has come, and reports whether there were any.
func (w *worker) release() (busy bool) {
	w.backlogs.ports = slices.DeleteFunc(w.backlogs.ports, func(port datapath.PortID) (done bool) {
		l := w.links[port].Load()
		if l == nil || l.queues == nil || l.queues.Due() == qos.Never {
			w.backlogs.listed.Remove(port)
			return true
		}
		if l.queues.Due() <= w.now {
			busy = w.releaseFrom(l) || busy
		}
		return false
	})
	return busy
}

// untilRelease returns how long a worker that has backlogs may sleep, in the whole milliseconds that epoll counts.
func (w *worker) untilRelease() time.Duration {
	for _, port := range w.backlogs.ports {
		if l := w.links[port].Load(); l != nil && l.queues != nil && l.queues.Due() <= w.now {
			return 0
		}
	}
	return time.Millisecond
}

func (w *worker) releaseFrom(l *link) bool {
	l.queues.Lock()
	defer l.queues.Unlock()
	frames, dropped := l.queues.Release(w.backlogs.room[:0], w.staging.alloc, w.now)
	if w.shared.Ports[l.id].Drops[datapath.DropEgressQueue] += dropped; l.up && l.shape.TxQueues > 0 {
		w.deliver(l, 0, frames, measure(frames).Bytes)
	} else {
		w.drop(l.id, frames, datapath.DropNoPort)
	}
	return len(frames) > 0
}
