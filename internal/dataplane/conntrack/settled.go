package conntrack

import (
	"encoding/binary"
	"math/bits"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// The short cut for the commonest packets: plain TCP and UDP of a settled
// connection. Each loop is kept small enough for its variables to stay in registers.

// plainHeaders is an IPv4 header without options, and the longest L4 header that is read.
type plainHeaders [packet.IPv4Len + packet.TCPLen]byte

func headersOf(b *packet.Buffer) *plainHeaders {
	return (*plainHeaders)(unsafe.Add(b.Data(), b.Layers.L3))
}

// segmentLen has been checked against the frame by the parser.
func (h *plainHeaders) segmentLen() uint16 { return binary.BigEndian.Uint16(h[2:]) - packet.IPv4Len }

func (h *plainHeaders) segment() []byte {
	return (*[1 << 16]byte)(unsafe.Pointer(&h[packet.IPv4Len]))[:h.segmentLen()]
}

const udpLengthAt, udpChecksumAt = 4, 6

// screen reports whether a packet is plain IPv4, and intact.
func screen(p *flow.Packet) bool {
	b := p.Buf
	if b.Layers.L4-b.Layers.L3 != packet.IPv4Len || p.IPFrag&flow.FragAny|p.CTState[1]&translated != 0 {
		return false
	}
	h := headersOf(b)
	length := h.segmentLen()
	if p.IPProto == packet.ProtoUDP && binary.BigEndian.Uint16(h[packet.IPv4Len+udpLengthAt:]) != length {
		return false
	}
	if verified(b, &p.Key) {
		return true
	}
	if !(*packet.IPv4)(h[:]).Sum().Valid() {
		return false
	}
	if p.IPProto == packet.ProtoUDP && binary.LittleEndian.Uint16(h[packet.IPv4Len+udpChecksumAt:]) == 0 {
		return true
	}
	// In a ones' complement sum, a shift by 8 swaps the bytes of a number.
	return packet.Sum(binary.LittleEndian.Uint64(h[12:])).Add((uint64(p.IPProto) + uint64(length)) << 8).AddBytes(h.segment()).Valid()
}

// stateWord builds flow.WordCT.
func stateWord(state uint8, zone uint16, mark uint32) uint64 {
	return bits.ReverseBytes64(uint64(state)<<48 | uint64(zone)<<32 | uint64(mark))
}

// shortcut is what trackSettled needs of a request and its table.
type shortcut struct {
	table       *Table
	connections unsafe.Pointer
	guesses     [packet.MaxBurst]uintptr // the offset of each packet's likely connection
	offsets     [packet.MaxBurst]uintptr // the same, but only for those that pass the screen
	zoneWord    uint64                   // see stateWord
	class       class                    // without the protocol
	annotation  *Request                 // the request, if it stores a mark or a label
	now         tick
	states      uint8 // the bits of ct_state that the request can give
}

func (s *shortcut) prepare(r *Request) {
	s.zoneWord, s.class, s.states = stateWord(0, r.Zone, 0), classOf(r.Zone, 0, false), 0xff
	if s.annotation = nil; r.annotates() {
		s.annotation = r
	}
	if r.NAT.Mode == NoNAT {
		s.states &^= translated
	}
}

// trackSettled handles screened packets from index i on, and returns the index
// of the first that needs a visit.
func (s *shortcut) trackSettled(packets []*flow.Packet, i int) int {
	for ; uint(i) < uint(len(packets)); i++ {
		p, c := packets[i], (*connection)(unsafe.Add(s.connections, s.offsets[uint(i)%packet.MaxBurst]))
		words, d := p.Words(), original
		if words[flow.WordIPv4] != c.addrs[original] {
			d = reply
		}
		if c.class() != s.class|class(p.IPProto)<<16 || !c.status.allowsShortCut(d) ||
			c.addrs[d&1] != words[flow.WordIPv4] || c.ports[d&1] != uint32(words[flow.WordL4]) || s.annotation != nil && !c.bears(s.annotation) {
			break
		}
		if (c.seen != s.now || p.IPProto != packet.ProtoUDP) && !s.refresh(p.IPProto, headersOf(p.Buf).segment(), c, d) {
			break
		}
		state := c.status.state(d) & s.states
		word := s.zoneWord | uint64(state)<<8 | bits.ReverseBytes64(uint64(c.mark))
		*(*[2]uint64)(words[flow.WordCTLabel:]) = c.label
		p.Residue |= flow.ResidueMetadata
		words[flow.WordCT] = word
		words[flow.WordCTTuple], words[flow.WordCTTuple+1] = uint64(p.IPProto)|uint64(c.ports[original])<<32, c.addrs[original]
		if state&translated != 0 {
			translatePlain(p, bits.RotateLeft64(c.addrs[d.other()&1], 32), bits.RotateLeft32(c.ports[d.other()&1], 16))
		}
	}
	return i
}

// trackStrangers handles screened packets from index i on that have no connection, for a request
// that commits none. It returns like trackSettled.
func (s *shortcut) trackStrangers(packets []*flow.Packet, i int) int {
	state := s.zoneWord | stateWord(flow.CTTracked|flow.CTNew, 0, 0)
	for ; uint(i) < uint(len(packets)); i++ {
		p := packets[i]
		if p.IPProto != packet.ProtoUDP && (p.IPProto != packet.ProtoTCP || !tcpSegment(headersOf(p.Buf).segment()).mayBeFirst()) {
			break
		}
		words := p.Words()
		p.Residue |= flow.ResidueMetadata
		words[flow.WordCT], words[flow.WordCTLabel], words[flow.WordCTLabel+1] = state, 0, 0
		words[flow.WordCTTuple], words[flow.WordCTTuple+1] = uint64(p.IPProto)|words[flow.WordL4]<<32, words[flow.WordIPv4]
	}
	return i
}

func (s tcpSegment) mayBeFirst() bool {
	return s.headerFits() && s.sensible() && s.control() != tcpSYN|tcpACK
}

// refresh checks and records the time, and TCP's windows.
func (s *shortcut) refresh(proto uint8, segment tcpSegment, c *connection, d direction) bool {
	t, offset := s.table, uintptr(unsafe.Pointer(c))-uintptr(s.connections)
	if t.timedOut(c, s.class.zone(), s.now) {
		return false
	}
	if proto == packet.ProtoTCP {
		stream := (*stream)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(t.streams)), offset))
		if segment.control() != tcpACK || !segment.headerFits() || !stream.carry(segment, d, t.checkSequence.Load()) {
			return false
		}
	} else if proto != packet.ProtoUDP {
		return false
	}
	if c.seen != s.now && !c.status.onTrial() {
		t.touch(slot(offset/lineSize), s.now)
	}
	return true
}

func translatePlain(p *flow.Packet, addrs uint64, ports uint32) {
	h, words := headersOf(p.Buf), p.Words()
	change := packet.Sum(^words[flow.WordIPv4]).Add(addrs)
	(*packet.Checksum)(h[10:]).Update(change)
	change = change.Add(uint64(^uint32(words[flow.WordL4])) + uint64(ports))
	binary.LittleEndian.PutUint64(h[12:], addrs)
	binary.LittleEndian.PutUint32(h[packet.IPv4Len:], ports)
	words[flow.WordIPv4], words[flow.WordL4] = addrs, words[flow.WordL4]>>32<<32|uint64(ports)
	if p.IPProto == packet.ProtoTCP {
		(*packet.Checksum)(h[packet.IPv4Len+tcpChecksumAt:]).Update(change)
	} else if checksum := (*packet.Checksum)(h[packet.IPv4Len+udpChecksumAt:]); *checksum != (packet.Checksum{}) {
		if checksum.Update(change); *checksum == (packet.Checksum{}) {
			*checksum = packet.Checksum{0xff, 0xff}
		}
	}
}
