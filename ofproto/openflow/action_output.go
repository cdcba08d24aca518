package openflow

import (
	"bytes"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Output sends the packet to a port. MaxLen matters only for PortController.
type Output struct {
	Port   Port   `journal:"1"`
	MaxLen uint16 `journal:"2"`
}

func init() {
	decode := func(d *decoder) Action { return &Output{d.port(ErrBadOutPort), d.u16()} }
	defineAction(of10(0), 8, decode)
	defineAction(of11(0), 16, decode)
	defineWord("output", parseOutput)
}

func parseOutput(p *parser, arg string) Action {
	if strings.Contains(arg, "max_len=") {
		return parseOutputTrunc(p, arg)
	}
	if _, isPort := p.lookupPort(arg); !isPort && isSubfield(arg) {
		return &OutputReg{p.shortSubfield(arg), WholePacket}
	}
	port := p.port(arg)
	return &Output{port, bit(port == PortController, WholePacket)}
}

func (a *Output) encode(e *encoder) {
	start := e.openTLV(0)
	e.port(a.Port).u16(a.MaxLen).closePadded(start)
}

func (a *Output) format(p *printer) {
	switch {
	case a.Port < MaxPort:
		p.s("output:").port(a.Port)
	case a.Port == PortController:
		p.port(a.Port).f(":%d", a.MaxLen)
	default:
		p.port(a.Port)
	}
}

func (a *Output) check(c *checker) { c.require(a.Port.canOutput(), ErrBadOutPort) }

func (p Port) canOutput() bool { return p < MaxPort || p >= PortInPort && p <= PortLocal }

// isSingle reports whether output to the port reaches one device.
func (p Port) isSingle() bool { return p < MaxPort || p == PortInPort || p == PortLocal }

// OutputReg sends the packet to the 16-bit port number that a field holds.
type OutputReg struct {
	Src    flow.Subfield `journal:"1"`
	MaxLen uint16        `journal:"2"`
}

var opOutputReg, opOutputReg2 = nx(15), nx(32)

func init() {
	defineAction(opOutputReg, 24, func(d *decoder) Action {
		a := &OutputReg{d.subfield(), d.u16()}
		d.zero(len(d.b), ErrBadArgument)
		return a
	})
	defineAction(opOutputReg2, 24, func(d *decoder) Action {
		packed, maxLen := d.u16(), d.u16()
		a := &OutputReg{packedRange(d.operandField(), packed), maxLen}
		d.zero(len(d.b), ErrMustBeZero)
		return a
	})
}

func (a *OutputReg) encode(e *encoder) {
	if needsLongHeader(a.Src.Field) {
		start := e.open(opOutputReg2)
		e.u16(packRange(a.Src)).u16(a.MaxLen).operandField(a.Src.Field, nxm).closePadded(start)
		return
	}
	start := e.open(opOutputReg)
	e.subfield(a.Src).u16(a.MaxLen).closePadded(start)
}

func (a *OutputReg) format(p *printer)         { p.s("output:").subfield(a.Src) }
func (a *OutputReg) check(c *checker)          { c.source(a.Src) }
func (a *OutputReg) operands() []flow.Subfield { return []flow.Subfield{a.Src} }

// OutputTrunc sends at most MaxLen bytes of the packet to a port.
type OutputTrunc struct {
	Port   Port   `journal:"1"`
	MaxLen uint32 `journal:"2"`
}

var opOutputTrunc = nx(39)

func init() {
	defineAction(opOutputTrunc, 16, func(d *decoder) Action { return &OutputTrunc{d.port16(), d.u32()} })
}

func parseOutputTrunc(p *parser, arg string) Action {
	a := &OutputTrunc{Port: PortNone}
	p.options(arg, options{"port": &a.Port, "max_len": &a.MaxLen})
	return a
}

func (a *OutputTrunc) encode(e *encoder) {
	start := e.open(opOutputTrunc)
	e.u16(uint16(a.Port)).u32(a.MaxLen).closePadded(start)
}

func (a *OutputTrunc) format(p *printer) {
	p.s("output(port=").port(a.Port).f(",max_len=%d)", a.MaxLen)
}

func (a *OutputTrunc) check(c *checker) {
	const ethernetHeader = 14
	c.require(a.MaxLen >= ethernetHeader, ErrBadArgument)
	c.require(a.Port.isSingle(), ErrBadOutPort)
}

// Controller sends a packet-in to the connections that have a controller id.
type Controller struct {
	MaxLen   uint16         `journal:"1"`
	ID       uint16         `journal:"2"`
	Reason   PacketInReason `journal:"3"`
	Pause    bool           `journal:"4"`
	MeterID  uint32         `journal:"5"` // 0 for none
	Userdata []byte         `journal:"6"`
}

var opController, opController2 = nx(20), nx(37)

// The properties of opController2.
const (
	controllerMaxLen = iota
	controllerID
	controllerReason
	controllerUserdata
	controllerPause
	controllerMeter
)

var reasonNames = []string{"no_match", "action", "invalid_ttl", "action_set", "group", "packet_out"}

func init() {
	defineAction(opController, 16, func(d *decoder) Action {
		return &Controller{MaxLen: d.u16(), ID: d.u16(), Reason: PacketInReason(d.u8())}
	})
	defineAction(opController2, atLeast(16), decodeController2)
	defineWord("controller", parseController)
}

func decodeController2(d *decoder) Action {
	a := &Controller{MaxLen: WholePacket, Reason: ReasonAction}
	d.zero(6, ErrMustBeZero)
	for kind := range d.properties() {
		switch kind {
		case controllerMaxLen:
			a.MaxLen = d.u16()
		case controllerID:
			a.ID = d.u16()
		case controllerReason:
			a.Reason = PacketInReason(d.u8())
		case controllerUserdata:
			a.Userdata = bytes.Clone(d.rest())
		case controllerPause:
			a.Pause = true
		case controllerMeter:
			a.MeterID = d.u32()
		default:
			d.unknownProperty(kind)
		}
	}
	return a
}

func parseController(p *parser, arg string) Action {
	a := &Controller{MaxLen: WholePacket, Reason: ReasonAction}
	if arg != "" && arg[0] >= '0' && arg[0] <= '9' {
		a.MaxLen = p.u16(arg)
	} else {
		p.options(arg, options{
			"max_len": &a.MaxLen, "id": &a.ID, "pause": &a.Pause, "meter_id": &a.MeterID,
			"reason":   func(v string) { a.Reason = PacketInReason(p.choice(v, reasonNames)) },
			"userdata": func(v string) { a.Userdata = p.hexBytes(v) },
		})
	}
	if a.plain() {
		return &Output{PortController, a.MaxLen}
	}
	return a
}

func (a *Controller) extended() bool { return a.Pause || a.MeterID != 0 || len(a.Userdata) > 0 }
func (a *Controller) plain() bool    { return a.Reason == ReasonAction && a.ID == 0 && !a.extended() }

func (a *Controller) encode(e *encoder) {
	if !a.extended() {
		start := e.open(opController)
		e.u16(a.MaxLen).u16(a.ID).u8(uint8(a.Reason)).closePadded(start)
		return
	}
	start := e.open(opController2)
	e.pad(6)
	if a.MaxLen != WholePacket {
		e.property16(controllerMaxLen, a.MaxLen)
	}
	if a.ID != 0 {
		e.property16(controllerID, a.ID)
	}
	if a.Reason != ReasonAction {
		e.property8(controllerReason, uint8(a.Reason))
	}
	if len(a.Userdata) > 0 {
		e.property(controllerUserdata, a.Userdata)
	}
	if a.Pause {
		e.property(controllerPause, nil)
	}
	if a.MeterID != 0 {
		e.property32(controllerMeter, a.MeterID)
	}
	e.closePadded(start)
}

func (a *Controller) format(p *printer) {
	if a.plain() {
		p.f("CONTROLLER:%d", a.MaxLen)
		return
	}
	p.s("controller(").
		option(a.Reason != ReasonAction, "reason=%s", nameOf(reasonNames, a.Reason)).
		option(a.MaxLen != WholePacket, "max_len=%d", a.MaxLen).
		option(a.ID != 0, "id=%d", a.ID).
		option(len(a.Userdata) > 0, "userdata=%s", dottedHex(a.Userdata)).
		option(a.Pause, "pause").
		option(a.MeterID != 0, "meter_id=%d", a.MeterID).s(")")
}

func (a *Controller) check(c *checker) { c.require(a.Reason <= ReasonPacketOut, ErrBadArgument) }

// Enqueue sends the packet to a queue of a port.
type Enqueue struct {
	Port  Port   `journal:"1"`
	Queue uint32 `journal:"2"`
}

var opEnqueue = of10(11)

func init() {
	defineAction(opEnqueue, 16, func(d *decoder) Action {
		port := d.port16()
		d.skip(6)
		return &Enqueue{port, d.u32()}
	})
	defineWord("enqueue", func(p *parser, arg string) Action {
		args := p.arguments(strings.Replace(arg, ":", ",", 1), 2)
		return &Enqueue{p.port(args[0]), p.u32(strings.TrimPrefix(args[1], "q"))}
	})
}

func (a *Enqueue) encode(e *encoder) {
	if e.version > V10 {
		e.remember(uint8(opEnqueue.kind))
		e.actions([]Action{&SetQueue{a.Queue}, &Output{Port: a.Port}, &PopQueue{}})
		return
	}
	start := e.open(opEnqueue)
	e.port(a.Port).pad(6).u32(a.Queue).closePadded(start)
}

func (a *Enqueue) format(p *printer) { p.s("enqueue:").port(a.Port).f(":%d", a.Queue) }
func (a *Enqueue) check(c *checker)  { c.require(a.Port.isSingle(), ErrBadOutPort) }

// SetQueue chooses the queue for later outputs.
type SetQueue struct {
	Queue uint32 `journal:"1"`
}

// PopQueue restores the queue that the packet had on arrival.
type PopQueue struct{}

// Group runs a group.
type Group struct {
	ID uint32 `journal:"1"`
}

var (
	opSetQueue = scalar{nx(4), of11(21), 4}
	opPopQueue = nxScalar(5, 0)
	opGroup    = scalar{nx(40), of11(22), 4}
)

func init() {
	opSetQueue.define(func(_ *decoder, n uint64) Action { return &SetQueue{uint32(n)} })
	defineWord("set_queue", func(p *parser, arg string) Action { return &SetQueue{p.u32(arg)} })
	opPopQueue.defineBare("pop_queue", &PopQueue{})
	opGroup.define(func(_ *decoder, n uint64) Action { return &Group{uint32(n)} })
	defineWord("group", func(p *parser, arg string) Action { return &Group{p.u32(arg)} })
}

func (a *SetQueue) encode(e *encoder) { opSetQueue.encode(e, uint64(a.Queue)) }
func (a *SetQueue) format(p *printer) { p.f("set_queue:%d", a.Queue) }
func (*PopQueue) encode(e *encoder)   { opPopQueue.encode(e, 0) }
func (*PopQueue) format(p *printer)   { p.s("pop_queue") }
func (a *Group) encode(e *encoder)    { opGroup.encode(e, uint64(a.ID)) }
func (a *Group) format(p *printer)    { p.f("group:%d", a.ID) }
func (a *Group) check(c *checker)     { c.require(a.ID <= MaxGroup, ErrBadOutGroup) }
