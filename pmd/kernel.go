package pmd

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/pipeline"
)

// kernelWorker serves the ports that need system calls, and frames that control
// sends. It always runs, so a new PMD reads commands from where this worker is.
type kernelWorker struct {
	worker
	epoll     int
	shortcuts shortcuts
}

// longestWait bounds the kernel-port worker's sleep, as it keeps the connection table's clock.
const longestWait = conntrack.TickInterval

func startKernelWorker(f *fabric) (*kernelWorker, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create an epoll instance: %w", err)
	}
	w := &kernelWorker{epoll: epoll}
	w.init(f, datapath.KernelWorker)
	w.Thread, w.pipeline = device.NewKernelThread(), pipeline.New(f.memory, f.connections, w.number, &w.worker)
	w.shortcuts.wanted, w.pipeline.Applied = newPortSet(), w.reviewShortcuts
	if err := w.watch(datapath.NoPort, -1, f.memory.KernelBell.FD); err != nil {
		return nil, err
	}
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
	defer w.retire()
	defer w.reviewShortcuts(true)
	events := make([]unix.EpollEvent, device.MaxBurst)
	for !w.stopping {
		ready := events[:w.wait(events)]
		w.shared.Counters.IdleNanos += w.tick()
		w.pipeline.KeepTime()
		w.collect()
		w.attend()
		w.takeOver(w.toKernel)
		for _, event := range ready {
			if port := datapath.PortID(event.Fd); port == datapath.NoPort {
				w.memory.KernelBell.Drain()
			} else if l := w.links[port].Load(); l != nil && !l.polled {
				w.serve(l)
			}
		}
		w.shared.Counters.BusyNanos += w.tick()
	}
}

// wait sleeps until there is work, and returns the number of events.
func (w *kernelWorker) wait(events []unix.EpollEvent) int {
	w.memory.KernelBell.Arm()
	defer w.memory.KernelBell.Disarm()
	timeout := longestWait
	if w.request.Load() != nil || w.pipeline.CommandsWait() || w.toKernel.reader.Ready() || w.expires() {
		timeout = 0
	} else if len(w.shortcuts.used) > 0 {
		timeout = collectEvery
	}
	n, err := unix.EpollWait(w.epoll, events, int(timeout.Milliseconds()))
	if err != nil { // interrupted
		return 0
	}
	return n
}
