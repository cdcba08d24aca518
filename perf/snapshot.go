// Package perf shows what a running switch is doing.
//
// Every figure is gathered in one place, into a Snapshot, and then rendered: as
// Prometheus metrics, as the text or JSON of a control command, or by top.
// Gathering reads shared memory and asks the forwarder's manager; it never
// waits for a PMD. A Monitor is safe for concurrent use.
package perf

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/sampling"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/server"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

// Snapshot is the state of the daemon at one moment. Counters only grow, until
// the process that keeps them is replaced.
type Snapshot struct {
	Time    time.Time
	Version string
	// ForwarderError says why Workers, Pools and Conntrack are empty.
	ForwarderError string

	vswitch.State
	SlowPath       ofproto.Statistics
	Workers        []Worker // the PMDs by core, then the kernel-port worker
	Pools          []datapath.PoolStatus
	HugePages      []hugepages.Pool
	Conntrack      conntrack.Status
	ConntrackLimit uint32

	Exporters   []sampling.Status
	SamplesLost uint64

	Databases        []Database
	DatabaseSessions int
}

// Worker is a PMD, or the kernel-port worker.
type Worker struct {
	Number          int
	IsPMD           bool
	Core, Node      int // of a PMD
	Isolated        bool
	MaxSleepSeconds float64
	datapath.WorkerCounters
	Queues []Queue
}

// Queue is a receive queue that a PMD polls.
type Queue struct {
	Interface string
	Queue     int
	Load      float64 // the share of a core that it took lately
	Packets   uint64
}

// Database is a database that the daemon serves.
type Database struct {
	Name string
	ovsdb.Statistics
	FileBytes int64
}

// Monitor gathers snapshots of one daemon.
type Monitor struct {
	Version   string
	Databases *server.Server
	Switch    *vswitch.Switch // nil if no database describes one

	mu        sync.Mutex                      // guards the next two
	baselines map[int]datapath.WorkerCounters // as of pmd-stats-clear
	history   []coverageSample

	flowsMu   sync.Mutex // guards the rest
	flows     ofproto.FlowWatch
	flowsRead time.Time
}

// Gather takes a snapshot. Its cost follows the number of interfaces, not of flows, connections or rows.
func (m *Monitor) Gather() *Snapshot {
	s := &Snapshot{Version: m.Version, DatabaseSessions: m.Databases.Sessions()}
	for _, name := range m.Databases.Databases() {
		if db := m.Databases.Database(name); db != nil && db.Path() != "" {
			entry := Database{Name: name, Statistics: db.Statistics()}
			if file, err := os.Stat(db.Path()); err == nil {
				entry.FileBytes = file.Size()
			}
			s.Databases = append(s.Databases, entry)
		}
	}
	if m.Switch != nil {
		s.HugePages, _ = hugepages.System.Pools() // a kernel may have none
		s.SlowPath = m.Switch.OpenFlow.Statistics()
		s.State = m.Switch.State()
		s.Exporters, s.SamplesLost = m.Switch.Samples.Status()
	}
	s.Time = time.Now()
	if m.Switch != nil {
		if err := m.askForwarder(s); err != nil {
			s.ForwarderError = err.Error()
		}
	}
	return s
}

func (m *Monitor) askForwarder(s *Snapshot) error {
	forwarder := m.Switch.Forwarder
	workers, err := forwarder.Workers()
	if err != nil {
		return err
	}
	names := make(map[datapath.PortID]string, len(s.Interfaces))
	for i := range s.Interfaces {
		names[s.Interfaces[i].Device] = s.Interfaces[i].Name
	}
	firstPMD := max(slices.IndexFunc(workers, datapath.WorkerStatus.IsPMD), 0)
	for _, w := range slices.Concat(workers[firstPMD:], workers[:firstPMD]) {
		worker := Worker{
			Number: w.Number, IsPMD: w.IsPMD(), Core: w.Core, Node: w.Node, Isolated: w.Isolated,
			MaxSleepSeconds: w.MaxSleep.Seconds(), WorkerCounters: w.Counters,
		}
		for _, q := range w.Queues {
			if name, known := names[q.Port]; known {
				worker.Queues = append(worker.Queues, Queue{name, q.Queue, q.Load, q.Packets})
			}
		}
		slices.SortFunc(worker.Queues, func(a, b Queue) int { return cmp.Or(cmp.Compare(a.Interface, b.Interface), a.Queue-b.Queue) })
		s.Workers = append(s.Workers, worker)
	}
	var poolsErr error
	s.Pools, poolsErr = forwarder.Pools()
	s.Conntrack, err = forwarder.ConntrackStatus()
	s.ConntrackLimit = forwarder.ConntrackSettings().MaxConnections
	return errors.Join(poolsErr, err)
}

// Name is a PMD's core, "kernel" for the first kernel-port worker, and that with its number for another.
func (w *Worker) Name() string {
	switch {
	case w.IsPMD:
		return strconv.Itoa(w.Core)
	case w.Number != datapath.KernelWorker:
		return "kernel" + strconv.Itoa(w.Number)
	}
	return "kernel"
}

// Since returns what the worker counted after it had counted before. If it has
// counted less, it is a new forwarder's, and all that it counted is returned.
func (w Worker) Since(before datapath.WorkerCounters) Worker {
	if w.Packets < before.Packets || w.IdleNanos < before.IdleNanos {
		return w
	}
	gap := w.LongestGapNanos
	now, then := w.Words(), before.Words()
	for i := range now {
		now[i] -= min(then[i], now[i])
	}
	w.LongestGapNanos = gap
	return w
}

// Ratio is part/whole, or zero for no whole.
func Ratio(part, whole uint64) float64 {
	if whole == 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

// Sum adds up the values of a map of counters.
func Sum(drops vswitch.Drops) (total uint64) {
	for _, count := range drops {
		total += count
	}
	return total
}

// sumOfWorkers returns the sum of one counter over all workers.
func (s *Snapshot) sumOfWorkers(counter func(*Worker) uint64) (total uint64) {
	for i := range s.Workers {
		total += counter(&s.Workers[i])
	}
	return total
}
