package commands

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// feature is something that a datapath can have, under Open vSwitch's names for it.
type feature struct {
	key, label, value string
	// withheld is the bit that keeps packets which need the feature out of the cache, if there is one.
	withheld xlate.Withheld
}

const yes, no = "true", "false"

var features = []feature{
	{key: "masked_set_action", label: "Masked set action", value: yes},
	{key: "tnl_push_pop", label: "Tunnel push pop", value: yes},
	{key: "ufid", label: "Ufid", value: no},
	{key: "trunc", label: "Truncate action", value: yes, withheld: xlate.WithheldTruncate},
	{key: "clone", label: "Clone action", value: yes},
	{key: "sample_nesting", label: "Sample nesting", value: "0"},
	{key: "ct_eventmask", label: "Conntrack eventmask", value: no},
	{key: "ct_clear", label: "Conntrack clear", value: yes},
	{key: "max_hash_alg", label: "Max dp_hash algorithm", value: "1"},
	{key: "check_pkt_len", label: "Check pkt length action", value: yes},
	{key: "ct_timeout", label: "Conntrack timeout policy", value: yes},
	{key: "explicit_drop_action", label: "Explicit Drop action", value: yes},
	{key: "lb_output_action", label: "Optimized Balance TCP mode", value: no},
	{key: "ct_zero_snat", label: "Conntrack all-zero IP SNAT", value: yes},
	{key: "ct_flush", label: "Conntrack flush by tuple", value: yes},
	{key: "add_mpls", label: "MPLS Label add", value: yes, withheld: xlate.WithheldEncap},
	{key: "max_vlan_headers", label: "Max VLAN headers", value: strconv.Itoa(flow.MaxVLANs)},
	{key: "max_mpls_depth", label: "Max MPLS depth", value: strconv.Itoa(flow.MaxLabels)},
	{key: "recirc", label: "Recirc", value: yes},
	{key: "ct_state", label: "CT state", value: yes},
	{key: "ct_zone", label: "CT zone", value: yes},
	{key: "ct_mark", label: "CT mark", value: yes},
	{key: "ct_label", label: "CT label", value: yes},
	{key: "ct_state_nat", label: "CT state NAT", value: yes},
	{key: "ct_orig_tuple", label: "CT orig tuple", value: yes},
	{key: "ct_orig_tuple6", label: "CT orig tuple for IPv6", value: yes},
	{key: "nd_ext", label: "IPv6 ND Extension", value: no},
}

// Capabilities returns the column of that name for a Datapath row.
func Capabilities() map[string]string {
	all := map[string]string{}
	for _, f := range features {
		all[f.key] = f.value
	}
	return all
}

func (s *set) valueOf(f feature) string {
	if s.Pipeline.Withheld&f.withheld != 0 {
		return no
	}
	return f.value
}

func (s *set) showFeatures(args []string) (fmt.Stringer, error) {
	var text strings.Builder
	values := map[string]string{}
	for _, f := range features {
		values[f.key] = s.valueOf(f)
		fmt.Fprintf(&text, "%s: %s\n", f.label, strings.NewReplacer(yes, "Yes", no, "No").Replace(values[f.key]))
	}
	_, err := s.BridgeNamed(args[0])
	return unixctl.Reply(text.String(), values), err
}

// setFeature lists features, or switches one, for the datapath that all bridges share.
func (s *set) setFeature(args []string) (string, error) {
	if _, err := s.BridgeNamed(args[0]); err != nil {
		return "", err
	}
	chosen := features
	if len(args) > 1 {
		at := slices.IndexFunc(features, func(f feature) bool { return f.key == args[1] })
		if at < 0 {
			return "", fmt.Errorf("%q is no feature; give only the bridge to list them", args[1])
		}
		chosen = features[at : at+1]
	}
	if len(args) < 3 {
		var text strings.Builder
		for _, f := range chosen {
			fmt.Fprintf(&text, "%s (%s) : [run time]:%s, [boot time]:%s\n", f.key, f.label, s.valueOf(f), f.value)
		}
		return text.String(), nil
	}
	switch f := chosen[0]; {
	case f.withheld == 0:
		return "", fmt.Errorf("changing %s is not implemented; only trunc and add_mpls can be switched", f.key)
	case args[2] == yes:
		s.Pipeline.Withheld &^= f.withheld
	case args[2] == no:
		s.Pipeline.Withheld |= f.withheld
	default:
		return "", fmt.Errorf("%q is neither true nor false", args[2])
	}
	s.Pipeline.InvalidateAll()
	return "", nil
}
