package lacp

import (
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

// Sample returns a frame like those that members send.
func Sample(source flow.MAC) []byte { return appendPDU(nil, source, Info{}, Info{}) }

func appendPDU(b []byte, source flow.MAC, actor, partner Info) []byte {
	const version, collector, collectorLength = 1, 3, 16
	b = append(packet.AppendEthernet(b, slowProtocols, source, packet.EthSlow), subtypeLACP, version)
	b = append(partner.appendTLV(actor.appendTLV(b, 1), 2), collector, collectorLength)
	return append(b, make([]byte, frameLength-len(b))...)
}

func (i *Info) appendTLV(b []byte, kind uint8) []byte {
	be := binary.BigEndian
	b = append(be.AppendUint16(append(b, kind, infoLength), i.SystemPriority), i.System[:]...)
	return append(be.AppendUint16(be.AppendUint16(be.AppendUint16(b, i.Key), i.PortPriority), i.Port), uint8(i.State), 0, 0, 0)
}

func readTLV(b []byte) Info {
	be := binary.BigEndian
	return Info{Identity{be.Uint16(b[2:]), flow.MAC(b[4:]), be.Uint16(b[10:]), be.Uint16(b[12:]), be.Uint16(b[14:])}, State(b[16])}
}

// decode leaves the version and the types unchecked, as the standard asks.
func decode(frame []byte) (actor, partner Info, ok bool) {
	const actorAt, partnerAt = packet.EthernetLen + 2, packet.EthernetLen + 2 + infoLength
	if len(frame) < frameLength || binary.BigEndian.Uint16(frame[packet.EthernetLen-2:]) != packet.EthSlow ||
		frame[packet.EthernetLen] != subtypeLACP || frame[actorAt+1] != infoLength || frame[partnerAt+1] != infoLength {
		return actor, partner, false
	}
	return readTLV(frame[actorAt:]), readTLV(frame[partnerAt:]), true
}

// answerMarker appends the response to a marker request. It returns nil for any other frame.
func answerMarker(b, frame []byte, source flow.MAC) []byte {
	if len(frame) < frameLength || frame[packet.EthernetLen] != subtypeMarker || frame[markerTypeAt] != markerRequest {
		return nil
	}
	b = append(packet.AppendEthernet(b, slowProtocols, source, packet.EthSlow), frame[packet.EthernetLen:frameLength]...)
	b[markerTypeAt] = markerResponse
	return b
}
