package pmd

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

// A kernel-port worker that is this busy gives ports away. They all return to the first
// once their load has been slight for a while.
const (
	kernelOverloaded = 0.7
	kernelSlight     = 0.2
	slightFor        = 30 * time.Second
	// Unless the settings allow more, there are no more workers than this, or than cores that no PMD has.
	usualKernelWorkers = 8
)

func (m *manager) kernelWorkers() []*kernelWorker {
	return append([]*kernelWorker{m.kernel}, m.kernel.helpers...)
}

func (m *manager) mostKernelWorkers() int {
	room := datapath.MaxWorkers - max(len(m.pmds), len(m.settings.Cores))
	return min(cmp.Or(m.settings.KernelWorkers, min(max(runtime.NumCPU()-len(m.pmds), 1), usualKernelWorkers)), room)
}

// portsOf returns the ports that a worker serves, heaviest first, and their load.
func (m *manager) portsOf(w *kernelWorker) (ports []*port, load float64) {
	for _, p := range m.ports {
		if p.server == w {
			ports, load = append(ports, p), load+p.usage.load
		}
	}
	slices.SortFunc(ports, func(a, b *port) int { return cmp.Or(cmp.Compare(b.usage.load, a.usage.load), cmp.Compare(a.id, b.id)) })
	return ports, load
}

// spreadKernelPorts measures the kernel ports, and fits the number of their workers to the load.
func (m *manager) spreadKernelPorts(elapsed float64) {
	total := 0.0
	for _, p := range m.ports {
		if p.server != nil {
			total += p.usage.measure(elapsed)
		}
	}
	if total >= kernelSlight {
		m.kernelBusy = time.Now()
	} else if time.Since(m.kernelBusy) > slightFor {
		m.limitKernelWorkers(1)
	}
	for _, w := range m.kernelWorkers() {
		if ports, load := m.portsOf(w); load >= kernelOverloaded {
			m.relieve(ports, load)
		}
	}
}

// relieve gives some of one worker's ports to the idlest other, or else to a new one.
func (m *manager) relieve(ports []*port, load float64) {
	var target *kernelWorker
	targetLoad := 0.0
	for _, w := range m.kernelWorkers() {
		if _, other := m.portsOf(w); target == nil || other < targetLoad {
			target, targetLoad = w, other
		}
	}
	if targetLoad >= kernelSlight && len(m.kernelWorkers()) < m.mostKernelWorkers() {
		target, targetLoad = nil, 0
	}
	const negligible = 0.01
	for _, p := range ports {
		if p.usage.load < negligible || targetLoad+p.usage.load > load*(1-leastImprovement) || m.hasShortcuts(p) {
			continue
		}
		if target == nil {
			var err error
			if target, err = m.addKernelWorker(); err != nil {
				m.log.Error("cannot start another kernel-port worker", zap.Error(err))
				return
			}
		}
		if m.movePort(p, target, false) {
			load, targetLoad = load-p.usage.load, targetLoad+p.usage.load
		}
	}
}

func (m *manager) addKernelWorker() (*kernelWorker, error) {
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("create an eventfd: %w", err)
	}
	w, err := newKernelWorker(m.fabric, m.freeNumber(), datapath.NewBell(bell))
	if err != nil {
		return nil, errors.Join(err, unix.Close(bell))
	}
	w.first, w.shortcuts.wanted = m.kernel, m.kernel.shortcuts.wanted
	m.kernel.do(func() {
		w.pipeline = m.kernel.pipeline.Spawn(w.number, &w.worker)
		w.enlist()
		m.kernel.helpers = append(m.kernel.helpers, w)
	})
	go w.run()
	m.log.Info("started another kernel-port worker", zap.Int("workers", len(m.kernelWorkers())))
	return w, nil
}

// limitKernelWorkers stops those beyond a number, and gives their ports to the first.
func (m *manager) limitKernelWorkers(most int) {
	for first := m.kernel; len(first.helpers) >= max(most, 1); {
		w := first.helpers[len(first.helpers)-1]
		ports, _ := m.portsOf(w)
		for _, p := range ports {
			m.movePort(p, first, true)
		}
		first.do(func() { first.helpers = first.helpers[:len(first.helpers)-1] })
		w.stop()
		_ = errors.Join(unix.Close(w.epoll), unix.Close(w.bell.FD)) // nothing was written through them
		m.log.Info("stopped a kernel-port worker", zap.Int("workers", len(m.kernelWorkers())))
	}
}

// movePort has another worker serve a port, from a moment at which no packet is parked, so that
// none is overtaken. If no such moment comes soon it reports false, unless it must insist.
func (m *manager) movePort(p *port, to *kernelWorker, insist bool) (moved bool) {
	const patience = int64(50 * time.Millisecond)
	from, next := p.server, *m.links[p.id].Load()
	if from == to {
		return true
	}
	next.server = to
	to.do(func() { to.pipeline.Serve(p.id) })
	to.awaitWarmth()
	// Until the link names it, the new worker leaves the port's frames where they are.
	if err := to.watch(p.id, -1, next.shape.FD); err != nil {
		m.log.Error("cannot move a port to another worker", zap.String("port", p.config.Name), zap.Error(err))
		if !insist {
			return false
		}
	}
	began := monotonic()
	waitUntil(func() bool {
		from.do(func() {
			if moved = from.pipeline.Parked() == 0 || insist && monotonic()-began > moveDeadline; moved {
				m.links[p.id].Store(&next)
			}
		})
		return moved || !insist && monotonic()-began > patience
	})
	if !moved {
		from, to = to, from
	}
	p.server = to
	_ = from.watch(p.id, next.shape.FD, -1) // only a new descriptor can fail
	return moved
}
