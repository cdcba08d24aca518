package lacp

import (
	"bytes"
	"encoding/binary"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// State holds the flags with which one end describes its port.
type State uint8

// The flags of State, in the order of IEEE 802.1AX.
const (
	activity State = 1 << iota
	shortTimeout
	aggregation
	synchronized
	collecting
	distributing
	defaulted
	expired
)

// String lists the flags, each behind a space.
func (s State) String() string {
	var text strings.Builder
	for bit, name := range strings.Fields("activity timeout aggregation synchronized collecting distributing defaulted expired") {
		if s>>bit&1 != 0 {
			text.WriteString(" " + name)
		}
	}
	return text.String()
}

// Identity names one end of a link. Its fields are in their order on the wire.
type Identity struct {
	SystemPriority uint16   `journal:"1"`
	System         flow.MAC `journal:"2"`
	Key            uint16   `journal:"3"`
	PortPriority   uint16   `journal:"4"`
	Port           uint16   `journal:"5"`
}

// Info is what a PDU says of one end.
type Info struct {
	Identity `journal:"1"`
	State    State `journal:"2"`
}

type tlv struct {
	Type, Length uint8
	Info
	_ [3]byte
}

type header struct {
	Dst, Src         flow.MAC
	EthType          uint16
	Subtype, Version uint8
}

// pdu is a whole LACP frame.
type pdu struct {
	Header                         header
	Actor, Partner                 tlv
	CollectorType, CollectorLength uint8
	_                              [66]byte
}

const (
	subtypeLACP   = 1
	subtypeMarker = 2
	infoLength    = 20

	markerTypeAt   = 16
	markerRequest  = 1
	markerResponse = 2
	frameLength    = 124
)

var slowProtocols = flow.MAC{0x01, 0x80, 0xc2, 0x00, 0x00, 0x02}

func encode(source flow.MAC, actor, partner Info) []byte {
	frame, _ := binary.Append(nil, binary.BigEndian, pdu{
		Header:        header{slowProtocols, source, packet.EthSlow, subtypeLACP, 1},
		Actor:         tlv{Type: 1, Length: infoLength, Info: actor},
		Partner:       tlv{Type: 2, Length: infoLength, Info: partner},
		CollectorType: 3, CollectorLength: 16,
	})
	return frame
}

// decode leaves the version and the types unchecked, as the standard asks.
func decode(frame []byte) (actor, partner Info, ok bool) {
	var p pdu
	_, err := binary.Decode(frame, binary.BigEndian, &p)
	ok = err == nil && p.Header.EthType == packet.EthSlow && p.Header.Subtype == subtypeLACP &&
		p.Actor.Length == infoLength && p.Partner.Length == infoLength
	return p.Actor.Info, p.Partner.Info, ok
}

// answerMarker returns the response to a marker request, or nil for any other frame.
func answerMarker(frame []byte, source flow.MAC) []byte {
	if len(frame) < frameLength || frame[packet.EthernetLen] != subtypeMarker || frame[markerTypeAt] != markerRequest {
		return nil
	}
	response := bytes.Clone(frame[:frameLength])
	copy(response, slowProtocols[:])
	copy(response[len(slowProtocols):], source[:])
	response[markerTypeAt] = markerResponse
	return response
}
