package stp

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Address is where BPDUs are sent.
var Address = flow.MAC{0x01, 0x80, 0xc2, 0, 0, 0}

// BridgeID is a priority above an Ethernet address.
type BridgeID uint64

// NewBridgeID joins the parts of an ID.
func NewBridgeID(priority uint16, mac flow.MAC) BridgeID {
	return BridgeID(binary.BigEndian.Uint64(append(binary.BigEndian.AppendUint16(nil, priority), mac[:]...)))
}

func (id BridgeID) address() uint64 { return uint64(id) & (1<<48 - 1) }

// Text writes the ID as the status columns of STP, or of RSTP, have it.
func (id BridgeID) Text(rapid bool) string {
	if rapid {
		return fmt.Sprintf("%x.%03x.%012x", uint64(id>>60), uint64(id>>48&0xfff), id.address())
	}
	return fmt.Sprintf("%04x.%012x", uint64(id>>48), id.address())
}

// Vector is a claim to lead to the root. The lower one wins.
type Vector struct {
	Root   BridgeID `journal:"1"`
	Cost   uint32   `journal:"2"`
	Bridge BridgeID `journal:"3"`
	Port   uint16   `journal:"4"`
}

func (v Vector) compare(w Vector) int {
	return cmp.Or(cmp.Compare(v.Root, w.Root), cmp.Compare(v.Cost, w.Cost), cmp.Compare(v.Bridge, w.Bridge), cmp.Compare(v.Port, w.Port))
}

// Times are the root's settings, and the hops that they have come, in seconds.
type Times struct {
	Age          uint8 `journal:"1"`
	MaxAge       uint8 `journal:"2"`
	Hello        uint8 `journal:"3"`
	ForwardDelay uint8 `journal:"4"`
}

// The types of BPDU.
const (
	configType = 0x00
	rapidType  = 0x02
	noticeType = 0x80 // of a topology change
)

// The flags of a BPDU. One of configType has only the first and the last.
const (
	flagChange     = 1 << 0
	flagProposal   = 1 << 1
	flagAlternate  = 1 << 2
	flagRoot       = 2 << 2
	flagDesignated = 3 << 2
	flagLearning   = 1 << 4
	flagForwarding = 1 << 5
	flagAgreement  = 1 << 6
	flagChangeAck  = 1 << 7

	roleFlags = flagDesignated
)

const (
	llc                            = "\x42\x42\x03"
	noticeLen, configLen, rapidLen = 4, 35, 36
	frameLen                       = 60
)

type bpdu struct {
	kind, flags uint8
	Vector
	Times
}

// Sample returns a frame like those that ports send.
func Sample(source flow.MAC) []byte { return new(bpdu).append(nil, source) }

func (m *bpdu) append(b []byte, source flow.MAC) []byte {
	be, length, version := binary.BigEndian, configLen, uint8(0)
	switch m.kind {
	case noticeType:
		length = noticeLen
	case rapidType:
		length, version = rapidLen, 2
	}
	b = append(append(packet.AppendEthernet(b, Address, source, uint16(len(llc)+length)), llc...), 0, 0, version, m.kind)
	if m.kind != noticeType {
		b = be.AppendUint32(be.AppendUint64(append(b, m.flags), uint64(m.Root)), m.Cost)
		b = be.AppendUint16(be.AppendUint64(b, uint64(m.Bridge)), m.Port)
		b = append(b, m.Age, 0, m.MaxAge, 0, m.Hello, 0, m.ForwardDelay, 0) // in units of 1/256 s
	}
	return append(b, make([]byte, frameLen-len(b))...)
}

// parse makes the checks of IEEE 802.1D, 9.3.4. It reads MSTP as RSTP.
func parse(frame []byte) (m bpdu, ok bool) {
	be := binary.BigEndian
	if len(frame) < packet.EthernetLen {
		return m, false
	}
	b, length := frame[packet.EthernetLen:], int(be.Uint16(frame[packet.EthernetLen-2:]))
	if length > len(b) || length < len(llc)+noticeLen || string(b[:len(llc)+2]) != llc+"\x00\x00" {
		return m, false
	}
	b = b[len(llc):length]
	switch m.kind = b[3]; {
	case m.kind == noticeType:
		return m, true
	case m.kind == configType && len(b) >= configLen:
		m.flags = b[4]&(flagChange|flagChangeAck) | flagDesignated
	case m.kind == rapidType && len(b) >= rapidLen:
		m.flags = b[4] &^ flagChangeAck
	default:
		return m, false
	}
	seconds := func(at int) uint8 { return uint8(min((int(be.Uint16(b[at:]))+128)/256, 255)) }
	m.Vector = Vector{BridgeID(be.Uint64(b[5:])), be.Uint32(b[13:]), BridgeID(be.Uint64(b[17:])), be.Uint16(b[25:])}
	// A delay of zero would let a neighbour make ports forward at once.
	m.Times = Times{seconds(27), seconds(29), max(seconds(31), 1), max(seconds(33), 2)}
	return m, m.kind == rapidType || m.Age < m.MaxAge
}
