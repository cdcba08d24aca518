package openflow

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// FlowRemovedReason is why a flow went.
type FlowRemovedReason uint8

// The reasons. The codec sends the nearest that the peer's version has.
const (
	RemovedIdleTimeout FlowRemovedReason = iota
	RemovedHardTimeout
	RemovedDelete
	RemovedGroupDelete
	RemovedMeterDelete
	RemovedEviction
)

// FlowStats describes a flow.
type FlowStats struct {
	Table                    uint8
	Priority                 uint16
	Match                    *flow.Match
	Cookie                   uint64
	IdleTimeout, HardTimeout uint16
	Importance               uint16
	Flags                    FlowFlags
	Duration                 time.Duration
	IdleAge, HardAge         time.Duration // since it was last used, and last modified
	Packets, Bytes           uint64
	Actions                  []Action
	// Encoded, if not nil, is Codec.AppendInstructions of Actions for this
	// version, and is sent in their place.
	Encoded []byte
}

// FlowRemoved reports a flow that has gone. Its actions are not sent.
type FlowRemoved struct {
	FlowStats
	Reason FlowRemovedReason
}

// FlowStatsRequest is answered through Codec.FlowStatsReply.
type FlowStatsRequest struct{ FlowFilter }

// AggregateRequest asks for totals over flows.
type AggregateRequest struct{ FlowFilter }

// AggregateReply answers an AggregateRequest.
type AggregateReply struct {
	Packets, Bytes uint64
	Flows          uint32
}

func init() {
	defineMessage(multipart(1), AllVersions, func(r *request) Message { return &FlowStatsRequest{r.flowFilter()} })
	defineMessage(multipart(2), AllVersions, func(r *request) Message { return &AggregateRequest{r.flowFilter()} })
	defineMessage(nxst(0), between(V10, V10), func(r *request) Message { return &FlowStatsRequest{r.nxFlowFilter()} })
	defineMessage(nxst(1), between(V10, V10), func(r *request) Message { return &AggregateRequest{r.nxFlowFilter()} })
	defineMessage(multipart(statsFlowCounters), since(V15), func(r *request) Message { return &FlowStatsRequest{r.flowFilter()} })
}

// statsFlowCounters is 1.5's request for flows without their actions and settings.
const statsFlowCounters = 17

func (r *request) flowFilter() (f FlowFilter) {
	if r.version == V10 {
		r.match10(&f.Match)
		f.Table, f.OutPort, f.OutGroup = uint8(r.u16()>>8), r.port16(), GroupAny
		return f
	}
	f.Table, f.OutPort, f.OutGroup = uint8(r.u32()>>24), r.port32(ErrBadOutPort), r.u32()
	r.skip(4)
	f.Cookie, f.CookieMask = r.u64(), r.u64()
	f.Cookie &= f.CookieMask
	r.match(&f.Match, flowFields)
	return f
}

func (r *request) nxFlowFilter() (f FlowFilter) {
	f.OutPort, f.OutGroup = r.port16(), GroupAny
	length := int(r.u16())
	f.Table = uint8(r.u32() >> 24)
	r.nxMatch(length, &f.Match, &f)
	return f
}

// Multipart builds a long reply item by item.
type Multipart struct{ e encoder }

// FlowStatsReply starts, after dst, the reply to a FlowStatsRequest.
func (c *Codec) FlowStatsReply(dst, request []byte) *Multipart {
	w := &Multipart{c.replyEncoder(dst, request)}
	w.e.startReply().template = new(matchTemplate)
	return w
}

// Flush lends dst and the parts that are complete, if any, to send, and then forgets them.
func (w *Multipart) Flush(send func([]byte)) {
	if e := &w.e; e.message > 0 {
		send(e.b[:e.message])
		e.b, e.message = append(e.b[:0], e.b[e.message:]...), 0
	}
}

// Finish ends the reply, and returns all of it that was not flushed.
func (w *Multipart) Finish() []byte {
	w.e.finish()
	return w.e.b
}

// AddFlow adds a flow to the reply.
func (w *Multipart) AddFlow(f *FlowStats) {
	e := &w.e
	start := len(e.b)
	switch e.u16(0); {
	case e.kind.vendor != 0:
		e.u8(f.Table).pad(1).duration(f.Duration).u16(f.Priority).u16(f.IdleTimeout).u16(f.HardTimeout)
		e.u16(0).u16(nxAge(f.IdleAge)).u16(nxAge(f.HardAge)).u64(f.Cookie).counters(f).nxMatch(f.Match, start+18)
	case e.version == V10:
		e.u8(f.Table).pad(1).match(f.Match).duration(f.Duration).u16(f.Priority).u16(f.IdleTimeout).u16(f.HardTimeout)
		e.pad(6).u64(f.Cookie).counters(f)
	case e.version < V15:
		e.u8(f.Table).pad(1).duration(f.Duration).flowSettings(f).pad(2).u64(f.Cookie).counters(f).match(f.Match)
	case e.kind.stats == statsFlowCounters:
		e.pad(2).u8(f.Table).pad(1).u16(f.Priority).match(f.Match).flowOXS(f)
		e.setLength(start, start).closeItem(start)
		return
	default:
		e.pad(2).u8(f.Table).pad(1).flowSettings(f).u64(f.Cookie).match(f.Match).flowOXS(f)
	}
	e.closeFlow(f, start)
}

// tooLong stands for actions that no message of the peer's version can hold.
var tooLong = []Action{&Note{[]byte("actions too long to show")}}

// closeFlow ends an item with the flow's actions.
func (e *encoder) closeFlow(f *FlowStats, start int) {
	actions := len(e.b)
	if f.Encoded != nil && !e.keep10 {
		e.bytes(f.Encoded)
	} else {
		e.instructions(f.Actions)
	}
	if len(e.b)-start > maxItemLen {
		e.b = e.b[:actions]
		e.instructions(tooLong)
	}
	e.setLength(start, start).closeItem(start)
}

// nxAge counts seconds from 1, as 0 means unknown.
func nxAge(age time.Duration) uint16 { return uint16(min(age/time.Second+1, 0xffff)) }

func (e *encoder) flowSettings(f *FlowStats) *encoder {
	e.u16(f.Priority).u16(f.IdleTimeout).u16(f.HardTimeout)
	return e.u16(bit(e.version >= V13, uint16(f.Flags))).u16(bit(e.version >= V14, f.Importance))
}

func (e *encoder) counters(f *FlowStats) *encoder { return e.u64(f.Packets).u64(f.Bytes) }

// The headers of 1.5's statistics fields.
const (
	oxsDuration = 0x80020008
	oxsIdleTime = 0x80020208
	oxsFlows    = 0x80020604
	oxsPackets  = 0x80020808
	oxsBytes    = 0x80020a08
)

func (e *encoder) flowOXS(f *FlowStats) {
	start := e.openTLV(0)
	e.u32(oxsDuration).duration(f.Duration).u32(oxsIdleTime).duration(f.IdleAge)
	e.u32(oxsPackets).u64(f.Packets).u32(oxsBytes).u64(f.Bytes).closeProperty(start)
}

func (m *AggregateReply) encode(e *encoder) {
	if e.startReply(); e.version >= V15 {
		start := e.openTLV(0)
		e.u32(oxsPackets).u64(m.Packets).u32(oxsBytes).u64(m.Bytes).u32(oxsFlows).u32(m.Flows).closeProperty(start)
	} else {
		e.u64(m.Packets).u64(m.Bytes).u32(m.Flows).pad(4)
	}
	e.finish()
}

// For returns the reason that a peer of a version is told.
func (r FlowRemovedReason) For(v Version) FlowRemovedReason {
	if reasons(v)[AsyncFlowRemoved]>>r&1 == 0 {
		return RemovedDelete
	}
	return r
}

func (m *FlowRemoved) encode(e *encoder) {
	f, k, reason := &m.FlowStats, standard(11), uint8(m.Reason.For(e.version))
	switch {
	case e.version == V10 && e.codec.NXM:
		e.start(nxt(14)).u64(f.Cookie).u16(f.Priority).u8(reason).u8(f.Table + 1).duration(f.Duration).u16(f.IdleTimeout)
		lengthAt := len(e.b)
		e.u16(0).counters(f).nxMatch(f.Match, lengthAt)
	case e.version == V10:
		e.start(k).match(f.Match).u64(f.Cookie).u16(f.Priority).u8(reason).pad(1).duration(f.Duration).u16(f.IdleTimeout).pad(2).counters(f)
	case e.version < V15:
		e.start(k).u64(f.Cookie).u16(f.Priority).u8(reason).u8(f.Table).duration(f.Duration)
		e.u16(f.IdleTimeout).u16(bit(e.version > V11, f.HardTimeout)).counters(f).match(f.Match)
	default:
		e.start(k).u8(f.Table).u8(reason).u16(f.Priority).u16(f.IdleTimeout).u16(f.HardTimeout).u64(f.Cookie).match(f.Match).flowOXS(f)
	}
	e.finish()
}
