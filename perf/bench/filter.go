package bench

import (
	"fmt"
	"math/bits"
	"net/netip"
)

// ports is a range of them, without its end.
type ports struct{ first, end int }

var anyPort = ports{0, 1 << 16}

// matches returns the masked values of a field that cover the range.
func (p ports) matches(field string) (matches []string) {
	for low := p.first; low < p.end; {
		size := 1 << min(bits.TrailingZeros16(uint16(low)), bits.Len(uint(p.end-low))-1)
		matches, low = append(matches, fmt.Sprintf("%s=%#x/%#x", field, low, uint16(-size))), low+size
	}
	return matches
}

// filter is an entry of an access list for UDP. Later ones have precedence, and what none matches is permitted.
type filter struct {
	from, to           netip.Prefix
	sourcePorts, ports ports
	denies             bool
}

// filterRules gives the actions to what the filters permit.
func filterRules(filters []filter, permit string) []string {
	rules := []string{"priority=0,actions=" + permit}
	for n, f := range filters {
		actions := permit
		if f.denies {
			actions = "drop"
		}
		for _, from := range f.sourcePorts.matches("tp_src") {
			for _, to := range f.ports.matches("tp_dst") {
				rules = append(rules, fmt.Sprintf("priority=%d,udp,nw_src=%v,nw_dst=%v,%s,%s,actions=%s", 1+n, f.from, f.to, from, to, actions))
			}
		}
	}
	return rules
}
