package openflow

import (
	"errors"
	"iter"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// TLVCommand is what a TLVTableMod does.
type TLVCommand uint16

// The commands.
const (
	TLVAdd TLVCommand = iota
	TLVDelete
	TLVClear
)

// TLVTableMod changes the bindings of tunnel options to fields.
type TLVTableMod struct {
	Command TLVCommand
	TLVs    []flow.TLV
}

// TLVTableRequest asks for the bindings of tunnel options.
type TLVTableRequest struct{}

// TLVTableReply answers a TLVTableRequest.
type TLVTableReply struct{ Map *flow.TLVMap }

func init() {
	defineMessage(nxt(24), AllVersions, decodeTLVTableMod)
	defineMessage(nxt(25), AllVersions, bare[TLVTableRequest])
}

func decodeTLVTableMod(r *request) Message {
	m := &TLVTableMod{Command: TLVCommand(r.u16())}
	r.require(m.Command <= TLVClear, ErrBadTLVCommand)
	r.skip(6)
	m.TLVs = r.tlvs()
	return m
}

func (r *request) tlvs() (list []flow.TLV) {
	for ; r.more(); r.skip(2) {
		t, index := flow.TLV{Class: r.u16(), Type: r.u8(), Len: r.u8()}, r.u16()
		r.require(t.Len%4 == 0 && t.Len > 0 && t.Len <= flow.MaxFieldBytes, ErrBadTLVLen)
		r.require(index < flow.NumTunMetadata, ErrBadTLVIndex)
		if t.Index = uint8(index); r.err == nil {
			list = append(list, t)
		}
	}
	return list
}

// Apply returns the map that the message makes of another.
func (m *TLVTableMod) Apply(tlv *flow.TLVMap) (_ *flow.TLVMap, err error) {
	if m.Command == TLVClear {
		return nil, nil
	}
	for _, t := range m.TLVs {
		if m.Command == TLVDelete {
			tlv = tlv.Without(t.Index)
			continue
		}
		switch tlv, err = tlv.With(t); {
		case errors.Is(err, flow.ErrFieldMapped):
			return nil, ErrTLVAlreadyMapped
		case errors.Is(err, flow.ErrOptionMapped):
			return nil, ErrTLVDuplicate
		case err != nil:
			return nil, ErrTLVTableFull
		}
	}
	return tlv, nil
}

func (m *TLVTableReply) encode(e *encoder) {
	e.startReply().u32(uint32(flow.TLVSpace)).u16(flow.NumTunMetadata).pad(10)
	e.tlvs(m.Map.All())
}

func (m *TLVTableMod) encode(e *encoder) {
	e.start(nxt(24)).u16(uint16(m.Command)).pad(6).tlvs(slices.Values(m.TLVs))
}

// tlvs ends a message with bindings.
func (e *encoder) tlvs(all iter.Seq[flow.TLV]) {
	for t := range all {
		e.u16(t.Class).u8(t.Type).u8(t.Len).u16(uint16(t.Index)).pad(2)
	}
	e.finish()
}
