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
