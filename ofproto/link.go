package ofproto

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
	bySerial     map[uint32]*port
	changedLinks map[string]struct{}
	nextAgeing   time.Time

	sessions map[*port]struct{}
	bfdAt    time.Time
	bfdTimer *time.Timer
}

type bridgeLinks struct {
	mac        flow.MAC
	aggregates map[string]*aggregate
}

type portLink struct {
	bridge      *Bridge
	serial      uint32
	watchers    int // captures
	aggregate   *aggregate
	lacpCurrent bool

	session         *bfd.Session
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
	b.s.lock()
	defer b.s.unlock()
	p := b.ports[openflow.Port16(number)]
	if p == nil {
		return status
	}
	if p.session != nil {
		status.BFD = new(p.bfdStatus)
	}
	if a := p.aggregate; a != nil {
		status.LACP, status.LACPCurrent = a.lacp != nil, p.lacpCurrent
		if status.Bonded = a.bond != nil; status.Bonded {
			status.ActiveMAC = a.activeMAC()
		}
	}
	status.Tunnel = p.tunnelStatus
	return status
}

// TakeLinkChanges returns the names of the ports whose LinkStatus has changed since the last call.
func (s *Switch) TakeLinkChanges() []string {
	s.lock()
	defer s.unlock()
	defer clear(s.changedLinks)
	return slices.Collect(maps.Keys(s.changedLinks))
}

func (s *Switch) linkChanged(p *port) { s.changedLinks[p.config.Name] = struct{}{} }

func (s *Switch) startLinks(ctx context.Context) {
	s.switchLinks = switchLinks{
		bySerial: map[uint32]*port{}, changedLinks: map[string]struct{}{},
		sessions: map[*port]struct{}{}, bfdTimer: time.NewTimer(time.Hour),
	}
	s.running.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-s.bfdTimer.C:
				s.lock()
				s.runSessions()
				s.unlock()
			}
		}
	})
}

func (s *Switch) tickLinks() {
	now := s.now()
	ageing := !now.Before(s.nextAgeing)
	if ageing {
		s.nextAgeing = now.Add(ageingGap)
		s.tickTunnels()
	}
	if !now.Before(s.bfdAt) { // the clock may have been pushed forward
		s.runSessions()
	}
	for _, b := range s.bridges {
		if ageing {
			b.pipeline.Normal.Expire(now)
		}
		for _, a := range b.aggregates {
			b.runAggregate(a)
		}
	}
}

func (b *Bridge) addLink(p *port) {
	// The megaflows of an earlier control process name the port by the same number.
	for p.bridge, p.serial = b, xlate.StableID(b.name, p.config.Name); b.s.bySerial[p.serial] != nil; {
		p.serial++
	}
	b.s.bySerial[p.serial] = p
	b.changeLink(p)
}

func (b *Bridge) changeLink(p *port) {
	s := b.s
	switch config := p.config.BFD; {
	case config == nil:
		s.endSession(p)
	case p.session == nil:
		p.session, s.sessions[p] = bfd.New(*config, s.now()), struct{}{}
		p.bfdStatus = p.session.Status()
		s.wakeSession(p)
	case *config != *p.session.Config():
		p.session.Configure(*config, s.now())
		p.pipeline.BFD = nil // which packets are BFD's may have changed
		s.wakeSession(p)
	}
	s.fileTunnel(p)
	b.refreshLink(p)
	if p.aggregate != nil {
		b.runAggregate(p.aggregate)
	}
}

func (b *Bridge) removeLink(p *port) {
	b.leaveSwitchPort(p)
	b.s.endSession(p)
	b.s.unfileTunnel(p)
	delete(b.s.bySerial, p.serial)
}

// refreshLink tells the pipeline what has changed about the protocols of a port.
func (b *Bridge) refreshLink(p *port) {
	link := xlate.Link{
		Serial: p.serial, MAC: p.config.Status.MAC, Host: p.config.Host, Watched: p.watchers > 0,
		LACP: p.aggregate != nil && p.aggregate.lacp != nil, BFD: p.session, Tunnel: p.tunnel,
	}
	if link != p.pipeline.Link {
		p.pipeline.Link = link
		b.pipeline.SetPort(p.pipeline)
	}
}

func (p *port) hasCarrier() bool {
	return p.config.Status.LinkUp && p.config.Status.AdminUp && p.settings&openflow.PortDown == 0
}

// protocolsAgree reports whether BFD and LACP let the port carry traffic. Call
// Bridge.refreshPort when the answer changes.
func (p *port) protocolsAgree() bool {
	if a := p.aggregate; a != nil && a.lacp != nil && !a.lacp.MayEnable(a.lacp.Member(p.config.Number)) {
		return false
	}
	return p.session == nil || p.session.Forwarding()
}

// trapped takes a packet that the switch itself asked for, and reports whether this is one.
func (s *Switch) trapped(cookie uint64, key *flow.Key, frame []byte) bool {
	kind, serial, argument := xlate.SplitCookie(cookie)
	p := s.bySerial[serial]
	if kind == xlate.NoTrap || p == nil {
		return kind != xlate.NoTrap
	}
	switch sw := p.bridge.pipeline.Normal; kind {
	case xlate.TrapLACP:
		p.bridge.receiveLACP(p, frame)
	case xlate.TrapBFD:
		if p.session != nil {
			p.session.Receive(frame, s.now())
			s.runSession(p)
		}
	case xlate.TrapSnoop:
		if in := sw.PortOf(p.config.Number); in != nil && sw.Snoop {
			sw.Groups.Snoop(frame, in, argument, s.now())
		}
	case xlate.TrapNeighbor:
		s.hearNeighbor(p, frame)
	case xlate.TrapHold:
		s.hold(frame, key.PktMark.Get(), argument != 0)
	}
	return true
}

func (s *Switch) ownKey(frame []byte) *flow.Key {
	key := new(flow.Key)
	key.Extract(frame, s.vlans)
	return key
}

func (s *Switch) executeOwn(result *xlate.Result, frame []byte) {
	if s.inheritance != nil { // the protocols have yet to be told where they stood
		return
	}
	if err := s.cache.Execute(result, frame, s.now()); err != nil {
		s.peerLog.Info("cannot send one of the switch's own frames", zap.Error(err))
	}
}

// send sends one of the switch's own frames out of a port.
func (s *Switch) send(p *port, frame []byte) {
	key := s.ownKey(frame)
	if p.session != nil && p.session.Config().OAM {
		key.TunFlags.Set(flow.TunOAM)
	}
	s.executeOwn(p.pipeline.Send(key, s.now()), frame)
}

func (s *Switch) endSession(p *port) {
	if p.session != nil {
		s.send(p, p.session.Farewell(p.config.Status.MAC))
		p.session = nil
		delete(s.sessions, p)
	}
}

// wakeSession has a port's BFD session run as soon as the lock is free.
func (s *Switch) wakeSession(p *port) { s.scheduleSession(p, s.now()) }

func (s *Switch) scheduleSession(p *port, at time.Time) {
	if p.sessionAt = at; at.Before(s.bfdAt) {
		s.bfdAt = at
		s.bfdTimer.Reset(max(at.Sub(s.now()), bfdGrain))
	}
}

func (s *Switch) runSessions() {
	s.bfdAt = s.now().Add(time.Hour)
	for p := range s.sessions {
		if s.now().Before(p.sessionAt) {
			s.scheduleSession(p, p.sessionAt)
		} else {
			s.runSession(p)
		}
	}
}

func (s *Switch) runSession(p *port) {
	s.scheduleSession(p, p.session.Run(s.now(), p.config.Status.MAC, func(frame []byte) { s.send(p, frame) }))
	p.bridge.recordSession(p)
	status := p.session.Status()
	if status == p.bfdStatus {
		return
	}
	if status.State != p.bfdStatus.State {
		p.bridge.log.Info("BFD changed state", zap.String("interface", p.config.Name),
			zap.Stringer("state", status.State), zap.Stringer("diagnostic", status.Diagnostic))
	}
	p.bfdStatus = status
	s.linkChanged(p)
	p.bridge.refreshPort(p)
	if p.aggregate != nil {
		p.bridge.runAggregate(p.aggregate)
	}
}
