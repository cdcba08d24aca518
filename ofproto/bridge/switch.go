// Package bridge holds the OpenFlow switches: their tables, ports and links.
//
// Every method needs the slow path's lock. One that changes or walks the tables takes
// the turn for them itself, and so may let go of the lock on the way, as may one that
// brings counters up to date. A bridge knows its controllers only as an Observer.
package bridge

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/link"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/restart"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/slowpath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// Options are the settings of a Switch that never change.
type Options struct {
	// Restartable, if it is set, makes the switch keep a journal, and go on from an earlier one.
	Restartable datapath.Restartable
	// Links reaches the forwarder's link part. Without it no protocol runs.
	Links link.Caller
	// RunDir holds the journal and each bridge's sockets.
	RunDir string
	// Version is the default software description.
	Version string
	// TestClock lets the clock be changed even while there are real ports.
	TestClock bool
}

// Switch is all bridges, above one slow path.
type Switch struct {
	*slowpath.Path
	Options Options
	Bridges map[string]*Bridge
	Keeper  *restart.Keeper

	meterIDs       meterIDs
	restored       bool // flow-restore-wait is over for good
	restoreSection *restart.Section
	inheritance    func() *restart.Inheritance // until Recover
	beatAt         time.Time                   // by the real clock

	packet xlate.PacketIn // space for reuse

	switchLinks
	switchTunnels
}

// NewSwitch returns a switch with no bridges.
func NewSwitch(path *slowpath.Path, options Options) *Switch {
	s := &Switch{Path: path, Options: options, Bridges: map[string]*Bridge{}}
	s.Upcall, s.BeforeMisses = s.upcall, s.makeUpForAbsence
	s.startLinks()
	s.startTunnels()
	// Flows that come back from the journal need no restoring, though OVN leaves the setting on.
	s.restoreSection = restart.NewSection("restore-wait", func() bool { return !s.restored }, s.setRestoring)
	s.Keeper = restart.NewKeeper(path, options.Restartable, options.RunDir,
		restart.NewSection("underlay", s.saveUnderlay, s.restoreUnderlay), s.restoreSection)
	if s.inheritance = s.Keeper.Inherit(); s.inheritance != nil {
		s.Recovering = true
	} else {
		s.Keeper.StartAfresh()
		s.Open()
		s.linksOpen = true
	}
	s.EveryTick(s.tickTables)
	s.EveryTick(s.tickPeers)
	return s
}

// SetRestoring follows flow-restore-wait. Once that is lifted, no crash may bring it back.
func (s *Switch) SetRestoring(wait bool) {
	s.setRestoring(wait)
	s.Keeper.Record("", s.restoreSection)
}

func (s *Switch) setRestoring(wait bool) {
	s.restored = s.restored || !wait
	s.Restoring = !s.restored
}

func (s *Switch) SortedBridges() (bridges []*Bridge) {
	for _, name := range slices.Sorted(maps.Keys(s.Bridges)) {
		bridges = append(bridges, s.Bridges[name])
	}
	return bridges
}

// BridgeNamed returns a bridge, or an error for an operator.
func (s *Switch) BridgeNamed(name string) (*Bridge, error) {
	if b := s.Bridges[name]; b != nil {
		return b, nil
	}
	return nil, fmt.Errorf("no bridge named %q; ofproto/list names them all", name)
}

// CheckClockMayChange keeps a slip from expiring the flows, or from stopping the timers, that real traffic depends on.
func (s *Switch) CheckClockMayChange() error {
	if s.Options.TestClock {
		return nil
	}
	for _, b := range s.Bridges {
		for _, p := range b.Ports {
			if p.Config.Device != nil && !p.Config.Dummy {
				return fmt.Errorf("the clock is for tests to change, and %q is a real port; use dummy ports on bridges with datapath_type=dummy", p.Config.Name)
			}
		}
	}
	return nil
}

func (s *Switch) upcall(cookie uint64, key *flow.Key, frame []byte) {
	if in := &s.packet; !s.trapped(cookie, key, frame) && s.Pipeline.PacketIn(cookie, key, frame, in) {
		s.Bridges[in.Bridge.Name].Observer.PacketIn(&in.PacketIn, in.ControllerID)
	}
}

// tickTables does what time causes and what may take long. It waits for no bridge's turn.
func (s *Switch) tickTables() {
	s.makeUpForAbsence()
	for s.Cache.Tick(s.Now()) {
		s.Pause()
	}
	for _, b := range s.Bridges {
		if !b.Tables.Busy() {
			b.expireFlows()
			b.Observer.TickTables()
		}
	}
	s.beatAt = time.Now()
	s.Flows.Beat(s.Now())
	s.Keeper.Tick()
}

// makeUpForAbsence removes the flows whose megaflows the forwarder may have ended while
// control did not run, so that no miss brings those back.
func (s *Switch) makeUpForAbsence() {
	if time.Since(s.beatAt) < datapath.AwayAfter {
		return
	}
	s.Credit()
	for _, b := range s.Bridges {
		if !b.Tables.Busy() {
			b.expireFlows()
		}
	}
	s.CatchUp()
	s.beatAt = time.Now()
}

// tickPeers does what time causes and what peers wait for.
func (s *Switch) tickPeers() {
	if s.ClockStopped() && s.CheckClockMayChange() != nil { // a real port has come
		s.ResumeClock()
	}
	for _, b := range s.Bridges {
		b.Observer.Tick()
	}
	s.tickLinks()
}
