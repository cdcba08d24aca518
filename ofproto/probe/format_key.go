package probe

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/big"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// attribute is a part of a datapath key, such as ipv4(src=…,dst=…).
type attribute struct {
	name    string
	needs   flow.Prereq
	members []member
}

type member struct {
	name  string // empty if the attribute has no other
	bytes func(*flow.Key) []byte
	style flow.Notation
}

func field(name string, id flow.FieldID) member {
	return member{name, func(k *flow.Key) []byte {
		value := make([]byte, id.Size(nil))
		id.Read(k, nil, value)
		return value
	}, id.Field().Notation}
}

func raw(name string, bytes func(*flow.Key) []byte) member { return member{name, bytes, flow.Hex} }

func tos(k *flow.Key) []byte { return []byte{k.IPTOS} }

func pair(first, second string, id flow.FieldID) []member {
	return []member{field(first, id), field(second, id+1)}
}

var attributes = []attribute{
	{"dp_hash", flow.NeedsNothing, []member{field("", flow.FieldDPHash)}},
	{"skb_priority", flow.NeedsNothing, []member{field("", flow.FieldPriority)}},
	{"skb_mark", flow.NeedsNothing, []member{field("", flow.FieldPktMark)}},
	{"tunnel", flow.NeedsNothing, []member{
		field("tun_id", flow.FieldTunID), field("src", flow.FieldTunSrc), field("dst", flow.FieldTunDst),
		field("ipv6_src", flow.FieldTunIPv6Src), field("ipv6_dst", flow.FieldTunIPv6Dst),
		field("tos", flow.FieldTunTOS), field("ttl", flow.FieldTunTTL),
		raw("flags", func(k *flow.Key) []byte { return k.TunFlags[:] }),
		raw("erspan", func(k *flow.Key) []byte { return k.TunERSPAN[:] }),
		raw("geneve", func(k *flow.Key) []byte { return k.TunOpts[:] }),
	}},
	{"ct_state", flow.NeedsNothing, []member{field("", flow.FieldCTState)}},
	{"ct_zone", flow.NeedsNothing, []member{raw("", func(k *flow.Key) []byte { return append([]byte{0, 0}, k.CTZone[:]...) })}},
	{"ct_mark", flow.NeedsNothing, []member{field("", flow.FieldCTMark)}},
	{"ct_label", flow.NeedsNothing, []member{field("", flow.FieldCTLabel)}},
	{"ct_tuple4", flow.NeedsIPv4, slices.Concat(pair("src", "dst", flow.FieldCTIPv4Src),
		[]member{field("proto", flow.FieldCTProto)}, pair("tp_src", "tp_dst", flow.FieldCTL4Src))},
	{"ct_tuple6", flow.NeedsIPv6, slices.Concat(pair("src", "dst", flow.FieldCTIPv6Src),
		[]member{field("proto", flow.FieldCTProto)}, pair("src_port", "dst_port", flow.FieldCTL4Src))},
	{"eth", flow.NeedsNothing, pair("src", "dst", flow.FieldEthSrc)},
	{"vlan", flow.NeedsNothing, []member{
		raw("tpid", func(k *flow.Key) []byte { return k.VLANTPID[:] }), field("tci", flow.FieldVLANTCI),
		raw("inner_tpid", func(k *flow.Key) []byte { return k.InnerTPID[:] }),
		raw("inner_tci", func(k *flow.Key) []byte { return k.InnerVLANTCI[:] }),
	}},
	{"eth_type", flow.NeedsNothing, []member{field("", flow.FieldEthType)}},
	{"mpls", flow.NeedsMPLS, []member{
		field("label", flow.FieldMPLSLabel), field("tc", flow.FieldMPLSTC), field("ttl", flow.FieldMPLSTTL), field("bos", flow.FieldMPLSBOS),
	}},
	{"nsh", flow.NeedsNSH, slices.Concat(pair("flags", "ttl", flow.FieldNSHFlags), pair("mdtype", "np", flow.FieldNSHMetadataType),
		pair("spi", "si", flow.FieldNSHPath), pair("c1", "c2", flow.FieldNSHC1), pair("c3", "c4", flow.FieldNSHC3))},
	{"arp", flow.NeedsARP, slices.Concat(pair("sip", "tip", flow.FieldARPSPA),
		[]member{field("op", flow.FieldARPOp)}, pair("sha", "tha", flow.FieldARPSHA))},
	{"ipv4", flow.NeedsIPv4, append(pair("src", "dst", flow.FieldIPv4Src),
		field("proto", flow.FieldIPProto), raw("tos", tos), field("ttl", flow.FieldIPTTL), field("frag", flow.FieldIPFrag))},
	{"ipv6", flow.NeedsIPv6, append(pair("src", "dst", flow.FieldIPv6Src), field("label", flow.FieldIPv6Label),
		field("proto", flow.FieldIPProto), raw("tclass", tos), field("hlimit", flow.FieldIPTTL), field("frag", flow.FieldIPFrag))},
	{"tcp", flow.NeedsTCP, pair("src", "dst", flow.FieldTCPSrc)},
	{"tcp_flags", flow.NeedsTCP, []member{field("", flow.FieldTCPFlags)}},
	{"udp", flow.NeedsUDP, pair("src", "dst", flow.FieldUDPSrc)},
	{"sctp", flow.NeedsSCTP, pair("src", "dst", flow.FieldSCTPSrc)},
	{"icmp", flow.NeedsICMP, pair("type", "code", flow.FieldICMPType)},
	{"icmpv6", flow.NeedsICMPv6, pair("type", "code", flow.FieldICMPv6Type)},
	{"nd", flow.NeedsND, append([]member{field("target", flow.FieldNDTarget)}, pair("sll", "tll", flow.FieldNDSLL)...)},
	{"pipeline", flow.NeedsNothing, pipelineMembers()},
}

// pipelineMembers lists what a packet carries of the pipeline's own fields.
func pipelineMembers() []member {
	part := func(name string, of func(resident.Leaf) uint32) member {
		return raw(name, func(k *flow.Key) []byte {
			return binary.BigEndian.AppendUint32(nil, of(resident.Leaf(k.Words()[flow.WordLeaf])))
		})
	}
	members := []member{
		part("class", func(l resident.Leaf) uint32 { return uint32(l.Class()) }),
		part("rule", func(l resident.Leaf) uint32 { return uint32(l.Slot()) }),
		field("metadata", flow.FieldMetadata),
	}
	for i := range flow.FieldID(flow.NumRegs) {
		members = append(members, field((flow.FieldReg0+i).Field().Name, flow.FieldReg0+i))
	}
	return members
}

var exact = func() (k flow.Key) {
	copy(k.Bytes()[:], bytes.Repeat([]byte{0xff}, len(k.Bytes())))
	return k
}()

// Formatter writes megaflows in the datapath's syntax.
type Formatter struct {
	// A port that is not in PortNames is shown by its number.
	PortNames map[datapath.PortID]string
}

func (f Formatter) port(id datapath.PortID) string {
	if name, ok := f.PortNames[id]; ok {
		return name
	}
	return fmt.Sprint(id)
}

// Match describes the packets that agree with a key on a mask. The key must be
// a whole packet's, as that says which headers the masked bits belong to.
func (f Formatter) Match(key, mask *flow.Key) string {
	recirculation := "0"
	if id := key.RecircID.Get(); id != 0 {
		recirculation = fmt.Sprintf("%#x", id)
	}
	parts := []string{"recirc_id(" + recirculation + ")", "in_port(" + f.port(datapath.PortID(key.InPort.Get())) + ")"}
	parts = append(parts, formatAttributes(key, key, mask)...)
	if bound := formatTTLBound(key, mask); bound != "" {
		parts = append(parts, bound)
	}
	return strings.Join(parts, ",")
}

// formatTTLBound describes what a megaflow that lowers the TTL asks of it.
func formatTTLBound(key, mask *flow.Key) string {
	switch {
	case mask.IPTTL == 0xff:
	case key.IPFrag&mask.IPFrag&flow.TTLSpent != 0:
		return "ttl(<=1)"
	case ^key.IPFrag&mask.IPFrag&flow.TTLLow != 0:
		return fmt.Sprintf("ttl(>=%d)", flow.AmpleTTL)
	case mask.IPFrag&flow.TTLSpent != 0:
		return "ttl(>1)"
	}
	return ""
}

// formatAttributes describes the masked bits of values, in the headers that a packet has.
func formatAttributes(packet, values, mask *flow.Key) (parts []string) {
	for _, a := range attributes {
		if !a.needs.Holds(packet, nil) {
			continue
		}
		var members []string
		for _, m := range a.members {
			if text := m.format(values, mask); text != "" {
				members = append(members, strings.TrimPrefix(m.name+"="+text, "="))
			}
		}
		if members != nil {
			parts = append(parts, a.name+"("+strings.Join(members, ",")+")")
		}
	}
	return parts
}

func (m member) format(key, masks *flow.Key) string {
	value, mask := slices.Clone(m.bytes(key)), m.bytes(masks)
	if len(bytes.TrimLeft(mask, "\x00")) == 0 {
		return ""
	}
	for i := range value {
		value[i] &= mask[i]
	}
	whole := bytes.Equal(mask, m.bytes(&exact))
	if len(mask) == flow.TLVSpace { // options, of which the first few are masked
		mask = bytes.TrimRight(mask, "\x00")
		return fmt.Sprintf("%#x", value[:len(mask)])
	}
	if m.style == flow.FragmentName && (whole || value[0] == 0 && mask[0] == flow.FragAny) {
		return [...]string{"no", "first", "later", "later"}[value[0]]
	}
	if m.style == flow.CTStateFlags {
		return formatConnectionState(value[len(value)-1], mask[len(mask)-1])
	}
	if whole {
		return formatValue(value, m.style)
	}
	if m.style == flow.Decimal {
		return formatValue(value, m.style) + "/" + formatValue(mask, flow.Hex)
	}
	return formatValue(value, m.style) + "/" + formatValue(mask, m.style)
}

func formatConnectionState(state, mask uint8) (text string) {
	for bit, name := range []string{"new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat"} {
		if mask>>bit&1 != 0 {
			text += []string{"-", "+"}[state>>bit&1] + name
		}
	}
	return text
}

func formatValue(value []byte, style flow.Notation) string {
	number := new(big.Int).SetBytes(value)
	switch {
	case style == flow.EthernetAddress:
		return net.HardwareAddr(value).String()
	case style == flow.IPv4Address || style == flow.IPv6Address:
		address, _ := netip.AddrFromSlice(value)
		return address.String()
	case style == flow.Decimal || number.Sign() == 0:
		return number.String()
	case len(value) == 2:
		return fmt.Sprintf("0x%04x", number)
	}
	return fmt.Sprintf("%#x", number)
}
