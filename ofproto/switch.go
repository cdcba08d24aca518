package ofproto

import (
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/commands"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/link"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/megaflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/session"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/slowpath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/trace"
)

// Options connect a Switch to the rest of the program.
type Options struct {
	Flows datapath.Flows
	// Restartable, if it is set, makes the switch keep a journal, and go on from an earlier one.
	Restartable datapath.Restartable
	// Links reaches the forwarder's link part. Without it no protocol runs.
	Links link.Caller
	Log   *zap.Logger
	// RunDir holds the journal and each bridge's sockets.
	RunDir string
	// Version is the default software description.
	Version string
	// TestClock lets time/stop and time/warp work on a switch that has real ports.
	TestClock bool
	// Rehearse lets traces run actions. It is called with the lock.
	Rehearse func(vlans int, madeUp bool) (datapath.Rehearsal, error)
	// FlushConntrack serves a controller's request to forget connections. It is
	// called without the lock.
	FlushConntrack func(*openflow.CTFlush) error
}

// Switch is all bridges, above one forwarder. It is safe for concurrent use.
type Switch struct {
	options Options
	core    *bridge.Switch
}

// New starts a switch with no bridges.
func New(options Options) *Switch {
	path := slowpath.New(options.Flows, options.Log)
	path.Lock()
	defer path.Unlock()
	return &Switch{options, bridge.NewSwitch(path, bridge.Options{
		Restartable: options.Restartable, Links: options.Links, RunDir: options.RunDir, Version: options.Version, TestClock: options.TestClock,
	})}
}

// lock takes the slow path's lock, and returns the function that releases it.
func (s *Switch) lock() (unlock func()) {
	s.core.Lock()
	return s.core.Unlock
}

// Register adds the switch's ovs-appctl commands.
func (s *Switch) Register(registry *unixctl.Registry) {
	commands.Register(registry, &trace.Switch{Switch: s.core, Rehearse: s.options.Rehearse})
}

// Recover goes on where the last control process stopped, if that left a journal.
// It must be called once the stored configuration has been applied.
func (s *Switch) Recover() {
	defer s.lock()()
	s.core.Recover()
}

// ChangeForwarder carries out a succession while the switch runs. Nothing else is served from begin on.
func (s *Switch) ChangeForwarder(begin func() datapath.Succession) error {
	defer s.lock()()
	return s.core.ChangeForwarder(begin)
}

// HandOver makes Close leave the journal for the next control process.
func (s *Switch) HandOver() {
	defer s.lock()()
	s.core.Keeper.HandOver()
}

// Close ends every connection and goroutine. It leaves the megaflows in the forwarder.
func (s *Switch) Close() {
	s.core.BeginClosing()
	defer s.lock()()
	for _, b := range s.core.SortedBridges() {
		s.core.Unlocked(session.Of(b).Disconnect)
	}
	s.core.Unlocked(s.core.Close)
	s.core.Keeper.Close()
}

// Sync returns once packets see every change so far, and the slow path has
// handled the packets that the forwarder had taken by then. It fails if the forwarder dies first.
func (s *Switch) Sync() error {
	defer s.lock()()
	s.core.TellLinks()
	s.core.Drain()
	return s.core.Flows.Failure()
}

// Limits are the settings of the slow path as a whole. Zero values mean defaults.
type Limits struct {
	// FlowLimit caps the megaflows, and MaxIdle is how long an unused one stays.
	FlowLimit int
	MaxIdle   time.Duration
	// RestoreWait drops the packets that miss, and keeps controllers away, while a
	// script restores the flow tables after a start. Once it has been false, it has no effect.
	RestoreWait bool
}

// SetLimits changes the limits.
func (s *Switch) SetLimits(limits Limits) {
	defer s.lock()()
	s.core.Cache.SetLimits(megaflow.Limits{MaxFlows: limits.FlowLimit, MaxIdle: limits.MaxIdle})
	s.core.SetRestoring(limits.RestoreWait)
}

// SetVLANLimit says how many VLAN tags the forwarder parses, so that a controller's packets are read alike.
func (s *Switch) SetVLANLimit(tags int) {
	defer s.lock()()
	s.core.VLANs = tags
}

// CheckTunnel returns the error with which SetPort would refuse a tunnel whose packets another port takes.
func (s *Switch) CheckTunnel(config *PortConfig) error {
	defer s.lock()()
	return s.core.CheckTunnel(config)
}

// RecountLinks brings the counts in the ports' LinkStatus up to date.
func (s *Switch) RecountLinks() {
	defer s.lock()()
	s.core.RecountLinks()
}

// TakeLinkChanges returns the names of the ports whose LinkStatus has changed since the last call,
// and of the bridges whose TreeStatus has.
func (s *Switch) TakeLinkChanges() []string {
	defer s.lock()()
	return s.core.TakeLinkChanges()
}
