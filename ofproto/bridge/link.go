package bridge

import (
	"maps"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bfd"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/link"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lldp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/stp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// This file joins a port to the protocols that run on its link.

type bridgeLinks struct {
	mac        flow.MAC
	Aggregates map[string]*Aggregate
	tree       *stp.Config
	treeStatus stp.Status
}

type portLink struct {
	Bridge    *Bridge
	serial    link.ID
	watchers  int // captures
	aggregate *Aggregate
	treePort  *stp.PortConfig
	// Heard is the last report of the forwarder's link part, if reported.
	Heard    link.PortReport
	reported bool
	flushes  uint64 // of spanning tree, as far as they were carried out
}

// LinkStatus is what the protocols on an interface know.
type LinkStatus struct {
	BFD               *bfd.Status // nil without BFD
	LACP, LACPCurrent bool
	// ActiveMAC is the address of the active member of its bond, if Bonded.
	Bonded    bool
	ActiveMAC flow.MAC
	Tunnel    TunnelStatus
	Tree      *stp.PortStatus // nil outside spanning tree
	Neighbors []lldp.Neighbor
}

// LinkStatus returns the status of a port.
func (b *Bridge) LinkStatus(number uint16) (status LinkStatus) {
	p := b.Ports[openflow.Port16(number)]
	if p == nil {
		return status
	}
	if p.Config.BFD != nil {
		status.BFD = new(p.BFDStatus())
	}
	if a := p.aggregate; a != nil {
		status.LACP, status.LACPCurrent = p.runsLACP(), p.Heard.LACPCurrent
		if status.Bonded = a.Bond != nil; status.Bonded {
			status.ActiveMAC = a.ActiveMAC()
		}
	}
	if p.inTree() {
		status.Tree = new(p.Heard.Tree)
	}
	status.Tunnel, status.Neighbors = p.tunnelStatus, p.Heard.Neighbors
	return status
}

// BFDStatus is for a port that has BFD.
func (p *Port) BFDStatus() bfd.Status {
	if p.Heard.BFD == (bfd.Status{}) {
		return bfd.Status{State: bfd.Down, RemoteState: bfd.Down}
	}
	return p.Heard.BFD
}

// TreeStatus is zero for a bridge that has no spanning tree yet.
func (b *Bridge) TreeStatus() stp.Status { return b.treeStatus }

// Tree returns the settings of the bridge's spanning tree, or nil.
func (b *Bridge) Tree() *stp.Config { return b.tree }

// TakeLinkChanges returns the names of the ports whose LinkStatus has changed since the last call,
// and of the bridges whose TreeStatus has.
func (s *Switch) TakeLinkChanges() []string {
	defer clear(s.changedLinks)
	return slices.Collect(maps.Keys(s.changedLinks))
}

func (s *Switch) linkChanged(p *Port) { s.changedLinks[p.Config.Name] = struct{}{} }

func (b *Bridge) addLink(p *Port) {
	// The megaflows of an earlier control process name the port by the same number.
	for p.Bridge, p.serial = b, link.ID(xlate.StableID(b.Name, p.Config.Name)); b.Switch.BySerial[p.serial] != nil; {
		p.serial++
	}
	b.Switch.BySerial[p.serial] = p
	b.changeLink(p)
}

func (b *Bridge) changeLink(p *Port) {
	b.Switch.fileTunnel(p)
	if p.aggregate != nil {
		b.runAggregate(p.aggregate)
	}
}

func (b *Bridge) removeLink(p *Port) {
	s := b.Switch
	b.leaveSwitchPort(p)
	s.Links.Ports.Remove(p.serial)
	delete(s.BySerial, p.serial)
	delete(s.Speakers, p)
	delete(s.unconfirmed, p)
	if p.Config.BFD != nil || p.Config.LLDP != nil { // they take their leave while the port can still send
		s.ExchangeLinks()
	}
	s.unfileTunnel(p)
}

// refreshLink tells the pipeline and the link part what has changed about the protocols of a port.
func (b *Bridge) refreshLink(p *Port) {
	s := b.Switch
	l := xlate.Link{
		Serial: p.serial, MAC: p.Config.Status.MAC, Host: p.Config.Host, Watched: p.watchers > 0,
		LACP: p.runsLACP(), LLDP: p.Config.LLDP != nil, BFD: p.Config.BFD, Tree: p.treeState(), Tunnel: p.tunnel,
	}
	if was := p.Pipeline.BFD; was != nil && l.BFD != nil && *was == *l.BFD {
		l.BFD = was
	}
	if l != p.Pipeline.Link {
		p.Pipeline.Link = l
		b.Pipeline.SetPort(p.Pipeline)
		if delete(s.Speakers, p); l.LACP || l.LLDP || l.BFD != nil || l.Tree != xlate.NoTree {
			s.Speakers[p], s.unkept[p] = struct{}{}, struct{}{}
		}
	}
	if !p.held() || p.announced() {
		s.Links.Ports.Set(p.serial, p.linkConfig())
	}
}

func (p *Port) device() datapath.PortID {
	if p.Config.Device == nil {
		return datapath.NoPort
	}
	return p.Config.Datapath
}

func (p *Port) linkConfig() link.PortConfig {
	b, status := p.Bridge, p.Config.Status
	c := link.PortConfig{Name: p.Config.Name, MAC: status.MAC, Device: p.device(), Carrier: status.LinkUp, Shut: p.shut()}
	if a := p.aggregate; a != nil && a.Config.Bond != nil {
		c.UpDelay, c.DownDelay = a.Config.Bond.UpDelay, a.Config.Bond.DownDelay
	}
	if p.Config.BFD != nil {
		c.BFD = *p.Config.BFD
	}
	if p.Config.LLDP != nil && b.mac != (flow.MAC{}) {
		c.LLDP = *p.Config.LLDP
		c.LLDP.Chassis = b.mac
	}
	if p.inTree() && b.tree != nil {
		if c.Tree, c.TreePort = b.Name, *p.treePort; c.TreePort.Cost == 0 {
			c.TreePort.Cost = stp.DefaultCost(status.Mbps, b.tree.Rapid)
		}
	}
	return c
}

func (p *Port) shut() bool { return !p.Config.Status.AdminUp || p.settings&openflow.PortDown != 0 }

func (p *Port) HasCarrier() bool { return p.Config.Status.LinkUp && !p.shut() }

func (p *Port) runsLACP() bool { return p.aggregate != nil && p.aggregate.Config.LACP != nil }

// protocolsAgree reports whether BFD and LACP let the port carry traffic.
func (p *Port) protocolsAgree() bool {
	return (!p.runsLACP() || p.Heard.LACPAgrees) && (p.Config.BFD == nil || p.Heard.BFD.Forwarding)
}

// inTree leaves out a mirror's output, which takes no frames.
func (p *Port) inTree() bool {
	return p.treePort != nil && !p.held() && !p.Bridge.Pipeline.Normal.PortOf(p.Config.Number).Reserved
}

func (p *Port) treeState() xlate.TreeState {
	switch {
	case !p.inTree():
		return xlate.NoTree
	case p.Heard.Tree.State == stp.Forwarding:
		return xlate.TreeForwarding
	case p.Heard.Tree.State == stp.Learning:
		return xlate.TreeLearning
	}
	return xlate.TreeDiscarding
}

// trapped takes a packet that the switch itself asked for, and reports whether this is one.
func (s *Switch) trapped(cookie uint64, key *flow.Key, frame []byte) bool {
	kind, serial, argument := xlate.SplitCookie(cookie)
	p := s.BySerial[serial]
	if kind == xlate.NoTrap || p == nil {
		return kind != xlate.NoTrap
	}
	switch sw := p.Bridge.Pipeline.Normal; kind {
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
