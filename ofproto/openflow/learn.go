package openflow

import (
	"bytes"

	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
)

// Cover sets in mask the bits of a packet that FlowMod reads.
func (a *Learn) Cover(mask *flow.Key, tlv *flow.TLVMap) {
	for _, spec := range a.Specs {
		if spec.Src.Field != flow.NoField {
			spec.Src.Cover(mask, tlv)
		}
	}
}

// FlowMod overwrites m with the flow mod that the action makes of a packet.
func (a *Learn) FlowMod(key *flow.Key, tlv *flow.TLVMap, m *FlowMod) {
	*m = FlowMod{
		Command: FlowModifyStrict, AddIfMissing: true, Priority: a.Priority, NewCookie: a.Cookie, SetCookie: true,
		IdleTimeout: a.IdleTimeout, HardTimeout: a.HardTimeout, BufferID: NoBuffer,
	}
	m.Table, m.OutPort, m.OutGroup = a.Table, PortAny, GroupAny
	if a.SendFlowRemoved {
		m.Flags = FlowSendRemoved
	}
	if a.FinIdleTimeout != 0 || a.FinHardTimeout != 0 {
		m.Actions = append(m.Actions, &FinTimeout{a.FinIdleTimeout, a.FinHardTimeout})
	}
	for _, spec := range a.Specs {
		var buffer [flow.MaxFieldBytes]byte
		value := buffer[:]
		if spec.Src.Field != flow.NoField {
			spec.Src.Read(key, tlv, value)
		} else {
			flow.CopyBits(value, 0, spec.Value, 0, int(spec.Src.Bits))
		}
		switch spec.Kind {
		case LearnMatch:
			m.Match.SetSubfield(spec.Dst, tlv, value)
		case LearnLoad:
			m.Actions = append(m.Actions, loadOf(spec.Dst, tlv, value))
		case LearnOutput:
			if port, ok := learntPort(value); ok {
				m.Actions = append(m.Actions, &Output{Port: port})
			}
		}
	}
}

func loadOf(dst flow.Subfield, tlv *flow.TLVMap, value []byte) *SetField {
	size := dst.Field.Size(tlv)
	a := &SetField{Field: dst.Field, Value: make([]byte, size)}
	flow.CopyBits(a.Value, int(dst.Offset), value, 0, int(dst.Bits))
	if dst != dst.Field.Whole(tlv) {
		a.Mask = make([]byte, size)
		flow.CopyBits(a.Mask, int(dst.Offset), bytes.Repeat([]byte{0xff}, size), 0, int(dst.Bits))
	}
	return a
}

// learntPort reads a port that a learnt flow may output to.
func learntPort(value []byte) (Port, bool) {
	high, low := value[:len(value)-2], value[len(value)-2:]
	port := Port16(uint16(low[0])<<8 | uint16(low[1]))
	allowed := port < MaxPort || port == PortInPort || port == PortFlood || port == PortAll || port == PortLocal
	return port, allowed && len(bytes.TrimLeft(high, "\x00")) == 0
}
