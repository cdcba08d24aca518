package openflow

import (
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// operandField reads the header that names an action's operand.
func (d *decoder) operandField() flow.FieldID {
	if d.err != nil {
		return flow.NoField
	}
	id, masked, length := d.fieldHeader()
	d.require(!masked, ErrBadSetMask)
	d.require(length == id.Size(d.tlv) || id.IsTunMetadata(), ErrBadSetLen)
	d.operandError()
	return id
}

// operandError turns a failure that suits a match into the one for an action.
func (d *decoder) operandError() {
	switch errorOf(d.err) {
	case ErrBadField:
		d.err = ErrBadSetType
	case ErrBadMatchLen:
		d.err = ErrBadSetLen
	case ErrBadValue:
		d.err = ErrBadSetArgument
	}
}

// packedRange unpacks the 16 bits in which most Nicira actions give a range.
func packedRange(id flow.FieldID, packed uint16) flow.Subfield {
	return flow.Subfield{Field: id, Offset: packed >> 6, Bits: packed&0x3f + 1}
}

func packRange(s flow.Subfield) uint16 { return s.Offset<<6 | (s.Bits - 1) }

// subfield reads a packed range and then its field.
func (d *decoder) subfield() flow.Subfield {
	packed := d.u16()
	return packedRange(d.operandField(), packed)
}

func (e *encoder) operandField(id flow.FieldID, version Version) *encoder {
	size := id.Size(e.tlv)
	if size == 0 {
		size = id.Field().Bytes
	}
	return e.fieldHeader(id.Code(uint8(version)), false, size)
}

// shortField writes a header where there is room for only 32 bits.
func (e *encoder) shortField(id flow.FieldID) *encoder {
	if needsLongHeader(id) {
		return e.operandField(id, V15)
	}
	return e.operandField(id, nxm)
}

func needsLongHeader(id flow.FieldID) bool {
	return id.Code(uint8(nxm)).Class == flow.ClassExperimenter
}

func (e *encoder) subfield(s flow.Subfield) *encoder { return e.u16(packRange(s)).shortField(s.Field) }

// maxPackedBits is the widest range that packRange can hold.
const maxPackedBits = 64

func (p *printer) subfield(s flow.Subfield) *printer {
	name := s.Field.String()
	if code := s.Field.Code(uint8(nxm)); code != nil {
		name = code.Name
	}
	switch {
	case s.Offset == 0 && int(s.Bits) == s.Field.Field().Bits:
		return p.f("%s[]", name)
	case s.Bits == 1:
		return p.f("%s[%d]", name, s.Offset)
	}
	return p.f("%s[%d..%d]", name, s.Offset, s.Offset+s.Bits-1)
}

// isSubfield reports whether text begins with the name of a field.
func isSubfield(text string) bool {
	name, _, _ := strings.Cut(text, "[")
	return flow.FieldByName(name) != flow.NoField
}

func (p *parser) subfield(text string) flow.Subfield {
	name, bits, ranged := strings.Cut(text, "[")
	id := p.field(name)
	p.require(id.Field().Codes != nil, "an action cannot refer to %s", name)
	whole := id.Whole(p.TLV)
	bits, closed := strings.CutSuffix(bits, "]")
	p.require(ranged == closed, "%q lacks its ]", text)
	if bits == "" {
		return whole
	}
	from, to, ok := strings.Cut(bits, "..")
	if !ok {
		to = from
	}
	first, last := p.u16(from), p.u16(to)
	p.require(first <= last && last < whole.Bits, "%q is not within the field's %d bits", text, whole.Bits)
	return flow.Subfield{Field: id, Offset: first, Bits: last - first + 1}
}

// shortSubfield parses a subfield that has to suit packRange.
func (p *parser) shortSubfield(text string) flow.Subfield {
	s := p.subfield(text)
	p.require(s.Bits <= maxPackedBits, "%q is wider than %d bits", text, maxPackedBits)
	return s
}

// ParseSubfield parses FIELD, FIELD[], FIELD[BIT] or FIELD[FIRST..LAST].
func (s Syntax) ParseSubfield(text string) (flow.Subfield, error) {
	p := &parser{Syntax: s}
	subfield := p.subfield(text)
	return subfield, p.err
}
