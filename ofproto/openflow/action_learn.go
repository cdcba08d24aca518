package openflow

import (
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Learn adds or modifies a flow that it builds from the packet.
type Learn struct {
	Table           uint8         `journal:"1"`
	Priority        uint16        `journal:"2"`
	Cookie          uint64        `journal:"3"`
	IdleTimeout     uint16        `journal:"4"`
	HardTimeout     uint16        `journal:"5"`
	FinIdleTimeout  uint16        `journal:"6"`
	FinHardTimeout  uint16        `journal:"7"`
	SendFlowRemoved bool          `journal:"8"`
	DeleteLearned   bool          `journal:"9"`
	Limit           uint32        `journal:"10"` // of flows with this table and cookie; 0 for none
	Result          flow.Subfield `journal:"11"` // one bit, set if the flow was learnt; may be flow.NoField
	Specs           []LearnSpec   `journal:"12"`
}

// LearnKind is what a LearnSpec adds to the learnt flow.
type LearnKind uint8

// The kinds.
const (
	LearnMatch LearnKind = iota
	LearnLoad
	LearnOutput
)

// LearnSpec takes Src.Bits bits from the packet, or from Value if Src.Field is flow.NoField.
type LearnSpec struct {
	Kind  LearnKind     `journal:"1"`
	Src   flow.Subfield `journal:"2"`
	Dst   flow.Subfield `journal:"3"`
	Value []byte        `journal:"4"`
}

func (s *LearnSpec) immediate() bool { return s.Src.Field == flow.NoField }

// Cover sets in mask the bits of a packet that decide which flow it teaches.
func (a *Learn) Cover(mask *flow.Key, tlv *flow.TLVMap) {
	for i := range a.Specs {
		a.Specs[i].Src.Cover(mask, tlv)
	}
}

// FlowMod overwrites fm with the change that a packet causes.
func (a *Learn) FlowMod(k *flow.Key, tlv *flow.TLVMap, fm *FlowMod) {
	*fm = FlowMod{
		Command: FlowModifyStrict, Priority: a.Priority, NewCookie: a.Cookie, SetCookie: true, AddIfMissing: true,
		IdleTimeout: a.IdleTimeout, HardTimeout: a.HardTimeout, Flags: bit(a.SendFlowRemoved, FlowSendRemoved), BufferID: NoBuffer,
	}
	fm.Table, fm.OutPort, fm.OutGroup = a.Table, PortAny, GroupAny
	if a.FinIdleTimeout != 0 || a.FinHardTimeout != 0 {
		fm.Actions = append(fm.Actions, &FinTimeout{a.FinIdleTimeout, a.FinHardTimeout})
	}
	var buffer [flow.MaxFieldBytes]byte
	for i := range a.Specs {
		s := &a.Specs[i]
		value := s.Value
		if !s.immediate() {
			value = buffer[:s.Src.Size()]
			s.Src.Read(k, tlv, value)
		}
		switch port := Port16(uint16(number(value))); {
		case s.Kind == LearnMatch:
			fm.Match.SetSubfield(s.Dst, tlv, value)
		case s.Kind == LearnLoad:
			fm.Actions = append(fm.Actions, Load(s.Dst, tlv, value))
		case bitLen(value) <= 16 && (port.isSingle() || port == PortFlood || port == PortAll):
			fm.Actions = append(fm.Actions, &Output{Port: port})
		}
	}
}

var opLearn, opLearn2 = nx(16), nx(45)

// The flags of the action.
const (
	learnSendRemoved uint16 = 1 << iota
	learnDeleteLearned
	learnWriteResult
)

// The parts of a spec's header.
const (
	specBits      = 0x3ff
	specKindShift = 11
	specImmediate = 1 << 13
)

func init() {
	defineAction(opLearn, atLeast(32), func(d *decoder) Action { return decodeLearn(d, false) })
	defineAction(opLearn2, atLeast(40), func(d *decoder) Action { return decodeLearn(d, true) })
	defineWord("learn", parseLearn)
}

func decodeLearn(d *decoder, extended bool) Action {
	a := &Learn{IdleTimeout: d.u16(), HardTimeout: d.u16(), Priority: d.u16(), Cookie: d.u64()}
	flags := d.u16()
	d.require(flags&^(learnSendRemoved|learnDeleteLearned|bit(extended, learnWriteResult)) == 0, ErrBadArgument)
	a.SendFlowRemoved, a.DeleteLearned, a.Table = flags&learnSendRemoved != 0, flags&learnDeleteLearned != 0, d.u8()
	d.zero(1, ErrBadArgument)
	a.FinIdleTimeout, a.FinHardTimeout = d.u16(), d.u16()
	if extended {
		a.Limit = d.u32()
		offset := d.u16()
		if d.zero(2, ErrBadArgument); flags&learnWriteResult != 0 {
			a.Result = flow.Subfield{Field: d.operandField(), Offset: offset, Bits: 1}
		}
	}
	for d.more() {
		header := d.u16()
		if header == 0 {
			break
		}
		a.Specs = append(a.Specs, decodeLearnSpec(d, header))
	}
	d.zero(len(d.b), ErrBadArgument)
	return a
}

func decodeLearnSpec(d *decoder, header uint16) LearnSpec {
	bits := header & specBits
	s := LearnSpec{Kind: LearnKind(header >> specKindShift & 3), Src: flow.Subfield{Bits: bits}}
	d.require(header&^(specBits|3<<specKindShift|specImmediate) == 0 && s.Kind <= LearnOutput && bits > 0, ErrBadArgument)
	if header&specImmediate != 0 {
		value := d.take(immediateLen(bits))
		d.require(s.Kind != LearnOutput && bitLen(value) <= int(bits), ErrBadArgument)
		s.Value = resize(value, s.Src.Size())
	} else {
		s.Src.Field, s.Src.Offset = d.operandField(), d.u16()
	}
	if s.Kind != LearnOutput {
		s.Dst = flow.Subfield{Field: d.operandField(), Offset: d.u16(), Bits: bits}
	}
	return s
}

func immediateLen(bits uint16) int { return (int(bits) + 15) / 16 * 2 }

func (a *Learn) encode(e *encoder) {
	code, result := opLearn, a.Result.Field != flow.NoField
	if a.Limit != 0 || result {
		code = opLearn2
	}
	start := e.open(code)
	e.u16(a.IdleTimeout).u16(a.HardTimeout).u16(a.Priority).u64(a.Cookie)
	e.u16(bit(a.SendFlowRemoved, learnSendRemoved) | bit(a.DeleteLearned, learnDeleteLearned) | bit(result, learnWriteResult))
	e.u8(a.Table).pad(1).u16(a.FinIdleTimeout).u16(a.FinHardTimeout)
	if code == opLearn2 {
		e.u32(a.Limit).u16(a.Result.Offset).pad(2)
	}
	if result {
		e.shortField(a.Result.Field)
	}
	for i := range a.Specs {
		s := &a.Specs[i]
		e.u16(s.Src.Bits | uint16(s.Kind)<<specKindShift | bit(s.immediate(), uint16(specImmediate)))
		if s.immediate() {
			flow.CopyBits(e.extend(immediateLen(s.Src.Bits)), 0, s.Value, 0, int(s.Src.Bits))
		} else {
			e.shortField(s.Src.Field).u16(s.Src.Offset)
		}
		if s.Kind != LearnOutput {
			e.shortField(s.Dst.Field).u16(s.Dst.Offset)
		}
	}
	e.closePadded(start)
}

func parseLearn(p *parser, arg string) Action {
	a := &Learn{Table: 1, Priority: DefaultPriority}
	known := options{
		"table": &a.Table, "priority": &a.Priority, "cookie": &a.Cookie,
		"idle_timeout": &a.IdleTimeout, "hard_timeout": &a.HardTimeout,
		"fin_idle_timeout": &a.FinIdleTimeout, "fin_hard_timeout": &a.FinHardTimeout,
		"send_flow_rem": &a.SendFlowRemoved, "delete_learned": &a.DeleteLearned, "limit": &a.Limit,
		"result_dst": func(v string) {
			a.Result = p.subfield(v)
			p.require(a.Result.Bits == 1, "result_dst needs exactly one bit")
		},
	}
	for key, value := range p.pairs(arg) {
		if !p.option(known, key, value) {
			a.Specs = append(a.Specs, parseLearnSpec(p, key, value))
		}
	}
	return a
}

func parseLearnSpec(p *parser, key, from string) LearnSpec {
	s := LearnSpec{Kind: LearnMatch}
	switch key {
	case "output":
		return LearnSpec{Kind: LearnOutput, Src: p.subfield(from)}
	case "load":
		s.Kind = LearnLoad
		from, key = p.arrow(from)
	}
	s.Dst = p.subfield(key)
	s.Src.Bits = s.Dst.Bits
	switch {
	case from == "":
		s.Src = s.Dst
	case isSubfield(from):
		s.Src = p.subfield(from)
		p.require(s.Src.Bits == s.Dst.Bits, "%s and %s differ in width", from, key)
	case s.Kind == LearnMatch && !strings.Contains(key, "["):
		s.Value = resize(p.exactValue(s.Dst.Field, from), s.Src.Size())
		p.require(bitLen(s.Value) <= int(s.Src.Bits), "%s does not fit in %s", from, key)
	default:
		s.Value = p.wideNumber(from, int(s.Src.Bits))
	}
	return s
}

func (a *Learn) format(p *printer) {
	p.f("learn(table=%d", a.Table).
		option(a.IdleTimeout != 0, "idle_timeout=%d", a.IdleTimeout).
		option(a.HardTimeout != 0, "hard_timeout=%d", a.HardTimeout).
		option(a.FinIdleTimeout != 0, "fin_idle_timeout=%d", a.FinIdleTimeout).
		option(a.FinHardTimeout != 0, "fin_hard_timeout=%d", a.FinHardTimeout).
		option(a.Priority != DefaultPriority, "priority=%d", a.Priority).
		option(a.SendFlowRemoved, "send_flow_rem").
		option(a.DeleteLearned, "delete_learned").
		option(a.Cookie != 0, "cookie=%#x", a.Cookie).
		option(a.Limit != 0, "limit=%d", a.Limit)
	if a.Result.Field != flow.NoField {
		p.s(",result_dst=").subfield(a.Result)
	}
	for i := range a.Specs {
		a.Specs[i].format(p.s(","))
	}
	p.s(")")
}

func (s *LearnSpec) format(p *printer) {
	source := func() *printer {
		if s.immediate() {
			return p.wideHex(s.Value)
		}
		return p.subfield(s.Src)
	}
	switch f := s.Dst.Field.Field(); {
	case s.Kind == LearnOutput:
		p.s("output:").subfield(s.Src)
	case s.Kind == LearnLoad:
		p.s("load:")
		source().s("->").subfield(s.Dst)
	case s.Src == s.Dst:
		p.subfield(s.Dst)
	case s.immediate() && s.Dst.Offset == 0 && int(s.Dst.Bits) == f.Bits:
		p.s(f.Name).s("=").value(f.ID, resize(s.Value, f.Bytes), nil)
	default:
		p.subfield(s.Dst).s("=")
		source()
	}
}

func (a *Learn) check(c *checker) {
	c.require(a.Table != TableAll, ErrBadArgument)
	if a.Result.Field != flow.NoField {
		c.destination(a.Result)
	}
	// What the learnt flow matches and sets needs that flow's own prerequisites.
	learnt := checker{match: new(flow.Match), tlv: c.tlv}
	for i := range a.Specs {
		s := &a.Specs[i]
		c.short(s.Src)
		c.short(s.Dst)
		if !s.immediate() {
			c.source(s.Src)
		}
		switch s.Kind {
		case LearnLoad:
			learnt.destination(s.Dst)
		case LearnMatch:
			if learnt.source(s.Dst); s.immediate() && learnt.err == nil {
				learnt.match.SetSubfield(s.Dst, c.tlv, s.Value)
			}
		}
	}
	c.require(learnt.err == nil, errorOf(learnt.err))
}

func (a *Learn) operands() (all []flow.Subfield) {
	for _, s := range a.Specs {
		all = append(all, s.Src, s.Dst)
	}
	return append(all, a.Result)
}
