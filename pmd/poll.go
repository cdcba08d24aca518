package pmd

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/pipeline"
)

const (
	// A queue that keeps filling bursts gets this many in its turn, which share one reading of the clock.
	burstsInARow = 4
	// moveDeadline bounds the wait for a moment without parked packets.
	moveDeadline = int64(time.Second)
)

// pmd is a worker that polls DPDK queues on a core of its own.
type pmd struct {
	worker
	node     int
	queues   []*rxQueue // those that it owns, or is about to
	isolated bool       // the manager's

	untimed              untimed
	lastRound, windowEnd int64
	windowGap            uint64 // the longest since the window began
}

// rxQueue is a receive queue of a polled port; with NoPort, it is the ring of
// frames from the kernel-port worker.
//
// To move it, the manager lists it on both PMDs and changes wanted. The owner
// then passes it on itself, between two bursts and with no packet parked, so
// that the queue is neither reordered nor left unattended.
type rxQueue struct {
	port          datapath.PortID
	index         int
	owner, wanted atomic.Pointer[pmd]
	wantedAt      atomic.Int64
	usage
}

func (m *manager) startPMD(number int, core core) (*pmd, error) {
	w := &pmd{worker: worker{core: core.id}, node: core.node}
	w.init(m.fabric, number)
	w.lane, w.resting = m.freeLane(), m.resting
	m.countLanes(w)
	m.kernel.do(func() {
		w.pipeline = m.kernel.pipeline.Spawn(number, &w.worker)
		w.enlist()
	})
	w.pipeline.GrowBy(&m.supplier)
	w.pipeline.Pin()
	w.configure(&m.settings)
	ready := make(chan error)
	go w.run(ready)
	if err := <-ready; err != nil {
		w.shared.Running.Store(0)
		w.pipeline.Close()
		return nil, fmt.Errorf("start a PMD on core %d: %w", core.id, err)
	}
	return w, nil
}

func (w *pmd) run(ready chan<- error) {
	// The thread ends with the goroutine, so that the runtime never reuses a pinned one.
	runtime.LockOSThread()
	err := pinThread(w.core)
	if err == nil {
		w.bursts, err = device.NewPMDThread()
		w.Thread = w.bursts
	}
	if ready <- err; err != nil {
		return
	}
	w.shared.Running.Store(datapath.WorkerWorks)
	defer w.retire()
	holdProcessor()
	defer releaseProcessor()

	w.tick()
	w.lastRound = w.now
	counters := &w.shared.Counters
	for !w.stopping {
		if w.round() {
			counters.BusyRounds++
			w.idler.worked(w.now, counters.Packets)
			continue
		}
		counters.IdleRounds++
		took := w.tick()
		counters.IdleNanos += took
		if sleep := w.idler.rest(w.now, int64(took)); sleep > 0 {
			pipeline.Nap(sleep)
			slept := w.tick()
			counters.IdleNanos += slept
			counters.SleepNanos += slept
		}
	}
}

// round polls each queue once, and reports whether there was any work.
func (w *pmd) round() (busy bool) {
	w.noteGap()
	if busy = w.attend(); busy {
		if w.shared.Counters.BusyNanos += w.tick(); w.resting {
			w.rest()
			return true
		}
	}
	for _, q := range w.queues {
		if q.owner.Load() != w || q.wanted.Load() != w && w.passOn(q) {
			w.timeVisits()
			w.shared.Counters.IdleNanos += w.tick()
			busy = true // so as not to sleep through the move
			continue
		}
		if before := w.shared.Counters.Packets; w.pollQueue(q) {
			if busy = true; w.untimed.add(&q.usage, int(w.shared.Counters.Packets-before)) {
				w.timeVisits()
			}
		}
	}
	w.timeVisits()
	return busy
}

func (w *pmd) timeVisits() {
	if w.untimed.count > 0 {
		spent := w.tick()
		w.shared.Counters.BusyNanos += spent
		w.untimed.share(spent)
	}
}

func (w *pmd) noteGap() {
	longest := &w.shared.Counters.LongestGapNanos
	if w.now >= w.windowEnd {
		*longest, w.windowGap, w.windowEnd = w.windowGap, 0, w.now+int64(datapath.GapWindow)
	}
	if gap := uint64(w.now - w.lastRound); gap > w.windowGap {
		w.windowGap, *longest = gap, max(gap, *longest)
	}
	w.lastRound = w.now
}

func (w *pmd) pollQueue(q *rxQueue) bool {
	if q.port == datapath.NoPort {
		return w.takeOver(w.toPMDs)
	}
	l := w.links[q.port].Load()
	if l == nil || q.index >= l.shape.RxQueues {
		return false
	}
	bursts := 0
	for full := true; full && bursts < burstsInARow; bursts++ {
		n := l.Receive(w.Thread, q.index, w.received[:])
		if n == 0 {
			break
		}
		w.receive(l, w.received[:n])
		full = n == len(w.received) && !w.pipeline.CommandsWait()
	}
	return bursts > 0
}

func (w *pmd) passOn(q *rxQueue) bool {
	if w.pipeline.Parked() > 0 && w.now-q.wantedAt.Load() < moveDeadline {
		return false
	}
	q.owner.Store(q.wanted.Load())
	return true
}
