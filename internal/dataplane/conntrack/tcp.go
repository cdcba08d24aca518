package conntrack

import (
	"encoding/binary"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// tcpSegment views a TCP header and its payload.
type tcpSegment []byte

const (
	tcpFIN = 1 << iota
	tcpSYN
	tcpRST
	_
	tcpACK
	tcpControl = tcpFIN | tcpSYN | tcpRST | tcpACK

	tcpChecksumAt = 16
	optionScale   = 3
	optionSACK    = 5
	maxScale      = 14
)

func (s tcpSegment) seq() uint32     { return binary.BigEndian.Uint32(s[4:]) }
func (s tcpSegment) ack() uint32     { return binary.BigEndian.Uint32(s[8:]) }
func (s tcpSegment) headerLen() int  { return int(s[12]>>4) * 4 }
func (s tcpSegment) control() uint8  { return s[13] & tcpControl }
func (s tcpSegment) window() uint32  { return uint32(binary.BigEndian.Uint16(s[14:])) }
func (s tcpSegment) payload() []byte { return s[s.headerLen():] }

func (s tcpSegment) headerFits() bool {
	return s.headerLen() >= packet.TCPLen && s.headerLen() <= len(s)
}

// end returns the sequence number behind the segment. SYN and FIN take one each.
func (s tcpSegment) end() uint32 {
	return s.seq() + uint32(len(s)-s.headerLen()) + uint32(s[13]&tcpFIN) + uint32(s[13]&tcpSYN)/tcpSYN
}

// option returns the value of the first option of a kind, or nil.
func (s tcpSegment) option(kind uint8) []byte {
	const endOfList, noOperation = 0, 1
	for rest := s[packet.TCPLen:s.headerLen()]; len(rest) >= 2 && rest[0] != endOfList; {
		length := int(rest[1])
		switch {
		case rest[0] == noOperation:
			length = 1
		case length < 2 || length > len(rest):
			return nil
		case rest[0] == kind:
			return rest[2:length]
		}
		rest = rest[length:]
	}
	return nil
}

// sensible reports whether a TCP could have sent these flags.
func (s tcpSegment) sensible() bool {
	switch s.control() {
	case tcpSYN, tcpSYN | tcpACK, tcpACK, tcpFIN | tcpACK, tcpRST, tcpRST | tcpACK:
		return true
	}
	return false
}

func after(a, b uint32) bool { return int32(a-b) > 0 }

// TCPState says how far one end of a TCP connection has come.
type TCPState uint8

// The states, in order.
const (
	Silent      TCPState = iota
	SynSent              // it has sent something
	Established          // which was acknowledged
	Closing              // it has sent a FIN
	FinWait2             // which was acknowledged
	Reset                // either end has sent a reset
)

// sender is what the packets of one direction have shown. Once the connection
// has settled, they store the first three fields without a lock: one worker
// normally sees a whole direction, and a lost update is made good by the next packet.
type sender struct {
	end       uint32 // behind the last byte that it sent
	granted   uint32 // behind the last byte that it lets its peer send
	maxWindow uint32
	scale     uint8
	offered   bool // its SYN offered window scaling
	state     TCPState
	granting  bool // it has acknowledged something, so granted has a value
}

// stream is the TCP state of a connection. It fills one cache line.
type stream struct {
	senders     [2]sender
	shifts      [2]shift
	expectation slot // the last that its helper made, which may be gone
	midstream   bool // the handshake was not seen
	crossed     bool // both ends sent a bare SYN
}

// ackSlack is how far an acknowledgement may lag even behind a small window,
// and how far a segment may stray while a connection opens or closes.
const ackSlack = 66000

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

// carry checks and records a plain segment of a settled connection.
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

// open starts a stream with its first segment.
func (s *stream) open(segment tcpSegment) {
	*s = stream{midstream: segment.control()&tcpSYN == 0}
	s.introduce(segment, original)
	s.advance(segment, original, segment.ack())
}

// introduce takes the first segment of a direction.
func (s *stream) introduce(segment tcpSegment, d direction) {
	from, to := &s.senders[d], &s.senders[d.other()]
	*from = sender{end: segment.end(), maxWindow: max(segment.window(), 1), state: SynSent}
	if s.midstream || segment.control()&tcpSYN == 0 {
		from.scale = maxScale // unknown, so assume the most
		return
	}
	if scale := segment.option(optionScale); len(scale) == 1 {
		from.scale, from.offered = min(scale[0], maxScale), true
	}
	if to.state != Silent && (!from.offered || !to.offered) {
		from.scale, to.scale = 0, 0
	}
}

// outcome is what a packet means for its connection.
type outcome uint8

const (
	accepted outcome = iota
	ignored          // it passes, but proves nothing
	rejected
	reopened // it starts a new connection with the same tuple
)

// update checks and records any segment. The caller holds the connection's lock.
func (s *stream) update(segment tcpSegment, d direction, check bool) outcome {
	from, to := &s.senders[d], &s.senders[d.other()]
	control, ack := segment.control(), s.shifts[d.other()].undo(segment.ack())
	if control&tcpACK == 0 || control&tcpRST != 0 && ack == 0 {
		ack = to.end // it acknowledges nothing
	}
	switch {
	case control == tcpSYN && from.state >= Closing && to.state >= Closing:
		return reopened
	case to.state == Silent:
		if control == tcpSYN { // the client may have started again
			s.open(segment)
			return accepted
		}
	case from.state == Silent:
		if check && !s.midstream && (after(ack, to.end) || after(to.end-ackSlack, ack)) {
			// A server that still has an older connection answers a SYN with its
			// own numbers, and needs the reset that this draws from the client.
			if control == tcpACK {
				return ignored
			}
			return rejected
		}
		s.crossed = control == tcpSYN
		s.introduce(segment, d)
	case control == tcpSYN|tcpACK && from.state == SynSent && ack == to.end:
		s.introduce(segment, d) // a server that kept no state answers each SYN anew
	case check && !s.plausible(segment, d, ack):
		// A client that has restarted may use its old port. The server's answer to
		// its SYN draws the reset that ends the old connection (RFC 9293, 3.5.1).
		if control == tcpSYN && d == original {
			return ignored
		}
		return rejected
	}
	s.advance(segment, d, ack)
	return accepted
}

func (s *stream) plausible(segment tcpSegment, d direction, ack uint32) bool {
	from, to := &s.senders[d], s.senders[d.other()]
	if !to.granting {
		to.granted = from.end + to.maxWindow
	}
	var slack uint32
	if segment.control()&tcpRST == 0 && (from.state != Established || to.state != Established) {
		slack = ackSlack
	}
	return inWindow(from, &to, segment.seq(), segment.end(), ack, slack)
}

// advance records an accepted segment, and moves both ends on.
func (s *stream) advance(segment tcpSegment, d direction, ack uint32) {
	from, to := &s.senders[d], &s.senders[d.other()]
	control, window := segment.control(), segment.window()
	if control&tcpRST != 0 {
		from.state, to.state = Reset, Reset
		return
	}
	if control&tcpACK == 0 {
		return
	}
	if control&tcpSYN == 0 {
		window <<= from.scale
	}
	if !from.granting {
		from.granted, from.granting = ack, true
	}
	from.record(segment.end(), ack, window)
	if control&tcpFIN != 0 {
		from.state = max(from.state, Closing)
	}
	if to.state == SynSent || to.state == Closing && !after(to.end, ack) {
		to.state++
	}
}

// timeout names the state of the whole connection.
func (s *stream) timeout() Timeout {
	a, b := s.senders[original].state, s.senders[reply].state
	switch behind, ahead := min(a, b), max(a, b); {
	case ahead == Reset:
		return TCPClose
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
	case s.midstream:
		return TCPUnacknowledged
	case behind == Silent:
		return TCPSynSent
	case s.crossed:
		return TCPSynSent2
	}
	return TCPSynRecv
}
