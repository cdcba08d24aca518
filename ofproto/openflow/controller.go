package openflow

import (
	"fmt"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// This file is the controller's side of the codec, for ControllerVersions.

// ControllerVersions are those in which the codec can ask for a switch's state, and read it.
const ControllerVersions = AllVersions &^ (1<<V13 - 1)

func (f *FlowFilter) request(e *encoder, k kind) {
	e.start(k).u8(f.Table).pad(3).port(f.OutPort).u32(f.OutGroup).pad(4).u64(f.Cookie).u64(f.CookieMask).match(&f.Match).finish()
}

func (m *FlowStatsRequest) encode(e *encoder)   { m.request(e, multipart(1)) }
func (m *PortStatsRequest) encode(e *encoder)   { e.start(multipart(4)).port(m.Port).pad(4).finish() }
func (m *MeterConfigRequest) encode(e *encoder) { e.start(multipart(10)).u32(m.ID).pad(4).finish() }
func (*TLVTableRequest) encode(e *encoder)      { e.start(nxt(25)).finish() }

func (m *GroupDescRequest) encode(e *encoder) {
	if e.start(multipart(7)); e.version >= V15 {
		e.u32(m.ID).pad(4)
	}
	e.finish()
}

func (m *PacketOut) encode(e *encoder) {
	if e.start(kindPacketOut).u32(NoBuffer); e.version < V15 {
		e.u32(m.Metadata.Key.InPort.Get())
	}
	lengthAt := len(e.b)
	if e.pad(4); e.version < V15 {
		e.pad(4)
	} else {
		e.match(&m.Metadata)
	}
	start := len(e.b)
	e.actions(m.Actions).setLength(lengthAt, start).bytes(m.Packet).finish()
}

// encode gives the inner message the same xid.
func (m *BundleAdd) encode(e *encoder) {
	k := kindBundleAdd
	if e.version < V14 {
		k = kindBundleAddONF
	}
	Encoded(m.Message).encode(e.start(k).u32(m.ID).pad(2).u16(uint16(m.Flags)))
	e.finish()
}

// FlowDump is a part of the answer to a FlowStatsRequest.
type FlowDump struct {
	Flows      []FlowStats
	Unreadable int // flows that use a field or an action which the codec lacks
}

var replyForms = map[kind]func(*request) Message{
	kindError:                  decodeError,
	kindEchoRequest:            func(r *request) Message { return &EchoRequest{r.rest()} },
	kindBarrierRequest.reply(): bare[BarrierReply],
	kindBundleControl:          decodeBundleControl,
	kindBundleControlONF:       decodeBundleControl,
	multipart(1).reply():       decodeFlowDump,
	multipart(4).reply():       decodePortStats,
	multipart(7).reply():       decodeGroupDescs,
	multipart(10).reply():      decodeMeterConfigs,
	nxt(25).reply(): func(r *request) Message {
		r.skip(16)
		tlv, err := (&TLVTableMod{TLVs: r.tlvs()}).Apply(nil)
		r.fail(err)
		return &TLVTableReply{tlv}
	},
}

// DecodeReply reads a whole message from a switch, and reports whether further
// parts follow. It returns nil for one of a kind that the codec never asks for.
// A switch's refusal is a message of type error.
func (c *Codec) DecodeReply(message []byte) (m Message, more bool, err error) {
	d := &decoder{b: message, tooShort: ErrBadLen, version: c.Version, tlv: c.TLV}
	k := d.header()
	if decode := replyForms[k]; decode != nil && d.err == nil {
		m, more = decode(&request{d, c, message}), k.isMultipart() && hasMoreParts(message)
	}
	return m, more, d.err
}

func decodeError(r *request) Message {
	got := errorCode{kind: r.u16(), code: r.u16()}
	if got.kind == errorTypeExperimenter {
		got = errorCode{kind: got.code, vendor: r.u32()}
	}
	for i := range errorRows {
		if c := Error(i).code(r.version); c.vendor == got.vendor && c.kind == got.kind && c.code == got.code {
			return Error(i)
		}
	}
	return fmt.Errorf("OpenFlow error of type %d and code %d", got.kind, got.code)
}

// item returns a reader of the next item, from after the length with which it begins.
func (r *request) item() *request {
	d := *r.decoder
	body := r.take(int(r.u16()) - 2)
	d.b = body
	return &request{&d, r.codec, r.whole}
}

func (d *decoder) duration() time.Duration {
	return time.Duration(d.u32())*time.Second + time.Duration(d.u32())
}

func decodeFlowDump(r *request) Message {
	m := new(FlowDump)
	for r.more() {
		item := r.item()
		if f := item.flowStats(); item.err == nil {
			m.Flows = append(m.Flows, f)
		} else {
			m.Unreadable++
		}
	}
	return m
}

func (r *request) flowStats() FlowStats {
	f := FlowStats{Match: new(flow.Match)}
	if r.version >= V15 {
		f.Table = uint8(r.u32() >> 8)
	} else {
		f.Table, f.Duration = uint8(r.u16()>>8), r.duration()
	}
	f.Priority, f.IdleTimeout, f.HardTimeout, f.Flags, f.Importance = r.u16(), r.u16(), r.u16(), FlowFlags(r.u16()), r.u16()
	if r.version >= V15 {
		f.Cookie = r.u64()
		r.match(f.Match, flowFields)
		r.flowOXS(&f)
	} else {
		r.skip(2)
		f.Cookie, f.Packets, f.Bytes = r.u64(), r.u64(), r.u64()
		r.match(f.Match, flowFields)
	}
	f.Actions = r.instructions()
	return f
}

func (r *request) flowOXS(f *FlowStats) {
	length := int(uint16(r.u32()))
	all := r.enter(length-4, ErrBadLen)
	for r.more() {
		switch header := r.u32(); header {
		case oxsDuration:
			f.Duration = r.duration()
		case oxsIdleTime:
			f.IdleAge = r.duration()
		case oxsPackets:
			f.Packets = r.u64()
		case oxsBytes:
			f.Bytes = r.u64()
		default:
			r.skip(int(header & 0xff))
		}
	}
	r.leave(all)
	r.skip(padding(length))
}

// decodePortStats reads the counters that every version keeps outside properties.
func decodePortStats(r *request) Message {
	const length13 = 112
	m := new(PortStatsReply)
	for r.more() {
		var s PortStats
		var item scope
		if r.version >= V14 {
			item = r.enter(int(r.u32()>>16)-4, ErrBadLen)
			s.Port, s.Duration = Port(r.u32()), r.duration()
		} else {
			item = r.enter(length13, ErrBadLen)
			s.Port = Port(r.u64() >> 32)
		}
		for _, counter := range []*uint64{&s.RxPackets, &s.TxPackets, &s.RxBytes, &s.TxBytes, &s.RxDropped, &s.TxDropped, &s.RxErrors, &s.TxErrors} {
			*counter = r.u64()
		}
		r.leave(item)
		m.Ports = append(m.Ports, s)
	}
	return m
}

// decodeGroupDescs leaves a group with very many buckets in several items.
func decodeGroupDescs(r *request) Message {
	m := new(GroupDescReply)
	for r.more() {
		item, g := r.item(), new(GroupMod)
		item.group(g)
		r.fail(item.err)
		m.Groups = append(m.Groups, g.GroupDesc)
	}
	return m
}

func decodeMeterConfigs(r *request) Message {
	m := new(MeterConfigReply)
	for r.more() {
		item := r.item()
		m.Meters = append(m.Meters, MeterConfig{Flags: MeterFlags(item.u16()), ID: item.u32(), Bands: item.bands()})
		r.fail(item.err)
	}
	return m
}
