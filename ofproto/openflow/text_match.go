package openflow

import (
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// shorthand is a word that stands for an Ethernet type, and perhaps an IP protocol.
type shorthand struct {
	name    string
	ethType uint16
	proto   uint8
}

// Where two words mean the same, the first is the one written.
var shorthands = []shorthand{
	{"icmp", packet.EthIPv4, packet.ProtoICMP}, {"tcp", packet.EthIPv4, packet.ProtoTCP},
	{"udp", packet.EthIPv4, packet.ProtoUDP}, {"sctp", packet.EthIPv4, packet.ProtoSCTP},
	{"icmp6", packet.EthIPv6, packet.ProtoICMPv6}, {"tcp6", packet.EthIPv6, packet.ProtoTCP},
	{"udp6", packet.EthIPv6, packet.ProtoUDP}, {"sctp6", packet.EthIPv6, packet.ProtoSCTP},
	{"ip", packet.EthIPv4, 0}, {"ipv6", packet.EthIPv6, 0}, {"arp", packet.EthARP, 0}, {"rarp", packet.EthRARP, 0},
	{"mpls", packet.EthMPLS, 0}, {"mplsm", packet.EthMPLSMulticast, 0},
	{"ipv4", packet.EthIPv4, 0}, {"ip4", packet.EthIPv4, 0}, {"ip6", packet.EthIPv6, 0},
	{"icmp4", packet.EthIPv4, packet.ProtoICMP}, {"igmp", packet.EthIPv4, packet.ProtoIGMP},
}

// ParseMatch parses a list of fields. Unlike ovs-ofctl, it refuses a field
// whose prerequisite is missing, rather than match more than was meant.
func (s Syntax) ParseMatch(text string) (*flow.Match, error) {
	p, m := &parser{Syntax: s}, new(flow.Match)
	p.match(m, text, nil)
	return m, p.err
}

// match parses fields, and the other keys that may stand among them.
func (p *parser) match(m *flow.Match, text string, others *flowOptions) {
	named := make([]flow.FieldID, 0, 16)
	var before flow.Match
	for key, value := range p.pairs(text) {
		if p.Wary {
			before = *m
		}
		i := slices.IndexFunc(shorthands, func(s shorthand) bool { return s.name == key })
		switch {
		case i >= 0:
			if value != "" {
				p.fail("%s takes no value", key)
			}
			if m.SetUint(flow.FieldEthType, uint64(shorthands[i].ethType)); shorthands[i].proto != 0 {
				m.SetUint(flow.FieldIPProto, uint64(shorthands[i].proto))
			}
		case key == "eth" || others.take(p, key, value):
		case flow.FieldByName(key) != flow.NoField:
			named = append(named, p.matchField(m, key, value))
		case isSubfield(key):
			s := p.subfield(key)
			p.require(s.Field.Is(flow.Maskable) || s == s.Field.Whole(p.TLV), "%v cannot be matched in part", s.Field)
			if b := p.wideNumber(value, int(s.Bits)); p.err == nil {
				m.SetSubfield(s, p.TLV, b)
			}
			named = append(named, s.Field)
		default:
			valid := fieldNames()
			if others != nil {
				valid = append(valid, flowOptionNames[:]...)
			}
			for _, s := range shorthands {
				valid = append(valid, s.name)
			}
			p.unknown("field", key, valid)
		}
		if p.Wary && !before.Covers(m) {
			p.fail("%s would replace what this match says before it; a field has one value, so write a flow for each", strings.TrimSuffix(key+"="+value, "="))
		}
	}
	for _, id := range named {
		if !reachable(m, id) {
			p.fail("%v needs its protocol to be matched too, as in %s", id, prereqExamples[id.Field().Needs])
		}
	}
	m.Normalize(p.TLV)
}

var prereqExamples = [...]string{
	flow.NeedsVLAN: "dl_vlan=1", flow.NeedsMPLS: "mpls", flow.NeedsNSH: "dl_type=0x894f", flow.NeedsARP: "arp", flow.NeedsIPv4: "ip", flow.NeedsIPv6: "ipv6",
	flow.NeedsIP: "ip", flow.NeedsCT: "ip,ct_state=+est", flow.NeedsCTIPv4: "ip,ct_state=+est", flow.NeedsCTIPv6: "ipv6,ct_state=+est",
	flow.NeedsTCP: "tcp", flow.NeedsUDP: "udp", flow.NeedsSCTP: "sctp", flow.NeedsPorts: "tcp", flow.NeedsICMP: "icmp",
	flow.NeedsICMPv6: "icmp6", flow.NeedsND: "icmp6,icmp_type=135", flow.NeedsNDSolicit: "icmp6,icmp_type=135",
	flow.NeedsNDAdvert: "icmp6,icmp_type=136",
}

// reachable reports whether the match's packets have the field, or the one that
// 1.0 knew under the same name: nw_src serves ARP, and tp_src any protocol.
func reachable(m *flow.Match, id flow.FieldID) bool {
	switch id {
	case flow.FieldIPv4Src, flow.FieldIPv4Dst, flow.FieldIPProto:
		if m.Implies(flow.NeedsARP) {
			return true
		}
	case flow.FieldTCPSrc, flow.FieldTCPDst, flow.FieldICMPType, flow.FieldICMPCode:
		return m.Implies(flow.NeedsPorts) || m.Implies(flow.NeedsICMP) || m.Implies(flow.NeedsICMPv6)
	}
	return !m.Has(id) || m.Implies(id.Field().Needs)
}

func (p *parser) matchField(m *flow.Match, name, text string) flow.FieldID {
	id := p.field(name)
	switch {
	case p.err != nil || text == "*":
	case id.IsTunMetadata() && text == "":
		m.Set(id, p.TLV, zeros[:1], zeros[:1])
	default:
		value, mask := p.value(id, text)
		if id == flow.FieldDLVLAN && number(value) == vlanNone {
			matchTCI(m, 0, 0xffff)
			break
		}
		if id == flow.FieldIPTOS {
			p.require(!p.Wary || value[0]&3 == 0, "%s holds a DSCP times 4, which %s is not; use ip_dscp and nw_ecn", name, text)
			value[0] &^= 3
		}
		if !allOnes(mask) && !id.Is(flow.Maskable) {
			p.fail("%s cannot have a mask", name)
		}
		if !validValue(id, value) {
			p.fail("%s cannot be %s", name, text)
		}
		if p.err == nil {
			m.Set(id, p.TLV, value, mask)
		}
	}
	return id
}

// FormatMatch writes a match as ovs-ofctl does; the match of every packet is "".
func (s Syntax) FormatMatch(m *flow.Match) string { return string(s.AppendMatch(nil, m)) }

// AppendMatch is FormatMatch into a buffer. A comma separates the match from an item that is there.
func (s Syntax) AppendMatch(b []byte, m *flow.Match) []byte { return (&printer{s, b}).match(m).b }

// matchNames are the names that matches go by, where they are not the fields' own.
var matchNames = map[flow.FieldID]string{
	flow.FieldEthSrc: "dl_src", flow.FieldEthDst: "dl_dst", flow.FieldEthType: "dl_type", flow.FieldIPv4Src: "nw_src",
	flow.FieldIPv4Dst: "nw_dst", flow.FieldIPFrag: "nw_frag", flow.FieldICMPv6Type: "icmp_type", flow.FieldICMPv6Code: "icmp_code",
	flow.FieldTCPSrc: "tp_src", flow.FieldUDPSrc: "tp_src", flow.FieldSCTPSrc: "tp_src",
	flow.FieldTCPDst: "tp_dst", flow.FieldUDPDst: "tp_dst", flow.FieldSCTPDst: "tp_dst",
}

func (p *printer) match(m *flow.Match) *printer {
	var short shorthand
	if i := slices.IndexFunc(shorthands, func(s shorthand) bool {
		return s.ethType == m.Key.EthType.Get() && (s.proto == 0 || s.proto == m.Key.IPProto)
	}); i >= 0 {
		short = shorthands[i]
	}
	pending := short.name != ""
	for id := range m.Fields() {
		if pending && id > flow.FieldPacketType {
			p.comma().s(short.name)
			pending = false
		}
		switch {
		case id == flow.FieldEthType && short.name != "", id == flow.FieldIPProto && short.proto != 0:
		case id == flow.FieldVLANTCI:
			p.vlanMatch(m.Key.VLANTCI.Get(), m.Mask.VLANTCI.Get())
		default:
			p.comma().matchField(m, id)
		}
	}
	return p
}

func (p *printer) matchField(m *flow.Match, id flow.FieldID) {
	value, mask := make([]byte, id.Size(p.TLV)), []byte(nil)
	id.Read(&m.Key, p.TLV, value)
	if !m.Exact(id, p.TLV) {
		mask = make([]byte, len(value))
		id.Read(&m.Mask, p.TLV, mask)
	}
	name, renamed := matchNames[id]
	if !renamed {
		name = id.String()
	}
	switch p.s(name); {
	case id.IsTunMetadata() && mask != nil && allZero(mask):
	case id == flow.FieldEthType:
		p.f("=%#04x", value)
	case id == flow.FieldIPv6Label:
		if p.f("=%#05x", number(value)); mask != nil {
			p.f("/%#05x", number(mask))
		}
	case mask != nil && id.Field().Notation == flow.Decimal:
		p.f("=%#x/%#x", number(value), number(mask))
	default:
		p.s("=").value(id, value, mask)
	}
}

func (p *printer) vlanMatch(tci, mask uint16) {
	vid, pcp := mask&vidBits, mask&pcpBits
	switch {
	case tci&flow.VLANPresent != 0 && vid|pcp != 0 && (vid == 0 || vid == vidBits) && (pcp == 0 || pcp == pcpBits):
		p.option(vid != 0, "dl_vlan=%d", tci&vidBits).option(pcp != 0, "dl_vlan_pcp=%d", tci>>13)
	case mask == 0xffff:
		p.comma().f("vlan_tci=%#04x", tci)
	default:
		p.comma().f("vlan_tci=%#04x/%#04x", tci, mask)
	}
}
