package openflow

import (
	"bytes"
	"hash/maphash"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// FlowCommand is what a FlowMod does.
type FlowCommand uint8

// The commands.
const (
	FlowAdd FlowCommand = iota
	FlowModify
	FlowModifyStrict
	FlowDelete
	FlowDeleteStrict
)

// FlowFlags are a flow mod's flags, numbered as in 1.3.
type FlowFlags uint16

// The flags.
const (
	FlowSendRemoved FlowFlags = 1 << iota
	FlowCheckOverlap
	FlowResetCounts // the decoder sets it on the adds of 1.0 and 1.1, which imply it
	FlowNoPacketCounts
	FlowNoByteCounts
)

// FlowFilter selects flows.
type FlowFilter struct {
	Table              uint8 // or TableAll
	Match              flow.Match
	Cookie, CookieMask uint64
	OutPort            Port   // or PortAny
	OutGroup           uint32 // or GroupAny
}

// AllFlows returns a filter that selects every flow.
func AllFlows() *FlowFilter {
	return &FlowFilter{Table: TableAll, OutPort: PortAny, OutGroup: GroupAny}
}

// FlowMod adds, modifies or deletes flows. An add uses only Table and Match of
// the filter. Where a 1.0 peer cannot name a table, Table is TableAll.
type FlowMod struct {
	Command FlowCommand
	FlowFilter
	Priority uint16

	NewCookie uint64 // of an added flow, and of modified ones if SetCookie
	SetCookie bool
	// AddIfMissing makes a modify that finds no flow add one, as 1.0 and 1.1 do.
	AddIfMissing bool

	IdleTimeout, HardTimeout uint16
	Importance               uint16
	Flags                    FlowFlags
	BufferID                 uint32
	Actions                  []Action
}

var kindFlowMod, kindFlowModNX = standard(14), nxt(13)

func init() {
	defineMessage(kindFlowMod, AllVersions, func(r *request) Message {
		fm := r.codec.resetFlowMod()
		if r.version > V10 {
			return r.finishFlowMod(fm, r.flowMod11(fm))
		}
		r.match10(&fm.Match)
		flags := r.flowMod10(fm)
		if r.err == nil && number(r.whole[HeaderLen:][:4])&wild10All == 0 {
			fm.Priority = 0xffff // 1.0 puts exact matches above all others
		}
		return r.finishFlowMod(fm, flags)
	})
	defineMessage(kindFlowModNX, AllVersions, func(r *request) Message {
		fm := r.codec.resetFlowMod()
		flags, length := r.flowMod10(fm), int(r.u16())
		r.skip(6)
		r.nxMatch(length, &fm.Match, &fm.FlowFilter)
		r.require(fm.Command != FlowAdd || fm.CookieMask == 0, ErrNXMInvalid)
		fm.AddIfMissing = fm.AddIfMissing && fm.CookieMask == 0
		return r.finishFlowMod(fm, flags)
	})
}

func (c *Codec) resetFlowMod() *FlowMod {
	if c.flowMod == nil {
		c.flowMod = new(FlowMod)
	}
	*c.flowMod = FlowMod{}
	return c.flowMod
}

// keepCookie, as a new cookie in 1.0, leaves a modified flow's own.
const keepCookie = ^uint64(0)

func (r *request) flowMod10(fm *FlowMod) FlowFlags {
	fm.NewCookie = r.u64()
	fm.SetCookie = fm.NewCookie != keepCookie
	fm.AddIfMissing = fm.SetCookie
	fm.Table, fm.Command = r.u8(), FlowCommand(r.u8())
	if !r.codec.FlowModTableID {
		r.require(fm.Table == 0, ErrBadFlowCommand)
		fm.Table = TableAll
	}
	fm.IdleTimeout, fm.HardTimeout, fm.Priority, fm.BufferID = r.u16(), r.u16(), r.u16(), r.u32()
	fm.OutPort, fm.OutGroup = r.port16(), GroupAny
	return FlowFlags(r.u16())
}

func (r *request) flowMod11(fm *FlowMod) FlowFlags {
	fm.Cookie, fm.CookieMask, fm.Table, fm.Command = r.u64(), r.u64(), r.u8(), FlowCommand(r.u8())
	fm.IdleTimeout, fm.HardTimeout, fm.Priority, fm.BufferID = r.u16(), r.u16(), r.u16(), r.u32()
	fm.OutPort, fm.OutGroup = Port(r.u32()), r.u32()
	r.require(fm.Command < FlowDelete || fm.OutPort.representable(), ErrBadOutPort) // the other commands ignore it
	flags := FlowFlags(r.u16())
	fm.Importance = bit(r.version >= V14, r.u16())
	r.match(&fm.Match, flowFields)
	r.require(fm.Table != TableAll || fm.Command >= FlowDelete && r.version > V11, ErrFlowModBadTable)
	fm.AddIfMissing = r.version == V11 && fm.CookieMask == 0
	if fm.Command == FlowAdd || fm.AddIfMissing {
		fm.NewCookie, fm.CookieMask = fm.Cookie, 0
	}
	fm.Cookie &= fm.CookieMask
	return flags
}

// flowFlags returns the flags that a version has.
func flowFlags(v Version) FlowFlags {
	return FlowSendRemoved | FlowCheckOverlap | bit(v >= V12, FlowResetCounts) | bit(v >= V13, FlowNoPacketCounts|FlowNoByteCounts)
}

func (r *request) finishFlowMod(fm *FlowMod, flags FlowFlags) Message {
	const emergency10 = 4
	r.require(r.version > V10 || flags&emergency10 == 0, ErrTableFull) // the emergency table has no room
	r.require(flags&^flowFlags(r.version) == 0, ErrBadFlowFlags)
	r.require(fm.Command <= FlowDeleteStrict, ErrBadFlowCommand)
	fm.Flags = flags | bit(r.version < V12 && fm.Command == FlowAdd, FlowResetCounts)
	if fm.Command >= FlowDelete {
		r.rest() // a delete has no use for actions
		return fm
	}
	fm.OutPort, fm.OutGroup = PortAny, GroupAny
	fm.Actions = r.codec.recent.decode(r.decoder)
	r.check(fm.Actions, &fm.Match, fm.Table, inFlow)
	return fm
}

// recentActions remembers lists of instructions by their hashes, as flows that arrive together mostly share a few.
type recentActions struct{ lists *[256]recentList }

type recentList struct {
	wire    []byte
	version Version
	tlv     *flow.TLVMap
	actions []Action
}

// longestRecent bounds, in bytes, the lists that are remembered.
const longestRecent = 1024

var recentSeed = maphash.MakeSeed()

func (c *recentActions) decode(d *decoder) []Action {
	wire := d.b
	if len(wire) > longestRecent {
		return d.instructions()
	}
	if c.lists == nil {
		c.lists = new([256]recentList)
	}
	l := &c.lists[uint8(maphash.Bytes(recentSeed, wire))]
	if bytes.Equal(l.wire, wire) && l.tlv == d.tlv && l.version == d.version {
		d.rest()
		return l.actions
	}
	actions := d.instructions()
	if d.err == nil && !d.contextual {
		*l = recentList{append(l.wire[:0], wire...), d.version, d.tlv, actions}
	}
	return actions
}

// encode writes a flow mod as a controller would. In 1.0 that is with NXM.
func (fm *FlowMod) encode(e *encoder) {
	flags := uint16(fm.Flags & flowFlags(e.version))
	if e.version == V10 {
		cookie := fm.NewCookie
		if fm.Command != FlowAdd && !fm.SetCookie {
			cookie = keepCookie
		}
		e.start(kindFlowModNX).u64(cookie).u8(bit(e.codec.FlowModTableID, fm.Table)).u8(uint8(fm.Command))
		e.u16(fm.IdleTimeout).u16(fm.HardTimeout).u16(fm.Priority).u32(fm.BufferID).port(fm.OutPort).u16(flags).pad(8)
		start := len(e.b)
		if e.fields(&fm.Match, nxm); fm.CookieMask != 0 {
			e.u32(maskedCookieHeader).u64(fm.Cookie).u64(fm.CookieMask)
		}
		e.setLength(start-8, start).align(start)
	} else {
		cookie := fm.Cookie
		if fm.Command == FlowAdd || fm.AddIfMissing && e.version == V11 {
			cookie = fm.NewCookie
		}
		e.start(kindFlowMod).u64(cookie).u64(fm.CookieMask).u8(fm.Table).u8(uint8(fm.Command))
		e.u16(fm.IdleTimeout).u16(fm.HardTimeout).u16(fm.Priority).u32(fm.BufferID).port(fm.OutPort).u32(fm.OutGroup)
		e.u16(flags).u16(bit(e.version >= V14, fm.Importance)).match(&fm.Match)
	}
	e.instructions(fm.Actions)
	e.finish()
}
