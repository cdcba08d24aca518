package conntrack

import (
	"encoding/binary"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// The types of chunk that matter here (RFC 9260, 3.2).
const (
	chunkData             = 0
	chunkInit             = 1
	chunkInitAck          = 2
	chunkHeartbeat        = 4
	chunkHeartbeatAck     = 5
	chunkAbort            = 6
	chunkShutdownComplete = 14
)

const chunkHeaderLen = 4

// sctpSegment views a packet from its common header on. Only its first chunk is read.
type sctpSegment []byte

func (s sctpSegment) tag() uint32 { return binary.BigEndian.Uint32(s[4:]) }

func (s sctpSegment) chunk() uint8 {
	if len(s) < packet.SCTPLen+chunkHeaderLen {
		return chunkData
	}
	return s[packet.SCTPLen]
}

func (s sctpSegment) ends() bool {
	return s.chunk() == chunkAbort || s.chunk() == chunkShutdownComplete
}

// reflects reports whether the packet bears the tag of the one that it answers, and not its own direction's.
func (s sctpSegment) reflects() bool { return s.ends() && s[packet.SCTPLen+1]&1 != 0 }

// only reports whether the packet is one chunk of that type, and no more.
func (s sctpSegment) only(chunk uint8) bool {
	const mostPadding = 3
	return s.chunk() == chunk && packet.SCTPLen+int(binary.BigEndian.Uint16(s[packet.SCTPLen+2:]))+mostPadding >= len(s)
}

// initiateTag returns the tag that an INIT or INIT ACK asks the other end to use, or zero.
func (s sctpSegment) initiateTag() uint32 {
	const at = packet.SCTPLen + chunkHeaderLen
	if chunk := s.chunk(); chunk != chunkInit && chunk != chunkInitAck || len(s) < at+4 {
		return 0
	}
	return binary.BigEndian.Uint32(s[at:])
}

// association holds the verification tags of an SCTP connection (RFC 9260, 8.5),
// by the direction of the packets that bear them. Zero is none.
//
// A tag is replaced only by an exchange in which both ends take part, so a sender
// that does not know the tags can neither end the connection nor lock out its ends.
type association struct {
	tags [2]uint32
	// The first and the latest that a handshake asked for: each INIT that is sent again gets another answer.
	offered [2][2]uint32
	probed  [2]uint32 // by a heartbeat whose tag was unknown
}

// association lies where a TCP connection has its stream.
func (t *Table) association(s slot) *association {
	var _ [lineSize - unsafe.Sizeof(association{})]byte
	return (*association)(unsafe.Pointer(&t.streams[s]))
}

func (a *association) knows(d direction) bool { return a.tags[d]|a.offered[d][0] != 0 }

// admit reports whether a packet's tag is right, and learns from the packet.
func (a *association) admit(s sctpSegment, d direction, answered bool) bool {
	tag, back := s.tag(), d.other()
	switch {
	case s.chunk() == chunkInit: // it has no tag
	case s.reflects():
		return tag == a.tags[back] || !a.knows(back)
	case !a.knows(d), d == original && !answered: // the handshake was missed, or the replies take another way
		a.tags[d] = tag
	case tag == 0:
		return false
	case tag == a.tags[d]:
	case tag == a.offered[d][0] || tag == a.offered[d][1]:
		if s.chunk() != chunkInitAck && !s.ends() {
			a.tags[d], a.offered[d] = tag, [2]uint32{}
		}
	// A second path sees no handshake. Its heartbeats are how it learns of a restart.
	case s.only(chunkHeartbeat):
		a.probed[d] = tag
	case s.only(chunkHeartbeatAck) && a.probed[back] != 0:
		a.tags[d], a.tags[back], a.probed = tag, a.probed[back], [2]uint32{}
	default:
		return false
	}
	if offer := s.initiateTag(); offer != 0 {
		if a.offered[back][1] = offer; a.offered[back][0] == 0 {
			a.offered[back][0] = offer
		}
	}
	return true
}

func (v *visit) stepSCTP(s status) (status, outcome) {
	segment, a, result := sctpSegment(v.segment), v.association(v.slot), accepted
	if segment.chunk() == chunkInit {
		if result = retried; s.timeout() == sctpClosed {
			return s, reopened
		}
	}
	before := *a
	if !a.admit(segment, v.direction, s.answered()) {
		return s, rejected
	}
	if *a != before {
		v.worker.storeAgain(v.slot, v.class)
	}
	return s.withTimeout(segment.timeout(s), unsettled), result
}

// timeout tells the state of an association after the packet.
func (s sctpSegment) timeout(of status) Timeout {
	opens := s.chunk() == chunkInit || s.chunk() == chunkInitAck
	switch {
	case s.ends():
		return sctpClosed
	case !of.answered(), opens && of.timeout() != sctpEstablished:
		return sctpOpening
	}
	return sctpEstablished
}
