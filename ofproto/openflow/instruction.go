package openflow

import (
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// stage is the place of an instruction in a flow's list.
type stage uint8

const (
	stageApply stage = iota
	stageClear
	stageWrite
	stageMetadata
	stageGoto
)

func stageOf(a Action) stage {
	switch a.(type) {
	case *ClearActions:
		return stageClear
	case *WriteActions:
		return stageWrite
	case *WriteMetadata:
		return stageMetadata
	case *GotoTable:
		return stageGoto
	}
	return stageApply
}

// The types of instructions on the wire.
const (
	instructionGoto = 1 + iota
	instructionMetadata
	instructionWrite
	instructionApply
	instructionClear
	instructionMeter
	instructionVendor = 0xffff
)

// instructionOrder lists the types in the order in which they run.
var instructionOrder = [...]uint16{instructionMeter, instructionApply, instructionClear, instructionWrite, instructionMetadata, instructionGoto}

// instructions reads all that is left: instructions, or in 1.0 actions.
func (d *decoder) instructions() []Action {
	if d.version == V10 {
		return d.actions(nil, len(d.b))
	}
	var bodies [instructionMeter + 1][]byte
	all := d.enter(len(d.b), ErrBadInstructionLen)
	for d.more() {
		kind, length := d.u16(), int(d.u16())
		d.require(length >= 8 && length%8 == 0, ErrBadInstructionLen)
		body := d.take(length - 4)
		d.require(kind != instructionVendor, ErrBadInstructionVendor)
		d.require(kind >= instructionGoto && kind <= instructionMeter, ErrUnknownInstruction)
		if d.err == nil {
			d.require(bodies[kind] == nil, ErrDuplicateInstruction)
			bodies[kind] = body
		}
	}
	var list []Action
	for _, kind := range instructionOrder {
		if bodies[kind] != nil && d.err == nil {
			d.b = bodies[kind]
			list = d.instruction(list, kind)
			d.require(!d.more(), ErrBadInstructionLen)
		}
	}
	d.leave(all)
	return list
}

func (d *decoder) instruction(list []Action, kind uint16) []Action {
	word := d.u32()
	switch kind {
	case instructionMeter:
		d.require(d.version >= V13, ErrUnknownInstruction)
		return append(list, &Meter{word})
	case instructionApply:
		list = d.actions(list, len(d.b))
		d.require(!slices.ContainsFunc(list, isInstruction), ErrUnsupportedInstruction)
		return list
	case instructionClear:
		return append(list, &ClearActions{})
	case instructionWrite:
		return append(list, &WriteActions{d.actions(nil, len(d.b))})
	case instructionMetadata:
		return append(list, &WriteMetadata{d.u64(), d.u64()})
	}
	return append(list, &GotoTable{uint8(word >> 24)})
}

func isInstruction(a Action) bool { return stageOf(a) != stageApply }

func isMeter(a Action) bool {
	_, ok := a.(*Meter)
	return ok
}

func (e *encoder) instructions(list []Action) {
	applied := 0
	for applied < len(list) && !isInstruction(list[applied]) {
		applied++
	}
	if e.version == V13 || e.version == V14 {
		if i := slices.IndexFunc(list, isMeter); i >= 0 {
			e.u16(instructionMeter).u16(8).u32(list[i].(*Meter).ID)
		}
	}
	if n := len(list); e.version == V10 && n >= 2 {
		// The goto becomes a resubmit, which no write_metadata may precede.
		if w, ok := list[n-2].(*WriteMetadata); ok {
			load := &SetField{Field: flow.FieldMetadata, Value: bigEndian(w.Value&w.Mask, 8), Mask: bigEndian(w.Mask, 8), Form: formLoad}
			list = append(list[:n-2:n-2], load, list[n-1])
		}
	}
	if e.version > V10 && applied > 0 {
		start := e.openTLV(instructionApply)
		if e.pad(4).actions(list[:applied]).closePadded(start); len(e.b) == start+8 {
			e.b = e.b[:start]
		}
		list = list[applied:]
	}
	e.actions(list)
}

// Meter passes the packet through a meter. It is an instruction in 1.3 and 1.4, and an action in 1.5.
type Meter struct {
	ID uint32 `journal:"1"`
}

var opMeter = scalar{v11: ofSince(V15, 29), size: 4}

func init() {
	opMeter.define(func(_ *decoder, n uint64) Action { return &Meter{uint32(n)} })
	defineWord("meter", func(p *parser, arg string) Action { return &Meter{p.u32(arg)} })
}

func (a *Meter) encode(e *encoder) { opMeter.encode(e, uint64(a.ID)) }
func (a *Meter) format(p *printer) { p.f("meter:%d", a.ID) }
func (a *Meter) check(c *checker)  { c.require(a.ID != 0 && a.ID <= MaxMeter, ErrInvalidMeter) }

// ClearActions empties the action set.
type ClearActions struct{}

// WriteActions merges actions into the action set.
type WriteActions struct {
	Actions []Action `journal:"1"`
}

func init() {
	scalar{}.defineBare("clear_actions", &ClearActions{})
	defineWord("write_actions", func(p *parser, arg string) Action { return &WriteActions{p.actions(arg)} })
}

func (*ClearActions) encode(e *encoder) {
	if e.version > V10 {
		e.u16(instructionClear).u16(8).pad(4)
	}
}

func (*ClearActions) format(p *printer) { p.s("clear_actions") }

func (a *WriteActions) encode(e *encoder) {
	if e.version > V10 && len(a.Actions) > 0 {
		start := e.openTLV(instructionWrite)
		e.pad(4).actions(a.Actions).closePadded(start)
	}
}

func (a *WriteActions) format(p *printer) { p.s("write_actions(").actions(a.Actions).s(")") }
func (a *WriteActions) check(c *checker)  { c.list(a.Actions, inSet) }
func (a *WriteActions) nested() []Action  { return a.Actions }

// WriteMetadata sets the bits of the metadata field that are in Mask.
type WriteMetadata struct {
	Value uint64 `journal:"1"`
	Mask  uint64 `journal:"2"`
}

var opWriteMetadata = nx(22)

func init() {
	defineAction(opWriteMetadata, 32, func(d *decoder) Action {
		d.zero(6, ErrMustBeZero)
		return &WriteMetadata{d.u64(), d.u64()}
	})
	defineWord("write_metadata", func(p *parser, arg string) Action {
		value, mask, masked := strings.Cut(arg, "/")
		if !masked {
			mask = "-1"
		}
		return &WriteMetadata{p.u64(value), p.u64(mask)}
	})
}

func (a *WriteMetadata) encode(e *encoder) {
	var start int
	if e.version == V10 {
		start = e.open(opWriteMetadata)
	} else {
		start = e.openTLV(instructionMetadata)
	}
	e.align(start).u64(a.Value).u64(a.Mask).closePadded(start)
}

func (a *WriteMetadata) format(p *printer) {
	if p.s("write_metadata:").hex(a.Value); a.Mask != ^uint64(0) {
		p.s("/").hex(a.Mask)
	}
}

// GotoTable continues in a later table.
type GotoTable struct {
	Table uint8 `journal:"1"`
}

func init() {
	defineWord("goto_table", func(p *parser, arg string) Action { return &GotoTable{p.u8(arg)} })
}

func (a *GotoTable) encode(e *encoder) {
	if e.version == V10 {
		(&Resubmit{InPort: PortInPort, Table: a.Table}).encode(e)
		return
	}
	e.u16(instructionGoto).u16(8).u8(a.Table).pad(3)
}

func (a *GotoTable) format(p *printer) { p.f("goto_table:%d", a.Table) }

func (a *GotoTable) check(c *checker) {
	c.require(a.Table != TableAll && (c.table == TableAll || a.Table > c.table), ErrBadGotoTable)
}
