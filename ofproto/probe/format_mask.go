package probe

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// A port can rule a packet out before its protocol is read.
var portsOfAnyProtocol = attribute{"l4", flow.NeedsNothing, pair("src", "dst", flow.FieldUDPSrc)}

// Mask names the fields that a megaflow's match reads, each with its mask unless that is whole.
func Mask(m *flow.Match) string {
	var parts []string
	listed := attributes
	if m.Mask.IPProto == 0 {
		listed = append(slices.Clip(listed), portsOfAnyProtocol)
	}
	for _, a := range listed {
		if !a.needs.Holds(&m.Key, nil) {
			continue
		}
		for _, member := range a.members {
			name, mask := strings.TrimSuffix(a.name+"."+member.name, "."), member.bytes(&m.Mask)
			switch {
			case len(bytes.TrimLeft(mask, "\x00")) == 0:
			case bytes.Equal(mask, member.bytes(&exact)):
				parts = append(parts, name)
			case member.style == flow.Decimal:
				parts = append(parts, name+"/"+formatValue(mask, flow.Hex))
			default:
				parts = append(parts, name+"/"+formatValue(mask, member.style))
			}
		}
	}
	if m.Mask.IPFrag&flow.TTLSpent != 0 {
		parts = append(parts, "ttl_expiry")
	}
	return cmp.Or(strings.Join(parts, ","), "none")
}
