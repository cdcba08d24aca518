package conntrack

func after(a, b uint32) bool { return int32(a-b) > 0 }

func near(a, b, span uint32) bool { return !after(a, b+span) && !after(b-span, a) }

// TCPState says how far one end of a TCP connection has come.
type TCPState uint8

// The states, in order. The store holds their numbers.
const (
	Silent      TCPState = iota
	SynSent              // it has sent something
	Established          // which was acknowledged
	Closing              // it has sent a FIN
	FinWait2             // which was acknowledged
	Reset                // either end has sent a reset
)

// phase is how far a TCP connection has come: a byte for the TCPState of each end,
// and flags. It is a part of the status, so it changes in one step.
type phase uint32

const (
	midstream  phase = 1 << (16 + iota) // the handshake was not seen
	crossed                             // both ends sent a bare SYN
	unsure                              // the windows are unknown, until the two ends are seen to agree
	challenged                          // the client has sent a SYN, which may begin another connection
	doubted                             // and another, with nothing in between

	unsettling = unsure | challenged | doubted
)

func (p phase) state(d direction) TCPState { return TCPState(p >> (d & 1 * 8)) }
func (p phase) is(flags phase) bool        { return p&flags != 0 }

func (p phase) with(d direction, s TCPState) phase { return p&^(0xff<<(d&1*8)) | phase(s)<<(d&1*8) }

// sender is what the packets of one direction have shown. They store it without a
// lock: one worker normally sees a whole direction, and a lost update counts as a
// packet that was not seen.
type sender struct {
	end       uint32 // behind the last byte that it is known to have sent
	granted   uint32 // behind the last byte that it lets its peer send
	maxWindow uint32
	scaling
	granting bool // it has acknowledged something, so granted has a value
	// For the client while it is challenged: one more than the scale that its SYN offered, or zero.
	nextScale uint8
}

type scaling struct {
	scale   uint8
	offered bool // its SYN offered window scaling
}

func scalingOf(syn tcpSegment) scaling {
	if scale := syn.option(optionScale); len(scale) == 1 {
		return scaling{min(scale[0], maxScale), true}
	}
	return scaling{}
}

// stream is the TCP state of a connection, but for its phase. It fills one cache line.
type stream struct {
	senders     [2]sender
	shifts      [2]shift
	expectation slot   // the last that its helper made, which may be gone
	challenge   uint32 // behind the client's latest SYN
}

const (
	// ackSlack is how far an acknowledgement may lag even behind a small window,
	// and how far a segment may stray while a connection opens or closes.
	ackSlack = 66000
	// unseenWindow stands for the windows that an end offered before it was seen. Linux's go up to 6 MiB.
	unseenWindow = 8 << 20
)

// inWindow applies the bounds of Guido van Rooij's stateful TCP filtering: data
// lies between what may still need sending again and what the receiver has
// allowed, and an acknowledgement is for data that was sent, and not long ago.
func inWindow(from, to *sender, seq, end, ack, slack uint32) bool {
	return !after(seq, to.granted+slack) && !after(from.end-to.maxWindow-slack, end) &&
		!after(ack, to.end+slack) && !after(to.end-max(from.maxWindow, ackSlack), ack)
}

// record notes a segment that was accepted, and stores only what it changes.
func (from *sender) record(end, ack, window uint32) {
	window = max(window, 1) // a closed window may be probed
	if after(end, from.end) {
		from.end = end
	}
	if after(ack+window, from.granted) {
		from.granted = ack + window
	}
	if window > from.maxWindow {
		from.maxWindow = window
	}
}

// carry checks and records a plain segment of a settled connection. What it refuses, update may yet accept.
func (s *stream) carry(segment tcpSegment, d direction, check bool) bool {
	from, to := &s.senders[d&1], &s.senders[d.other()&1]
	seq, ack := segment.seq(), segment.ack()
	end := seq + uint32(len(segment)-segment.headerLen())
	if check && !inWindow(from, to, seq, end, ack, 0) {
		return false
	}
	from.record(end, ack, segment.window()<<(from.scale&15))
	return true
}

// conversation is a stream and a copy of its phase, for the time of one segment.
type conversation struct {
	*stream
	phase
}

// open starts a conversation with its first segment.
func (c *conversation) open(segment tcpSegment) {
	*c.stream, c.phase = stream{}, when(segment.control()&tcpSYN == 0, midstream|unsure)
	c.introduce(segment, original)
	c.advance(segment, original, segment.ack())
}

// introduce takes the first segment of a direction.
func (c *conversation) introduce(segment tcpSegment, d direction) {
	from, to := &c.senders[d], &c.senders[d.other()]
	*from, c.phase = sender{end: segment.end(), maxWindow: max(segment.window(), 1)}, c.with(d, SynSent)
	if c.is(midstream) || segment.control()&tcpSYN == 0 {
		from.scale = maxScale // unknown, so assume the most
		return
	}
	if from.scaling = scalingOf(segment); c.state(d.other()) != Silent && (!from.offered || !to.offered) {
		from.scale, to.scale = 0, 0
	}
}

// answers reports whether ack could answer a SYN, which may have had data, that ended there.
func answers(ack, end uint32) bool { return !after(ack, end) && !after(end-ackSlack, ack) }

// update checks and records any segment.
func (c *conversation) update(segment tcpSegment, d direction, check bool) outcome {
	to, own, peers := &c.senders[d.other()], c.state(d), c.state(d.other())
	control, ack := segment.control(), c.shifts[d.other()].undo(segment.ack())
	if control&tcpACK == 0 || control&tcpRST != 0 && ack == 0 {
		ack = to.end // it acknowledges nothing
	}
	check = check && !c.is(unsure)
	switch {
	case control == tcpSYN && own >= Closing && peers >= Closing:
		return reopened
	case control == tcpSYN && d == original:
		c.retry(segment)
		return retried
	case control == tcpSYN && (c.is(midstream) || own != Silent && (c.is(unsure) || check && !c.plausible(segment, d, ack))):
		return contested
	case control == tcpSYN|tcpACK && d == reply && c.is(challenged) && answers(segment.ack(), c.challenge):
		ack = segment.ack()
		c.restart(segment)
	case peers == Silent:
	case own == Silent:
		if check && !answers(ack, to.end) {
			// A server that still has an older connection answers a SYN with its
			// own numbers, and needs the reset that this draws from the client.
			if control == tcpACK {
				return ignored
			}
			return rejected
		}
		c.phase |= when(control == tcpSYN, crossed)
		c.introduce(segment, d)
	case control == tcpSYN|tcpACK && own == SynSent && ack == to.end:
		c.introduce(segment, d) // a server that kept no state answers each SYN anew
	case check && !c.plausible(segment, d, ack):
		return rejected
	}
	c.phase &^= challenged | doubted
	c.advance(segment, d, ack)
	return accepted
}

// retry takes a further SYN of the client, which may have restarted and used its old
// port. Anyone could have sent it, so the server decides: it accepts a new
// connection, or it answers for the old one (RFC 9293, 3.5.1).
func (c *conversation) retry(syn tcpSegment) {
	if c.state(reply) == Silent {
		c.open(syn)
		return
	}
	offer := scalingOf(syn)
	c.challenge, c.senders[original].nextScale = syn.end(), when(offer.offered, offer.scale+1)
	c.phase |= challenged | when(c.is(challenged), doubted)
}

// restart begins anew, with the SYN that challenged the connection and the server's answer.
func (c *conversation) restart(answer tcpSegment) {
	client := sender{end: c.challenge, maxWindow: 1}
	if next := c.senders[original].nextScale; next != 0 {
		client.scaling = scaling{next - 1, true}
	}
	*c.stream, c.phase = stream{senders: [2]sender{original: client}}, phase(0).with(original, SynSent)
	c.introduce(answer, reply)
}

func (c *conversation) plausible(segment tcpSegment, d direction, ack uint32) bool {
	from, to := &c.senders[d], c.senders[d.other()]
	if !to.granting {
		to.granted = from.end + to.maxWindow
	}
	// Not every segment need have passed here, so an end may acknowledge whatever it allowed.
	if from.granting && after(ack, to.end) && !after(ack, from.granted) {
		to.end = ack
	}
	var slack uint32
	if segment.control()&tcpRST == 0 && (c.state(original) != Established || c.state(reply) != Established) {
		slack = ackSlack
	}
	return inWindow(from, &to, segment.seq(), segment.end(), ack, slack)
}

// advance records an accepted segment, and moves both ends on.
func (c *conversation) advance(segment tcpSegment, d direction, ack uint32) {
	from, to, own, peers := &c.senders[d], &c.senders[d.other()], c.state(d), c.state(d.other())
	control, window := segment.control(), segment.window()
	if control&tcpRST != 0 {
		c.phase = c.with(original, Reset).with(reply, Reset)
		return
	}
	if control&tcpACK == 0 {
		return
	}
	if control&tcpSYN == 0 {
		window <<= from.scale
	}
	if !from.granting || c.is(unsure) {
		from.granted, from.granting = ack, true
	}
	if c.is(unsure) {
		from.end, from.maxWindow = segment.end(), max(from.maxWindow, window, unseenWindow)
		if to.granting && near(ack, to.end, from.maxWindow) && near(segment.seq(), to.granted, to.maxWindow+unseenWindow) {
			c.phase &^= unsure
			own = max(own, when(control&tcpSYN == 0, Established))
		}
	}
	from.record(segment.end(), ack, window)
	if after(ack, to.end) {
		to.end = ack
	}
	if control&tcpFIN != 0 {
		own = max(own, Closing)
	}
	if peers == SynSent || peers == Closing && !after(to.end, ack) {
		peers++
	}
	c.phase = c.with(d, own).with(d.other(), peers)
}

// timeout names the state of the whole connection.
func (p phase) timeout() Timeout {
	switch behind, ahead := min(p.state(original), p.state(reply)), max(p.state(original), p.state(reply)); {
	case ahead == Reset:
		return TCPClose
	case p.is(doubted) && behind >= Established:
		return TCPSynSent
	case behind == FinWait2:
		return TCPTimeWait
	case behind == Closing:
		return TCPLastAck
	case behind == Established && ahead == FinWait2:
		return TCPCloseWait
	case behind == Established && ahead == Closing:
		return TCPFinWait
	case behind == Established:
		return TCPEstablished
	case p.is(midstream):
		return TCPUnacknowledged
	case behind == Silent:
		return TCPSynSent
	case p.is(crossed):
		return TCPSynSent2
	}
	return TCPSynRecv
}
