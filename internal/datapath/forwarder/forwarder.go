// Package forwarder is the control process's handle on the forwarder process.
//
// It remembers the settings and ports that were asked for, so that it can replace
// the process, when that dies, runs another binary or needs other EAL settings, and give
// the new one the same ports under the same IDs. Its methods may be called concurrently;
// those of its Flows, by their own contract, may not.
package forwarder

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath/handover"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/memfile"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/process"
)

// Options say how to start a forwarder.
type Options struct {
	RunDir string
	// Command is this program, with arguments that call pmd.Main for RunDir. It inherits
	// standard error, and may be given --standby-for=PID.
	Command []string
	// Retreat is called when an upgrade fails. It must replace this process by the old
	// forwarder's program, as after a crash.
	Retreat func(program *os.File, cause error)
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
	// crashed holds EAL settings that killed a forwarder; they are not tried again.
	crashed     *datapath.EALSettings
	ports       map[string]*port
	byID        [datapath.MaxPorts]*port
	lastID      datapath.PortID
	changes     map[datapath.PortID]datapath.PortStatus
	unclosed    []*port // by a forwarder that died
	logSettings logging.Settings

	move      func(begin func() datapath.Succession) error
	upgrade   *upgrade // until Proceed
	proceeded bool
	refused   refusal
}

// Start adopts the forwarder that runs in the run directory, or else starts one. If
// that runs another binary, the handle speaks to its successor, which stands by.
func Start(options Options) (*Forwarder, error) {
	f := &Forwarder{
		options: options, changed: make(chan struct{}, 1), stopped: make(chan struct{}), move: moveNothing,
		ports: map[string]*port{}, changes: map[datapath.PortID]datapath.PortStatus{},
	}
	s, err := f.find()
	if err != nil {
		return nil, err
	}
	var state datapath.State
	if err := s.call("State", false, &state); err != nil && f.upgrade != nil {
		f.upgrade.retreat(err)
	} else if err != nil {
		return nil, err
	}
	f.settings, f.tracking.settings, s.dpdk = state.Settings, state.Conntrack, state.DPDK
	for id, config := range state.Ports {
		f.remember(&port{id: id, config: config})
	}
	s.memory.Captures.Active.Store(0) // their readers died with the last control process
	f.current.Store(s)
	f.flows = newFlows(&f.current)
	if f.flows.upgrade = f.upgrade; f.upgrade != nil {
		return f, nil
	}
	if f.adopted {
		options.Log.Info("adopted the running forwarder", zap.Int("pid", s.process.Pid), zap.Int("ports", len(state.Ports)))
		f.flows.takeOver()
	}
	go f.supervise()
	return f, nil
}

// find returns the forwarder that this process is to speak to.
func (f *Forwarder) find() (*session, error) {
	log := f.options.Log
	running, err := meet(datapath.Socket(f.options.RunDir))
	if errors.Is(err, errHung) {
		log.Error("killed the forwarder; starting another", zap.NamedError("reason", errHung))
	}
	if err != nil {
		return spawn(f.options, false)
	}
	go running.process.Wait() //nolint:errcheck // after a restart in place it is our child, and else this fails
	predecessor, err := handover.Dial(f.options.RunDir)
	if f.adopted = err == nil || running.memory != nil; err == nil {
		if program, err := os.Stat(fmt.Sprint("/proc/self/fd/", predecessor.Program)); err != nil || !process.Runs(program) {
			return f.beginUpgrade(running, predecessor), nil
		}
		predecessor.Close()
	}
	if f.adopted {
		return running, nil
	}
	log.Info("replacing a forwarder of another version, which cannot hand over")
	var settings *conntrack.Settings
	if isFirstRelease(running.protocol) {
		settings = running.firstReleaseSettings()
	}
	running.stop(false)
	s, err := spawn(f.options, false)
	if err == nil && settings != nil {
		err = s.call("ConfigureConntrack", *settings, nil)
	}
	return s, err
}

// Flows returns the forwarder as the slow path uses it.
func (f *Forwarder) Flows() datapath.Flows { return f.flows }

// Stop ends the forwarder, and its connections. With cleanup, the kernel devices that it made go too.
func (f *Forwarder) Stop(cleanup bool) {
	defer f.lock()()
	if !f.isStopped() {
		close(f.stopped)
		f.abandonUpgrade()
		f.dropAnchors()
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

// Configure applies settings. With new EAL settings, a forwarder that has started EAL
// hands over to another. The error names a setting that was refused; the others hold.
func (f *Forwarder) Configure(settings datapath.Settings) error {
	defer f.lock()()
	f.settings = settings
	err := errors.Join(f.followEAL(), f.Call("Configure", settings, nil))
	if settings.StartDPDK {
		return errors.Join(err, f.startDPDK(f.current.Load()))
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
	dpdk := &f.current.Load().dpdk
	return dpdk.Tried && dpdk.Error == "", dpdk.Version
}

var errFatalEAL = errors.New("DPDK ended the forwarder as it started, and the log has its last words; correct dpdk-extra or the other dpdk settings in other_config")

// startDPDK makes sure that EAL was tried or postponed, and returns how that went.
func (f *Forwarder) startDPDK(s *session) error {
	if eal := f.settings.EAL; !s.dpdk.Tried {
		if f.crashed != nil && *f.crashed == eal {
			return errFatalEAL
		}
		var state datapath.DPDKState
		switch err := s.call("StartDPDK", eal, &state); {
		case errors.Is(err, errDied) && (s != f.current.Load() || f.upgrade != nil): // it stood by
			return errFatalEAL
		case errors.Is(err, errDied):
			f.crashed = &eal
			return errors.Join(f.replace(), errFatalEAL)
		case err != nil:
			return err
		}
		s.dpdk = state
	}
	if s.dpdk.Error != "" {
		return errors.New(s.dpdk.Error)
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
	s, err := spawn(f.options, false)
	if err != nil {
		return err
	}
	s.carryOver(old, f.ports)
	f.current.Store(s)
	old.close()
	err = f.furnish(s, func(p *port, status datapath.PortStatus, err error) error {
		if f.current.Load() != s { // EAL has ended it, and the next one has all the ports
			return errSuperseded
		}
		if err != nil {
			f.options.Log.Warn("cannot restore a port", zap.String("port", p.config.Name), zap.Error(err))
			status = datapath.PortStatus{Gone: true}
		}
		f.report(p.id, status)
		return nil
	})
	if errors.Is(err, errSuperseded) {
		return nil
	}
	f.dropAnchors()
	f.anchorPorts(f.byID[:]...)
	return err
}

var errSuperseded = errors.New("another forwarder has taken its place")

// furnish gives a new forwarder the settings and the ports. It tells restored of each port, and ends if that fails.
func (f *Forwarder) furnish(s *session, restored func(*port, datapath.PortStatus, error) error) error {
	if err := errors.Join(s.call("SetLog", f.logSettings, nil), s.call("Configure", f.settings, nil)); errors.Is(err, errDied) {
		return fmt.Errorf("configure the new forwarder: %w", err)
	}
	if err := s.call("ConfigureConntrack", f.tracking.settings, nil); err != nil {
		return fmt.Errorf("configure the new forwarder's connection tracker: %w", err)
	}
	f.removeRemains(s)
	err := f.restorePorts(s, restored)
	if err == nil && f.settings.StartDPDK {
		_ = f.startDPDK(s) // Configure and OpenPort report a failure
	}
	return err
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
