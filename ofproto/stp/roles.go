package stp

import "slices"

// This file holds the state machines for role transitions and for topology changes.

func (b *Bridge) hello() int { return int(b.config.Times.Hello) }

// forwardDelay is how long the port stays in each state on its way to forwarding, if nobody agrees to it.
func (p *Port) forwardDelay() int {
	if p.sendRSTP {
		return p.bridge.hello()
	}
	return int(p.bridge.rootTimes.ForwardDelay)
}

func (p *Port) takeRole(role Role) {
	if p.role = role; !p.mayForward() {
		p.learn, p.forward = false, false
	}
}

func (p *Port) mayForward() bool { return p.role == Root || p.role == Designated }

// hold keeps a port that does not forward at the start of its way there.
func (p *Port) hold() {
	p.fdWhile, p.synced, p.rrWhile, p.sync, p.reRoot = p.forwardDelay(), true, 0, false, false
	if p.role == Disabled && p.sendRSTP { // long enough for an older bridge to make itself known
		p.fdWhile = int(p.bridge.rootTimes.MaxAge)
	} else if p.role == Backup {
		p.rbWhile = 2 * p.bridge.hello()
	}
}

// transition makes one step, and reports whether there was one to make.
func (p *Port) transition() bool {
	switch p.role {
	case Designated:
		return p.asDesignated()
	case Root:
		p.rrWhile = int(p.bridge.rootTimes.ForwardDelay)
		return p.answerProposal() || p.asRoot()
	}
	// Others may be waiting for what this changes.
	changes := !p.synced || p.rrWhile != 0
	p.hold()
	return changes || p.role != Disabled && p.answerProposal()
}

// answerProposal agrees that the link's designated port may forward, once no other port could close a loop.
func (p *Port) answerProposal() bool {
	ports := p.bridge.ports
	switch {
	case p.proposed && !p.agree:
		p.proposed = false
		for _, other := range ports {
			other.sync = true
		}
	case p.proposed || !p.agree && !slices.ContainsFunc(ports, func(other *Port) bool { return !other.synced && other.role != Root }):
		p.proposed, p.sync, p.agree, p.newInfo = false, false, true, true
	default:
		return false
	}
	return true
}

func (p *Port) asRoot() bool {
	b := p.bridge
	wasRoot := func(other *Port) bool { return other != p && other.rrWhile != 0 }
	switch {
	case !p.forward && !p.reRoot:
		for _, other := range b.ports {
			other.reRoot = true
		}
	case !p.forward && (p.fdWhile == 0 || b.rapid() && p.rbWhile == 0 && !slices.ContainsFunc(b.ports, wasRoot)):
		p.advance()
	case p.forward && p.reRoot:
		p.reRoot = false
	default:
		return false
	}
	return true
}

func (p *Port) asDesignated() bool {
	recentRoot := p.reRoot && p.rrWhile != 0
	switch {
	case !p.forward && !p.agreed && !p.proposing && !p.operEdge:
		p.proposing, p.edgeDelayWhile, p.newInfo = true, migrateTime, true
		if p.config.Shared {
			p.edgeDelayWhile = int(p.bridge.rootTimes.MaxAge)
		}
	case !p.operEdge && p.edgeDelayWhile == 0 && p.config.AutoEdge && p.sendRSTP && p.proposing:
		p.operEdge = true
	case !p.synced && (!p.learn || p.agreed || p.operEdge) || p.sync && p.synced:
		p.rrWhile, p.synced, p.sync = 0, true, false
	case p.reRoot && !recentRoot:
		p.reRoot = false
	case (p.sync || recentRoot || p.disputed) && !p.operEdge && p.learn:
		p.learn, p.forward, p.disputed, p.fdWhile = false, false, false, p.forwardDelay()
	case !p.forward && (p.fdWhile == 0 || p.agreed || p.operEdge) && !recentRoot && !p.sync:
		if p.advance(); p.forward {
			p.agreed = p.sendRSTP
		}
	default:
		return false
	}
	return true
}

func (p *Port) advance() {
	if p.learn {
		p.forward, p.fdWhile = true, 0
	} else {
		p.learn, p.fdWhile = true, p.forwardDelay()
	}
}

// followTopology passes on word that stations may have moved, and reports whether there was any.
func (p *Port) followTopology() bool {
	if p.hasLearnt && !p.mayForward() {
		p.facts.Flushes++
		p.tcWhile, p.tcAck = 0, false
	}
	p.hasLearnt = p.learn || p.hasLearnt && p.mayForward()
	was := p.inTopology
	p.inTopology = p.mayForward() && !p.operEdge && (was || p.forward)
	detected, notified := p.inTopology && !was, p.inTopology && was && (p.rcvdTc || p.rcvdTcn)
	if detected || notified && p.rcvdTcn {
		p.announceChange()
		p.newInfo = true
	}
	if notified && p.role == Designated {
		p.tcAck = true
	}
	if p.inTopology && was && p.tcProp {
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
	case p.sendRSTP:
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
