package xlate_test

import (
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

func TestFragmentsOfADatagramGoOneWay(t *testing.T) {
	const byRegister = "resubmit(,1); table=1,priority=2,reg0=0x35,actions=4; table=1,priority=1,actions=3"
	for _, flows := range []string{
		"udp,actions=move:udp_dst->reg0[0..15]," + byRegister,
		"udp,actions=push:udp_dst,pop:reg0[0..15]," + byRegister,
		"udp,actions=move:udp_dst[0..5]->ip_dst[0..5],3",
		"udp,actions=output:udp_dst[0..1],output:udp_src[0..1]",
		"udp,actions=ct(commit,zone=udp_dst,exec(move:udp_dst->ct_mark[0..15]))",
		"group_id=1,type=select,selection_method=hash,fields(ip_dst,udp_dst,udp_src),bucket=3,bucket=4,bucket=9; actions=group:1",
	} {
		s := newTwoBridges(t, flows)
		_, want := s.describe(s.packet("udp,nw_frag=later"))
		for _, ports := range []string{"udp_dst=53,udp_src=3", "udp_dst=54", "udp_dst=55", "udp_dst=56"} {
			if _, got := s.describe(s.packet("udp,nw_frag=first," + ports)); got != want {
				t.Errorf("%s: a first fragment with %s gets %s, and a later one %s", flows, ports, got, want)
			}
		}
	}
}

func TestAFragmentTeachesNoPort(t *testing.T) {
	s := newTwoBridges(t, "udp,actions=learn(table=1,dl_type=0x800,nw_proto=17,udp_dst=udp_src)")
	s.br0.Learn = func(m *openflow.FlowMod) error {
		if port := m.Match.Key.L4Dst.Get(); port != 0 {
			t.Errorf("learnt port %d", port)
		}
		return nil
	}
	s.Translate(s.packet("udp,nw_frag=first,udp_src=53"), time.Time{}).Changes[0].Apply(time.Time{})
}

func TestMeanings(t *testing.T) {
	const swap, swapped = "udp,actions=push:udp_src,move:udp_dst->udp_src,pop:udp_dst,3", "set(udp(src=2,dst=1)),3"
	const queued = "set_queue(5),3"
	for _, c := range []struct{ name, flows, packet, actions string }{
		{"a first fragment's ports can be swapped", swap, "udp,nw_frag=first,udp_src=1,udp_dst=2", swapped},
		{"no weight", "group_id=1,type=select,bucket=weight:0,3,bucket=weight:0,4; actions=group:1", "udp", "drop"},
		{"the last weight", "group_id=1,type=select,bucket=weight:0,3,bucket=weight:1,4; actions=group:1", "udp", "4"},
		{"enqueue in a bucket", "group_id=1,type=all,bucket=enqueue:3:5; actions=group:1", "udp", queued},
		{"enqueue as 1.1 writes it", "group_id=1,type=all,bucket=set_queue:5,3,pop_queue; actions=group:1", "udp", queued},
		{"a queue that is popped", "group_id=1,type=all,bucket=set_queue:5,pop_queue,3; actions=group:1", "udp", "set_queue(0),3"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newTwoBridges(t, c.flows)
			if _, actions := s.describe(s.packet(c.packet)); actions != c.actions {
				t.Errorf("got %s, want %s", actions, c.actions)
			}
		})
	}
}

func TestPacketInReasons(t *testing.T) {
	const bucket = "group_id=1,type=all,bucket=resubmit(,1); udp,actions=group:1; "
	for flows, want := range map[string]openflow.PacketInReason{
		bucket + "table=1,priority=0,actions=controller":                           openflow.ReasonNoMatch,
		bucket + "table=1,priority=1,actions=controller":                           openflow.ReasonAction,
		"group_id=1,type=all,bucket=controller; priority=0,actions=group:1":        openflow.ReasonGroup,
		"priority=0,actions=controller(userdata=01)":                               openflow.ReasonNoMatch,
		"priority=0,actions=controller(pause)":                                     openflow.ReasonNoMatch,
		"priority=0,actions=controller(reason=invalid_ttl)":                        openflow.ReasonInvalidTTL,
		"priority=0,actions=resubmit(,1); table=1,actions=controller(userdata=01)": openflow.ReasonAction,
	} {
		s := newTwoBridges(t, flows)
		key := s.packet("udp")
		var in xlate.PacketIn
		s.PacketIn(s.Translate(key, time.Time{}).Actions[0].(datapath.Upcall).Cookie, key, nil, &in)
		if got := in.Reason.For(openflow.V14); got != want {
			t.Errorf("%s: the reason is %d, want %d", flows, got, want)
		}
	}
}

func TestACloneRunsOnlyItsOwnActionSet(t *testing.T) {
	const before = "actions=write_actions(3),goto_table:1; table=2,actions=write_actions(4); table=1,actions="
	for actions, want := range map[string]string{"clone(4)": "4,3", "clone(resubmit(,2))": "4,3", "resubmit(,2)": "4"} {
		s := newTwoBridges(t, before+actions)
		if _, got := s.describe(s.packet("udp")); got != want {
			t.Errorf("%s gives %s, want %s", actions, got, want)
		}
	}
}
