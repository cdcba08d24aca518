package ci

import (
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

const (
	randomPorts  = 3
	randomTables = 4
	randomGroups = 3

	// packetTag, and one more byte, begins each payload, so that a frame can be traced to its cause.
	packetTag = "packet#"
)

// generator draws pipelines and packets from so few values that they often meet.
type generator struct {
	*rand.Rand
	flows    []string // the table, priority and match of each flow that may exist
	priority int      // the last one used; no two flows have the same
	without  string   // an action that no flow gets
}

var placeholders = map[string][]string{
	"MAC":   {"02:00:00:00:00:01", "02:00:00:00:00:02", "06:00:00:00:01:02", "01:00:5e:00:00:01"},
	"IP4":   {"10.0.0.1", "10.0.0.2", "10.0.1.129", "192.168.0.1"},
	"LEN4":  {"8", "23", "24", "25", "31", "32"},
	"IP6":   {"2001:db8::1", "2001:db8::2", "2001:db8:1::1", "fe80::1"},
	"LEN6":  {"16", "48", "127", "128"},
	"L4":    {"80", "81", "443", "1024"},
	"VID":   {"1", "2", "4095"},
	"TAG":   {"0x1000", "0x1001", "0x1fff"},
	"SMALL": {"0", "1", "2", "3"},
	"TTL":   {"1", "2", "64"},
	"PORT":  {"1", "2", "3"},
	"GROUP": {"1", "2", "3"},
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// fill replaces each {NAME} of a template with one of its values.
func (g *generator) fill(template string) string {
	before, rest, found := strings.Cut(template, "{")
	if !found {
		return template
	}
	name, after, _ := strings.Cut(rest, "}")
	return before + pick(g, placeholders[name]...) + g.fill(after)
}

// protocol is a match, with the further fields and the actions that it allows.
type protocol struct{ match, fields, actions string }

const (
	anyFields = "in_port={PORT} dl_src={MAC} dl_dst={MAC} dl_dst=01:00:00:00:00:00/01:00:00:00:00:00 reg0={SMALL} reg1={SMALL}/1 " +
		"metadata={SMALL}/2 pkt_mark={SMALL} actset_output={PORT}"
	settable   = " set_field:{MAC}->eth_src set_field:{MAC}->eth_dst load:{SMALL}->eth_dst[8..9] move:eth_src->eth_dst set_field:{SMALL}->reg0"
	anyActions = "output:{PORT} output:{PORT} output:{PORT} in_port all output:reg0[0..1] group:{GROUP} " +
		"load:{SMALL}->reg1[0..1] move:eth_src[0..1]->reg0[0..1] move:reg0[0..1]->eth_src[16..17] set_field:{SMALL}->pkt_mark " +
		"push:eth_src,push:eth_dst,pop:eth_src,pop:eth_dst load:{PORT}->in_port[]" + settable
	// The stock switch departs from its manual unless these come first: it skips the action set after
	// exit, runs it twice after check_pkt_larger, and truncates before an earlier change of VLAN tags.
	firstActions = "output:{PORT},exit output(port={PORT},max_len=120) check_pkt_larger(110)->reg1[0],load:1->reg1[1],output:reg1[0..1],exit"

	ipFields  = " nw_ttl={TTL} ip_dscp={SMALL} nw_ecn={SMALL} "
	ipActions = " dec_ttl set_field:{TTL}->nw_ttl set_field:{SMALL}->ip_dscp set_field:{SMALL}->nw_ecn "
	v4Fields  = ipFields + "nw_src={IP4}/{LEN4} nw_dst={IP4}/{LEN4} nw_dst={IP4}/{LEN4} "
	v4Actions = ipActions + "set_field:{IP4}->ip_src set_field:{IP4}->ip_dst move:ip_src->ip_dst move:ip_dst[0..1]->reg0[0..1] load:{SMALL}->ip_dst[8..9] "
	v6Fields  = ipFields + "ipv6_src={IP6}/{LEN6} ipv6_dst={IP6}/{LEN6} ipv6_label={SMALL} "
	v6Actions = ipActions + "set_field:{IP6}->ipv6_src move:ipv6_src->ipv6_dst set_field:{SMALL}->ipv6_label "
	l4Fields  = "tp_src={L4} tp_dst={L4} tp_dst=80/0xfffe "
)

var protocols = []protocol{
	{}, {},
	{"vlan_tci=0/0x1000", "", "push_vlan:0x8100 push_vlan:0x88a8,set_field:{TAG}->vlan_vid,output:{PORT},pop_vlan"},
	{"vlan_tci=0x1000/0x1000", "dl_vlan={VID} dl_vlan_pcp={SMALL}", "set_field:{TAG}->vlan_vid set_field:{SMALL}->vlan_pcp clone(pop_vlan,NEXT) clone(pop_vlan,output:{PORT})"},
	{"ip", v4Fields + "ip_frag=no ip_frag=later ip_frag=yes", v4Actions + "clone(push_mpls:0x8847,set_field:{L4}->mpls_label,output:{PORT})"},
	{"ipv6", v6Fields, v6Actions},
	{"tcp", v4Fields + l4Fields + "tcp_flags=+syn tcp_flags=-ack", v4Actions + "set_field:{L4}->tcp_src move:tcp_src->tcp_dst"},
	{"udp", v4Fields + l4Fields, v4Actions + "set_field:{L4}->udp_dst load:{SMALL}->udp_src[0..1]"},
	{"sctp", l4Fields, v4Actions + "set_field:{L4}->sctp_dst"},
	{"tcp6", v6Fields + l4Fields, v6Actions + "set_field:{L4}->tcp_dst"},
	{"udp6", v6Fields + l4Fields, v6Actions + "set_field:{L4}->udp_src"},
	{"icmp", "icmp_type=8 icmp_code={SMALL}", "set_field:0->icmp_type set_field:{SMALL}->icmp_code"},
	{"icmp6,icmp_type=135,icmp_code=0", "nd_target={IP6} nd_sll={MAC}", v6Actions + "set_field:{IP6}->nd_target set_field:{MAC}->nd_sll"},
	{"arp", "arp_op={SMALL} arp_spa={IP4}/{LEN4} arp_sha={MAC}", "set_field:2->arp_op move:arp_spa->arp_tpa set_field:{MAC}->arp_tha"},
	{"mpls", "mpls_label={L4} mpls_tc={SMALL} mpls_bos=1", "dec_mpls_ttl set_field:{SMALL}->mpls_tc set_mpls_ttl:{TTL}"},
}

// some draws up to n of the templates.
func (g *generator) some(n int, templates string) (drawn []string) {
	choices := strings.Fields(templates)
	for _, i := range g.Perm(len(choices))[:min(g.IntN(n+1), len(choices))] {
		drawn = append(drawn, g.fill(choices[i]))
	}
	return drawn
}

func (g *generator) match(p protocol) string {
	return strings.Join(slices.Concat([]string{p.match}, g.some(1, anyFields), g.some(2, p.fields)), ",")
}

func (g *generator) actions(table int, p protocol) string {
	if p.match == "mpls" && table == 0 {
		// Only here: the stock switch mishandles a pop within a clone, and aborts on one with an action set pending.
		return "actions=" + strings.Join(append(g.some(2, p.actions), "pop_mpls:0x0800", "goto_table:1"), ",")
	}
	list := slices.Concat(g.some(3, anyActions), g.some(3, p.actions))
	last := table == randomTables-1
	if g.IntN(4) == 0 {
		list = append(list, pick(g, "NEXT", "NEXT", "clone("+g.fill(pick(g, strings.Fields(settable)...))+",NEXT)"))
	}
	g.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	if table == 0 && g.IntN(5) == 0 {
		list = slices.Insert(list, 0, g.fill(pick(g, strings.Fields(firstActions)...)))
	}
	list = append(list, g.some(1, "output:{PORT}")...)
	list = append(list, g.some(1, "clear_actions note:00 note:01 note:02")...)
	if g.IntN(3) == 0 {
		list = append(list, "write_actions("+strings.Join(g.some(3, "output:{PORT} output:{PORT} group:{GROUP} dec_ttl"+settable), ",")+")")
	}
	list = append(list, g.some(1, "write_metadata:{SMALL}/3")...)
	list = slices.DeleteFunc(list, func(action string) bool { return strings.HasPrefix(action, g.without+"(") })
	next := g.fill("output:{PORT}")
	if !last {
		if next = fmt.Sprintf("resubmit(,%d)", table+1+g.IntN(randomTables-1-table)); g.IntN(4) > 0 {
			list = append(list, fmt.Sprint("goto_table:", table+1))
		}
	}
	return "actions=" + strings.ReplaceAll(strings.Join(list, ","), "NEXT", next)
}

// place returns a table and a priority that no other flow has.
func (g *generator) place() (table int, text string) {
	g.priority = (g.priority + 7919) % 60013
	table = g.IntN(randomTables)
	return table, fmt.Sprintf("table=%d,priority=%d,", table, g.priority+1)
}

func (g *generator) flow() string {
	table, place := g.place()
	p := pick(g, protocols...)
	g.flows = append(g.flows, place+g.match(p))
	return g.flows[len(g.flows)-1] + "," + g.actions(table, p)
}

func (g *generator) conjunction(id int) []string {
	table, place := g.place()
	return []string{
		place + g.fill("ip,nw_src={IP4}/{LEN4},") + fmt.Sprintf("actions=conjunction(%d,1/2)", id),
		place + g.fill("in_port={PORT},") + fmt.Sprintf("actions=conjunction(%d,2/2)", id),
		place + g.fill("dl_src={MAC},") + fmt.Sprintf("actions=conjunction(%d,2/2)", id),
		place + fmt.Sprintf("conj_id=%d,", id) + g.actions(table, protocol{}),
	}
}

func (g *generator) pipeline() (flows []string) {
	for table := range randomTables {
		flows = append(flows, fmt.Sprintf("table=%d,priority=0,%s", table, g.actions(table, protocol{})))
	}
	for range 50 {
		flows = append(flows, g.flow())
	}
	return slices.Concat(flows, g.conjunction(1), g.conjunction(2))
}

// edits returns lines for add-flows that add, modify and delete a few flows.
func (g *generator) edits() (lines []string) {
	for range 4 {
		old, table := pick(g, g.flows...), 0
		_, _ = fmt.Sscanf(old, "table=%d", &table)
		lines = append(lines, g.flow(), pick(g, "delete_strict "+old, "modify_strict "+old+","+g.actions(table, protocol{})))
	}
	return lines
}

func (g *generator) groups(command string) (lines []string) {
	bucket := func(options string) string {
		return ",bucket=" + g.fill(options) + "actions=" + strings.Join(append(g.some(2, "dec_ttl"+settable), g.fill("output:{PORT}")), ",")
	}
	for _, i := range g.Perm(randomGroups) {
		kind := pick(g, "all"+bucket("")+bucket(""), "indirect"+bucket(""), "ff"+bucket("watch_port:9,")+bucket("watch_port:{PORT},"))
		lines = append(lines, fmt.Sprintf("%s group_id=%d,type=%s", command, i+1, kind))
	}
	return lines
}

func (g *generator) number(name string) (n int) {
	_, _ = fmt.Sscan(g.fill("{"+name+"}"), &n)
	return n
}

func (g *generator) mac() net.HardwareAddr { return harness.MAC(g.fill("{MAC}")) }

func (g *generator) packet(id int) []byte {
	eth := &layers.Ethernet{SrcMAC: g.mac(), DstMAC: g.mac(), EthernetType: layers.EthernetTypeIPv4}
	payload := gopacket.Payload(append(append([]byte(packetTag), byte(id)), make([]byte, pick(g, 40, 100))...))
	tos, ttl := uint8(g.number("SMALL")<<2|g.number("SMALL")), uint8(g.number("TTL"))
	v4 := &layers.IPv4{Version: 4, TOS: tos, TTL: ttl, SrcIP: net.ParseIP(g.fill("{IP4}")), DstIP: net.ParseIP(g.fill("{IP4}"))}
	v6 := &layers.IPv6{Version: 6, TrafficClass: tos, HopLimit: ttl, FlowLabel: uint32(g.number("SMALL")), SrcIP: net.ParseIP(g.fill("{IP6}")), DstIP: net.ParseIP(g.fill("{IP6}"))}
	src, dst := g.number("L4"), g.number("L4")
	var l4 gopacket.SerializableLayer
	if g.IntN(2) == 0 {
		v4.Protocol, l4 = layers.IPProtocolTCP, &layers.TCP{SrcPort: layers.TCPPort(src), DstPort: layers.TCPPort(dst), SYN: pick(g, true, false), ACK: pick(g, true, false)}
	} else {
		v4.Protocol, l4 = layers.IPProtocolUDP, &layers.UDP{SrcPort: layers.UDPPort(src), DstPort: layers.UDPPort(dst)}
	}
	stack := []gopacket.SerializableLayer{v4, l4}
	switch g.IntN(14) {
	case 0, 1, 2:
		eth.EthernetType, v6.NextHeader, stack[0] = layers.EthernetTypeIPv6, v4.Protocol, v6
	case 3:
		v4.Protocol, stack[1] = layers.IPProtocolICMPv4, &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(8, uint8(g.number("SMALL")))}
	case 4:
		v4.Protocol, stack[1] = layers.IPProtocolSCTP, &layers.SCTP{SrcPort: layers.SCTPPort(src), DstPort: layers.SCTPPort(dst)}
	case 5:
		if v4.Flags = layers.IPv4MoreFragments; g.IntN(2) == 0 {
			// Not TCP or UDP: on changing an address, the stock switch updates a checksum that a later fragment lacks.
			v4.FragOffset, v4.Protocol, stack = 100, layers.IPProtocolGRE, stack[:1]
		}
	case 6:
		payload = payload[:len(packetTag)+1] // it is padding, which only the stock switch's check_pkt_larger counts
		eth.EthernetType, stack = layers.EthernetTypeARP, []gopacket.SerializableLayer{&layers.ARP{
			AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: uint16(pick(g, 1, 2)),
			SourceHwAddress: g.mac(), SourceProtAddress: v4.SrcIP.To4(), DstHwAddress: g.mac(), DstProtAddress: v4.DstIP.To4(),
		}}
	case 7:
		eth.EthernetType = layers.EthernetTypeMPLSUnicast
		stack = slices.Insert(stack, 0, gopacket.SerializableLayer(&layers.MPLS{Label: uint32(src), TrafficClass: tos & 3, StackBottom: true, TTL: ttl}))
	case 8:
		eth.EthernetType, v6.NextHeader = layers.EthernetTypeIPv6, layers.IPProtocolICMPv6
		options := layers.ICMPv6Options{{Type: layers.ICMPv6OptSourceAddress, Data: g.mac()}, {Type: 14, Data: payload[:14]}}
		stack, payload = []gopacket.SerializableLayer{
			v6, &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(135, 0)},
			&layers.ICMPv6NeighborSolicitation{TargetAddress: net.ParseIP(g.fill("{IP6}")), Options: options},
		}, nil
	}
	frame := harness.Frame(slices.Concat([]gopacket.SerializableLayer{eth}, stack, []gopacket.SerializableLayer{payload})...)
	for _, tpid := range []uint16{0x8100, 0x88a8}[:pick(g, 0, 0, 0, 1, 1, 2)] {
		frame = harness.Tagged(frame, tpid, uint16(g.number("SMALL")<<13|g.number("VID")))
	}
	return frame
}
