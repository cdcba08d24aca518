package openflow

import (
	"fmt"
	"iter"
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Action is a pointer to one of this package's action or instruction structs.
// Each is defined in one place: its struct, a call of defineAction for each of
// its wire forms and of defineWord for each of its names, and these methods.
//
// A flow's instructions are one flat list, in the order in which they run: the
// applied actions and meters, then at most one each of ClearActions,
// WriteActions, WriteMetadata and GotoTable.
type Action interface {
	// encode writes the nearest that the version has, which may be nothing.
	encode(*encoder)
	format(*printer)
}

// opcode is an action's type on the wire.
type opcode struct {
	vendor uint32
	kind   uint16
	since  Version // a standard code with V10 belongs to 1.0 alone
}

func of10(kind uint16) opcode               { return opcode{kind: kind, since: V10} }
func of11(kind uint16) opcode               { return opcode{kind: kind, since: V11} }
func ofSince(v Version, kind uint16) opcode { return opcode{kind: kind, since: v} }
func nx(kind uint16) opcode                 { return opcode{vendor: vendorNicira, kind: kind} }

// table returns the key under which the code is defined: 1.1 and later share one numbering.
func (c opcode) table() opcode {
	return opcode{c.vendor, c.kind, bit(c.vendor == 0, min(c.since, V11))}
}

const actionVendor = 0xffff

// wireForm reads one encoding of an action, from after its type or subtype.
type wireForm struct {
	opcode
	length int // of the whole action; negative for "at least"
	decode func(*decoder) Action
}

var wireForms = map[opcode]wireForm{}

func atLeast(length int) int { return -length }

func defineAction(code opcode, length int, decode func(*decoder) Action) {
	wireForms[code.table()] = wireForm{code, length, decode}
}

// open starts an action, for closePadded to end.
func (e *encoder) open(code opcode) (start int) {
	if code.vendor == 0 {
		return e.openTLV(code.kind)
	}
	start = e.openTLV(actionVendor)
	e.u32(code.vendor).u16(code.kind)
	return start
}

// scalar is an action whose only operand is one number, or nothing.
type scalar struct {
	v10, v11 opcode // its code in 1.0, and later; the zero opcode if there is none
	size     int
}

// operandAt returns the padding before the operand, and the length of the action.
func (s scalar) operandAt(code opcode) (pad, length int) {
	header := 4
	if code.vendor != 0 {
		header = 10
	}
	if s.size == 4 || s.size == 8 {
		pad = -header & (s.size - 1)
	}
	length = header + pad + s.size
	return pad, length + padding(length)
}

func (s scalar) define(build func(d *decoder, operand uint64) Action) {
	for _, code := range []opcode{s.v10, s.v11} {
		if pad, length := s.operandAt(code); code != (opcode{}) {
			defineAction(code, length, func(d *decoder) Action {
				d.skip(pad)
				return build(d, number(d.take(s.size)))
			})
		}
	}
}

// defineBare defines an action that has no operand, and its name.
func (s scalar) defineBare(name string, a Action) {
	s.define(func(*decoder, uint64) Action { return a })
	defineWord(name, func(p *parser, arg string) Action {
		p.require(arg == "", "it takes no argument")
		return a
	})
}

func (s scalar) code(v Version) opcode {
	if v < max(s.v11.since, V11) {
		return s.v10
	}
	return s.v11
}

// from confines the action to a version after 1.0, and those that follow.
func (s scalar) from(v Version) scalar {
	s.v10, s.v11.since = opcode{}, v
	return s
}

func (s scalar) encode(e *encoder, operand uint64) {
	code := s.code(e.version)
	if code == (opcode{}) {
		return
	}
	start := e.open(code)
	pad, _ := s.operandAt(code)
	for i, b := 0, e.pad(pad).extend(s.size); i < s.size; i++ {
		b[s.size-1-i] = byte(operand >> (8 * i))
	}
	e.closePadded(start)
}

// nxScalar is a scalar that is a Nicira extension in every version.
func nxScalar(kind uint16, size int) scalar { return scalar{nx(kind), nx(kind), size} }

// MaxNesting is how deeply action lists may nest.
const MaxNesting = 100

// actions reads length bytes of actions.
func (d *decoder) actions(list []Action, length int) []Action {
	d.require(length%8 == 0 && length <= len(d.b), ErrBadLen)
	d.depth++
	d.require(d.depth <= MaxNesting, ErrTooManyActions)
	all := d.enter(length, ErrBadActionLen)
	for d.more() {
		list = append(list, d.action())
	}
	d.leave(all)
	d.depth--
	if d.err != nil {
		return nil
	}
	return list
}

func (d *decoder) action() Action {
	kind, length := d.u16(), int(d.u16())
	d.require(length >= 8 && length%8 == 0, ErrBadActionLen)
	outer := d.enter(length-4, ErrBadActionLen)
	code, unknown := ofSince(d.version, kind), ErrBadActionType
	if kind == actionVendor {
		code, unknown = opcode{vendor: d.u32()}, ErrBadActionVendorType
		d.require(code.vendor == vendorNicira || code.vendor == vendorONF || code.vendor == vendorOwn, ErrBadActionVendor)
		code.kind = d.u16()
	}
	form, ok := wireForms[code.table()]
	if !ok || d.version < form.since {
		d.fail(fmt.Errorf("%w: action %d is not supported", unknown, code.kind))
	}
	d.require(length == form.length || form.length < 0 && length >= -form.length, ErrBadActionLen)
	if d.err != nil {
		return nil
	}
	a := form.decode(d)
	d.leave(outer)
	return a
}

func (e *encoder) actions(list []Action) *encoder {
	for _, a := range list {
		if e.keep10 && belongsTo10(a) {
			e.as10(a)
		} else {
			a.encode(e)
		}
	}
	return e
}

// remember adds to a key a fact that the action's encoding for 1.5 does not show.
func (e *encoder) remember(facts ...uint8) {
	if e.forKey {
		e.u16(actionVendor - 1).bytes(facts).pad(6 - len(facts))
	}
}

// Encoders pass through interfaces, so they cannot live on the stack.
var encoders = sync.Pool{New: func() any { return new(encoder) }}

func borrowEncoder(init encoder) *encoder {
	e := encoders.Get().(*encoder)
	*e = init
	return e
}

func (e *encoder) release() []byte {
	b := e.b
	*e = encoder{}
	encoders.Put(e)
	return b
}

// AppendActionsKey appends bytes that are equal for two lists only if they do
// the same and are reported the same in every version.
func AppendActionsKey(dst []byte, list []Action) []byte {
	e := borrowEncoder(encoder{b: dst, version: V15, forKey: true})
	e.instructions(list)
	return e.release()
}

// Walk yields the actions of a list, each followed by those nested in it.
func Walk(list []Action) iter.Seq[Action] {
	return func(yield func(Action) bool) { walk(list, yield) }
}

func walk(list []Action, yield func(Action) bool) bool {
	for _, a := range list {
		if !yield(a) {
			return false
		}
		if outer, ok := a.(interface{ nested() []Action }); ok && !walk(outer.nested(), yield) {
			return false
		}
	}
	return true
}

// OutputPort returns the one port that an action sends to, if it names one.
func OutputPort(a Action) (port Port, outputs bool) {
	switch a := a.(type) {
	case *Output:
		return a.Port, true
	case *OutputTrunc:
		return a.Port, true
	case *Enqueue:
		return a.Port, true
	case *Controller:
		return PortController, true
	}
	return 0, false
}

// OutputsTo reports whether the list passes a filter on the output port.
func OutputsTo(list []Action, port Port) bool {
	for a := range Walk(list) {
		if to, outputs := OutputPort(a); outputs && to == port {
			return true
		}
	}
	return port == PortAny
}

// operands are the fields that an action names.
type operands interface {
	operands() []flow.Subfield
}

// TLVFields returns bit n if a match, which may be nil, or an action names tun_metadata n.
func TLVFields(m *flow.Match, list []Action) (used uint64) {
	if m != nil {
		used = m.Mask.TunOptsPresent.Get()
	}
	for a := range Walk(list) {
		if a, ok := a.(operands); ok {
			for _, s := range a.operands() {
				if s.Field.IsTunMetadata() {
					used |= 1 << (s.Field - flow.FieldTunMetadata0)
				}
			}
		}
	}
	return used
}
