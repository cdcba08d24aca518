package stp

import "slices"

// This file holds the state machines for role transitions and for topology changes.

func (b *Bridge) hello() int { return int(b.config.Times.Hello) }

// forwardDelay is how long the port stays in each state on its way to forwarding, if nobody agrees to it.
func (p *Port) forwardDelay() int {
	if p.SendRSTP {
		return p.bridge.hello()
	}
	return int(p.bridge.rootTimes.ForwardDelay)
}

func (p *Port) takeRole(role Role) {
	if p.Role = role; !p.mayForward() {
		p.Learn, p.Forward = false, false
	}
}

func (p *Port) mayForward() bool { return p.Role == Root || p.Role == Designated }

// hold keeps a port that does not forward at the start of its way there.
func (p *Port) hold() {
	p.fdWhile, p.Synced, p.rrWhile, p.sync, p.reRoot = p.forwardDelay(), true, 0, false, false
	if p.Role == Disabled && p.SendRSTP { // long enough for an older bridge to make itself known
		p.fdWhile = int(p.bridge.rootTimes.MaxAge)
	} else if p.Role == Backup {
		p.rbWhile = 2 * p.bridge.hello()
	}
}

// transition makes one step, and reports whether there was one to make.
func (p *Port) transition() bool {
	switch p.Role {
	case Designated:
		return p.asDesignated()
	case Root:
		p.rrWhile = int(p.bridge.rootTimes.ForwardDelay)
		return p.answerProposal() || p.asRoot()
	}
	// Others may be waiting for what this changes.
	changes := !p.Synced || p.rrWhile != 0
	p.hold()
	return changes || p.Role != Disabled && p.answerProposal()
}

// answerProposal agrees that the link's designated port may forward, once no other port could close a loop.
func (p *Port) answerProposal() bool {
	ports := p.bridge.ports
	switch {
	case p.proposed && !p.Agree:
		p.proposed = false
		for _, other := range ports {
			other.sync = true
		}
	case p.proposed || !p.Agree && !slices.ContainsFunc(ports, func(other *Port) bool { return !other.Synced && other.Role != Root }):
		p.proposed, p.sync, p.Agree, p.newInfo = false, false, true, true
	default:
		return false
	}
	return true
}

func (p *Port) asRoot() bool {
	b := p.bridge
	wasRoot := func(other *Port) bool { return other != p && other.rrWhile != 0 }
	switch {
	case !p.Forward && !p.reRoot:
		for _, other := range b.ports {
			other.reRoot = true
		}
	case !p.Forward && (p.fdWhile == 0 || b.rapid() && p.rbWhile == 0 && !slices.ContainsFunc(b.ports, wasRoot)):
		p.advance()
	case p.Forward && p.reRoot:
		p.reRoot = false
	default:
		return false
	}
	return true
}

func (p *Port) asDesignated() bool {
	recentRoot := p.reRoot && p.rrWhile != 0
	switch {
	case !p.Forward && !p.Agreed && !p.proposing && !p.OperEdge:
		p.proposing, p.edgeDelayWhile, p.newInfo = true, migrateTime, true
		if p.config.Shared {
			p.edgeDelayWhile = int(p.bridge.rootTimes.MaxAge)
		}
	case !p.OperEdge && p.edgeDelayWhile == 0 && p.config.AutoEdge && p.SendRSTP && p.proposing:
		p.OperEdge = true
	case !p.Synced && (!p.Learn || p.Agreed || p.OperEdge) || p.sync && p.Synced:
		p.rrWhile, p.Synced, p.sync = 0, true, false
	case p.reRoot && !recentRoot:
		p.reRoot = false
	case (p.sync || recentRoot || p.disputed) && !p.OperEdge && p.Learn:
		p.Learn, p.Forward, p.disputed, p.fdWhile = false, false, false, p.forwardDelay()
	case !p.Forward && (p.fdWhile == 0 || p.Agreed || p.OperEdge) && !recentRoot && !p.sync:
		if p.advance(); p.Forward {
			p.Agreed = p.SendRSTP
		}
	default:
		return false
	}
	return true
}

func (p *Port) advance() {
	if p.Learn {
		p.Forward, p.fdWhile = true, 0
	} else {
		p.Learn, p.fdWhile = true, p.forwardDelay()
	}
}

// followTopology passes on word that stations may have moved, and reports whether there was any.
func (p *Port) followTopology() bool {
	if p.hasLearnt && !p.mayForward() {
		p.facts.Flushes++
		p.tcWhile, p.tcAck = 0, false
	}
	p.hasLearnt = p.Learn || p.hasLearnt && p.mayForward()
	was := p.InTopology
	p.InTopology = p.mayForward() && !p.OperEdge && (was || p.Forward)
	detected, notified := p.InTopology && !was, p.InTopology && was && (p.rcvdTc || p.rcvdTcn)
	if detected || notified && p.rcvdTcn {
		p.announceChange()
		p.newInfo = true
	}
	if notified && p.Role == Designated {
		p.tcAck = true
	}
	if p.InTopology && was && p.tcProp {
		p.announceChange()
		p.facts.Flushes++
	}
	if p.rcvdTcAck {
		p.tcWhile = 0
	}
	p.rcvdTc, p.rcvdTcn, p.rcvdTcAck, p.tcProp = false, false, false, false
	if detected || notified {
		for _, other := range p.bridge.ports {
			other.tcProp = other != p
		}
	}
	return detected || notified
}

func (p *Port) announceChange() {
	switch b := p.bridge; {
	case p.tcWhile != 0:
	case p.SendRSTP:
		p.tcWhile, p.newInfo = b.hello()+1, true
	default:
		p.tcWhile, p.newInfo = int(b.rootTimes.MaxAge)+int(b.rootTimes.ForwardDelay), true
	}
}

// ChangeTopology has every bridge of the tree forget where its stations are.
func (b *Bridge) ChangeTopology() {
	for _, p := range b.ports {
		p.tcProp = true
	}
}
