package bridge

import (
	"context"
	"maps"
	"reflect"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/link"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/slowpath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/stp"
)

// This file holds the conversation with the forwarder's link part, which runs the protocols.

const (
	// ageingGap is the time between two looks for aged MACs, groups and neighbours.
	ageingGap = 250 * time.Millisecond
	// keepGap is the time between two renewals of the megaflows that the protocols need.
	keepGap = 5 * time.Second
	// listenGap is the least time between two exchanges that the link part asks for.
	listenGap = 2 * time.Millisecond
)

type switchLinks struct {
	Links    *link.Remote
	BySerial map[link.ID]*Port
	// Speakers are the ports on which a protocol runs.
	Speakers map[*Port]struct{}

	linksOpen            bool // the link part may be told what is wanted, as that is now complete
	changedLinks         map[string]struct{}
	unconfirmed, unkept  map[*Port]struct{}
	nextAgeing, nextKeep time.Time
	toldWarp             time.Duration
}

func (s *Switch) startLinks() {
	s.switchLinks = switchLinks{
		Links: link.NewRemote(s.Options.Links), BySerial: map[link.ID]*Port{}, changedLinks: map[string]struct{}{},
		Speakers: map[*Port]struct{}{}, unconfirmed: map[*Port]struct{}{}, unkept: map[*Port]struct{}{},
	}
	if s.Options.Links != nil {
		s.Go(s.listenToLinks)
	}
}

func (s *Switch) listenToLinks(ctx context.Context) {
	for s.AwaitOpen() && ctx.Err() == nil {
		if s.Links.Watch(ctx) != nil {
			time.Sleep(slowpath.TickInterval) // for the next forwarder
		}
		s.Lock()
		s.ExchangeLinks()
		s.Unlock()
		time.Sleep(listenGap)
	}
}

// openLinks makes the first exchange, which ends all that the link part runs and the bridges do not ask for.
func (s *Switch) openLinks() {
	s.linksOpen = true
	s.ExchangeLinks()
	s.runAggregates()
}

func (s *Switch) runAggregates() {
	for _, b := range s.Bridges {
		for _, a := range b.Aggregates {
			b.runAggregate(a)
		}
	}
}

func (s *Switch) tickLinks() {
	now := s.Now()
	if !now.Before(s.nextAgeing) {
		s.nextAgeing = now.Add(ageingGap)
		s.tickTunnels()
		for _, b := range s.Bridges {
			b.Pipeline.Normal.Expire(now)
		}
		for p := range s.Speakers {
			if p.Pipeline.SawData {
				p.Pipeline.SawData, s.Links.Orders.SawData = false, append(s.Links.Orders.SawData, p.serial)
			}
		}
	}
	if !now.Before(s.nextKeep) {
		s.nextKeep = now.Add(keepGap)
		maps.Copy(s.unkept, s.Speakers)
	}
	s.TellLinks()
	s.runAggregates()
	s.confirmLinks()
}

// TellLinks is ExchangeLinks, if there is anything to tell. It may pause.
func (s *Switch) TellLinks() {
	if !s.IsOpen() {
		return
	}
	for p := range s.unkept {
		if delete(s.unkept, p); s.BySerial[p.serial] == p {
			s.keepMegaflows(p)
			s.Pause()
		}
	}
	if s.Links.Untold() || s.Warped() != s.toldWarp || s.ClockStopped() != s.Links.Orders.Stopped {
		s.Publish()
		s.ExchangeLinks()
	}
}

// keepMegaflows lets a port's protocols send and receive without control, however long they have been silent.
func (s *Switch) keepMegaflows(p *Port) {
	config := p.linkConfig()
	keep := func(sent, arriving []byte) {
		until := s.Now().Add(3 * keepGap)
		key := s.OwnKey(sent)
		key.DPHash.Set(uint32(p.serial))
		if s.Cache.Keep(key, until, s.Now()); p.Config.Device != nil {
			key = s.OwnKey(arriving)
			key.InPort.Set(uint32(config.Device))
			s.Cache.Keep(key, until, s.Now())
		}
	}
	if p.Config.BFD != nil {
		keep(config.BFD.Sample(config.MAC, false), config.BFD.Sample(config.MAC, true))
	}
	if p.runsLACP() {
		keep(lacp.Sample(config.MAC), lacp.Sample(config.MAC))
	}
	if p.inTree() {
		keep(stp.Sample(config.MAC), stp.Sample(config.MAC))
	}
	if p.Config.LLDP != nil {
		keep(config.LLDP.Sample(config.MAC), config.LLDP.Sample(config.MAC))
	}
}

// RecountLinks brings the counts in the ports' LinkStatus up to date.
func (s *Switch) RecountLinks() {
	if len(s.Speakers) > 0 {
		s.Links.Orders.Recount = true
		s.ExchangeLinks()
	}
}

// ExchangeLinks tells the link part what is new, and follows what it reports. It keeps the lock.
func (s *Switch) ExchangeLinks() {
	if !s.linksOpen || s.Options.Links == nil {
		return
	}
	s.Links.Orders.Warp, s.Links.Orders.Stopped, s.toldWarp = s.Warped()-s.toldWarp, s.ClockStopped(), s.Warped()
	engine := s.Links.Engine()
	reports, err := s.Links.Exchange()
	if err != nil { // the forwarder's death is logged elsewhere, and the next one is told all
		return
	}
	for name, status := range reports.Trees {
		if b := s.Bridges[name]; b != nil && b.tree != nil && b.treeStatus != status {
			b.treeStatus, s.changedLinks[name] = status, struct{}{}
		}
	}
	touched := map[*Aggregate]*Bridge{}
	for id, report := range reports.Ports {
		if p := s.BySerial[id]; p != nil {
			if report.Change != p.Heard.Change || report.Change != 0 && engine != reports.Engine {
				s.unconfirmed[p] = struct{}{}
			}
			if p.Bridge.hear(p, report); p.aggregate != nil {
				touched[p.aggregate] = p.Bridge
			}
		}
	}
	for name, report := range reports.Aggregates {
		for _, b := range s.Bridges {
			if a := b.Aggregates[name]; a != nil {
				a.heard, touched[a] = report.Status, b
				b.recordPartners(a)
			}
		}
	}
	for a, b := range touched {
		b.runAggregate(a)
	}
	s.confirmLinks()
}

func (b *Bridge) hear(p *Port, report link.PortReport) {
	was, first := p.Heard, !p.reported
	p.Heard, p.reported = report, true
	// The device's own status follows, but may wait behind a change to another port.
	if status := &p.Config.Status; p.Config.Device != nil && status.AdminUp && (first || report.Carrier != was.Carrier) {
		status.LinkUp = report.Carrier
	}
	if !first {
		b.logLink(p, &was)
	}
	flush := report.Tree.Flushes != p.flushes
	if p.flushes = report.Tree.Flushes; flush && p.inTree() {
		b.Pipeline.Normal.MACs.FlushPort(b.Pipeline.Normal.PortOf(p.Config.Number))
	}
	if flush || report.Saved != was.Saved {
		b.recordLink(p)
	}
	if report.BFD != was.BFD || report.LACPCurrent != was.LACPCurrent || report.Tree.PortFacts != was.Tree.PortFacts ||
		!reflect.DeepEqual(report.Neighbors, was.Neighbors) {
		b.Switch.linkChanged(p)
	}
	b.refreshPort(p)
}

func (b *Bridge) logLink(p *Port, was *link.PortReport) {
	name := zap.String("interface", p.Config.Name)
	if now := p.Heard.BFD; p.Config.BFD != nil && now.State != was.BFD.State {
		b.Log.Info("BFD changed state", name, zap.Stringer("state", now.State), zap.Stringer("diagnostic", now.Diagnostic))
	}
	if now := p.Heard.Tree; p.inTree() && b.tree != nil && (now.Role != was.Tree.Role || now.State != was.Tree.State) {
		b.Log.Info("spanning tree changed a port", name, zap.String("role", now.Role.Text(b.tree.Rapid)), zap.String("state", now.State.Text(b.tree.Rapid)))
	}
}

// confirmLinks tells the link part which changes control has followed, once packets see that.
func (s *Switch) confirmLinks() {
	if len(s.unconfirmed) == 0 {
		return
	}
	engine, changes := s.Links.Engine(), map[link.ID]uint64{}
	for p := range s.unconfirmed {
		if a := p.aggregate; a == nil || a.Bond == nil || !a.Bond.Member(p.Config.Name).Waits() {
			changes[p.serial] = p.Heard.Change
			delete(s.unconfirmed, p)
		}
	}
	if len(changes) > 0 {
		s.OnceSettled(func() {
			s.Links.Confirm(engine, changes)
			s.ExchangeLinks()
		})
	}
}
