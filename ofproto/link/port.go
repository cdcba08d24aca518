package link

import (
	"encoding/binary"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bfd"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lldp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/stp"
)

// port is a link in the engine.
type port struct {
	id      ID
	config  PortConfig
	send    func([]byte)
	carrier bool // of the device, or as configured
	dueAt   time.Time

	bfd       *bfd.Session
	lldp      *lldp.Agent
	aggregate *aggregate
	lacp      *lacp.Member
	tree      *tree
	stp       *stp.Port

	noted portFacts
	standing
}

// portFacts is what a change of makes a report due.
type portFacts struct {
	carrier, lacpAgrees, lacpCurrent bool
	bfd                              bfd.Status
	tree                             stp.PortFacts
	saved                            SavedPort
	neighbors                        uint64
}

func (p *port) up() bool { return p.carrier && !p.config.Shut }

func (e *Engine) setPort(id ID, config PortConfig, saved bfd.Saved) {
	p := e.ports[id]
	if p != nil && p.config.Name != config.Name {
		e.removePort(id)
		p = nil
	}
	if p == nil {
		p = &port{id: id, send: func(frame []byte) { e.host.Send(id, frame) }, standing: standing{fresh: true}}
		e.ports[id] = p
	}
	p.config, p.carrier = config, e.carrierOf(&config)
	switch {
	case config.BFD == bfd.Config{}:
		p.endBFD()
	case p.bfd != nil:
		p.bfd.Configure(config.BFD, e.now)
	default:
		if p.bfd = bfd.New(config.BFD, e.now); saved != (bfd.Saved{}) {
			p.bfd.Restore(saved, e.now)
		}
	}
	switch {
	case config.LLDP == lldp.Config{}:
		p.endLLDP()
	case p.lldp == nil:
		p.lldp = lldp.New(config.LLDP)
	default:
		p.lldp.Configure(config.LLDP)
	}
	e.unreported.ports[p] = struct{}{}
}

func (e *Engine) removePort(id ID) {
	p := e.ports[id]
	if p == nil {
		return
	}
	p.endBFD()
	p.endLLDP()
	p.leaveTree()
	if a := p.aggregate; a != nil {
		a.remove(p)
	}
	e.withdrawNews(p)
	delete(e.ports, id)
	delete(e.timed, p)
	delete(e.unreported.ports, p)
}

func (p *port) endBFD() {
	if p.bfd != nil {
		p.send(p.bfd.Farewell(p.config.MAC))
		p.bfd = nil
	}
}

func (p *port) endLLDP() {
	if p.lldp != nil && p.up() {
		p.send(p.lldp.Farewell(p.config.MAC))
	}
	p.lldp = nil
}

func (e *Engine) carrierOf(config *PortConfig) bool {
	if up, open := e.host.Carrier(config.Device); open {
		return up
	}
	return config.Carrier
}

func (e *Engine) followCarrier(p *port) {
	if carrier := e.carrierOf(&p.config); carrier != p.carrier {
		p.carrier = carrier
		e.runAll(p)
	}
}

// runAll runs every protocol that a port takes part in.
func (e *Engine) runAll(p *port) {
	if p.lacp != nil {
		e.runAggregate(p.aggregate)
	}
	if p.tree != nil {
		e.runTree(p.tree)
	}
	e.runPort(p)
}

func (e *Engine) receive(id ID, frame []byte) {
	p := e.ports[id]
	if p == nil || len(frame) < packet.EthernetLen {
		return
	}
	switch ethType := binary.BigEndian.Uint16(frame[packet.EthernetLen-2:]); {
	case ethType == packet.EthSlow && p.lacp != nil:
		if reply := p.aggregate.lacp.Receive(p.lacp, frame, e.now); reply != nil {
			p.send(reply)
		}
		e.runAggregate(p.aggregate)
	case ethType == lldp.EthType && p.lldp != nil:
		p.lldp.Receive(frame, e.now)
		e.runPort(p)
	case flow.MAC(frame) == stp.Address && p.stp != nil:
		p.stp.Receive(frame)
		e.runTree(p.tree)
	case p.bfd != nil:
		p.bfd.Receive(frame, e.now)
		e.runPort(p)
	}
}

// runPort runs the protocols that a port has to itself.
func (e *Engine) runPort(p *port) {
	p.dueAt = e.now.Add(never)
	delete(e.timed, p)
	if p.bfd != nil {
		e.wakePort(p, p.bfd.Run(e.now, p.config.MAC, p.send))
	}
	if p.lldp != nil {
		e.wakePort(p, p.lldp.Run(e.now, p.config.MAC, p.up(), p.send))
	}
	e.review(p)
}

func (e *Engine) wakePort(p *port, at time.Time) {
	if _, timed := e.timed[p]; !timed || at.Before(p.dueAt) {
		p.dueAt, e.timed[p] = e.schedule(at), struct{}{}
	}
}

// review notes what the protocols have made of a port.
func (e *Engine) review(p *port) {
	facts, state := portFacts{carrier: p.carrier}, datapath.LinkOpen
	if p.bfd != nil {
		facts.bfd, facts.saved.BFD = p.bfd.Status(), p.bfd.Save()
	}
	if p.lacp != nil {
		facts.lacpAgrees, facts.lacpCurrent = p.aggregate.lacp.MayEnable(p.lacp), p.lacp.Current()
	}
	if p.lldp != nil {
		facts.neighbors = p.lldp.Changes()
	}
	if p.stp != nil {
		// A dead link closes no loop, so the floods that include it may go on.
		if facts.tree, facts.saved.Tree = p.stp.Facts(), p.stp.Save(); p.up() && facts.tree.State != stp.Forwarding {
			state = 0
		}
	}
	if p.up() && (p.bfd == nil || facts.bfd.Forwarding) && (p.lacp == nil || facts.lacpAgrees) {
		state |= datapath.LinkLive
	}
	if changed := e.stand(p, state); changed || facts != p.noted {
		p.noted, e.unreported.ports[p] = facts, struct{}{}
		e.signal()
	}
}

func (e *Engine) report(p *port) PortReport {
	r := PortReport{
		Change: p.change, Carrier: p.carrier, BFD: p.noted.bfd, LACPAgrees: p.noted.lacpAgrees, LACPCurrent: p.noted.lacpCurrent,
		Saved: Carried[SavedPort]{p.noted.saved},
	}
	if p.stp != nil {
		r.Tree = p.stp.Status()
	}
	if p.lldp != nil {
		r.Neighbors = p.lldp.Neighbors()
	}
	return r
}
