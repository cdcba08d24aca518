package pmd

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/pipeline"
)

// Workers rest while another forwarder has the ports. They then receive nothing, but follow
// the manager and control, and send what is under way. Each has a loop of its own for that,
// which it enters after a request, so that the usual one pays nothing.

// restNap is short enough for a handover, and leaves the core to the other forwarder's PMD.
const restNap = 200 * time.Microsecond

func (w *pmd) rest() {
	for w.resting && !w.stopping {
		busy := w.attend()
		for _, q := range w.queues {
			if q.owner.Load() == w && (q.wanted.Load() == w || !w.passOn(q)) && q.port == datapath.NoPort {
				busy = w.takeOver(w.toPMDs) || busy
			}
		}
		if !busy {
			pipeline.Nap(restNap)
		}
		w.shared.Counters.IdleNanos += w.tick()
	}
	w.lastRound = w.now
}

func (w *kernelWorker) rest() {
	bell := []unix.PollFd{{Fd: int32(w.bell.FD), Events: unix.POLLIN}}
	for w.resting && !w.stopping {
		w.bell.Arm()
		w.collect()
		if busy := w.attend(); w == w.first && w.takeOver(w.toKernel) || busy {
			w.wakeHelpers()
		} else if n, _ := unix.Poll(bell, int(collectEvery.Milliseconds())); n > 0 { // waking early does no harm
			w.bell.Drain()
		}
		w.bell.Disarm()
		w.shared.Counters.IdleNanos += w.tick()
	}
}

// rest returns when no frame is under way but those that are parked, or wait in egress queues.
func (m *manager) rest() {
	m.resting = true
	m.kernel.linkHost.standBy(true)
	m.everyWorker(func(w *worker) { w.resting = true })
	waitUntil(func() bool { return m.toKernel.isEmpty() && (len(m.pmds) == 0 || m.toPMDs.isEmpty()) })
	m.everyWorker(func(*worker) {})
}

// resume ends the rest, and gives each worker the packets that it is to begin with.
func (m *manager) resume(parked map[*worker][]*datapath.ParkedPacket) {
	m.resting = false
	m.everyWorker(func(w *worker) {
		w.pipeline.Repark(parked[w])
		w.resting = false
	})
	m.kernel.linkHost.standBy(false)
}

func (h *handoff) isEmpty() bool { return h.head.Load() == h.tail.Load() }

func (h *linkHost) standBy(resting bool) {
	h.standsBy.Store(resting)
	h.Wake()
}

func (h *linkHost) StandsBy() bool { return h.standsBy.Load() }
