package openflow

import (
	"bytes"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// PacketInReason is why a packet goes to a controller.
type PacketInReason uint8

// The reasons. The codec sends the nearest that the peer's version has.
const (
	ReasonNoMatch PacketInReason = iota
	ReasonAction
	ReasonInvalidTTL
	ReasonActionSet
	ReasonGroup
	ReasonPacketOut
	ReasonExplicitMiss // a table-miss flow's output: no_match from 1.3 on, and action before
	ReasonImplicitMiss // no flow matched and the table has no miss setting
)

// NoCookie is the cookie of a packet-in that no flow caused.
const NoCookie = ^uint64(0)

// PacketIn carries a packet to a controller.
type PacketIn struct {
	Packet       []byte
	TotalLen     int        // before Packet was cut short; 0 means len(Packet)
	Metadata     flow.Match // see flow.Match.SetMetadata
	Reason       PacketInReason
	Table        uint8
	Cookie       uint64
	Userdata     []byte
	Continuation []byte // the switch's own, returned unchanged in a Resume
}

// Resume hands back a paused packet.
type Resume PacketIn

// PacketOut runs actions on a packet.
type PacketOut struct {
	Packet   []byte // borrowed
	BufferID uint32
	Metadata flow.Match // pipeline fields; the input port is always there
	Actions  []Action
}

// For returns the reason that a peer of a version is told.
func (r PacketInReason) For(v Version) PacketInReason {
	switch {
	case r == ReasonImplicitMiss, r == ReasonExplicitMiss && v >= V13:
		return ReasonNoMatch
	case r == ReasonExplicitMiss, r > ReasonInvalidTTL && v < V14:
		return ReasonAction
	}
	return r
}

var kindPacketIn, kindPacketOut = standard(10), standard(13)

func (m *PacketIn) encode(e *encoder) {
	total, reason := uint16(max(m.TotalLen, len(m.Packet))), uint8(m.Reason.For(e.version))
	inPort := Port(m.Metadata.Key.InPort.Get())
	switch {
	case e.codec.PacketInFormat == PacketInNXT2:
		m.encodeProperties(e)
		return
	case e.codec.PacketInFormat == PacketInNXT:
		e.start(nxt(17)).u32(NoBuffer).u16(total).u8(reason).u8(m.Table).u64(m.Cookie).pad(8)
		e.nxMatch(&m.Metadata, len(e.b)-8)
		e.pad(2)
	case e.version == V10:
		e.start(kindPacketIn).u32(NoBuffer).u16(total).port(inPort).u8(reason).pad(1)
	case e.version == V11:
		e.start(kindPacketIn).u32(NoBuffer).port(inPort).port(inPort).u16(total).u8(reason).u8(m.Table)
	default:
		if e.start(kindPacketIn).u32(NoBuffer).u16(total).u8(reason).u8(m.Table); e.version >= V13 {
			e.u64(m.Cookie)
		}
		e.match(&m.Metadata).pad(2)
	}
	e.bytes(m.Packet[:min(len(m.Packet), e.room())]).finish()
}

// The properties of NXT_PACKET_IN2 and NXT_RESUME.
const (
	packetData = iota
	packetFullLen
	packetBuffer
	packetTable
	packetCookie
	packetReason
	packetMetadata
	packetUserdata
	packetContinuation

	// continuationData holds PacketIn.Continuation, as peers expect properties in a continuation.
	continuationData = 0x8100
)

func (m *PacketIn) encodeProperties(e *encoder) {
	e.start(nxt(30)).property8(packetTable, m.Table)
	if m.Cookie != NoCookie {
		e.property64(packetCookie, m.Cookie)
	}
	e.property8(packetReason, uint8(m.Reason.For(e.version)))
	start := e.openTLV(packetMetadata)
	e.fields(&m.Metadata, max(e.version, V12))
	e.closeProperty(start)
	if m.Continuation != nil {
		start := e.openTLV(packetContinuation)
		e.pad(4).property(continuationData, m.Continuation)
		e.closeProperty(start)
	}
	if len(m.Userdata) > 0 {
		e.property(packetUserdata, m.Userdata)
	}
	const overhead = 8 + 4 + 7 // the full length, and the packet's header and padding
	data := m.Packet[:min(len(m.Packet), max(e.room()-overhead, 0))]
	if total := max(m.TotalLen, len(m.Packet)); total != len(data) {
		e.property32(packetFullLen, uint32(total))
	}
	e.property(packetData, data)
	e.finish()
}

func init() {
	defineMessage(nxt(28), AllVersions, decodeResume)
	defineMessage(kindPacketOut, AllVersions, decodePacketOut)
}

func decodeResume(r *request) Message {
	m := &Resume{Cookie: NoCookie}
	for kind := range r.properties() {
		switch kind {
		case packetData:
			m.Packet = bytes.Clone(r.rest())
		case packetFullLen:
			m.TotalLen = int(r.u32())
		case packetBuffer:
			r.require(r.u32() == NoBuffer, ErrBufferUnknown)
		case packetTable:
			m.Table = r.u8()
		case packetCookie:
			r.skip(4)
			m.Cookie = r.u64()
		case packetReason:
			m.Reason = PacketInReason(r.u8())
		case packetMetadata:
			r.fields(&m.Metadata, packetFields, nil)
		case packetUserdata:
			m.Userdata = bytes.Clone(r.rest())
		case packetContinuation:
			r.skip(4)
			for kind := range r.properties() {
				r.require(kind == continuationData, ErrResumeStale)
				m.Continuation = bytes.Clone(r.rest())
			}
		default:
			r.unknownProperty(kind)
		}
	}
	r.require(m.Packet != nil, ErrBadLen)
	return m
}

func decodePacketOut(r *request) Message {
	m := &PacketOut{BufferID: r.u32()}
	if r.version < V15 {
		m.Metadata.SetUint(flow.FieldInPortOXM, uint64(r.port(ErrBadPort)))
	}
	length := int(r.u16())
	switch {
	case r.version >= V15:
		r.skip(2)
		r.match(&m.Metadata, pipelineFields)
	case r.version > V10:
		r.skip(6)
	}
	in := Port(m.Metadata.Key.InPort.Get())
	r.require(m.Metadata.Has(flow.FieldInPort) && (in < MaxPort || in >= PortController), ErrBadPort)
	m.Actions = r.actions(nil, length)
	m.Packet = r.rest()
	r.require(m.BufferID == NoBuffer, ErrBufferUnknown)

	// The actions are checked against the packet itself.
	packet := &r.codec.resetFlowMod().Match
	packet.Key = m.Metadata.Key
	packet.Key.Extract(m.Packet, flow.MaxVLANs)
	r.check(m.Actions, packet, TableAll, inFlow)
	return m
}
