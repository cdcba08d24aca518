// Package probe reads the descriptions of a packet that operators give to
// commands, and writes those of megaflows. It keeps no state.
package probe

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// fieldNames maps each ATTRIBUTE or ATTRIBUTE.MEMBER of a datapath key to the
// OpenFlow field that holds it.
var fieldNames = map[string]string{
	"in_port": "in_port", "skb_mark": "pkt_mark", "eth_type": "dl_type", "tcp_flags": "tcp_flags",
	"ct_state": "ct_state", "ct_zone": "ct_zone", "ct_mark": "ct_mark", "ct_label": "ct_label",
	"eth.src": "dl_src", "eth.dst": "dl_dst", "vlan.vid": "dl_vlan", "vlan.pcp": "dl_vlan_pcp",
	"mpls.label": "mpls_label", "mpls.tc": "mpls_tc", "mpls.ttl": "mpls_ttl", "mpls.bos": "mpls_bos",
	"ipv4.src": "nw_src", "ipv4.dst": "nw_dst", "ipv4.proto": "nw_proto", "ipv4.ttl": "nw_ttl", "ipv4.frag": "nw_frag",
	"ipv6.src": "ipv6_src", "ipv6.dst": "ipv6_dst", "ipv6.proto": "nw_proto", "ipv6.hlimit": "nw_ttl", "ipv6.frag": "nw_frag",
	"ipv6.label": "ipv6_label",
	"arp.sip":    "arp_spa", "arp.tip": "arp_tpa", "arp.op": "arp_op", "arp.sha": "arp_sha", "arp.tha": "arp_tha",
	"tcp.src": "tcp_src", "tcp.dst": "tcp_dst", "udp.src": "udp_src", "udp.dst": "udp_dst", "sctp.src": "sctp_src", "sctp.dst": "sctp_dst",
	"icmp.type": "icmp_type", "icmp.code": "icmp_code", "icmpv6.type": "icmpv6_type", "icmpv6.code": "icmpv6_code",
	"nd.target": "nd_target", "nd.sll": "nd_sll", "nd.tll": "nd_tll",
}

// IsDatapathKey tells "in_port(1),eth_type(0x800)" from "in_port=1,ip".
func IsDatapathKey(text string) bool {
	at := strings.IndexAny(text, "(=")
	return at >= 0 && text[at] == '('
}

// MatchText rewrites a datapath key in the syntax of an OpenFlow match. Its
// in_port is still a port of the datapath.
func MatchText(key string) (string, error) {
	var terms []string
	tagged := false
	for rest := key; ; {
		// What encap wraps simply follows, so its parentheses count as separators.
		if rest = strings.TrimLeft(rest, ",) \t\r\n"); rest == "" {
			return strings.Join(terms, ","), nil
		}
		attribute, after, opened := strings.Cut(rest, "(")
		if rest = after; opened && attribute == "encap" {
			continue
		}
		members, after, closed := strings.Cut(rest, ")")
		if rest = after; !opened || !closed {
			return "", fmt.Errorf("expected NAME(VALUE) at %.40q", attribute)
		}
		if attribute == "vlan" && tagged {
			return "", errors.New("a second VLAN tag cannot be described; give the frame in hexadecimal")
		}
		if last := len(terms) - 1; attribute == "vlan" && last >= 0 && strings.HasPrefix(terms[last], "dl_type=") {
			terms = terms[:last] // that was the tag's type
		}
		tagged = tagged || attribute == "vlan"
		for member := range strings.FieldsFuncSeq(members, func(r rune) bool { return r == ',' || r == ' ' }) {
			term, err := translate(attribute, member)
			if err != nil {
				return "", err
			}
			terms = append(terms, term...)
		}
	}
}

func translate(attribute, member string) ([]string, error) {
	name, value := attribute, member
	if left, right, named := strings.Cut(member, "="); named {
		name, value = attribute+"."+left, right
	}
	number, err := strconv.ParseUint(value, 0, 8)
	switch name {
	case "ipv4.tos", "ipv6.tclass":
		if err != nil {
			return nil, fmt.Errorf("%s must be from 0 to 255, not %.40q", name, value)
		}
		return []string{fmt.Sprint("nw_tos=", number&^3), fmt.Sprint("nw_ecn=", number&3)}, nil
	case "recirc_id", "dp_hash", "skb_priority", "packet_type.ns", "packet_type.id":
		if err == nil && number == 0 {
			return nil, nil
		}
	}
	if fieldNames[name] == "" {
		return nil, fmt.Errorf("%.40s(%.40s) is not implemented in a packet's description", attribute, member)
	}
	return []string{fieldNames[name] + "=" + value}, nil
}
