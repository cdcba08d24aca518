package openflow

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Sample reports some packets to the collectors of one of the bridge's collector sets.
type Sample struct {
	Probability uint16          `journal:"1"` // out of 65,535
	Set         uint32          `journal:"2"`
	Domain      SampleID        `journal:"3"`
	Point       SampleID        `journal:"4"`
	Port        Port            `journal:"5"` // at which the packet is seen, or PortNone
	Direction   SampleDirection `journal:"6"`
}

// SampleID is an observation domain or point: Src's value, or Value if Src.Field is flow.NoField.
type SampleID struct {
	Value uint32        `journal:"1"`
	Src   flow.Subfield `journal:"2"`
}

// SampleDirection says whether a sampled packet is entering or leaving.
type SampleDirection uint8

// The directions.
const (
	SampleInferred SampleDirection = iota
	SampleIngress
	SampleEgress
)

// Each form adds to the one before.
var opSample, opSamplePort, opSampleDirection, opSampleFields = nx(29), nx(38), nx(41), nx(51)

func init() {
	for code, length := range map[opcode]int{opSample: 24, opSamplePort: 32, opSampleDirection: 32, opSampleFields: 40} {
		defineAction(code, length, func(d *decoder) Action { return decodeSample(d, code) })
	}
	defineWord("sample", parseSample)
}

func decodeSample(d *decoder, code opcode) Action {
	id := func() SampleID {
		switch {
		case code != opSampleFields:
		case d.err == nil && !allZero(d.b[:4]):
			src := packedRange(d.operandField(), d.u16())
			d.skip(2)
			return SampleID{Src: src}
		default:
			d.skip(4)
		}
		return SampleID{Value: d.u32()}
	}
	a := &Sample{Probability: d.u16(), Set: d.u32(), Domain: id(), Point: id(), Port: PortNone}
	if code != opSample {
		a.Port = d.port16()
	}
	if code == opSampleDirection || code == opSampleFields {
		a.Direction = SampleDirection(d.u8())
		d.zero(5, ErrMustBeZero)
	}
	return a
}

func parseSample(p *parser, arg string) Action {
	a := &Sample{Port: PortNone}
	id := func(id *SampleID) func(string) {
		return func(v string) {
			if isSubfield(v) {
				id.Src = p.subfield(v)
			} else {
				id.Value = p.u32(v)
			}
		}
	}
	p.options(arg, options{
		"probability": &a.Probability, "collector_set_id": &a.Set, "obs_domain_id": id(&a.Domain), "obs_point_id": id(&a.Point),
		"sampling_port": &a.Port, "ingress": func(string) { a.Direction = SampleIngress }, "egress": func(string) { a.Direction = SampleEgress },
	})
	p.require(a.Probability != 0, "it needs a probability from 1 to 65535")
	return a
}

func (a *Sample) encode(e *encoder) {
	code := opSample
	switch {
	case a.Domain.Src.Field != flow.NoField || a.Point.Src.Field != flow.NoField:
		code = opSampleFields
	case a.Direction != SampleInferred:
		code = opSampleDirection
	case a.Port != PortNone:
		code = opSamplePort
	}
	start := e.open(code)
	e.u16(a.Probability).u32(a.Set)
	for _, id := range [...]SampleID{a.Domain, a.Point} {
		if id.Src.Field != flow.NoField {
			e.shortField(id.Src.Field).u16(packRange(id.Src)).pad(2)
		} else {
			e.pad(int(bit(code == opSampleFields, uint8(4)))).u32(id.Value)
		}
	}
	if code != opSample {
		e.u16(uint16(a.Port)).u8(uint8(a.Direction))
	}
	e.closePadded(start)
}

func (id SampleID) format(p *printer) {
	if id.Src.Field != flow.NoField {
		p.subfield(id.Src)
	} else {
		p.f("%d", id.Value)
	}
}

func (a *Sample) format(p *printer) {
	a.Domain.format(p.f("sample(probability=%d,collector_set_id=%d,obs_domain_id=", a.Probability, a.Set))
	a.Point.format(p.s(",obs_point_id="))
	if a.Port != PortNone {
		p.s(",sampling_port=").port(a.Port)
	}
	p.option(a.Direction == SampleIngress, "ingress").option(a.Direction == SampleEgress, "egress").s(")")
}

func (a *Sample) check(c *checker) {
	c.require(a.Probability != 0 && a.Direction <= SampleEgress, ErrBadArgument)
	for _, src := range a.operands() {
		if src.Field != flow.NoField { // one that the packet lacks reads as zero
			c.require(src.Bits <= 32, ErrBadArgument)
			c.bounds(src)
			c.short(src)
		}
	}
}

func (a *Sample) operands() []flow.Subfield { return []flow.Subfield{a.Domain.Src, a.Point.Src} }
