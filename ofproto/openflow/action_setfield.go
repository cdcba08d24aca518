package openflow

import (
	"bytes"
	"iter"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// SetField writes a field, if the packet meets the field's prerequisite. It
// also stands for load, set_tunnel, set_mpls_* and the mod_* actions other than
// those for VLANs. Value and Mask suit flow.FieldID.WriteMasked.
type SetField struct {
	Field flow.FieldID `journal:"1"`
	Value []byte       `journal:"2"`
	Mask  []byte       `journal:"3"` // nil for the whole field

	Form      setForm      `journal:"4"`
	PortField flow.FieldID `journal:"5"` // for mod_tp_*, the field of the flow's protocol, if it has one
	Tagged    bool         `journal:"6"` // for vlan_tci, the flow's packets have a tag
}

// setForm is the action as which a SetField arrived.
type setForm uint8

const (
	formSetField setForm = iota
	formLoad
	formSetter // and above: an index into setters
)

// setter is an action that sets one particular field.
type setter struct {
	name   string
	field  flow.FieldID
	layout string // of the text, for a number; otherwise the field's notation applies
	scalar
	kept bool // 1.2 did not replace it with set_field
}

// The journal stores indexes into setters, so a new one goes last.
var setters = []setter{
	{"mod_dl_src", flow.FieldEthSrc, "", scalar{of10(4), of11(3), 6}, false},
	{"mod_dl_dst", flow.FieldEthDst, "", scalar{of10(5), of11(4), 6}, false},
	{"mod_nw_src", flow.FieldIPv4Src, "", scalar{of10(6), of11(5), 4}, false},
	{"mod_nw_dst", flow.FieldIPv4Dst, "", scalar{of10(7), of11(6), 4}, false},
	{"mod_nw_tos", flow.FieldIPTOS, "", scalar{of10(8), of11(7), 1}, false},
	{"mod_nw_ecn", flow.FieldIPECN, "", scalar{v11: of11(8), size: 1}, false},
	{"mod_nw_ttl", flow.FieldIPTTL, "", scalar{v11: of11(23), size: 1}, true},
	{"mod_tp_src", flow.FieldL4Src, "", scalar{of10(9), of11(9), 2}, false},
	{"mod_tp_dst", flow.FieldL4Dst, "", scalar{of10(10), of11(10), 2}, false},
	{"set_mpls_label", flow.FieldMPLSLabel, "(%d)", scalar{nx(30), of11(13), 4}, false},
	{"set_mpls_tc", flow.FieldMPLSTC, "(%d)", scalar{nx(31), of11(14), 1}, false},
	{"set_mpls_ttl", flow.FieldMPLSTTL, "(%d)", scalar{nx(25), of11(15), 1}, true},
	{"set_tunnel", flow.FieldTunID, ":%#x", nxScalar(2, 4), false},
	{"set_tunnel64", flow.FieldTunID, ":%#x", nxScalar(9, 8), false},
}

func setterOf(id flow.FieldID) *setter {
	return &setters[slices.IndexFunc(setters, func(s setter) bool { return s.field == id })]
}

var opLoad, opLoad2, opSetField = nx(7), nx(33), ofSince(V12, 25)

func init() {
	for i, s := range setters {
		build := func(n uint64) Action {
			form := formSetter + setForm(i)
			if n>>(8*s.size) != 0 {
				form++ // set_tunnel64
			}
			return &SetField{Field: s.field, Value: bigEndian(n, s.field.Size(nil)), Form: form}
		}
		s.define(func(d *decoder, n uint64) Action {
			d.contextual = d.contextual || s.field.Field().Needs == flow.NeedsPorts
			return build(n)
		})
		defineWord(s.name, func(p *parser, arg string) Action { return build(number(p.exactValue(s.field, arg))) })
	}
	defineAction(opLoad, 24, func(d *decoder) Action {
		dst, value := d.subfield(), d.take(8)
		d.require(dst.Offset+dst.Bits <= dst.Field.Whole(d.tlv).Bits, ErrBadSetLen)
		d.require(bitLen(value) <= int(dst.Bits), ErrBadArgument)
		if d.err != nil {
			return nil
		}
		return Load(dst, d.tlv, value)
	})
	defineAction(opLoad2, atLeast(16), func(d *decoder) Action { return decodeSetField(d, true) })
	defineAction(opSetField, atLeast(8), func(d *decoder) Action { return decodeSetField(d, d.version >= V15) })
	defineWord("set_field", parseSetField)
	defineWord("load", func(p *parser, arg string) Action {
		from, to := p.arrow(arg)
		dst := p.subfield(to)
		value := p.wideNumber(from, int(dst.Bits))
		if p.err != nil {
			return nil
		}
		return Load(dst, p.TLV, value)
	})
}

// Load returns the action that writes a value to some bits of a field.
func Load(dst flow.Subfield, tlv *flow.TLVMap, value []byte) *SetField {
	size := dst.Field.Size(tlv)
	both := make([]byte, 2*size)
	a := &SetField{Field: dst.Field, Value: both[:size], Mask: both[size:], Form: formLoad}
	flow.CopyBits(a.Value, int(dst.Offset), value, 0, int(dst.Bits))
	flow.CopyBits(a.Mask, int(dst.Offset), ones, 0, int(dst.Bits))
	return a.dropFullMask()
}

var ones = bytes.Repeat([]byte{0xff}, flow.MaxFieldBytes)

func (a *SetField) dropFullMask() *SetField {
	if allOnes(a.Mask) {
		a.Mask = nil
	}
	return a
}

func decodeSetField(d *decoder, maskable bool) Action {
	id, value, mask := d.fieldEntry()
	d.operandError()
	d.require(mask == nil || maskable, ErrBadSetMask)
	d.require(withinMask(value, mask), ErrBadSetArgument)
	d.zero(len(d.b), ErrBadSetArgument)
	d.contextual = d.contextual || id == flow.FieldVLANTCI
	return (&SetField{Field: id, Value: bytes.Clone(value), Mask: bytes.Clone(mask)}).dropFullMask()
}

func parseSetField(p *parser, arg string) Action {
	from, to := p.arrow(arg)
	id := p.field(to)
	if id.Field().Codes == nil {
		p.fail("set_field cannot write %s", to)
	}
	value, mask := p.value(id, from)
	return (&SetField{Field: id, Value: value, Mask: mask}).dropFullMask()
}

func (a *SetField) encode(e *encoder) {
	e.remember(uint8(a.Form), bit(a.Tagged, uint8(1)))
	switch {
	case a.Form >= formSetter:
		a.encodeSetter(e)
	case e.version >= V15 && a.Field == flow.FieldVLANVID && a.Mask != nil:
		e.setField(flow.FieldVLANTCI, a.Value, a.Mask) // peers want the bit for "present" in any vlan_vid
	case e.version >= V15 || e.version >= V12 && a.Form == formSetField && a.Mask == nil:
		e.setField(a.Field, a.Value, a.Mask)
	case a.Form == formLoad || a.Mask != nil || !a.encodeAsSetter(e):
		a.encodeLoads(e)
	}
}

func (e *encoder) setField(id flow.FieldID, value, mask []byte) {
	start := e.open(opSetField)
	e.fieldEntry(id, e.version, value, mask)
	e.closePadded(start)
}

func (a *SetField) encodeSetter(e *encoder) {
	s, id, value := &setters[a.Form-formSetter], a.Field, a.Value
	switch id {
	case flow.FieldIPTOS:
		id, value = flow.FieldIPDSCP, []byte{value[0] >> 2}
	case flow.FieldL4Src, flow.FieldL4Dst:
		id = a.PortField
	}
	switch {
	case e.version >= V12 && !s.kept && id != flow.NoField:
		e.setField(id, value, nil)
	case s.code(e.version) == opcode{}:
		a.encodeLoads(e)
	default:
		s.encode(e, number(a.Value))
	}
}

// encodeAsSetter writes the standard action of 1.0 or 1.1 for a whole field, if there is one.
func (a *SetField) encodeAsSetter(e *encoder) bool {
	id, n := a.Field, number(a.Value)
	switch id {
	case flow.FieldVLANTCI:
		encodeTCI(e, uint16(n), a.Tagged)
		return true
	case flow.FieldVLANVID:
		opSetVLANVID.encode(e, n&vidBits)
		return true
	case flow.FieldVLANPCP:
		opSetVLANPCP.encode(e, n)
		return true
	case flow.FieldIPDSCP:
		id, n = flow.FieldIPTOS, n<<2
	case flow.FieldTCPSrc, flow.FieldUDPSrc:
		id = flow.FieldL4Src
	case flow.FieldTCPDst, flow.FieldUDPDst:
		id = flow.FieldL4Dst
	case flow.FieldEthSrc, flow.FieldEthDst, flow.FieldIPv4Src, flow.FieldIPv4Dst, flow.FieldIPTOS, flow.FieldIPECN:
	default:
		return false
	}
	s := setterOf(id)
	s.encode(e, n)
	return s.code(e.version) != opcode{}
}

func (a *SetField) encodeLoads(e *encoder) {
	if needsLongHeader(a.Field) || a.Field.IsTunMetadata() {
		start := e.open(opLoad2)
		e.fieldEntry(a.Field, nxm, a.Value, a.Mask)
		e.closePadded(start)
		return
	}
	for dst, value := range a.runs() {
		start := e.open(opLoad)
		e.subfield(dst).u64(value).closePadded(start)
	}
}

// runs yields the runs of masked bits, at most 64 at a time, with their values.
func (a *SetField) runs() iter.Seq2[flow.Subfield, uint64] {
	width := min(a.Field.Field().Bits, 8*len(a.Value))
	masked := func(i int) bool { return i < width && (a.Mask == nil || a.Mask[len(a.Mask)-1-i/8]>>(i%8)&1 != 0) }
	return func(yield func(flow.Subfield, uint64) bool) {
		for first := 0; first < width; {
			n := 0
			for n < maxPackedBits && masked(first+n) {
				n++
			}
			var value flow.U64
			flow.CopyBits(value[:], 0, a.Value, first, n)
			if n > 0 && !yield(flow.Subfield{Field: a.Field, Offset: uint16(first), Bits: uint16(n)}, value.Get()) {
				return
			}
			first += max(n, 1)
		}
	}
}

func (a *SetField) format(p *printer) {
	switch a.Form {
	case formSetField:
		p.s("set_field:").value(a.Field, a.Value, a.Mask).s("->").s(a.Field.String())
	case formLoad:
		for dst, value := range a.runs() {
			p.comma().s("load:").hex(value).s("->").subfield(dst)
		}
	default:
		s := &setters[a.Form-formSetter]
		if p.s(s.name); s.layout != "" {
			p.f(s.layout, number(a.Value))
		} else {
			p.s(":").value(a.Field, a.Value, nil)
		}
	}
}

func (a *SetField) check(c *checker) {
	needs := a.Field.Field().Needs
	c.writable(a.Field)
	if a.Form >= formSetter {
		c.require(validValue(a.Field, a.Value), ErrBadArgument)
		c.expects(needs)
		if needs == flow.NeedsPorts {
			a.PortField = portField(c.key(), a.Field)
		}
		return
	}
	c.needs(needs)
	c.require(a.Form == formLoad || validValue(a.Field, a.Value), ErrBadSetArgument)
	switch a.Field {
	case flow.FieldVLANVID:
		if a.Form == formSetField { // a load cannot reach the bit that says "present"
			c.require(a.Mask != nil || number(a.Value)&flow.VLANPresent != 0, ErrBadSetArgument)
			c.needs(flow.NeedsVLAN)
		}
	case flow.FieldVLANTCI:
		if a.Form == formSetField {
			a.Tagged = c.tagged()
		}
		a.Field.WriteMasked(c.key(), nil, a.Value, a.Mask)
	}
}

// portField returns the field that flow.FieldL4Src or FieldL4Dst is in a packet, or flow.NoField.
func portField(k *flow.Key, generic flow.FieldID) flow.FieldID {
	for _, src := range []flow.FieldID{flow.FieldTCPSrc, flow.FieldUDPSrc, flow.FieldSCTPSrc} {
		if src.Field().Needs.Holds(k, nil) {
			return src + generic - flow.FieldL4Src
		}
	}
	return flow.NoField
}

func (a *SetField) operands() []flow.Subfield { return []flow.Subfield{{Field: a.Field}} }
