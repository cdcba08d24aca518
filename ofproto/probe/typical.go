package probe

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// typicalValues are for the fields whose zero no real packet has. The addresses are reserved for documentation.
var typicalValues = []struct {
	field flow.FieldID
	value []byte
}{
	{flow.FieldEthSrc, net.HardwareAddr{0x00, 0x00, 0x5e, 0x00, 0x53, 0x01}},
	{flow.FieldEthDst, net.HardwareAddr{0x00, 0x00, 0x5e, 0x00, 0x53, 0x02}},
	{flow.FieldARPOp, []byte{0, 1}},
	{flow.FieldIPv4Src, netip.MustParseAddr("198.51.100.1").AsSlice()},
	{flow.FieldIPv4Dst, netip.MustParseAddr("198.51.100.2").AsSlice()},
	{flow.FieldIPv6Src, netip.MustParseAddr("2001:db8::1").AsSlice()},
	{flow.FieldIPv6Dst, netip.MustParseAddr("2001:db8::2").AsSlice()},
	{flow.FieldIPTTL, []byte{64}},
	{flow.FieldTCPSrc, dynamicPort}, {flow.FieldTCPDst, discardPort},
	{flow.FieldUDPSrc, dynamicPort}, {flow.FieldUDPDst, discardPort},
	{flow.FieldSCTPSrc, dynamicPort}, {flow.FieldSCTPDst, discardPort},
	{flow.FieldICMPType, []byte{8}}, {flow.FieldICMPv6Type, []byte{128}}, // echo requests
}

var dynamicPort, discardPort = []byte{0xc0, 0}, []byte{0, 9}

// Complete returns the packet that a match describes, with a typical value in each field
// that it leaves out and that is wanted. The text names those values.
func Complete(given *flow.Match, wanted func(flow.FieldID) bool) (key flow.Key, assumed string) {
	whole := *given
	for _, t := range typicalValues {
		if wanted(t.field) && !given.Has(t.field) && t.field.Field().Needs.Holds(&given.Key, nil) {
			whole.Set(t.field, nil, t.value, nil)
		}
	}
	terms := func(m *flow.Match) []string { return strings.Split(openflow.Syntax{}.FormatMatch(headersOf(m)), ",") }
	said := terms(given)
	return whole.Key, strings.Join(slices.DeleteFunc(terms(&whole), func(term string) bool { return slices.Contains(said, term) }), ",")
}

// headersOf leaves out what needs a bridge's option table to be written.
func headersOf(m *flow.Match) *flow.Match {
	headers := *m
	clear(headers.Mask.Words()[flow.WordTunID:])
	return &headers
}
