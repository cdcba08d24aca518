package openflow

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// nxm is the version for which flow.FieldID.Code gives NXM's headers.
const nxm = V10

// NXM carries a cookie filter in a match. Only its length tells it from mpls_ttl.
const (
	cookieHeader       = 0x00013c08
	maskedCookieHeader = 0x00013d10
)

// fieldHeader reads an NXM or OXM header, and returns the length of its payload.
func (d *decoder) fieldHeader() (id flow.FieldID, masked bool, length int) {
	header, experimenter := d.u32(), uint32(0)
	class, length := uint16(header>>16), int(header&0xff)
	if class == flow.ClassExperimenter {
		experimenter, length = d.u32(), length-4
	}
	id = flow.FieldByCode(class, uint8(header>>9), experimenter)
	switch {
	case id == flow.NoField:
		d.fail(fmt.Errorf("%w: field %d of class %#x is not supported", ErrBadField, header>>9&0x7f, class))
	case id.IsTunMetadata() && id.Size(d.tlv) == 0:
		d.fail(fmt.Errorf("%w: %v has no tunnel option; map one with add-tlv-map", ErrUnmappedTLVField, id))
	}
	return id, header&0x100 != 0, length
}

// fieldEntry reads a header and its payload. The mask is nil if there is none;
// both are borrowed, and are as wide as the field.
func (d *decoder) fieldEntry() (id flow.FieldID, value, mask []byte) {
	id, masked, length := d.fieldHeader()
	if value = d.take(length); masked {
		d.require(length%2 == 0, ErrBadMatchLen)
		value, mask = value[:len(value)/2], value[len(value)/2:]
	}
	size := id.Size(d.tlv)
	if id.IsTunMetadata() && d.err == nil {
		d.require(allZero(value[:max(len(value)-size, 0)]), ErrBadValue)
		if value = resize(value, size); masked {
			mask = resize(mask, size)
		}
	}
	d.require(len(value) == size, ErrBadMatchLen)
	if d.err != nil {
		return flow.NoField, nil, nil
	}
	return id, value, mask
}

// resize returns the low size bytes of a big-endian value, in a new slice.
func resize(value []byte, size int) []byte {
	b := make([]byte, size)
	flow.CopyBits(b, 0, value, 0, 8*size)
	return b
}

func bitLen(value []byte) int {
	i := slices.IndexFunc(value, func(c byte) bool { return c != 0 })
	if i < 0 {
		return 0
	}
	return 8*(len(value)-i-1) + bits.Len8(value[i])
}

// validValue reports whether a packet could have the value in the field.
func validValue(id flow.FieldID, value []byte) bool {
	f := id.Field()
	switch id {
	case flow.FieldInPortOXM, flow.FieldActsetOutput:
		return Port(number(value)).representable()
	case flow.FieldIPTOS:
		return value[0]&3 == 0
	case flow.FieldVLANVID:
		return bitLen(value) <= 13
	case flow.FieldCTState, flow.FieldARPOp:
		return bitLen(value) <= 8
	case flow.FieldPacketType:
		return allZero(value)
	}
	return f.Bits == 8*f.Bytes || bitLen(value) <= f.Bits
}

func withinMask(value, mask []byte) bool {
	for i := range mask {
		if value[i]&^mask[i] != 0 {
			return false
		}
	}
	return true
}

// matchRules say what a list of fields may hold.
type matchRules uint8

const (
	flowFields     matchRules = iota
	pipelineFields            // a packet-out's
	packetFields              // a packet-in's, which need no prerequisites
)

// fields reads all that is left into a match. Cookie filters go to filter, if it is not nil.
func (d *decoder) fields(m *flow.Match, rules matchRules, filter *FlowFilter) {
	for d.more() {
		if header := number(d.b[:min(4, len(d.b))]); header == cookieHeader || header == maskedCookieHeader {
			d.cookie(filter)
			continue
		}
		id, value, mask := d.fieldEntry()
		switch {
		case d.err != nil:
		case !withinMask(value, mask):
			d.fail(ErrBadWildcards)
		case mask != nil && !id.Is(flow.Maskable) && !allOnes(mask) && !allZero(mask):
			d.fail(ErrBadMask)
		case rules == pipelineFields && !id.Is(flow.Pipeline):
			d.fail(ErrPipelineFieldsOnly)
		case rules == flowFields && !m.Implies(id.Field().Needs):
			d.fail(fmt.Errorf("%w: %v", ErrBadPrereq, id))
		case m.Has(id):
			d.fail(fmt.Errorf("%w: %v", ErrDuplicateField, id))
		case !validValue(id, value):
			d.fail(fmt.Errorf("%w: %v", ErrBadValue, id))
		case mask == nil || !allZero(mask) || id.IsTunMetadata():
			m.Set(id, d.tlv, value, mask)
		}
	}
}

func (d *decoder) cookie(filter *FlowFilter) {
	if filter == nil {
		d.fail(ErrBadField)
		return
	}
	d.require(filter.CookieMask == 0, ErrDuplicateField)
	masked := d.u32() == maskedCookieHeader
	filter.Cookie, filter.CookieMask = d.u64(), ^uint64(0)
	if masked {
		filter.CookieMask = d.u64()
	}
	d.require(filter.Cookie&^filter.CookieMask == 0, ErrBadWildcards)
}

// nxMatch reads length bytes of NXM, and their padding.
func (d *decoder) nxMatch(length int, m *flow.Match, filter *FlowFilter) {
	outer := d.enter(length, ErrBadMatchLen)
	d.fields(m, flowFields, filter)
	d.leave(outer)
	d.skip(padding(length))
}

// The types of an ofp_match.
const (
	matchStandard = 0
	matchOXM      = 1
)

// match reads the version's ofp_match.
func (d *decoder) match(m *flow.Match, rules matchRules) {
	if d.version == V10 {
		d.match10(m)
		return
	}
	kind, length := d.u16(), int(d.u16())
	outer := d.enter(length-4, ErrBadMatchLen)
	switch {
	case kind == matchOXM:
		d.fields(m, rules, nil)
	case kind == matchStandard && rules == flowFields:
		d.match11(m)
	default:
		d.fail(ErrBadMatchType)
	}
	d.leave(outer)
	d.skip(padding(length))
}

// fieldHeader writes the header of a payload of length bytes.
func (e *encoder) fieldHeader(code *flow.Code, masked bool, length int) *encoder {
	e.u16(code.Class).u8(code.Number<<1 | bit(masked, uint8(1)))
	if code.Class == flow.ClassExperimenter {
		return e.u8(uint8(length + 4)).u32(code.Experimenter)
	}
	return e.u8(uint8(length))
}

func (e *encoder) fieldEntry(id flow.FieldID, version Version, value, mask []byte) {
	e.fieldHeader(id.Code(uint8(version)), mask != nil, len(value)+len(mask)).bytes(value).bytes(mask)
}

// fields writes a match as NXM or OXM, prerequisites first.
func (e *encoder) fields(m *flow.Match, version Version) {
	if e.template != nil {
		e.template.write(e, m, version)
	} else {
		e.eachField(m, version)
	}
}

func (e *encoder) eachField(m *flow.Match, version Version) {
	tuple, lastXReg := false, flow.NoField
	for id := range m.Fields() {
		switch {
		case id >= flow.FieldCTIPv4Src && id <= flow.FieldCTL4Dst:
			tuple = true
		case version < V12:
			e.field(m, id, version)
		case id == flow.FieldInPort:
			e.field(m, flow.FieldInPortOXM, version)
		case id == flow.FieldIPTOS:
			e.field(m, flow.FieldIPDSCP, version)
		case id == flow.FieldVLANTCI:
			e.vlanFields(m, version)
		case version >= V15 && id-flow.FieldReg0 < flow.NumRegs:
			if xreg := flow.FieldXReg0 + (id-flow.FieldReg0)/2; xreg != lastXReg {
				e.field(m, xreg, version)
				lastXReg = xreg
			}
		default:
			e.field(m, id, version)
		}
	}
	for id := flow.FieldCTIPv4Src; tuple && id <= flow.FieldCTL4Dst; id++ {
		if m.Has(id) && m.Implies(id.Field().Needs) {
			e.field(m, id, version)
		}
	}
}

func (e *encoder) field(m *flow.Match, id flow.FieldID, version Version) {
	code, size := id.Code(uint8(version)), id.Size(e.tlv)
	if code == nil {
		return
	}
	if m.Exact(id, e.tlv) {
		id.Read(&m.Key, e.tlv, e.fieldHeader(code, false, size).extend(size))
		e.template.note(id, len(e.b)-size, size)
		return
	}
	if id.IsTunMetadata() && allZero(e.tlv.Data(&m.Mask, uint8(id-flow.FieldTunMetadata0))) {
		e.fieldHeader(code, true, 0) // the option must only be present
		return
	}
	payload := e.fieldHeader(code, true, 2*size).extend(2 * size)
	id.Read(&m.Key, e.tlv, payload[:size])
	id.Read(&m.Mask, e.tlv, payload[size:])
	e.template.note(id, len(e.b)-2*size, size)
}

// The parts of a TCI in a key.
const (
	vidBits = 0x0fff
	pcpBits = 0xe000
)

// vlanFields writes a TCI as OXM's two fields, if they can say the same.
func (e *encoder) vlanFields(m *flow.Match, version Version) {
	tci, mask := m.Key.VLANTCI.Get(), m.Mask.VLANTCI.Get()
	untagged := tci == 0 && mask&flow.VLANPresent != 0 && (e.codec == nil || !e.codec.WholeTCI)
	switch {
	case mask&pcpBits == 0 || untagged:
		e.field(m, flow.FieldVLANVID, version)
	case mask&pcpBits == pcpBits && tci&flow.VLANPresent != 0:
		e.field(m, flow.FieldVLANVID, version)
		e.field(m, flow.FieldVLANPCP, version)
	default:
		e.field(m, flow.FieldVLANTCI, version)
	}
}

// nxMatch writes padded NXM, and stores its length at an offset.
func (e *encoder) nxMatch(m *flow.Match, lengthAt int) {
	start := len(e.b)
	e.fields(m, nxm)
	e.setLength(lengthAt, start).align(start)
}

// match writes the version's ofp_match. That of 1.0 leaves out what it cannot
// hold; 1.1 falls back on OXM, which Open vSwitch always sends there.
func (e *encoder) match(m *flow.Match) *encoder {
	switch {
	case e.version == V10:
		e.match10(m)
	case e.version == V11 && e.match11(m):
	default:
		start := e.openTLV(matchOXM)
		e.fields(m, max(e.version, V12))
		e.closeProperty(start)
	}
	return e
}
