package probe

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Actions describes what a megaflow does to a packet with this key.
func (f Formatter) Actions(key *flow.Key, actions []datapath.Action) string {
	if len(actions) > 0 {
		if _, is := actions[len(actions)-1].(datapath.Standby); is {
			actions = actions[:len(actions)-1]
		}
	}
	if len(actions) == 0 {
		return "drop"
	}
	headers := *key
	var parts []string
	for len(actions) > 0 {
		var value, mask flow.Key
		for ; len(actions) > 0; actions = actions[1:] {
			set, ok := actions[0].(datapath.Set)
			if !ok {
				break
			}
			value.Words()[set.Word] = value.Words()[set.Word]&^set.Mask | set.Value
			mask.Words()[set.Word] |= set.Mask
		}
		for _, attribute := range formatAttributes(&headers, &value, &mask) {
			parts = append(parts, "set("+attribute+")")
		}
		if len(actions) > 0 {
			parts, actions = append(parts, f.action(&headers, actions[0])), actions[1:]
		}
	}
	return strings.Join(parts, ",")
}

var tunnelNames = map[flow.TunnelType]string{flow.VXLAN: "vxlan", flow.Geneve: "geneve", flow.GRE: "gre", flow.ERSPAN: "erspan"}

// action describes any action but a Set, and keeps the type in headers up to date.
func (f Formatter) action(headers *flow.Key, action datapath.Action) string {
	switch a := action.(type) {
	case datapath.Output:
		if a.MaxLen != 0 {
			return fmt.Sprintf("trunc(%d),%s", a.MaxLen, f.port(a.Port))
		}
		return f.port(a.Port)
	case datapath.DecTTL:
		return strings.Repeat(",dec_ttl", int(a.By))[1:]
	case datapath.PushVLAN:
		tpid := ""
		if a.TPID != packet.EthVLAN {
			tpid = fmt.Sprintf("tpid=%#04x,", a.TPID)
		}
		return fmt.Sprintf("push_vlan(%svid=%d,pcp=%d)", tpid, a.TCI&0xfff, a.TCI>>13)
	case datapath.PopVLAN:
		return "pop_vlan"
	case datapath.PushMPLS:
		headers.EthType.Set(a.EthType)
		return fmt.Sprintf("push_mpls(label=%d,tc=%d,ttl=%d,bos=%d,eth_type=%#x)", a.Entry>>12, a.Entry>>9&7, a.Entry&0xff, a.Entry>>8&1, a.EthType)
	case datapath.PopMPLS:
		headers.EthType.Set(a.EthType)
		return fmt.Sprintf("pop_mpls(eth_type=%#x)", a.EthType)
	case datapath.PushNSH:
		headers.EthType.Set(packet.EthNSH)
		return fmt.Sprintf("push_nsh(%#x)", a.Header)
	case datapath.PopNSH:
		return "pop_nsh()"
	case datapath.PushEthernet:
		return "push_eth"
	case datapath.PopEthernet:
		return "pop_eth"
	case datapath.Hash:
		if a.Symmetric {
			return fmt.Sprintf("hash(sym_l4(%d))", a.Basis)
		}
		return fmt.Sprintf("hash(l4(%d))", a.Basis)
	case datapath.Recirculate:
		return fmt.Sprintf("recirc(%#x)", a.ID)
	case datapath.Search:
		return fmt.Sprintf("resident(%#x),recirc(%#x)", a.Query.Table, a.Next)
	case datapath.Pick:
		return fmt.Sprintf("pick(of=%d),recirc(%#x)", a.Rule.Links, a.Next)
	case datapath.Spill:
		var value, mask flow.Key
		for _, term := range a.Words {
			value.Words()[term.Word], mask.Words()[term.Word] = term.Value, term.Mask
			if term.Value == 0 && term.Mask == ^uint64(0) { // there are many of these
				mask.Words()[term.Word] = 0
			}
		}
		kept := formatAttributes(headers, &value, &mask)
		for _, move := range a.Moves {
			kept = append(kept, fieldsAt(headers, move.From, move.Bytes)+"->"+fieldsAt(headers, move.To, move.Bytes))
		}
		return "keep(" + strings.Join(kept, ",") + ")"
	case datapath.Clone:
		return "clone(" + f.Actions(headers, a.Actions) + ")"
	case datapath.CheckLength:
		return fmt.Sprintf("check_pkt_len(size=%d,gt(%s),le(%s))", a.Length, f.Actions(headers, a.Larger), f.Actions(headers, a.NotLarger))
	case datapath.Meter:
		return fmt.Sprintf("meter(%d)", a.ID)
	case datapath.Upcall:
		return fmt.Sprintf("userspace(cookie=%#x)", a.Cookie)
	case datapath.TunnelPush:
		return fmt.Sprintf("tnl_push(%s,header=%x)", tunnelNames[a.Type], a.Header)
	case datapath.TunnelPop:
		return "tnl_pop(" + tunnelNames[a.Type] + ")"
	case datapath.TunnelReassemble:
		return "tnl_reassemble"
	case datapath.Conntrack:
		return formatConntrack(&a.Request)
	case *datapath.SamplePacket:
		return formatSample(a)
	case datapath.SetQueue:
		return fmt.Sprintf("set_queue(%d)", a.Queue)
	case datapath.Capture:
		return "capture"
	case datapath.ConntrackClear:
		return "ct_clear"
	case datapath.Drop:
		if a.Reason == datapath.DropTableMiss || a.Reason == datapath.DropByRule { // scripts look for the bare word
			return "drop"
		}
		return "drop(" + a.Reason.String() + ")"
	}
	return strings.TrimPrefix(fmt.Sprintf("%T%+v", action, action), "datapath.")
}

// options gathers the arguments of an action.
type options []string

func (o *options) add(present bool, text string) {
	if present {
		*o = append(*o, text)
	}
}

func (o options) of(action string) string {
	if len(o) == 0 {
		return action
	}
	return action + "(" + strings.Join(o, ",") + ")"
}

func formatConntrack(r *conntrack.Request) string {
	var o options
	o.add(r.Commit && !r.Force, "commit")
	o.add(r.Force, "force_commit")
	o.add(r.Zone != 0, fmt.Sprint("zone=", r.Zone))
	o.add(r.MarkMask != 0, fmt.Sprintf("mark=%#x/%#x", r.Mark, r.MarkMask))
	o.add(r.LabelMask != [16]byte{}, "label="+formatValue(r.Label[:], flow.Hex)+"/"+formatValue(r.LabelMask[:], flow.Hex))
	o.add(r.Helper == conntrack.FTP, "helper=ftp")
	o.add(r.Helper == conntrack.TFTP, "helper=tftp")
	o.add(r.NAT.Mode != conntrack.NoNAT, formatNAT(&r.NAT))
	return o.of("ct")
}

func formatNAT(n *conntrack.NAT) string {
	address := func(b [16]byte) string {
		if n.IPv6 {
			return "[" + netip.AddrFrom16(b).String() + "]"
		}
		return netip.AddrFrom4([4]byte(b[:])).String()
	}
	target := address(n.AddrMin)
	if n.AddrMax != n.AddrMin {
		target += "-" + address(n.AddrMax)
	}
	if n.PortMin != 0 {
		target += fmt.Sprint(":", n.PortMin)
	}
	if n.PortMax != n.PortMin {
		target += fmt.Sprint("-", n.PortMax)
	}
	var o options
	o.add(n.Mode == conntrack.NATSource, "src="+target)
	o.add(n.Mode == conntrack.NATDestination, "dst="+target)
	o.add(n.Flags&conntrack.NATPersistent != 0, "persistent")
	o.add(n.Flags&conntrack.NATHash != 0, "hash")
	o.add(n.Flags&conntrack.NATRandom != 0, "random")
	return o.of("nat")
}

func formatSample(s *datapath.SamplePacket) string {
	share, exporter := 100/float64(s.OneIn), "ipfix"
	switch s.Purpose {
	case datapath.ForSFlow:
		exporter = "sFlow"
	case datapath.ForNetFlow:
		exporter = "netflow"
	case datapath.ForCollectorSet:
		share = 100 * float64(s.Chance) / datapath.Certain
		exporter = fmt.Sprintf("flow_sample(collector_set_id=%d,obs_domain_id=%d,obs_point_id=%d)", s.Collector, s.Domain, s.Point)
	}
	return fmt.Sprintf("sample(sample=%.3g%%,actions(%s))", share, exporter)
}

// fieldsAt names the fields that a packet has in some bytes of its key.
func fieldsAt(headers *flow.Key, offset, count uint16) string {
	var names []string
	for id := flow.NoField + 1; id < flow.NumFields; id++ {
		var covered flow.Key
		if f := id.Field(); !id.Is(flow.View) && !id.IsTunMetadata() && f.Needs.Holds(headers, nil) {
			if id.CoverMasked(&covered, nil, nil); slices.Max(covered.Bytes()[offset:][:count]) != 0 {
				names = append(names, f.Name)
			}
		}
	}
	return strings.Join(names, "+")
}
