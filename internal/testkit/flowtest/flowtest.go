// Package flowtest draws random pipelines and frames for property tests.
//
// Both come from the same few values, so that rules overlap and packets hit them.
// What a pipeline does to a packet is always defined: no two rules that can match
// one packet share a priority, and nothing depends on time or on earlier packets.
package flowtest

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Pipelines use ports 1 to Ports, and groups 1 to Groups, which must exist.
const (
	Ports  = 3
	Groups = 3

	tables = 4
	// Groups lead only to the last table, whose rules use none, so nothing loops.
	lastTable = tables - 1
)

// Source is a seeded generator. Its flows suit OpenFlow 1.3.
type Source struct {
	*rand.Rand
	priorities []int
	rules      []string // the table, priority and match of each that was added
}

// New returns the generator for a seed.
func New(seed uint64) *Source {
	rng := rand.New(rand.NewPCG(seed, 0))
	return &Source{Rand: rng, priorities: rng.Perm(5000)}
}

func pick[T any](s *Source, choices ...T) T { return choices[s.IntN(len(choices))] }

func (s *Source) mac() string {
	return pick(s, "02:00:00:00:00:01", "02:00:00:00:00:02", "03:00:00:00:01:01")
}
func (s *Source) ipv4() string {
	return pick(s, "10.0.0.1", "10.0.0.2", "10.0.1.1", "10.128.0.1", "192.0.2.1")
}
func (s *Source) ipv6() string {
	return pick(s, "2001:db8::1", "2001:db8::2", "2001:db8:1::1", "fd00::1")
}
func (s *Source) l4() int   { return pick(s, 53, 80, 81, 8080) }
func (s *Source) port() int { return 1 + s.IntN(Ports) }

// Frame returns a frame of at least 60 bytes.
func (s *Source) Frame() []byte {
	var k flow.Key
	macs := []flow.MAC{{2, 0, 0, 0, 0, 1}, {2, 0, 0, 0, 0, 2}, {3, 0, 0, 0, 1, 1}}
	k.EthSrc, k.EthDst = pick(s, macs[:2]...), pick(s, macs...)
	k.VLANTCI.Set(pick[uint16](s, 0, 0, 0, flow.VLANPresent|10, flow.VLANPresent|0x6000|20))
	k.EthType.Set(pick[uint16](s, packet.EthIPv4, packet.EthIPv4, packet.EthIPv4, packet.EthIPv6, packet.EthARP))
	k.IPv4Src, k.IPv4Dst = netip.MustParseAddr(s.ipv4()).As4(), netip.MustParseAddr(s.ipv4()).As4()
	k.IPv6Src, k.IPv6Dst = netip.MustParseAddr(s.ipv6()).As16(), netip.MustParseAddr(s.ipv6()).As16()
	k.IPProto, k.IPTTL, k.IPTOS = pick[uint8](s, packet.ProtoTCP, packet.ProtoUDP), pick[uint8](s, 1, 2, 8, 64, 64, 65), pick[uint8](s, 0, 0x21)
	k.IPFrag = pick[uint8](s, 0, 0, 0, 0, 0, 0, flow.FragAny, flow.FragAny|flow.FragLater)
	k.L4Src.Set(uint16(s.l4()))
	k.L4Dst.Set(uint16(s.l4()))
	k.TCPFlags.Set(pick[uint16](s, 0x02, 0x18))
	frame := k.Frame(pick(s, 24, 200))
	return append(frame, make([]byte, max(0, 60-len(frame)))...)
}

// FlowMod returns a line for "ovs-ofctl add-flows" that adds, modifies or deletes a flow.
func (s *Source) FlowMod() string {
	if len(s.rules) > 20 && s.IntN(2) == 0 {
		at := s.IntN(len(s.rules))
		rule := s.rules[at]
		if s.IntN(4) == 0 {
			return fmt.Sprintf("modify_strict %s,actions=output:%d", rule, s.port())
		}
		s.rules = append(s.rules[:at], s.rules[at+1:]...)
		return "delete_strict " + rule
	}
	table, priority := s.IntN(tables), 2*s.priorities[0]+2
	s.priorities = s.priorities[1:]
	protocol := pick(s, "", "", "ip", "ip", "tcp", "udp", "ipv6", "udp6", "arp")
	if s.IntN(10) == 0 {
		return s.conjunction(table, priority)
	}
	rule := fmt.Sprintf("table=%d,priority=%d%s", table, priority, s.match(protocol))
	s.rules = append(s.rules, rule)
	return "add " + rule + ",actions=" + s.instructions(table, protocol)
}

// conjunction returns the three lines of a conjunctive match.
func (s *Source) conjunction(table, priority int) string {
	head := fmt.Sprintf("table=%d,priority=%d", table, priority)
	first, second := head+",ip,nw_src="+s.ipv4()+"/24", fmt.Sprintf("%s,udp,tp_dst=%d", head, s.l4())
	s.rules = append(s.rules, first)
	return fmt.Sprintf("add %s,actions=conjunction(%d,1/2)\nadd %s,actions=conjunction(%[2]d,2/2)\nadd %[4]s,conj_id=%[2]d,actions=%[5]s",
		first, priority, second, head, s.instructions(table, ""))
}

func (s *Source) match(protocol string) string {
	terms := []string{
		fmt.Sprint("in_port=", s.port()), "dl_src=" + s.mac(), "dl_dst=" + pick(s, s.mac(), "01:00:00:00:00:00/01:00:00:00:00:00"),
		pick(s, "dl_vlan=10", "vlan_tci=0", "vlan_tci=0x1000/0x1000"), pick(s, "reg0=0", "reg0=1/1", "reg0=80", "reg1=1/0xff", "reg1=0xa000000/0xff800000"), "metadata=1",
	}
	switch protocol {
	case "ip", "tcp", "udp":
		prefix := func() string { return fmt.Sprint(s.ipv4(), "/", pick(s, 8, 9, 16, 24, 31, 32)) }
		terms = append(terms, "nw_src="+prefix(), "nw_dst="+prefix(), "nw_tos=32", pick(s, "nw_ttl=63", "nw_ttl=1", "nw_ttl=7"))
	case "ipv6", "udp6":
		terms = append(terms, fmt.Sprint("ipv6_dst=", s.ipv6(), "/", pick(s, 16, 48, 127, 128)), "nw_ecn=1")
	case "arp":
		terms = append(terms, "arp_tpa="+s.ipv4())
	}
	switch protocol {
	case "tcp":
		terms = append(terms, "tcp_flags=+syn")
		fallthrough
	case "udp", "udp6":
		terms = append(terms, fmt.Sprint("tp_src=", s.l4()), "tp_dst="+pick(s, "80", "0x50/0xfff0", "0x1000/0xf000"))
	}
	match := strings.TrimSuffix(","+protocol, ",")
	for i, term := range terms {
		if odds := []int{12, 4}[min(1, i/6)]; s.IntN(odds) == 0 {
			match += "," + term
		}
	}
	return match
}

func (s *Source) instructions(table int, protocol string) string {
	list := s.actions(table, protocol, true)
	if s.IntN(6) == 0 {
		list = "push_vlan:0x8100,set_field:0x100a->vlan_vid," + list
	}
	if s.IntN(6) == 0 {
		list += fmt.Sprintf(",write_actions(set_field:%s->eth_src,%s)", s.mac(), s.finalAction(table))
	}
	if s.IntN(6) == 0 {
		list += ",write_metadata:1"
	}
	if table < lastTable && s.IntN(4) != 0 {
		list += fmt.Sprint(",goto_table:", table+1)
	}
	return list
}

func (s *Source) finalAction(table int) string {
	if table < lastTable && s.IntN(3) == 0 {
		return fmt.Sprint("group:", 1+s.IntN(Groups))
	}
	return fmt.Sprint("output:", s.port())
}

func (s *Source) actions(table int, protocol string, mayNest bool) string {
	var list []string
	for range 1 + s.IntN(3) {
		list = append(list, s.action(table, protocol, mayNest))
	}
	return strings.Join(list, ",")
}

func (s *Source) action(table int, protocol string, mayNest bool) string {
	output := fmt.Sprint("output:", s.port())
	choices := []string{
		output, output, output, "in_port", "set_field:" + s.mac() + "->eth_dst", "load:1->NXM_OF_ETH_SRC[8]", "load:1->NXM_NX_REG0[0]",
		"push:NXM_OF_ETH_SRC[],push:NXM_OF_ETH_DST[],pop:NXM_OF_ETH_SRC[],pop:NXM_OF_ETH_DST[]",
		"load:0->NXM_OF_VLAN_TCI[]", "load:0x1014->NXM_OF_VLAN_TCI[]",
		pick(s, "move:NXM_OF_ETH_DST[0..31]->NXM_NX_REG1[]", "move:NXM_NX_REG1[0..15]->NXM_NX_REG0[0..15]", "move:NXM_NX_REG1[]->NXM_OF_ETH_SRC[0..31]"),
		fmt.Sprintf(pick(s, "multipath(%s,"+pick(s, "modulo_n", "hash_threshold", "hrw", "iter_hash")+",3,0,NXM_NX_REG0[0..1])", "bundle(%s,hrw,ofport,members:1,2,3)"),
			pick(s, "eth_src", "nw_dst", "symmetric_l3", "symmetric_l4", "symmetric_l3l4+udp")+",7"),
	}
	switch protocol {
	case "tcp", "udp", "udp6":
		choices = append(choices, fmt.Sprint("mod_tp_dst:", s.l4()), "move:NXM_OF_"+strings.ToUpper(protocol[:3])+"_SRC[]->NXM_NX_REG0[0..15]")
	}
	switch protocol {
	case "ip", "tcp", "udp":
		choices = append(choices, "dec_ttl", "mod_nw_tos:32", "mod_nw_dst:"+s.ipv4(), "load:1->NXM_OF_IP_SRC[8..15]",
			"move:NXM_OF_IP_SRC[0..7]->NXM_OF_IP_DST[0..7]", "move:NXM_OF_IP_"+pick(s, "SRC", "DST")+"[]->NXM_NX_REG1[]",
			"clone(push_mpls:0x8847,"+output+",pop_mpls:0x0800,dec_ttl,"+output+")")
	case "ipv6", "udp6":
		choices = append(choices, "dec_ttl", "set_field:"+s.ipv6()+"->ipv6_dst")
	case "arp":
		choices = append(choices, "set_field:"+s.ipv4()+"->arp_tpa")
	}
	if table < lastTable {
		resubmit := fmt.Sprintf("resubmit(,%d)", table+1+s.IntN(lastTable-table))
		choices = append(choices, resubmit, resubmit, fmt.Sprint("group:", 1+s.IntN(Groups)))
	}
	if mayNest {
		choices = append(choices, "clone("+s.actions(table, protocol, false)+")", "check_pkt_larger(100)->NXM_NX_REG0[0]")
	}
	return pick(s, choices...)
}

// Group returns a definition of a group for "ovs-ofctl add-group" or "mod-group".
func (s *Source) Group(id int) string {
	group := fmt.Sprintf("group_id=%d,type=%s", id, pick(s, "all", "all", "select", "select,selection_method=hash", "select,selection_method=hash,fields(ip_dst=255.0.0.255,udp_src,nw_proto,reg1)"))
	for range s.IntN(4) {
		group += ",bucket=" + pick(s, "", "set_field:"+s.mac()+"->eth_dst,") +
			pick(s, fmt.Sprint("output:", s.port()), fmt.Sprintf("resubmit(,%d)", lastTable))
	}
	return group
}
