package pmd

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/pipeline"
)

// kernelWorker serves ports that need system calls. The first always runs, so a new worker
// reads commands from where that one is. It alone sends the frames of control and of the
// PMDs, and keeps the short cuts.
type kernelWorker struct {
	worker
	epoll     int
	shortcuts shortcuts
	first     *kernelWorker
	helpers   []*kernelWorker // of the first: the others
	linkHost  *linkHost       // of the first
}

// longestWait bounds the kernel-port worker's sleep, as nothing wakes it when fragments time out.
const longestWait = conntrack.TickInterval

// A goroutine that has not yielded for 10 ms loses its processor in every system call,
// and the runtime then looks for such calls every 20 µs, which takes a sixth of a core.
const yieldEvery = 4 * time.Millisecond

func newKernelWorker(f *fabric, number int, bell datapath.Bell) (*kernelWorker, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create an epoll instance: %w", err)
	}
	w := &kernelWorker{epoll: epoll}
	if err := w.watch(datapath.NoPort, -1, bell.FD); err != nil {
		return nil, errors.Join(err, unix.Close(epoll))
	}
	w.init(f, number)
	w.Thread, w.bell = device.NewKernelThread(), &bell
	return w, nil
}

func startKernelWorker(f *fabric) (*kernelWorker, error) {
	w, err := newKernelWorker(f, datapath.KernelWorker, f.memory.KernelBell)
	if err != nil {
		return nil, err
	}
	if w.linkHost, err = newLinkHost(f.memory); err != nil {
		return nil, err
	}
	go f.probeCarriers(w.linkHost.probes)
	w.first, w.pipeline = w, pipeline.New(f.memory, f.connections, w.number, &w.worker)
	w.shortcuts.wanted, w.pipeline.Applied = newPortSet(), func() { w.reviewShortcuts(false) }
	w.enlist()
	go w.run()
	return w, nil
}

// watch replaces the descriptor that wakes the worker for a port. A negative one is none.
func (w *kernelWorker) watch(port datapath.PortID, old, fd int) error {
	if old == fd {
		return nil
	}
	if old >= 0 {
		_ = unix.EpollCtl(w.epoll, unix.EPOLL_CTL_DEL, old, nil) // closing the descriptor has the same effect
	}
	if fd < 0 {
		return nil
	}
	if err := unix.EpollCtl(w.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(port)}); err != nil {
		return fmt.Errorf("watch the port for frames: %w", err)
	}
	return nil
}

func (w *kernelWorker) run() {
	w.shared.Running.Store(datapath.WorkerWorks)
	defer w.retire()
	defer w.reviewShortcuts(true)
	events := make([]unix.EpollEvent, packet.MaxBurst)
	for yielded := w.now; !w.stopping; {
		if w.now-yielded > int64(yieldEvery) {
			runtime.Gosched()
			yielded = w.now
		}
		ready := events[:w.wait(events)]
		w.shared.Counters.IdleNanos += w.tick()
		w.collect()
		if w == w.first && !w.pipeline.NewsWaits() { // a port must be blocked before a neighbour hears so
			w.forwardFromLinks()
		}
		if w.attend() {
			if w.wakeHelpers(); w.resting {
				w.rest()
				continue
			}
		}
		if w == w.first {
			w.takeOver(w.toKernel)
		}
		for _, event := range ready {
			if port := datapath.PortID(event.Fd); port == datapath.NoPort {
				w.bell.Drain()
			} else if l := w.links[port].Load(); l != nil && l.server == w {
				began := w.now
				w.serve(l)
				w.shared.Counters.BusyNanos += w.tick()
				l.usage.count(uint64(w.now-began), 0)
			}
		}
		w.shared.Counters.BusyNanos += w.tick()
	}
}

// wakeHelpers is needed as control rings only for the first.
func (w *kernelWorker) wakeHelpers() {
	for _, helper := range w.helpers {
		helper.bell.Ring()
	}
}

// wait sleeps until there is work, and returns the number of events.
func (w *kernelWorker) wait(events []unix.EpollEvent) int {
	w.bell.Arm()
	defer w.bell.Disarm()
	timeout := longestWait
	switch {
	case w.request.Load() != nil, w.pipeline.CommandsWait(), w.pipeline.ExpiryDue(), w.answers.Wait(),
		w == w.first && (w.toKernel.reader.Ready() || w.linkHost.outgoing.Ready()):
		timeout = 0
	case len(w.backlogs.ports) > 0:
		timeout = w.untilRelease()
	case len(w.shortcuts.used) > 0:
		timeout = collectEvery
	}
	n, err := unix.EpollWait(w.epoll, events, int(timeout.Milliseconds()))
	if err != nil { // interrupted
		return 0
	}
	return n
}
