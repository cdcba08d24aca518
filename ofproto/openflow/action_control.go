package openflow

import (
	"bytes"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Resubmit looks the packet up in a table, and then carries on.
type Resubmit struct {
	InPort     Port  `journal:"1"` // PortInPort for the packet's own
	Table      uint8 `journal:"2"` // TableAll for the current one
	WithCTOrig bool  `journal:"3"` // look up the connection's original tuple
}

var opResubmit, opResubmitTable, opResubmitCT = nxScalar(1, 2), nx(14), nx(44)

func init() {
	opResubmit.define(func(_ *decoder, n uint64) Action { return &Resubmit{InPort: Port16(uint16(n)), Table: TableAll} })
	for _, code := range []opcode{opResubmitTable, opResubmitCT} {
		defineAction(code, 16, func(d *decoder) Action {
			a := &Resubmit{d.port16(), d.u8(), code == opResubmitCT}
			d.zero(3, ErrBadArgument)
			return a
		})
	}
	defineWord("resubmit", parseResubmit)
}

func parseResubmit(p *parser, arg string) Action {
	a := &Resubmit{InPort: PortInPort, Table: TableAll}
	args := p.arguments(arg+strings.Repeat(",", max(2-strings.Count(arg, ","), 0)), 3)
	if args[0] != "" {
		a.InPort = p.port(args[0])
	}
	if args[1] != "" {
		a.Table = p.u8(args[1])
	}
	if a.WithCTOrig = args[2] != ""; a.WithCTOrig {
		p.choice(args[2], []string{"ct"})
	}
	p.require(args[0] != "" || args[1] != "", "it needs a port or a table")
	return a
}

func (a *Resubmit) portOnly() bool {
	return a.InPort != PortInPort && a.Table == TableAll && !a.WithCTOrig
}

func (a *Resubmit) encode(e *encoder) {
	code := opResubmitTable
	switch {
	case a.portOnly():
		opResubmit.encode(e, uint64(uint16(a.InPort)))
		return
	case a.WithCTOrig:
		code = opResubmitCT
	}
	start := e.open(code)
	e.u16(uint16(a.InPort)).u8(a.Table).closePadded(start)
}

func (a *Resubmit) format(p *printer) {
	if a.portOnly() {
		p.s("resubmit:").port(a.InPort)
		return
	}
	if p.s("resubmit("); a.InPort != PortInPort {
		p.port(a.InPort)
	}
	if p.s(","); a.Table != TableAll {
		p.f("%d", a.Table)
	}
	if a.WithCTOrig {
		p.s(",ct")
	}
	p.s(")")
}

func (a *Resubmit) check(c *checker) {
	if a.WithCTOrig {
		c.needs(flow.NeedsCT)
	}
}

// Clone runs actions on a copy of the packet and its metadata.
type Clone struct {
	Actions []Action `journal:"1"`
}

var opClone = nx(42)

func init() {
	defineAction(opClone, atLeast(16), func(d *decoder) Action {
		d.skip(6)
		return &Clone{d.actions(nil, len(d.b))}
	})
	defineWord("clone", func(p *parser, arg string) Action { return &Clone{p.actions(arg)} })
}

func (a *Clone) encode(e *encoder) {
	start := e.open(opClone)
	e.pad(6).actions(a.Actions).closePadded(start)
}

func (a *Clone) format(p *printer) { p.s("clone(").actions(a.Actions).s(")") }
func (a *Clone) check(c *checker)  { c.list(a.Actions, inList) }
func (a *Clone) nested() []Action  { return a.Actions }

// Exit ends the pipeline; the action set still runs.
type Exit struct{}

// Note does nothing.
type Note struct {
	Data []byte `journal:"1"`
}

var opExit, opNote = nxScalar(17, 0), nx(8)

func init() {
	opExit.defineBare("exit", &Exit{})
	defineAction(opNote, atLeast(16), func(d *decoder) Action { return &Note{bytes.Clone(d.rest())} })
	defineWord("note", func(p *parser, arg string) Action {
		data := p.hexBytes(arg)
		return &Note{append(data, zeros[:padding(10+len(data))]...)}
	})
}

func (*Exit) encode(e *encoder) { opExit.encode(e, 0) }
func (*Exit) format(p *printer) { p.s("exit") }

func (a *Note) encode(e *encoder) {
	start := e.open(opNote)
	e.bytes(a.Data).closePadded(start)
}

func (a *Note) format(p *printer) { p.s("note:").s(dottedHex(a.Data)) }

// Conjunction makes its flow one of the clauses of a conjunctive match.
type Conjunction struct {
	ID      uint32 `journal:"1"`
	Clause  uint8  `journal:"2"` // from 0
	Clauses uint8  `journal:"3"`
}

var opConjunction = nx(34)

func init() {
	defineAction(opConjunction, 16, func(d *decoder) Action { return &Conjunction{Clause: d.u8(), Clauses: d.u8(), ID: d.u32()} })
	defineWord("conjunction", func(p *parser, arg string) Action {
		args := p.arguments(strings.Replace(arg, "/", ",", 1), 3)
		return &Conjunction{p.u32(args[0]), p.u8(args[1]) - 1, p.u8(args[2])}
	})
}

func (a *Conjunction) encode(e *encoder) {
	start := e.open(opConjunction)
	e.u8(a.Clause).u8(a.Clauses).u32(a.ID).closePadded(start)
}

func (a *Conjunction) format(p *printer) { p.f("conjunction(%d,%d/%d)", a.ID, a.Clause+1, a.Clauses) }

func (a *Conjunction) check(c *checker) {
	c.require(a.Clauses >= 2 && a.Clauses <= 64 && a.Clause < a.Clauses, ErrBadConjunction)
}

// FinTimeout shortens its flow's timeouts when a TCP FIN or RST passes. Zero leaves one alone.
type FinTimeout struct {
	IdleTimeout uint16 `journal:"1"`
	HardTimeout uint16 `journal:"2"`
}

var opFinTimeout = nx(19)

func init() {
	defineAction(opFinTimeout, 16, func(d *decoder) Action { return &FinTimeout{d.u16(), d.u16()} })
	defineWord("fin_timeout", func(p *parser, arg string) Action {
		a := new(FinTimeout)
		p.options(arg, options{"idle_timeout": &a.IdleTimeout, "hard_timeout": &a.HardTimeout})
		return a
	})
}

func (a *FinTimeout) encode(e *encoder) {
	start := e.open(opFinTimeout)
	e.u16(a.IdleTimeout).u16(a.HardTimeout).closePadded(start)
}

func (a *FinTimeout) format(p *printer) {
	p.s("fin_timeout(").
		option(a.IdleTimeout != 0, "idle_timeout=%d", a.IdleTimeout).
		option(a.HardTimeout != 0, "hard_timeout=%d", a.HardTimeout).s(")")
}

func (*FinTimeout) check(c *checker) {
	if c.strict {
		c.needsProtocol(flow.NeedsTCP)
	}
}
