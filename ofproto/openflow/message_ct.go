package openflow

import (
	"bytes"
	"math"
	"net/netip"
)

// CTTuple selects connections by one direction. A zero member selects any.
type CTTuple struct {
	Src, Dst         netip.Addr
	SrcPort, DstPort uint16

	ICMPID                              uint16
	ICMPType, ICMPCode                  uint8
	HasICMPID, HasICMPType, HasICMPCode bool
}

// CTFlush removes connections. NXT_CT_FLUSH_ZONE gives only a zone.
type CTFlush struct {
	HasZone     bool
	Zone        uint16
	Proto       uint8 // 0 for any
	Orig, Reply CTTuple

	Mark, MarkMask   uint32
	Label, LabelMask [16]byte
}

// The properties of NXT_CT_FLUSH.
const (
	flushOrig = iota
	flushReply
	flushZone
	flushMark
	flushMarkMask
	flushLabel
	flushLabelMask
)

// The properties of a tuple.
const (
	tupleSrc = iota
	tupleDst
	tupleSrcPort
	tupleDstPort
	tupleICMPID
	tupleICMPType
	tupleICMPCode
)

func init() {
	defineMessage(nxt(29), AllVersions, func(r *request) Message {
		r.zero(6, ErrMustBeZero)
		return &CTFlush{HasZone: true, Zone: r.u16()}
	})
	defineMessage(nxt(32), AllVersions, decodeCTFlush)
}

func decodeCTFlush(r *request) Message {
	m := &CTFlush{Proto: r.u8()}
	r.zero(7, ErrMustBeZero)
	var given [flushLabelMask + 1]bool
	for kind := range r.properties() {
		switch kind {
		case flushOrig:
			m.Orig.decode(r)
		case flushReply:
			m.Reply.decode(r)
		case flushZone:
			m.HasZone, m.Zone = true, r.u16()
		case flushMark:
			given[flushMark], m.Mark = true, r.u32()
		case flushMarkMask:
			given[flushMarkMask], m.MarkMask = true, r.u32()
		case flushLabel:
			given[flushLabel], m.Label = true, [16]byte(r.take(16))
		case flushLabelMask:
			given[flushLabelMask], m.LabelMask = true, [16]byte(r.take(16))
		default:
			r.unknownProperty(kind)
		}
		r.skipCountedPadding()
	}
	// A value without a mask must match whole.
	if given[flushMark] && !given[flushMarkMask] {
		m.MarkMask = math.MaxUint32
	}
	if given[flushLabel] && !given[flushLabelMask] {
		m.LabelMask = [16]byte(bytes.Repeat([]byte{0xff}, 16))
	}
	return m
}

func (t *CTTuple) decode(r *request) {
	address := func() netip.Addr { return netip.AddrFrom16([16]byte(r.take(16))).Unmap() }
	r.skip(4)
	for kind := range r.properties() {
		switch kind {
		case tupleSrc:
			t.Src = address()
		case tupleDst:
			t.Dst = address()
		case tupleSrcPort:
			t.SrcPort = r.u16()
		case tupleDstPort:
			t.DstPort = r.u16()
		case tupleICMPID:
			t.HasICMPID, t.ICMPID = true, r.u16()
		case tupleICMPType:
			t.HasICMPType, t.ICMPType = true, r.u8()
		case tupleICMPCode:
			t.HasICMPCode, t.ICMPCode = true, r.u8()
		default:
			r.unknownProperty(kind)
		}
		r.skipCountedPadding()
	}
}

// skipCountedPadding allows for ovs-ofctl, whose short properties count their padding in their length.
func (r *request) skipCountedPadding() {
	if len(r.b) < 4 {
		r.skip(len(r.b))
	}
}
