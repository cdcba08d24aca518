package pmd

import (
	"fmt"
	"maps"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath/handover"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/spin"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
)

type manager struct {
	*fabric
	log    *zap.Logger
	runDir string
	// storeFile is where the connections really lie, which need not be in runDir.
	storeFile string
	usable    []int // the cores that a PMD could be pinned to
	kernel    *kernelWorker
	// supplier gets the PMDs the memory for their tables.
	supplier offheap.Supplier
	pulse    pulse // the main loop's

	stale   *portSet // ports whose devices report a change
	changed *portSet // ports whose status control has yet to hear of

	// These are for giving way to a successor.
	succeeding          sync.Mutex // held from its Release to the decision
	askers              atomic.Int32
	releasing, relieved atomic.Bool

	mu           sync.Mutex // guards the rest
	sockets      sockets
	predecessor  *handover.Predecessor // while this forwarder stands by
	obstacle     string                // to starting DPDK beside that
	resting      bool
	settings     datapath.Settings
	dpdk         datapath.DPDKState
	ports        map[datapath.PortID]*port
	pmds         []*pmd
	nodes        map[int]int // of cores, as far as they were asked for
	handoffQueue *rxQueue
	measured     int64 // when the loads of the queues last were
	rebalanced   time.Time
	kernelBusy   time.Time // when the load of the kernel ports last was more than slight
	nics         nicSchedule
	liveHeap     uint64
	cleanup      bool

	shortcutRefused bool // and the log has said why
}

func newManager(runDir string, standBy bool, usable []int, log *zap.Logger) (*manager, error) {
	memory, err := datapath.NewMemory()
	if err != nil {
		return nil, err
	}
	m := &manager{
		fabric: &fabric{memory: memory, connections: conntrack.New(), toKernel: newHandoff(new(spin.Lock)), toPMDs: newHandoff(new(sync.Mutex))},
		log:    log, runDir: runDir, usable: usable, stale: newPortSet(), changed: newPortSet(),
		settings: datapath.DefaultSettings(), ports: map[datapath.PortID]*port{}, handoffQueue: &rxQueue{}, nodes: map[int]int{},
	}
	m.sockets = socketsInCharge(runDir)
	m.keepConnections(standBy)
	if m.kernel, err = startKernelWorker(m.fabric); err == nil && standBy {
		err = m.standBy()
	}
	return m, err
}

// lock takes the mutex, and returns the function that releases it.
func (m *manager) lock() (unlock func()) {
	m.mu.Lock()
	return m.mu.Unlock
}

// close ends forwarding. The mutex stays locked, as nothing may follow.
func (m *manager) close() {
	m.mu.Lock()
	if !m.relieved.Load() {
		m.sockets.remove()
	}
	for _, w := range m.pmds {
		w.stop()
	}
	for _, w := range m.kernelWorkers() {
		w.stop()
	}
	var closing sync.WaitGroup
	for _, p := range m.ports {
		closeDevice := func() {
			if err := p.device.Close(!m.cleanup); err != nil {
				m.log.Warn("cannot close a port", zap.String("port", p.config.Name), zap.Error(err))
			}
		}
		// The kernel takes a grace period to close a packet socket or a tap; these can overlap.
		if p.config.Type.NeedsDPDK() {
			closeDevice()
		} else {
			closing.Go(closeDevice)
		}
	}
	closing.Wait()
}

// everyWorker runs fn on each worker's thread. When it returns, no worker still
// uses a link that was replaced before the call.
func (m *manager) everyWorker(fn func(*worker)) {
	for _, w := range m.kernelWorkers() {
		w.do(func() { fn(&w.worker) })
	}
	for _, w := range m.pmds {
		w.do(func() { fn(&w.worker) })
	}
}

func (m *manager) configure(settings datapath.Settings) error {
	var refusal error
	if missing := slices.DeleteFunc(slices.Clone(settings.Cores), func(core int) bool { return slices.Contains(m.usable, core) }); len(missing) > 0 {
		refusal = fmt.Errorf("pmd-cpu-mask names the cores %v, which this machine lacks or this process may not use; choose among %v", missing, m.usable)
	} else if len(settings.Cores) >= datapath.MaxWorkers {
		refusal = fmt.Errorf("pmd-cpu-mask names %d cores; choose at most %d", len(settings.Cores), datapath.MaxWorkers-1)
	}
	if refusal != nil {
		settings.Cores = m.settings.Cores
	}
	anew := !slices.Equal(settings.Cores, m.settings.Cores) || settings.Isolate != m.settings.Isolate
	m.settings = settings
	m.limitKernelWorkers(m.mostKernelWorkers())
	m.everyWorker(func(w *worker) { w.configure(&settings) })
	if err := m.schedule(anew); err != nil {
		return err
	}
	m.tendNICs()
	return refusal
}

func (m *manager) startDPDK(settings datapath.EALSettings) {
	if m.dpdk.Postponed = !m.dpdk.Tried && m.mustPostponeDPDK(settings); m.dpdk.Tried || m.dpdk.Postponed {
		return
	}
	version, err := device.StartDPDK(settings, m.runDir, m.log)
	m.dpdk = datapath.DPDKState{Tried: true, With: settings, Version: version}
	if err != nil {
		m.dpdk.Error = err.Error()
	}
	if m.predecessor == nil {
		m.awakenAll()
	}
}

// garbageAllowance is how much garbage management calls may leave before it is collected.
const garbageAllowance = 64 << 20

// collectGarbage runs the collector if it is due. That is the one time that the
// Go runtime may interrupt a PMD.
func (m *manager) collectGarbage() {
	defer m.lock()()
	if heapBytes() < 2*m.liveHeap+garbageAllowance {
		return
	}
	for _, w := range m.pmds {
		w.do(releaseProcessor)
	}
	runtime.GC()
	for _, w := range m.pmds {
		w.do(holdProcessor)
	}
	m.liveHeap = heapBytes()
}

func heapBytes() uint64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// portSet collects port IDs from any thread, for one that waits on signal.
type portSet struct {
	signal chan struct{}
	waiter atomic.Pointer[chan struct{}]
	mu     sync.Mutex
	ids    map[datapath.PortID]struct{}
}

func newPortSet() *portSet {
	return &portSet{signal: make(chan struct{}, 1), ids: map[datapath.PortID]struct{}{}}
}

func (s *portSet) add(id datapath.PortID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ids[id] = struct{}{}
	select {
	case s.signal <- struct{}{}:
	default:
	}
}

func (s *portSet) take() []datapath.PortID {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.ids)
	return slices.Sorted(maps.Keys(s.ids))
}

// await is take once there is something to take. It returns nothing if another call comes first.
func (s *portSet) await() []datapath.PortID {
	superseded := make(chan struct{})
	if previous := s.waiter.Swap(&superseded); previous != nil {
		close(*previous)
	}
	select {
	case <-s.signal:
		return s.take()
	case <-superseded:
		return nil
	}
}
