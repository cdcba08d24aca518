package openflow

import (
	"encoding/hex"
	"errors"
	"strings"
	"testing"
)

// Only Open vSwitch 3.7 and later know these, so the corpus cannot hold them.
func TestTheUpperRegisters(t *testing.T) {
	const text = "reg16=0x1,reg31=0x20/0xf0 actions=set_field:0x5->reg17,move:NXOXM_ET_XXREG7[0..63]->OXM_OF_PKT_REG15[],output:NXOXM_ET_REG20[0..15]"
	fm := must(testSyntax.ParseFlow(text))
	for version, want := range map[Version][]string{
		V13: {"ffff22080000232000000001", "ffff410c0000232000000020000000f0", "ffff24080000232000000005", "ffff481400002320", "80011e08"},
		V15: {"8001111000000001", "80011f10"},
	} {
		c := newCodec(version)
		wire := c.Append(nil, 1, fm)
		for _, part := range want {
			if !strings.Contains(hex.EncodeToString(wire), part) {
				t.Errorf("%v: no %s in %x", version, part, wire)
			}
		}
		read := must(c.Decode(wire)).(*FlowMod)
		if got := testSyntax.FormatFlow(&FlowStats{Priority: read.Priority, Match: &read.Match, Actions: read.Actions}); got != text {
			t.Errorf("%v: got %s", version, got)
		}
	}
	for _, action := range []string{"learn(reg16[])", "ct(zone=reg16[0..15])", "multipath(eth_src,0,hrw,2,0,reg16[])"} {
		if _, err := testSyntax.ParseActions(action); !errors.Is(err, ErrBadSetType) {
			t.Errorf("%s, which has no room for the field's header, gave %v", action, err)
		}
	}
}
