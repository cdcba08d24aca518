package pmd

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/pipeline"
)

// Queues are rebalanced when a PMD is this busy, and that would relieve the
// busiest by this share.
const (
	overloaded       = 0.9
	leastImprovement = 0.1
)

// wantedCores returns where PMDs should run: nowhere while no port needs one,
// and by default on the last core of each NUMA node that has a port.
func (m *manager) wantedCores() (cores []core) {
	nodes := map[int]bool{}
	for _, p := range m.ports {
		if l := m.links[p.id].Load(); l != nil && l.polled {
			nodes[max(l.shape.Node, anywhere)] = true
		}
	}
	if len(nodes) == 0 || !m.dpdk.Tried || m.dpdk.Error != "" { // ports may be waiting for DPDK
		return nil
	}
	for _, id := range m.settings.Cores {
		cores = append(cores, m.core(id))
	}
	if len(cores) > 0 {
		return cores
	}
	for _, id := range slices.Backward(m.usable) {
		if c := m.core(id); nodes[c.node] {
			cores, nodes[c.node] = append(cores, c), false
		}
	}
	if len(cores) == 0 {
		return []core{m.core(m.usable[len(m.usable)-1])}
	}
	return cores
}

func (m *manager) core(id int) core {
	if _, known := m.nodes[id]; !known {
		m.nodes[id] = hugepages.NodeOfCPU(id)
	}
	return core{id, m.nodes[id]}
}

// demands lists the queues to poll. With anew, none asks to stay where it is.
func (m *manager) demands(anew bool) (queues []*rxQueue, demands []demand) {
	add := func(q *rxQueue, node, pinned int) {
		d := demand{load: q.load, node: max(node, anywhere), pinned: pinned, current: anywhere}
		if owner := q.owner.Load(); owner != nil && !anew {
			d.current = owner.core
		}
		queues, demands = append(queues, q), append(demands, d)
	}
	for _, id := range slices.Sorted(maps.Keys(m.ports)) {
		p := m.ports[id]
		for _, q := range p.queues {
			pinned, isPinned := p.config.Affinity[q.index]
			if !isPinned {
				pinned = anywhere
			}
			add(q, m.links[id].Load().shape.Node, pinned)
		}
	}
	add(m.handoffQueue, anywhere, anywhere)
	return queues, demands
}

// schedule starts and stops PMDs and moves queues, to match the ports and the settings.
func (m *manager) schedule(anew bool) error {
	cores := m.wantedCores()
	chosen := make([]*pmd, len(cores))
	for i, c := range cores {
		at := slices.IndexFunc(m.pmds, func(w *pmd) bool { return w.core == c.id })
		if at < 0 {
			m.limitKernelWorkers(datapath.MaxWorkers - len(m.pmds) - 1)
			w, err := m.startPMD(m.freeNumber(), c)
			if err != nil {
				return err
			}
			m.log.Info("started a PMD", zap.Int("core", c.id), zap.Int("node", c.node))
			at, m.pmds = len(m.pmds), append(m.pmds, w)
		}
		chosen[i] = m.pmds[at]
	}

	var queues []*rxQueue
	if len(cores) == 0 {
		m.handoffQueue.owner.Store(nil)
	} else {
		var demands []demand
		queues, demands = m.demands(anew)
		plan := assign(demands, cores, m.settings.Isolate)
		for i, w := range chosen {
			w.isolated = plan.isolated[i]
		}
		m.move(queues, func(i int) *pmd { return chosen[plan.cores[i]] })
	}
	m.pmds = slices.DeleteFunc(m.pmds, func(w *pmd) bool {
		if slices.Contains(chosen, w) {
			w.list(queues, func(i int) bool { return queues[i].owner.Load() == w })
			return false
		}
		w.stop()
		m.log.Info("stopped a PMD", zap.Int("core", w.core))
		return true
	})
	for _, w := range m.pmds {
		if lane := m.freeLane(); lane < w.lane {
			w.do(func() { w.lane = lane })
		}
	}
	m.countLanes(nil)
	return nil
}

func (m *manager) freeNumber() (number int) {
	for m.memory.Workers[number].Running.Load() != 0 {
		number++
	}
	return number
}

func (m *manager) freeLane() (lane int) {
	for slices.ContainsFunc(m.pmds, func(w *pmd) bool { return w.lane == lane }) {
		lane++
	}
	return lane
}

// countLanes tells the PMDs how many lanes are in use, or will be once a newcomer has started. That may be nil.
func (m *manager) countLanes(newcomer *pmd) {
	lanes := 0
	for _, w := range m.pmds {
		lanes = max(lanes, w.lane+1)
	}
	if newcomer != nil {
		lanes = max(lanes, newcomer.lane+1)
		newcomer.lanes = lanes
	}
	for _, w := range m.pmds {
		if w.lanes != lanes {
			w.do(func() { w.lanes = lanes })
		}
	}
}

// move gives each queue to its target, and returns when all have arrived.
func (m *manager) move(queues []*rxQueue, target func(int) *pmd) {
	for _, w := range m.pmds {
		w.list(queues, func(i int) bool { return target(i) == w || queues[i].owner.Load() == w })
	}
	for i, q := range queues {
		if q.owner.Load() == nil {
			q.wanted.Store(target(i))
			q.owner.Store(target(i))
		}
	}
	for i, q := range queues {
		q.wantedAt.Store(monotonic())
		q.wanted.Store(target(i))
	}
	for i, q := range queues {
		waitUntil(func() bool { return q.owner.Load() == target(i) })
	}
}

// list makes the PMD look at just some of the queues, and returns once it has the megaflows of their ports.
func (w *pmd) list(queues []*rxQueue, include func(int) bool) {
	var listed []*rxQueue
	for i, q := range queues {
		if include(i) {
			listed = append(listed, q)
		}
	}
	if slices.Equal(listed, w.queues) {
		return
	}
	var ports pipeline.PortSet
	for _, q := range listed {
		if q.port != datapath.NoPort {
			ports.Add(q.port)
		}
	}
	w.do(func() { w.pipeline.ServeOnly(&ports) })
	w.awaitWarmth()
	w.do(func() { w.queues = listed })
}

// balance measures the queues' loads, and moves queues if that relieves an overloaded PMD.
func (m *manager) balance() {
	defer m.lock()()
	if m.resting {
		return
	}
	now := monotonic()
	elapsed := float64(now - m.measured)
	m.measured = now
	m.spreadKernelPorts(elapsed)
	busiest := 0.0
	for _, w := range m.pmds {
		total := 0.0
		for _, q := range w.queues {
			total += q.measure(elapsed)
		}
		busiest = max(busiest, total)
	}
	if !m.settings.AutoRebalance || len(m.pmds) < 2 || busiest < overloaded || time.Since(m.rebalanced) < m.settings.RebalanceGap {
		return
	}
	_, demands := m.demands(true)
	if slices.Max(assign(demands, m.wantedCores(), m.settings.Isolate).loads) > busiest*(1-leastImprovement) {
		return
	}
	m.log.Info("rebalancing receive queues", zap.Float64("busiest", busiest))
	m.rebalanced = time.Now()
	if err := m.schedule(true); err != nil {
		m.log.Error("cannot rebalance receive queues", zap.Error(err))
	}
}

func (m *manager) describeWorkers() []datapath.WorkerStatus {
	var workers []datapath.WorkerStatus
	for _, w := range m.kernelWorkers() {
		workers = append(workers, datapath.WorkerStatus{Number: w.number, Core: anywhere, Node: anywhere})
	}
	for _, w := range m.pmds {
		status := datapath.WorkerStatus{Number: w.number, Core: w.core, Node: w.node, Isolated: w.isolated, MaxSleep: m.settings.SleepOn(w.core)}
		for _, q := range w.queues {
			if q.port != datapath.NoPort {
				status.Queues = append(status.Queues, datapath.QueueStatus{Port: q.port, Queue: q.index, Load: q.load, Packets: q.packets})
			}
		}
		workers = append(workers, status)
	}
	slices.SortStableFunc(workers, func(a, b datapath.WorkerStatus) int { return cmp.Compare(a.Core, b.Core) })
	return workers
}
