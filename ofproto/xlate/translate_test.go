package xlate_test

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/probe"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// twoBridges has br0, with devices 2 to 4 (4 is not live) and patch port 9, whose
// peer is port 9 of br1, with device 5. Each device has its own number in OpenFlow.
type twoBridges struct {
	testing.TB
	*xlate.Datapath
	br0, br1 *xlate.Bridge
}

// newTwoBridges installs flows and groups, which are br1's if they begin with "br1 ".
func newTwoBridges(t testing.TB, lines string) *twoBridges {
	s := &twoBridges{TB: t, Datapath: xlate.NewDatapath()}
	s.br0, s.br1 = s.AddBridge("br0", table.NewSet()), s.AddBridge("br1", table.NewSet())
	for n, b := range map[int]*xlate.Bridge{2: s.br0, 3: s.br0, 4: s.br0, 5: s.br1} {
		b.SetPort(&xlate.Port{Number: openflow.Port(n), Device: datapath.PortID(n), Live: n != 4})
	}
	if strings.Contains(lines, "queue") {
		s.br0.Port(3).Queues = []xlate.Queue{{ID: 1}, {ID: 2}, {ID: 3}, {ID: 4}, {ID: 5}}
	}
	s.br0.SetPort(&xlate.Port{Number: 9, Name: "a", Peer: "b"})
	s.br1.SetPort(&xlate.Port{Number: 9, Name: "b", Peer: "a"})
	s.br0.Set.Meters[1] = &table.Meter{MeterConfig: openflow.MeterConfig{ID: 1}, Datapath: 7}
	for line := range strings.SplitSeq(lines, "; ") {
		b := s.br0
		if rest, ok := strings.CutPrefix(line, "br1 "); ok {
			b, line = s.br1, rest
		}
		txn := b.Set.Begin(time.Time{})
		if strings.HasPrefix(line, "group_id") {
			m, err := openflow.Syntax{}.ParseGroup(line)
			s.check(err)
			s.check(txn.GroupMod(m))
		} else {
			m, err := openflow.Syntax{}.ParseFlow(line)
			s.check(err)
			s.check(txn.FlowMod(m))
		}
		txn.Commit()
	}
	return s
}

func (s *twoBridges) check(err error) {
	if err != nil {
		s.Helper()
		s.Fatal(err)
	}
}

// packet returns the key of a packet that came in on port 2.
func (s *twoBridges) packet(text string) *flow.Key {
	m, err := openflow.Syntax{}.ParseMatch(text)
	s.check(err)
	if m.Key.InPort.Set(2); flow.NeedsIP.Holds(&m.Key, nil) {
		m.Key.SetTTL(m.Key.IPTTL)
	}
	if m.Key.VLANTCI.Get() != 0 {
		m.Key.VLANTPID.Set(0x8100)
	}
	return &m.Key
}

// describe translates a key, and returns the match without its origin, and the actions.
func (s *twoBridges) describe(key *flow.Key) (match, actions string) {
	r := s.Translate(key, time.Time{})
	_, match, _ = strings.Cut(probe.Formatter{}.Match(key, &r.Mask), "in_port(2)")
	return strings.TrimPrefix(match, ","), stateID.ReplaceAllString(probe.Formatter{}.Actions(key, r.Actions), "${1}ID")
}

var stateID = regexp.MustCompile(`(recirc\(|cookie=)0x\w+`)

// recirculate gives a key the ID that its last action recirculates it with.
func (s *twoBridges) recirculate(key *flow.Key) {
	actions := s.Translate(key, time.Time{}).Actions
	key.RecircID.Set(actions[len(actions)-1].(datapath.Recirculate).ID)
}

func TestTranslations(t *testing.T) {
	const (
		mac, setMAC = "mod_dl_dst:02:00:00:00:00:09", "set(eth(dst=02:00:00:00:00:09))"
		ip          = "eth_type(0x0800)"
		unchecked   = "*"
	)
	for _, c := range []struct{ name, flows, packet, match, actions string }{
		{"port to port reads nothing", "in_port=2,ct_state=-trk,reg0=0,tun_id=0,actions=3", "udp", "", "3"},
		{"no match", "arp,actions=3", "udp", ip, "drop"},
		{"input port", "actions=2,in_port,load:0->in_port,2", "udp", "", "2,2"},
		{"flood", "actions=flood; br1 actions=5", "udp", "", "3,4,5"},
		{"output from a register", "actions=load:3->reg1[4..19],output:reg1[4..19]", "udp", "", "3"},
		{"truncation", "actions=output(port=3,max_len=99),4", "udp", "", "trunc(99),3,4"},
		{"enqueue", "actions=enqueue:3:5,4", "udp", "", "set_queue(5),3,4"},
		{"writing does not read", "actions=" + mac + ",resubmit(,1); table=1,dl_dst=02:00:00:00:00:09,actions=3", "udp", "", setMAC + ",3"},
		{"a write that goes nowhere", "actions=3," + mac, "udp", "", "3"},
		{"a write that is undone", "actions=push:eth_dst," + mac + ",pop:eth_dst,3", "udp", "eth(dst=00:00:00:00:00:00)", "3"},
		{"part of a field", "ip,actions=load:1->ip_dst[0..7],3", "udp", ip, "set(ipv4(dst=0.0.0.1/0.0.0.255)),3"},
		{"one unread bit", "actions=load:1->eth_dst[0],3", "udp", "", "set(eth(dst=00:00:00:00:00:01/00:00:00:00:00:01)),3"},
		{"move", "udp,actions=move:udp_src[0..7]->udp_dst[8..15],3", "udp,udp_src=1", unchecked, "set(udp(dst=256/0xff00)),3"},
		{"a header that is not there", "actions=write_actions(mod_tp_dst:1,mod_nw_ttl:3,3)", "arp", "eth_type(0x0806)", "3"},
		{"TTL", "ip,actions=dec_ttl,3", "ip,nw_ttl=2", ip + ",ttl(>1)", "dec_ttl,3"},
		{"a spent TTL", "ip,actions=dec_ttl,3", "ip,nw_ttl=1", ip + ",ttl(<=1)", "userspace(cookie=ID)"},
		{"two hops", "ip,actions=dec_ttl,3,dec_ttl,dec_ttl,4", "ip,nw_ttl=8", ip + ",ttl(>=8)", "dec_ttl,3,dec_ttl,dec_ttl,4"},
		{"two hops with a low TTL", "ip,actions=dec_ttl,dec_ttl,3", "ip,nw_ttl=3", ip + ",ipv4(ttl=3)", "dec_ttl,set(ipv4(ttl=1)),3"},
		{"a lowered TTL is read whole", "ip,actions=dec_ttl,move:nw_ttl[0]->reg0[0],3", "ip,nw_ttl=9", ip + ",ipv4(ttl=9)", "dec_ttl,3"},
		{"a rule for spent TTLs", "priority=2,ip,nw_ttl=1,actions=4; priority=1,ip,actions=dec_ttl,3", "ip,nw_ttl=64", ip + ",ttl(>=8)", "dec_ttl,3"},
		{"a rule for the highest TTL", "priority=2,ip,nw_ttl=255,actions=4; priority=1,ip,actions=dec_ttl,3", "ip,nw_ttl=130", ip + ",ipv4(ttl=128/0xc0),ttl(>=8)", "dec_ttl,3"},
		{"a rule for the TTL itself", "priority=2,udp,nw_ttl=64,actions=4; priority=1,ip,actions=3", "ip,nw_ttl=64", ip + ",ipv4(proto=0,ttl=64)", "3"},
		{"a rule for a TTL that a hop may reach", "ip,actions=dec_ttl,resubmit(,1),3; table=1,ip,nw_ttl=7,actions=4", "ip,nw_ttl=64",
			ip + ",ipv4(ttl=64/0xc0),ttl(>=8)", "dec_ttl,3"},
		{"a saved address that nothing reads", "ip,actions=move:ip_src->reg0,move:reg0->reg1,3", "ip,nw_src=1.2.3.4", ip, "3"},
		{"a saved address that a rule reads", "ip,actions=move:ip_src->reg0,mod_nw_src:5.5.5.5,resubmit(,1); table=1,reg0=0x200/0xff00,actions=3", "ip,nw_src=4.3.2.1",
			ip + ",ipv4(src=0.0.2.0/0.0.255.0)", "set(ipv4(src=5.5.5.5)),3"},
		{"a saved address that recirculates", "ip,actions=load:7->reg1,move:ip_dst->reg0,ct(table=1,nat)", "ip,nw_dst=1.2.3.4", ip,
			"keep(pipeline(reg0=0,reg1=0x7),ip_dst->reg0),ct(nat),recirc(ID)"},
		{"a saved address that has since changed", "ip,actions=move:ip_dst->reg0,mod_nw_dst:5.5.5.5,ct(table=1)", "ip,nw_dst=1.2.3.4", ip + ",ipv4(dst=1.2.3.4)",
			"set(ipv4(dst=5.5.5.5)),ct,recirc(ID)"},
		{"a saved address that NAT may have changed", "ip,actions=move:ip_dst->reg0,ct(nat),ct(table=1)", "ip,nw_dst=1.2.3.4", ip + ",ipv4(dst=1.2.3.4)",
			"ct(nat),ct,recirc(ID)"},
		{"TTL expiry ends one list", "actions=resubmit(,1),4; table=1,ip,actions=dec_ttl,3", "ip,nw_ttl=1", unchecked, "userspace(cookie=ID),4"},
		{"exit keeps the action set", "actions=write_actions(4),goto_table:1; table=1,actions=resubmit(,2),3; table=2,actions=exit", "udp", "", "4"},
		{"order of the action set", "ip,actions=write_actions(4,mod_vlan_vid:5,3,push_vlan:0x88a8),goto_table:1; table=1,actset_output=3,actions=4",
			"udp", unchecked, "4,push_vlan(tpid=0x88a8,vid=5,pcp=0),3"},
		{"clear actions", "actions=write_actions(4),goto_table:1; table=1,actions=3,clear_actions", "udp", "", "3"},

		{"retag", "actions=mod_vlan_vid:6,3", "dl_vlan=5", unchecked, "set(vlan(tci=0x0006/0xefff)),3"},
		{"QinQ", "actions=push_vlan:0x88a8,mod_vlan_vid:6,3,pop_vlan,pop_vlan,4", "dl_vlan=5", unchecked,
			"push_vlan(tpid=0x88a8,vid=6,pcp=0),3,pop_vlan,pop_vlan,4"},
		{"a third tag", "actions=push_vlan:0x8100,push_vlan:0x88a8,3,pop_vlan,pop_vlan,resubmit(,1); table=1,dl_vlan=5,actions=4", "dl_vlan=5", unchecked,
			"push_vlan(vid=0,pcp=0),push_vlan(tpid=0x88a8,vid=0,pcp=0),3,pop_vlan,pop_vlan,4"},
		{"untagged is part of the match", "actions=strip_vlan,3", "udp", "vlan(tci=0/0x1000)", "3"},
		{"MPLS push", "ipv6,actions=push_mpls:0x8847,dec_mpls_ttl,3", "ipv6,nw_ttl=9,nw_tos=12", unchecked,
			"push_mpls(label=2,tc=3,ttl=9,bos=1,eth_type=0x8847),set(mpls(ttl=8)),3"},
		{"MPLS pop", "mpls,actions=pop_mpls:0x0800,3,dec_ttl,4", "mpls", "eth_type(0x8847)", "pop_mpls(eth_type=0x800),3,recirc(ID)"},

		{"clone", "actions=clone(" + mac + ",load:1->reg0,3),resubmit(,1); table=1,reg0=0,actions=4", "udp", "", "clone(" + setMAC + ",3),4"},
		{"clones that need no copy", "actions=clone(load:1->reg0,3),clone(" + mac + ",4)", "udp", "", "3," + setMAC + ",4"},
		{"patch port", "actions=load:1->reg0,set_tunnel:1,9; br1 in_port=9,reg0=0,tun_id=0,actions=" + mac + ",5", "udp", "", setMAC + ",5"},
		{"meter", "actions=clone(resubmit(,1)),4; table=1,actions=meter:1,3", "udp", "", "clone(meter(7),3),4"},
		{"length check", "actions=check_pkt_larger(100)->reg0[0],resubmit(,1); table=1,reg0=1,actions=3", "udp", "", "check_pkt_len(size=100,gt(recirc(ID)),le(recirc(ID)))"},
		{"all group", "group_id=1,type=all,bucket=" + mac + ",3,bucket=4; actions=group:1,3", "udp", "", "clone(" + setMAC + ",3),4,3"},
		{"failover", "group_id=1,type=ff,bucket=watch_port:4,4; group_id=2,type=ff,bucket=watch_group:1,4,bucket=watch_port:3,3; actions=group:2", "udp", "", "3"},
		{"select", "group_id=1,type=select,bucket=3,bucket=4; actions=group:1,3", "udp", "", "hash(sym_l4(0)),recirc(ID)"},
		{"a bucket leaves the stack", "group_id=1,type=indirect,bucket=resubmit(,1); table=1,actions=load:3->reg0,push:reg0; actions=group:1,pop:reg1,output:reg1", "udp", "", "3"},
		{"bundle", "actions=bundle(eth_src,0,active_backup,ofport,members:4,3)", "udp", "", "3"},
		{"multipath reads what it hashes", "ip,actions=multipath(nw_src,0,hrw,1,0,reg0[0..3]),3", "udp", ip + ",ipv4(src=0.0.0.0)", "3"},

		{"conntrack", "ip,actions=load:5->reg0," + mac + ",ct(commit,zone=reg0[0..15],nat(dst=10.0.0.1:80),exec(load:1->ct_mark[1]),table=1),3",
			"udp", ip, setMAC + ",ct(commit,zone=5,mark=0x2/0x2,nat(dst=10.0.0.1:80)),recirc(ID),3"},
		{"a write after NAT", "ip,nw_dst=10.0.0.1,actions=ct(nat),mod_nw_dst:10.0.0.1,3", "ip,nw_dst=10.0.0.1", unchecked, "ct(nat),set(ipv4(dst=10.0.0.1)),3"},
		{"fragments have no ports", "udp,tp_dst=0,actions=3", "udp,nw_frag=first,tp_dst=9", ip + ",ipv4(proto=17,frag=0x1/0x1)", "3"},

		{"resubmit loop", "actions=3,resubmit(,0)", "udp", "", "drop(too_deep)"},
		{"patch loop", "actions=3,load:0->in_port,9; br1 actions=in_port", "udp", "", "drop(too_deep)"},
		{"group loop", "group_id=1,type=all,bucket=resubmit(,0); actions=group:1", "udp", "", "drop(too_deep)"},
		{"too many outputs", "actions=" + strings.Repeat("resubmit(,1),", 200) + "3; table=1,actions=" + strings.Repeat("3,", 100) + "4", "udp", "", "drop(too_many_actions)"},
		{"stack overflow", "actions=" + strings.Repeat("resubmit(,1),", 100) + "3; table=1,actions=" + strings.Repeat("push:xxreg0,", 50), "udp", "", "drop(too_many_actions)"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newTwoBridges(t, c.flows)
			match, actions := s.describe(s.packet(c.packet))
			if actions != c.actions || match != c.match && c.match != unchecked {
				t.Errorf("got  %s: %s\nwant %s: %s", match, actions, c.match, c.actions)
			}
		})
	}
}

func TestRecirculationKeepsThePipelineState(t *testing.T) {
	s := newTwoBridges(t, "ip,actions=load:3->reg0,push:reg0,set_tunnel:7,ct(table=1); "+
		"table=1,ip,tun_id=7,ct_state=+est,actions=resubmit(,2,ct),ct_clear,ct(zone=1); "+
		"table=2,udp,tp_dst=53,actions=pop:reg1,output:reg1")
	key := s.packet("udp,tp_dst=9,ct_state=+trk+est,ct_nw_proto=17,ct_tp_dst=53")
	for range 2 {
		if _, actions := s.describe(key); actions != "ct,recirc(ID)" {
			t.Fatalf("the first pass gave %s", actions)
		}
	}
	s.recirculate(key)
	match, actions := s.describe(key)
	if actions != "3,ct_clear,ct(zone=1)" || !strings.Contains(match, "tp_dst=53") || strings.Contains(match, "udp(") {
		t.Errorf("the second pass gave %s: %s", match, actions)
	}
}

func TestPauseAndResume(t *testing.T) {
	s := newTwoBridges(t, "actions=load:3->reg0,push:reg0,resubmit(,1),pop:reg2,output:reg2,write_actions(in_port); "+
		"table=1,cookie=8,actions=controller(pause,userdata=01.02),output:reg0")
	key := s.packet("udp")
	upcall := s.Translate(key, time.Time{}).Actions[0].(datapath.Upcall)
	var in xlate.PacketIn
	if !s.PacketIn(upcall.Cookie, key, nil, &in) || in.Table != 1 || in.Cookie != 8 || len(in.Userdata) != 2 || in.Metadata.Key.Regs[0].Get() != 3 {
		t.Fatalf("the packet-in has table %d, cookie %d, userdata %x, reg0 %x", in.Table, in.Cookie, in.Userdata, in.Metadata.Key.Regs[0])
	}
	in.Metadata.Key.Regs[0].Set(4)
	for range 100 {
		s.ExpireStates()
	}
	result, err := s.Resume(in.Continuation, &in.Metadata.Key, time.Time{})
	s.check(err)
	if actions := (probe.Formatter{}).Actions(key, result.Actions); actions != "4,3,2" {
		t.Errorf("resuming gave %s", actions)
	}
	for range 2000 {
		s.ExpireStates()
	}
	for _, continuation := range [][]byte{nil, in.Continuation} {
		if _, err := s.Resume(continuation, key, time.Time{}); !errors.Is(err, openflow.ErrResumeStale) {
			t.Errorf("continuation %x gave %v, want it stale", continuation, err)
		}
	}
}

func TestTableMiss(t *testing.T) {
	for _, c := range []struct {
		miss       openflow.TableMiss
		controller bool
		want       string
	}{
		{openflow.MissDefault, false, "drop"}, {openflow.MissDefault, true, "userspace(cookie=ID)"},
		{openflow.MissController, false, "userspace(cookie=ID)"}, {openflow.MissDrop, true, "drop"}, {openflow.MissContinue, true, "3"},
	} {
		s := newTwoBridges(t, "actions=resubmit(,1),goto_table:1; table=2,actions=3")
		s.br0.Set.Tables[1].Miss = c.miss
		s.br0.SetMissToController(c.controller)
		if _, actions := s.describe(s.packet("udp")); actions != c.want {
			t.Errorf("%+v gave %s", c, actions)
		}
	}
}

// choices returns what a select group does for each of 64 hashes.
func choices(t *testing.T, weights map[int]int, order ...int) (chosen []string, shares map[string]int) {
	group := "group_id=1,type=select"
	for _, n := range order {
		group += fmt.Sprintf(",bucket=weight:%d,set_queue:%d,3", cmp.Or(weights[n], 1), n)
	}
	s := newTwoBridges(t, group+"; actions=group:1")
	key := s.packet("udp")
	slots := s.Translate(key, time.Time{}).Actions[0].(datapath.Hash).Choices
	s.recirculate(key)
	shares = map[string]int{}
	for _, choice := range []byte(slots) {
		key.DPHash.Set(256 + uint32(choice))
		_, actions := s.describe(key)
		chosen = append(chosen, actions)
		shares[actions]++
	}
	return chosen, shares
}

func TestSelectGroupIsFairAndConsistent(t *testing.T) {
	bucket := func(n int) string { return fmt.Sprintf("set_queue(%d),3", n) }
	if _, shares := choices(t, map[int]int{1: 5, 2: 2}, 1, 2, 3); shares[bucket(1)] != 40 || shares[bucket(2)] != 16 {
		t.Errorf("weights 5, 2 and 1 got %v", shares)
	}
	before, _ := choices(t, nil, 1, 2, 3, 4, 5)
	after, _ := choices(t, nil, 5, 4, 3, 1)
	moved := 0
	for i := range before {
		if before[i] != after[i] && before[i] != bucket(2) {
			moved++
		}
	}
	if moved > 6 {
		t.Errorf("removing a bucket moved %d of 64 slots between the others", moved)
	}
}

func TestMultipathSpreadsSymmetrically(t *testing.T) {
	for _, algorithm := range []string{"modulo_n", "hash_threshold", "hrw", "iter_hash"} {
		s := newTwoBridges(t, "actions=multipath(symmetric_l4,1,"+algorithm+",3,0,pkt_mark),3")
		shares := map[string]int{}
		for port := range 300 {
			_, there := s.describe(s.packet(fmt.Sprint("tcp,nw_src=10.0.0.1,tp_dst=80,tp_src=", port)))
			_, back := s.describe(s.packet(fmt.Sprint("tcp,nw_dst=10.0.0.1,tp_src=80,tp_dst=", port)))
			if shares[there]++; there != back {
				t.Fatalf("%s: the two directions got %s and %s", algorithm, there, back)
			}
		}
		for _, n := range shares {
			if len(shares) != 3 || n < 70 {
				t.Errorf("%s: three links got %v", algorithm, shares)
			}
		}
	}
}
