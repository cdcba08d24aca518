package bridge

import (
	"context"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bfd"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// This file joins a port to the protocols that run on its link.

const (
	// ageingGap is the time between two looks for aged MACs, groups and neighbours.
	ageingGap = 250 * time.Millisecond
	// bfdGrain is the least time between two runs of the BFD timers.
	bfdGrain = 2 * time.Millisecond
)

type switchLinks struct {
	BySerial     map[uint32]*Port
	changedLinks map[string]struct{}
	nextAgeing   time.Time

	Sessions map[*Port]struct{}
	bfdAt    time.Time
	bfdTimer *time.Timer
}

type bridgeLinks struct {
	mac        flow.MAC
	Aggregates map[string]*Aggregate
}

type portLink struct {
	Bridge      *Bridge
	serial      uint32
	watchers    int // captures
	aggregate   *Aggregate
	LACPCurrent bool

	Session         *bfd.Session
	sessionAt       time.Time  // when it must run
	bfdStatus       bfd.Status // as last reported
	recordedSession bfd.Saved
}

// LinkStatus is what the protocols on an interface know.
type LinkStatus struct {
	BFD               *bfd.Status // nil without BFD
	LACP, LACPCurrent bool
	// ActiveMAC is the address of the active member of its bond, if Bonded.
	Bonded    bool
	ActiveMAC flow.MAC
	Tunnel    TunnelStatus
}

// LinkStatus returns the status of a port.
func (b *Bridge) LinkStatus(number uint16) (status LinkStatus) {
	p := b.Ports[openflow.Port16(number)]
	if p == nil {
		return status
	}
	if p.Session != nil {
		status.BFD = new(p.bfdStatus)
	}
	if a := p.aggregate; a != nil {
		status.LACP, status.LACPCurrent = a.LACP != nil, p.LACPCurrent
		if status.Bonded = a.Bond != nil; status.Bonded {
			status.ActiveMAC = a.ActiveMAC()
		}
	}
	status.Tunnel = p.tunnelStatus
	return status
}

// TakeLinkChanges returns the names of the ports whose LinkStatus has changed since the last call.
func (s *Switch) TakeLinkChanges() []string {
	defer clear(s.changedLinks)
	return slices.Collect(maps.Keys(s.changedLinks))
}

func (s *Switch) linkChanged(p *Port) { s.changedLinks[p.Config.Name] = struct{}{} }

func (s *Switch) startLinks() {
	s.switchLinks = switchLinks{
		BySerial: map[uint32]*Port{}, changedLinks: map[string]struct{}{},
		Sessions: map[*Port]struct{}{}, bfdTimer: time.NewTimer(time.Hour),
	}
	s.Go(func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case <-s.bfdTimer.C:
				s.Lock()
				s.runSessions()
				s.Unlock()
			}
		}
	})
}

func (s *Switch) tickLinks() {
	now := s.Now()
	ageing := !now.Before(s.nextAgeing)
	if ageing {
		s.nextAgeing = now.Add(ageingGap)
		s.tickTunnels()
	}
	if !now.Before(s.bfdAt) { // the clock may have been pushed forward
		s.runSessions()
	}
	for _, b := range s.Bridges {
		if ageing {
			b.Pipeline.Normal.Expire(now)
		}
		for _, a := range b.Aggregates {
			b.runAggregate(a)
		}
	}
}

func (b *Bridge) addLink(p *Port) {
	// The megaflows of an earlier control process name the port by the same number.
	for p.Bridge, p.serial = b, xlate.StableID(b.Name, p.Config.Name); b.Switch.BySerial[p.serial] != nil; {
		p.serial++
	}
	b.Switch.BySerial[p.serial] = p
	b.changeLink(p)
}

func (b *Bridge) changeLink(p *Port) {
	s := b.Switch
	switch config := p.Config.BFD; {
	case config == nil:
		s.endSession(p)
	case p.Session == nil:
		p.Session, s.Sessions[p] = bfd.New(*config, s.Now()), struct{}{}
		p.bfdStatus = p.Session.Status()
		s.wakeSession(p)
	case *config != *p.Session.Config():
		p.Session.Configure(*config, s.Now())
		p.Pipeline.BFD = nil // which packets are BFD's may have changed
		s.wakeSession(p)
	}
	s.fileTunnel(p)
	b.refreshLink(p)
	if p.aggregate != nil {
		b.runAggregate(p.aggregate)
	}
}

func (b *Bridge) removeLink(p *Port) {
	b.leaveSwitchPort(p)
	b.Switch.endSession(p)
	b.Switch.unfileTunnel(p)
	delete(b.Switch.BySerial, p.serial)
}

// refreshLink tells the pipeline what has changed about the protocols of a port.
func (b *Bridge) refreshLink(p *Port) {
	link := xlate.Link{
		Serial: p.serial, MAC: p.Config.Status.MAC, Host: p.Config.Host, Watched: p.watchers > 0,
		LACP: p.aggregate != nil && p.aggregate.LACP != nil, BFD: p.Session, Tunnel: p.tunnel,
	}
	if link != p.Pipeline.Link {
		p.Pipeline.Link = link
		b.Pipeline.SetPort(p.Pipeline)
	}
}

func (p *Port) HasCarrier() bool {
	return p.Config.Status.LinkUp && p.Config.Status.AdminUp && p.settings&openflow.PortDown == 0
}

// protocolsAgree reports whether BFD and LACP let the port carry traffic. Call
// Bridge.refreshPort when the answer changes.
func (p *Port) protocolsAgree() bool {
	if a := p.aggregate; a != nil && a.LACP != nil && !a.LACP.MayEnable(a.LACP.Member(p.Config.Number)) {
		return false
	}
	return p.Session == nil || p.Session.Forwarding()
}

// trapped takes a packet that the switch itself asked for, and reports whether this is one.
func (s *Switch) trapped(cookie uint64, key *flow.Key, frame []byte) bool {
	kind, serial, argument := xlate.SplitCookie(cookie)
	p := s.BySerial[serial]
	if kind == xlate.NoTrap || p == nil {
		return kind != xlate.NoTrap
	}
	switch sw := p.Bridge.Pipeline.Normal; kind {
	case xlate.TrapLACP:
		p.Bridge.receiveLACP(p, frame)
	case xlate.TrapBFD:
		if p.Session != nil {
			p.Session.Receive(frame, s.Now())
			s.RunSession(p)
		}
	case xlate.TrapSnoop:
		if in := sw.PortOf(p.Config.Number); in != nil && sw.Snoop {
			sw.Groups.Snoop(frame, in, argument, s.Now())
		}
	case xlate.TrapNeighbor:
		s.hearNeighbor(p, frame)
	case xlate.TrapHold:
		s.hold(frame, key.PktMark.Get(), argument != 0)
	}
	return true
}

// send sends one of the switch's own frames out of a port.
func (s *Switch) send(p *Port, frame []byte) {
	key := s.OwnKey(frame)
	if p.Session != nil && p.Session.Config().OAM {
		key.TunFlags.Set(flow.TunOAM)
	}
	s.ExecuteOwn(p.Pipeline.Send(key, s.Now()), frame)
}

func (s *Switch) endSession(p *Port) {
	if p.Session != nil {
		s.send(p, p.Session.Farewell(p.Config.Status.MAC))
		p.Session = nil
		delete(s.Sessions, p)
	}
}

// wakeSession has a port's BFD session run as soon as the lock is free.
func (s *Switch) wakeSession(p *Port) { s.scheduleSession(p, s.Now()) }

func (s *Switch) scheduleSession(p *Port, at time.Time) {
	if p.sessionAt = at; at.Before(s.bfdAt) {
		s.bfdAt = at
		s.bfdTimer.Reset(max(at.Sub(s.Now()), bfdGrain))
	}
}

func (s *Switch) runSessions() {
	s.bfdAt = s.Now().Add(time.Hour)
	for p := range s.Sessions {
		if s.Now().Before(p.sessionAt) {
			s.scheduleSession(p, p.sessionAt)
		} else {
			s.RunSession(p)
		}
	}
}

func (s *Switch) RunSession(p *Port) {
	s.scheduleSession(p, p.Session.Run(s.Now(), p.Config.Status.MAC, func(frame []byte) { s.send(p, frame) }))
	p.Bridge.recordSession(p)
	status := p.Session.Status()
	if status == p.bfdStatus {
		return
	}
	if status.State != p.bfdStatus.State {
		p.Bridge.Log.Info("BFD changed state", zap.String("interface", p.Config.Name),
			zap.Stringer("state", status.State), zap.Stringer("diagnostic", status.Diagnostic))
	}
	p.bfdStatus = status
	s.linkChanged(p)
	p.Bridge.refreshPort(p)
	if p.aggregate != nil {
		p.Bridge.runAggregate(p.aggregate)
	}
}
