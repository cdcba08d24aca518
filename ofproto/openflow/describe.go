package openflow

import (
	"fmt"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// ChangeIn returns the flow, group or meter mod that a message is, or adds to a bundle; otherwise nil.
func ChangeIn(message []byte) []byte {
	if len(message) < HeaderLen {
		return nil
	}
	codec := Codec{Version: Version(message[0])}
	if IsChange(message) {
		return message
	}
	d := decoder{b: message, version: codec.Version}
	if k := d.header(); k == kindBundleAdd || k == kindBundleAddONF {
		if m, err := codec.Decode(message); err == nil && IsChange(m.(*BundleAdd).Message) {
			return m.(*BundleAdd).Message
		}
	}
	return nil
}

// DescribeChange writes a flow, group or meter mod for a person, even one that is refused.
func DescribeChange(message []byte, tlv *flow.TLVMap, flowModTableID bool) string {
	codec, syntax := Codec{Version: Version(message[0]), TLV: tlv, FlowModTableID: flowModTableID}, Syntax{TLV: tlv}
	m, err := codec.DecodeUnchecked(message)
	switch m := m.(type) {
	case *GroupMod:
		return syntax.FormatGroup(&m.GroupDesc)
	case *MeterMod:
		return syntax.FormatMeter(&m.MeterConfig)
	}
	fm := codec.flowMod // holds what came before a failure
	if fm == nil {
		return "a change to a port, group or meter"
	}
	stats := FlowStats{Table: bit(fm.Table != TableAll, fm.Table), Priority: fm.Priority, Cookie: fm.NewCookie, Match: &fm.Match, Actions: fm.Actions}
	if err == nil {
		return syntax.FormatFlow(&stats)
	}
	stats.Actions = nil
	text := syntax.FormatFlow(&stats)
	return fmt.Sprint(text[:len(text)-len("actions=drop")], "(the rest cannot be read)")
}
