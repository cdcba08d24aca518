package openflow

import (
	"math/bits"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// The fixed matches of 1.0 and 1.1 reuse members across protocols as flow.Key
// does, so they are read into the IP fields and then normalised.

// Wildcard bits of 1.0.
const (
	wild10InPort = 1 << iota
	wild10VLAN
	wild10EthSrc
	wild10EthDst
	wild10EthType
	wild10Proto
	wild10L4Src
	wild10L4Dst

	wild10SrcShift = 8
	wild10DstShift = 14
	wild10PCP      = 1 << 20
	wild10TOS      = 1 << 21
	wild10All      = 1<<22 - 1
)

// Wildcard bits of 1.1.
const (
	wild11InPort = 1 << iota
	wild11VLAN
	wild11PCP
	wild11EthType
	wild11TOS
	wild11Proto
	wild11L4Src
	wild11L4Dst
	wild11MPLSLabel
	wild11MPLSTC

	wild11All = 1<<iota - 1
)

// Special VLAN numbers.
const (
	vlanAny  = 0xfffe
	vlanNone = 0xffff
)

// fixedMember is a member of a fixed match that one bit wildcards.
type fixedMember struct {
	field    flow.FieldID
	offset   int
	wildcard uint32
}

const (
	match10Len = 40
	match11Len = 84 // after the type and length
)

var (
	members10 = []fixedMember{
		{flow.FieldInPort, 4, wild10InPort}, {flow.FieldEthSrc, 6, wild10EthSrc}, {flow.FieldEthDst, 12, wild10EthDst},
		{flow.FieldDLVLAN, 18, wild10VLAN}, {flow.FieldDLVLANPCP, 20, wild10PCP}, {flow.FieldEthType, 22, wild10EthType},
		{flow.FieldIPTOS, 24, wild10TOS}, {flow.FieldIPProto, 25, wild10Proto},
		{flow.FieldL4Src, 36, wild10L4Src}, {flow.FieldL4Dst, 38, wild10L4Dst},
	}
	prefixes10 = []fixedMember{{flow.FieldIPv4Src, 28, wild10SrcShift}, {flow.FieldIPv4Dst, 32, wild10DstShift}}
	members11  = []fixedMember{
		{flow.FieldInPortOXM, 0, wild11InPort}, {flow.FieldDLVLAN, 32, wild11VLAN}, {flow.FieldDLVLANPCP, 34, wild11PCP},
		{flow.FieldEthType, 36, wild11EthType}, {flow.FieldIPTOS, 38, wild11TOS}, {flow.FieldIPProto, 39, wild11Proto},
		{flow.FieldL4Src, 56, wild11L4Src}, {flow.FieldL4Dst, 58, wild11L4Dst},
		{flow.FieldMPLSLabel, 60, wild11MPLSLabel}, {flow.FieldMPLSTC, 64, wild11MPLSTC},
	}
	// Each of these is followed by the complement of its mask.
	masked11 = []fixedMember{
		{field: flow.FieldEthSrc, offset: 8}, {field: flow.FieldEthDst, offset: 20}, {field: flow.FieldIPv4Src, offset: 40},
		{field: flow.FieldIPv4Dst, offset: 48}, {field: flow.FieldMetadata, offset: 68},
	}
)

func (f fixedMember) in(match []byte) []byte { return match[f.offset:][:f.field.Size(nil)] }

func (f fixedMember) maskIn(match []byte) []byte { return f.in(match[f.field.Size(nil):]) }

func readMembers(m *flow.Match, members []fixedMember, b []byte, wildcards uint32) {
	for _, f := range members {
		if wildcards&f.wildcard == 0 {
			m.Set(f.field, nil, f.in(b), nil)
		}
	}
}

func writeMembers(m *flow.Match, members []fixedMember, b []byte) (wildcards uint32) {
	for _, f := range members {
		f.field.Read(&m.Key, nil, f.in(b))
		wildcards |= bit(!m.Has(f.field), f.wildcard)
	}
	return wildcards
}

func matchTCI(m *flow.Match, tci, mask uint16) {
	m.Key.VLANTCI.Set(tci)
	m.Mask.VLANTCI.Set(mask)
}

func untagged(m *flow.Match) bool {
	return m.Mask.VLANTCI.Get()&^m.Key.VLANTCI.Get()&flow.VLANPresent != 0
}

func complement(dst, src []byte) []byte {
	for i, c := range src {
		dst[i] = ^c
	}
	return dst[:len(src)]
}

func (d *decoder) match10(m *flow.Match) {
	b := d.take(match10Len)
	wildcards := uint32(number(b[:4]))
	readMembers(m, members10, b, wildcards)
	if wildcards&wild10VLAN == 0 && number(b[18:20]) == vlanNone {
		matchTCI(m, 0, 0xffff)
	}
	for _, f := range prefixes10 {
		var mask flow.U32
		mask.Set(^uint32(0) << (wildcards >> f.wildcard & 0x3f))
		m.Set(f.field, nil, f.in(b), mask[:])
	}
	m.Normalize(nil)
}

func (e *encoder) match10(m *flow.Match) {
	b := e.extend(match10Len)
	wildcards := writeMembers(m, members10, b)
	if untagged(m) {
		(*flow.U16)(b[18:]).Set(vlanNone)
		wildcards = wildcards&^wild10VLAN | wild10PCP
	}
	for _, f := range prefixes10 {
		f.field.Read(&m.Key, nil, f.in(b))
		prefix := bits.LeadingZeros32(^uint32(f.field.Whole(nil).Get(&m.Mask, nil)))
		wildcards |= uint32(32-prefix) << f.wildcard
	}
	(*flow.U32)(b).Set(wildcards)
}

func (d *decoder) match11(m *flow.Match) {
	b := d.take(match11Len)
	d.require(!d.more(), ErrBadMatchLen)
	wildcards, vlan := uint32(number(b[4:8])), number(b[32:34])
	if wildcards&wild11VLAN != 0 || vlan == vlanNone {
		wildcards |= wild11PCP
	}
	for _, f := range members11 {
		if wildcards&f.wildcard == 0 && (f.field != flow.FieldDLVLAN || vlan < vlanAny) {
			d.require(validValue(f.field, f.in(b)), ErrBadValue)
		}
	}
	switch {
	case wildcards&wild11VLAN != 0:
	case vlan == vlanNone:
		matchTCI(m, 0, 0xffff)
	case vlan == vlanAny:
		matchTCI(m, flow.VLANPresent, flow.VLANPresent)
	}
	readMembers(m, members11, b, wildcards|bit(vlan >= vlanAny, uint32(wild11VLAN)))
	for _, f := range masked11 {
		var mask [8]byte
		m.Set(f.field, nil, f.in(b), complement(mask[:], f.maskIn(b)))
	}
	m.Normalize(nil)
}

// match11 writes nothing, and reports false, unless the fixed match says exactly the same.
func (e *encoder) match11(m *flow.Match) bool {
	start := len(e.b)
	b := e.u16(matchStandard).u16(4 + match11Len).extend(match11Len)
	wildcards := writeMembers(m, members11, b)
	switch vlan := (*flow.U16)(b[32:]); {
	case untagged(m):
		vlan.Set(vlanNone)
		wildcards = wildcards&^wild11VLAN | wild11PCP
	case m.Has(flow.FieldVLANTCI) && !m.Has(flow.FieldDLVLAN):
		vlan.Set(vlanAny)
		wildcards &^= wild11VLAN
	}
	for _, f := range masked11 {
		f.field.Read(&m.Key, nil, f.in(b))
		f.field.Read(&m.Mask, nil, f.maskIn(b))
		complement(f.maskIn(b), f.maskIn(b))
	}
	(*flow.U32)(b[4:]).Set(wildcards)
	var read flow.Match // 1.1 knows no IPv6, so a peer would not look at its protocol
	if (&decoder{b: b}).match11(&read); read != *m || m.Implies(flow.NeedsIPv6) && m.Has(flow.FieldIPProto) {
		e.b = e.b[:start]
	}
	return len(e.b) > start
}
