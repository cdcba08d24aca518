package openflow

import (
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Move copies bits between fields, if the packet meets both prerequisites.
type Move struct {
	Src flow.Subfield `journal:"1"`
	Dst flow.Subfield `journal:"2"`

	ONF bool `journal:"3"` // it arrived as the ONF's extension to 1.3
}

var opMove, opCopyField, opCopyFieldONF = nx(6), ofSince(V15, 28), opcode{vendor: vendorONF, kind: 3200}

func init() {
	define := func(code opcode, length, before, after int) {
		defineAction(code, atLeast(length), func(d *decoder) Action {
			d.skip(before)
			bits, from, to := d.u16(), d.u16(), d.u16()
			d.skip(after)
			a := &Move{
				Src: flow.Subfield{Field: d.operandField(), Offset: from, Bits: bits},
				Dst: flow.Subfield{Field: d.operandField(), Offset: to, Bits: bits},
				ONF: code == opCopyFieldONF,
			}
			d.zero(len(d.b), ErrMustBeZero)
			return a
		})
	}
	define(opMove, 24, 0, 0)
	define(opCopyField, 24, 0, 2)
	define(opCopyFieldONF, 32, 2, 2)
	defineWord("move", func(p *parser, arg string) Action {
		from, to := p.arrow(arg)
		a := &Move{Src: p.subfield(from), Dst: p.subfield(to)}
		p.require(a.Src.Bits == a.Dst.Bits, "the source has %d bits but the destination %d", a.Src.Bits, a.Dst.Bits)
		return a
	})
}

func (a *Move) encode(e *encoder) {
	if a.ONF {
		e.remember(1)
	}
	code, version, before, after := opMove, nxm, 0, 0
	switch {
	case e.version >= V15:
		code, version, after = opCopyField, e.version, 2
	case e.version >= V13 && a.ONF:
		code, version, before, after = opCopyFieldONF, e.version, 2, 2
	}
	start := e.open(code)
	e.pad(before).u16(a.Src.Bits).u16(a.Src.Offset).u16(a.Dst.Offset).pad(after)
	e.operandField(a.Src.Field, version).operandField(a.Dst.Field, version).closePadded(start)
}

func (a *Move) format(p *printer) { p.s("move:").subfield(a.Src).s("->").subfield(a.Dst) }

func (a *Move) check(c *checker) {
	c.source(a.Src)
	c.destination(a.Dst)
}

func (a *Move) operands() []flow.Subfield {
	return []flow.Subfield{a.Src, a.Dst}
}

// StackPush pushes bits of a field on the stack.
type StackPush struct {
	Src flow.Subfield `journal:"1"`
}

// StackPop pops the stack into bits of a field.
type StackPop struct {
	Dst flow.Subfield `journal:"1"`
}

var opStackPush, opStackPop = nx(27), nx(28)

func init() {
	defineAction(opStackPush, 24, func(d *decoder) Action { return &StackPush{decodeStack(d)} })
	defineAction(opStackPop, 24, func(d *decoder) Action { return &StackPop{decodeStack(d)} })
	defineWord("push", func(p *parser, arg string) Action { return &StackPush{p.subfield(arg)} })
	defineWord("pop", func(p *parser, arg string) Action { return &StackPop{p.subfield(arg)} })
}

func decodeStack(d *decoder) flow.Subfield {
	s := flow.Subfield{Offset: d.u16(), Field: d.operandField(), Bits: d.u16()}
	d.zero(len(d.b), ErrMustBeZero)
	return s
}

func encodeStack(e *encoder, code opcode, s flow.Subfield) {
	start := e.open(code)
	e.u16(s.Offset).operandField(s.Field, nxm).u16(s.Bits).closePadded(start)
}

func (a *StackPush) encode(e *encoder)         { encodeStack(e, opStackPush, a.Src) }
func (a *StackPush) format(p *printer)         { p.s("push:").subfield(a.Src) }
func (a *StackPush) check(c *checker)          { c.source(a.Src) }
func (a *StackPush) operands() []flow.Subfield { return []flow.Subfield{a.Src} }
func (a *StackPop) encode(e *encoder)          { encodeStack(e, opStackPop, a.Dst) }
func (a *StackPop) format(p *printer)          { p.s("pop:").subfield(a.Dst) }
func (a *StackPop) check(c *checker)           { c.destination(a.Dst) }
func (a *StackPop) operands() []flow.Subfield  { return []flow.Subfield{a.Dst} }

// DeleteField removes a tun_metadata field from the packet.
type DeleteField struct {
	Field flow.FieldID `journal:"1"`
}

var opDeleteField = nx(50)

func init() {
	defineAction(opDeleteField, atLeast(16), func(d *decoder) Action { return &DeleteField{d.operandField()} })
	defineWord("delete_field", func(p *parser, arg string) Action { return &DeleteField{p.field(arg)} })
}

func (a *DeleteField) encode(e *encoder) {
	start := e.open(opDeleteField)
	e.operandField(a.Field, nxm).pad(10).closePadded(start)
}

func (a *DeleteField) format(p *printer) { p.f("delete_field:%v", a.Field) }
func (a *DeleteField) check(c *checker)  { c.require(a.Field.IsTunMetadata(), ErrBadArgument) }
func (a *DeleteField) operands() []flow.Subfield {
	return []flow.Subfield{{Field: a.Field}}
}

// CheckPktLarger stores in one bit whether the packet is longer than Len.
type CheckPktLarger struct {
	Len uint16        `journal:"1"`
	Dst flow.Subfield `journal:"2"`
}

var opCheckPktLarger = nx(49)

func init() {
	defineAction(opCheckPktLarger, 24, func(d *decoder) Action {
		return &CheckPktLarger{d.u16(), flow.Subfield{Offset: d.u16(), Field: d.operandField(), Bits: 1}}
	})
	defineWord("check_pkt_larger", func(p *parser, arg string) Action {
		length, to := p.arrow(arg)
		a := &CheckPktLarger{p.u16(strings.TrimSuffix(length, ")")), p.subfield(to)}
		p.require(a.Dst.Bits == 1, "the result needs exactly one bit")
		return a
	})
}

func (a *CheckPktLarger) encode(e *encoder) {
	start := e.open(opCheckPktLarger)
	e.u16(a.Len).u16(a.Dst.Offset).operandField(a.Dst.Field, nxm).closePadded(start)
}

func (a *CheckPktLarger) format(p *printer)         { p.f("check_pkt_larger(%d)->", a.Len).subfield(a.Dst) }
func (a *CheckPktLarger) operands() []flow.Subfield { return []flow.Subfield{a.Dst} }

func (a *CheckPktLarger) check(c *checker) {
	c.bounds(a.Dst)
	c.writable(a.Dst.Field)
}
