package openflow

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// SetVLANVID sets the VLAN of the outer tag.
type SetVLANVID struct {
	VID          uint16 `journal:"1"`
	PushIfNeeded bool   `journal:"2"` // else an untagged packet is left alone

	Tagged bool `journal:"3"` // the flow's packets have a tag
}

// SetVLANPCP sets the priority of the outer tag.
type SetVLANPCP struct {
	PCP          uint8 `journal:"1"`
	PushIfNeeded bool  `journal:"2"` // else an untagged packet is left alone

	Tagged bool `journal:"3"`
}

var (
	opSetVLANVID = scalar{of10(1), of11(1), 2}
	opSetVLANPCP = scalar{of10(2), of11(2), 1}
)

func init() {
	opSetVLANVID.define(func(d *decoder, n uint64) Action {
		d.contextual = true
		return &SetVLANVID{VID: uint16(n), PushIfNeeded: d.version == V10}
	})
	opSetVLANPCP.define(func(d *decoder, n uint64) Action {
		d.contextual = true
		return &SetVLANPCP{PCP: uint8(n), PushIfNeeded: d.version == V10}
	})
	for _, push := range []bool{false, true} {
		defineWord(vlanVerb(push)+"_vlan_vid", func(p *parser, arg string) Action { return &SetVLANVID{VID: p.u16(arg), PushIfNeeded: push} })
		defineWord(vlanVerb(push)+"_vlan_pcp", func(p *parser, arg string) Action { return &SetVLANPCP{PCP: p.u8(arg), PushIfNeeded: push} })
	}
}

func vlanVerb(pushIfNeeded bool) string {
	if pushIfNeeded {
		return "mod"
	}
	return "set"
}

// encodeTagPart writes a change to part of a tag, which after 1.0 never pushes one.
func encodeTagPart(e *encoder, op scalar, id flow.FieldID, value uint64, push, tagged bool) {
	e.remember(bit(push, uint8(1)), bit(tagged, uint8(1)))
	if push && !tagged {
		opPushVLAN.encode(e, packet.EthVLAN)
	}
	switch {
	case e.version < V12:
		op.encode(e, value)
	case id == flow.FieldVLANVID:
		e.setField(id, bigEndian(value|flow.VLANPresent, 2), nil)
	default:
		e.setField(id, []byte{uint8(value)}, nil)
	}
}

// checkTagPart reports whether the packet had a tag.
func checkTagPart(c *checker, push bool) (tagged bool) {
	if tagged = c.tagged(); push {
		c.key().VLANTCI[0] |= flow.VLANPresent >> 8
	} else {
		c.expects(flow.NeedsVLAN)
	}
	return tagged
}

// encodeTCI writes, for 1.0 or 1.1, the actions that set a whole TCI.
func encodeTCI(e *encoder, tci uint16, tagged bool) {
	if tci&flow.VLANPresent != 0 {
		encodeTagPart(e, opSetVLANVID, flow.FieldVLANVID, uint64(tci&vidBits), true, tagged)
		opSetVLANPCP.encode(e, uint64(tci>>13))
	} else if tagged || e.version == V10 {
		opPopVLAN.encode(e, 0)
	}
}

func (a *SetVLANVID) encode(e *encoder) {
	encodeTagPart(e, opSetVLANVID, flow.FieldVLANVID, uint64(a.VID), a.PushIfNeeded, a.Tagged)
}

func (a *SetVLANVID) format(p *printer) { p.f("%s_vlan_vid:%d", vlanVerb(a.PushIfNeeded), a.VID) }

func (a *SetVLANVID) check(c *checker) {
	c.require(a.VID <= vidBits, ErrBadArgument)
	a.Tagged = checkTagPart(c, a.PushIfNeeded)
}

func (a *SetVLANPCP) encode(e *encoder) {
	encodeTagPart(e, opSetVLANPCP, flow.FieldVLANPCP, uint64(a.PCP), a.PushIfNeeded, a.Tagged)
}

func (a *SetVLANPCP) format(p *printer) { p.f("%s_vlan_pcp:%d", vlanVerb(a.PushIfNeeded), a.PCP) }

func (a *SetVLANPCP) check(c *checker) {
	c.require(a.PCP <= 7, ErrBadArgument)
	a.Tagged = checkTagPart(c, a.PushIfNeeded)
}

// PushVLAN adds an outer tag.
type PushVLAN struct {
	EthType uint16 `journal:"1"`
}

// PopVLAN removes the outer tag, if there is one.
type PopVLAN struct {
	Strip bool `journal:"1"` // it arrived under its name of 1.0
}

var (
	opPushVLAN = scalar{v11: of11(17), size: 2}
	opPopVLAN  = scalar{of10(3), of11(18), 0}
)

func init() {
	opPushVLAN.define(func(_ *decoder, n uint64) Action { return &PushVLAN{uint16(n)} })
	defineWord("push_vlan", func(p *parser, arg string) Action { return &PushVLAN{p.u16(arg)} })
	scalar{v10: opPopVLAN.v10}.defineBare("strip_vlan", &PopVLAN{Strip: true})
	scalar{v11: opPopVLAN.v11}.defineBare("pop_vlan", &PopVLAN{})
}

func (a *PushVLAN) encode(e *encoder) { opPushVLAN.encode(e, uint64(a.EthType)) }
func (a *PushVLAN) format(p *printer) { p.f("push_vlan:%#04x", a.EthType) }

func (a *PushVLAN) check(c *checker) {
	c.require(a.EthType == packet.EthVLAN || a.EthType == packet.EthQinQ, ErrBadArgument)
	k := c.key()
	c.require(k.InnerVLANTCI.Get()&flow.VLANPresent == 0, ErrBadTag)
	k.InnerVLANTCI = k.VLANTCI
	k.VLANTCI.Set(flow.VLANPresent)
}

func (*PopVLAN) encode(e *encoder) { opPopVLAN.encode(e, 0) }

func (a *PopVLAN) format(p *printer) {
	if a.Strip {
		p.s("strip_vlan")
	} else {
		p.s("pop_vlan")
	}
}

func (*PopVLAN) check(c *checker) {
	c.expects(flow.NeedsVLAN)
	k := c.key()
	k.VLANTCI, k.InnerVLANTCI = k.InnerVLANTCI, flow.U16{}
}

// PushMPLS adds an outer label.
type PushMPLS struct {
	EthType uint16 `journal:"1"`
}

// PopMPLS removes the outer label; EthType is the type of what is left.
type PopMPLS struct {
	EthType uint16 `journal:"1"`
}

// DecMPLSTTL decrements the outer label's TTL.
type DecMPLSTTL struct{}

var (
	opPushMPLS   = scalar{nx(23), of11(19), 2}
	opPopMPLS    = scalar{nx(24), of11(20), 2}
	opDecMPLSTTL = scalar{nx(26), of11(16), 0}
)

func init() {
	opPushMPLS.define(func(_ *decoder, n uint64) Action { return &PushMPLS{uint16(n)} })
	defineWord("push_mpls", func(p *parser, arg string) Action { return &PushMPLS{p.u16(arg)} })
	opPopMPLS.define(func(_ *decoder, n uint64) Action { return &PopMPLS{uint16(n)} })
	defineWord("pop_mpls", func(p *parser, arg string) Action { return &PopMPLS{p.u16(arg)} })
	opDecMPLSTTL.defineBare("dec_mpls_ttl", &DecMPLSTTL{})
}

func (a *PushMPLS) encode(e *encoder) { opPushMPLS.encode(e, uint64(a.EthType)) }
func (a *PushMPLS) format(p *printer) { p.f("push_mpls:%#04x", a.EthType) }

func (a *PushMPLS) check(c *checker) {
	c.require(a.EthType == packet.EthMPLS || a.EthType == packet.EthMPLSMulticast, ErrBadArgument)
	k := c.key()
	k.EthType.Set(a.EthType)
	k.IPProto = 0 // what is behind a label is out of sight, even once it is popped
}

func (a *PopMPLS) encode(e *encoder) { opPopMPLS.encode(e, uint64(a.EthType)) }
func (a *PopMPLS) format(p *printer) { p.f("pop_mpls:%#04x", a.EthType) }

func (a *PopMPLS) check(c *checker) {
	c.expects(flow.NeedsMPLS)
	c.key().EthType.Set(a.EthType)
}

func (*DecMPLSTTL) encode(e *encoder) { opDecMPLSTTL.encode(e, 0) }
func (*DecMPLSTTL) format(p *printer) { p.s("dec_mpls_ttl") }
func (*DecMPLSTTL) check(c *checker)  { c.expects(flow.NeedsMPLS) }

// DecTTL decrements the IP TTL. A packet that expires goes to each of the controller ids.
type DecTTL struct {
	ControllerIDs []uint16 `journal:"1"`

	Listed bool `journal:"2"` // the ids were given, even if they are just 0
}

var opDecTTL, opDecTTLIDs = scalar{nx(18), of11(24), 0}, nx(21)

func init() {
	plain := &DecTTL{ControllerIDs: []uint16{0}}
	opDecTTL.define(func(*decoder, uint64) Action { return plain })
	defineAction(opDecTTLIDs, atLeast(16), func(d *decoder) Action {
		a, n := &DecTTL{Listed: true}, d.u16()
		d.zero(4, ErrMustBeZero)
		for ; n > 0 && d.err == nil; n-- {
			a.ControllerIDs = append(a.ControllerIDs, d.u16())
		}
		return a
	})
	defineWord("dec_ttl", func(p *parser, arg string) Action {
		if arg == "" {
			return plain
		}
		a := &DecTTL{Listed: true}
		for id := range p.pairs(arg) {
			a.ControllerIDs = append(a.ControllerIDs, p.u16(id))
		}
		return a
	})
}

func (a *DecTTL) plain() bool {
	return !a.Listed && len(a.ControllerIDs) == 1 && a.ControllerIDs[0] == 0
}

func (a *DecTTL) encode(e *encoder) {
	if a.plain() {
		opDecTTL.encode(e, 0)
		return
	}
	start := e.open(opDecTTLIDs)
	e.u16(uint16(len(a.ControllerIDs))).pad(4)
	for _, id := range a.ControllerIDs {
		e.u16(id)
	}
	e.closePadded(start)
}

func (a *DecTTL) format(p *printer) {
	if p.s("dec_ttl"); a.plain() {
		return
	}
	p.s("(")
	for _, id := range a.ControllerIDs {
		p.comma().f("%d", id)
	}
	p.s(")")
}

func (*DecTTL) check(c *checker) { c.expects(flow.NeedsIP) }
