package stp

// Receive takes a frame that was sent to Address on the port's link.
func (p *Port) Receive(frame []byte) {
	m, ok := parse(frame)
	if !ok {
		p.counts.Errors++
		return
	}
	if !p.enabled {
		return
	}
	p.counts.Received++
	p.OperEdge, p.edgeDelayWhile = false, migrateTime
	if rapid := m.kind == rapidType; p.bridge.rapid() && rapid != p.SendRSTP && p.mdelayWhile == 0 {
		p.SendRSTP, p.mdelayWhile, p.newInfo = rapid, migrateTime, true
	}
	const numberBits = 0xfff
	order := m.compare(p.Vector)
	sameSender := m.Bridge.address() == p.Vector.Bridge.address() && (m.Port^p.Vector.Port)&numberBits == 0
	switch role := m.flags & roleFlags; {
	case m.kind == noticeType:
		p.rcvdTcn = true
	case role == flagDesignated && m.Bridge == p.bridge.config.ID && m.Port == p.id() && m.kind == configType:
		// The standard discards a port's own word.
	case role == flagDesignated && (order <= 0 || sameSender || p.InfoIs == infoAged):
		p.hear(&m, order)
	case role == flagDesignated: // the sender has yet to hear of a better claim
		if p.newInfo = p.newInfo || p.Role == Designated; m.flags&flagLearning != 0 {
			p.disputed, p.Agreed = true, false
		}
	case role != 0 && order >= 0:
		p.Agreed = p.bridge.rapid() && !p.config.Shared && m.flags&flagAgreement != 0
		p.proposing = p.proposing && !p.Agreed
		p.hearOfChange(&m)
	}
}

// hear takes the word of the link's designated port.
func (p *Port) hear(m *bpdu, order int) {
	if order != 0 || m.Times != p.Times || p.InfoIs != infoReceived {
		p.Agreed, p.proposing = false, false
		p.Agree = p.Agree && p.InfoIs == infoReceived && order <= 0
		p.Vector, p.Times, p.InfoIs, p.bridge.reselect = m.Vector, m.Times, infoReceived, true
	}
	p.proposed = p.proposed || p.bridge.rapid() && m.flags&flagProposal != 0
	p.hearOfChange(m)
	if p.rcvdInfoWhile = 0; m.Age < m.MaxAge {
		p.rcvdInfoWhile = 3 * int(m.Hello)
	}
	p.age()
}

func (p *Port) hearOfChange(m *bpdu) {
	p.rcvdTc, p.rcvdTcAck = p.rcvdTc || m.flags&flagChange != 0, p.rcvdTcAck || m.flags&flagChangeAck != 0
}

// Transmit sends the BPDUs that are due.
func (b *Bridge) Transmit() {
	for _, p := range b.ports {
		if p.helloWhen == 0 {
			p.newInfo, p.helloWhen = p.newInfo || p.Role == Designated || p.Role == Root && p.tcWhile != 0, b.hello()
		}
		if !p.newInfo || !p.enabled || p.txCount >= b.config.HoldCount {
			continue
		}
		p.newInfo = false
		if m, speaks := p.message(); speaks {
			p.tcAck, p.helloWhen = false, b.hello()
			p.txCount++
			p.counts.Sent++
			p.send(m.append(b.out[:0], p.mac))
		}
	}
}

var flagsOfRoles = [...]uint8{Root: flagRoot, Designated: flagDesignated, Alternate: flagAlternate, Backup: flagAlternate}

func (p *Port) message() (m bpdu, speaks bool) {
	m = bpdu{Vector: p.offer(), Times: p.bridge.offeredTimes()}
	set := func(flag uint8, on bool) {
		if on {
			m.flags |= flag
		}
	}
	set(flagChange, p.tcWhile != 0)
	switch {
	case p.SendRSTP:
		m.kind = rapidType
		set(flagsOfRoles[p.Role], true)
		set(flagProposal, p.proposing)
		set(flagAgreement, p.Agree && p.Role != Designated)
		set(flagLearning, p.Learn)
		set(flagForwarding, p.Forward)
	case p.Role == Designated:
		set(flagChangeAck, p.tcAck)
	default:
		return bpdu{kind: noticeType}, p.Role == Root && p.tcWhile != 0
	}
	return m, true
}
