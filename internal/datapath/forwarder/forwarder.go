// Package forwarder is the control process's handle on the forwarder process.
//
// It remembers the settings and ports that were asked for, so that it can replace
// the process, when that dies or its EAL settings change, and give the new one
// the same ports under the same IDs. Its methods may be called concurrently;
// those of its Flows, by their own contract, may not.
package forwarder

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/memfile"
)

// Options say how to start a forwarder.
type Options struct {
	RunDir string
	// Command must call pmd.Main for RunDir. It inherits standard error.
	Command []string
	Log     *zap.Logger
}

// Forwarder supervises the forwarder of one run directory.
type Forwarder struct {
	options Options
	adopted bool
	flows   *flows
	current atomic.Pointer[session] // written under mu
	changed chan struct{}
	stopped chan struct{}

	mu       sync.Mutex
	settings datapath.Settings
	tracking tracking
	dpdk     datapath.DPDKState
	// crashed holds EAL settings that killed a forwarder; they are not tried again.
	crashed     *datapath.EALSettings
	ports       map[string]*port
	byID        [datapath.MaxPorts]*port
	lastID      datapath.PortID
	changes     map[datapath.PortID]datapath.PortStatus
	unclosed    []*port // by a forwarder that died
	logSettings logging.Settings
}

// Start adopts the forwarder that runs in the run directory, or else starts one.
func Start(options Options) (*Forwarder, error) {
	s, err := meet(options.RunDir)
	adopted := err == nil
	if !adopted {
		other, replacing := errors.AsType[otherVersion](err)
		if replacing {
			options.Log.Info("replacing a forwarder of another version")
		} else if errors.Is(err, errHung) {
			options.Log.Error("killed the forwarder; starting another", zap.NamedError("reason", errHung))
		}
		if s, err = spawn(options); err != nil {
			return nil, err
		}
		if other.conntrack != nil {
			if err := s.call("ConfigureConntrack", *other.conntrack, nil); err != nil {
				return nil, err
			}
		}
	}
	var state datapath.State
	if err := s.call("State", false, &state); err != nil {
		return nil, err
	}
	f := &Forwarder{
		options: options, adopted: adopted, changed: make(chan struct{}, 1), stopped: make(chan struct{}),
		settings: state.Settings, dpdk: state.DPDK, ports: map[string]*port{},
		changes: map[datapath.PortID]datapath.PortStatus{},
	}
	f.tracking.settings = state.Conntrack
	for id, config := range state.Ports {
		f.remember(&port{id: id, config: config})
	}
	s.memory.Captures.Active.Store(0) // their readers died with the last control process
	f.current.Store(s)
	f.flows = newFlows(&f.current)
	if adopted {
		options.Log.Info("adopted the running forwarder", zap.Int("pid", s.process.Pid), zap.Int("ports", len(state.Ports)))
		f.flows.takeOver()
		go s.process.Wait() //nolint:errcheck // after a restart in place it is our child, and else this fails
	}
	go f.supervise()
	return f, nil
}

// Flows returns the forwarder as the slow path uses it.
func (f *Forwarder) Flows() datapath.Flows { return f.flows }

// Stop ends the forwarder, and its connections. With cleanup, the kernel devices that it made go too.
func (f *Forwarder) Stop(cleanup bool) {
	defer f.lock()()
	if !f.isStopped() {
		close(f.stopped)
		f.current.Load().stop(cleanup)
		if err := memfile.Remove(datapath.ConnectionStore(f.options.RunDir)); err != nil {
			f.options.Log.Warn("cannot remove the stored connections", zap.Error(err))
		}
	}
}

func (f *Forwarder) isStopped() bool {
	select {
	case <-f.stopped:
		return true
	default:
		return false
	}
}

// lock takes the mutex, and returns the function that releases it.
func (f *Forwarder) lock() (unlock func()) {
	f.mu.Lock()
	return f.mu.Unlock
}

// Call makes a remote call to a method of pmd.Service.
func (f *Forwarder) Call(method string, argument, reply any) error {
	return f.current.Load().call(method, argument, reply)
}

// Configure applies settings. New EAL settings replace a forwarder that has
// started EAL. The error names a setting that was refused; the others hold.
func (f *Forwarder) Configure(settings datapath.Settings) error {
	defer f.lock()()
	f.settings = settings
	if f.dpdk.Tried && f.dpdk.With != settings.EAL {
		f.options.Log.Info("replacing the forwarder, as its EAL settings changed")
		if err := f.replace(); err != nil {
			return err
		}
	}
	err := f.Call("Configure", settings, nil)
	if settings.StartDPDK {
		return errors.Join(err, f.startDPDK())
	}
	return err
}

// SetLog has this forwarder and later ones adopt the settings of a log.
func (f *Forwarder) SetLog(settings logging.Settings) error {
	defer f.lock()()
	f.logSettings = settings
	return unlessDied(f.Call("SetLog", settings, nil))
}

// DPDK reports whether EAL runs, and its version.
func (f *Forwarder) DPDK() (started bool, version string) {
	defer f.lock()()
	return f.dpdk.Tried && f.dpdk.Error == "", f.dpdk.Version
}

// startDPDK makes sure that EAL was tried, and returns how that went.
func (f *Forwarder) startDPDK() error {
	eal := f.settings.EAL
	if f.crashed != nil && *f.crashed == eal {
		return errors.New("DPDK ended the forwarder as it started, and the log has its last words; correct dpdk-extra or the other dpdk settings in other_config")
	}
	if !f.dpdk.Tried {
		if err := f.Call("StartDPDK", eal, &f.dpdk); errors.Is(err, errDied) {
			f.crashed = &eal
			return errors.Join(f.replace(), f.startDPDK())
		} else if err != nil {
			return err
		}
	}
	if f.dpdk.Error != "" {
		return errors.New(f.dpdk.Error)
	}
	return nil
}

// supervise relays changes of the ports, and replaces each forwarder that dies.
func (f *Forwarder) supervise() {
	const atOnce = 30 // deaths in a row, after which each waits its turn
	for starts := rate.NewLimiter(rate.Every(time.Second), atOnce); ; {
		s := f.current.Load()
		f.relayChanges(s)
		s.awaitExit()
		wait := time.Duration(0)
		if f.current.Load() == s {
			wait = starts.Reserve().Delay()
		}
		select {
		case <-f.stopped:
			return
		case <-time.After(wait):
			f.revive(s)
		}
	}
}

func (f *Forwarder) revive(dead *session) {
	defer f.lock()()
	if f.current.Load() != dead || f.isStopped() {
		return
	}
	if reason := dead.killedFor.Load(); reason != nil {
		f.options.Log.Error("killed the forwarder; starting another", zap.Int("pid", dead.process.Pid), zap.String("reason", *reason))
	} else {
		f.options.Log.Error("the forwarder died; starting another", zap.Int("pid", dead.process.Pid))
	}
	if err := f.replace(); err != nil {
		f.options.Log.Error("cannot replace the forwarder", zap.Error(err))
	}
}

// replace ends the forwarder, starts another, and gives it the settings and the ports.
func (f *Forwarder) replace() error {
	old := f.current.Load()
	old.stop(false)
	s, err := spawn(f.options)
	if err != nil {
		return err
	}
	s.carryOver(old, f.ports)
	f.current.Store(s)
	old.poll.Close() // wakes Flows.Wait
	f.dpdk = datapath.DPDKState{}
	if err := errors.Join(f.Call("SetLog", f.logSettings, nil), f.Call("Configure", f.settings, nil)); errors.Is(err, errDied) {
		return fmt.Errorf("configure the new forwarder: %w", err)
	}
	if err := f.Call("ConfigureConntrack", f.tracking.settings, nil); err != nil {
		return fmt.Errorf("configure the new forwarder's connection tracker: %w", err)
	}
	f.removeRemains()
	f.restorePorts()
	if f.settings.StartDPDK {
		_ = f.startDPDK() // Configure and OpenPort report a failure
	}
	return nil
}

// Workers describes the running workers, the kernel-port worker first.
func (f *Forwarder) Workers() ([]datapath.WorkerStatus, error) {
	defer f.lock()()
	var workers []datapath.WorkerStatus
	if err := f.Call("Workers", false, &workers); err != nil {
		return nil, err
	}
	for i := range workers {
		workers[i].Counters = f.current.Load().memory.Workers[workers[i].Number].Counters
	}
	return workers, nil
}

// Rebalance assigns all receive queues anew, by their load.
func (f *Forwarder) Rebalance() error { return f.Call("Rebalance", false, nil) }

// Pools describes DPDK's pools of buffers.
func (f *Forwarder) Pools() (pools []datapath.PoolStatus, err error) {
	err = f.Call("Pools", false, &pools)
	return pools, err
}
