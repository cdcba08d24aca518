package megaflow

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/testkit/flowtest"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

func TestDroppedNetworkNeedsOneMegaflow(t *testing.T) {
	for _, priorities := range [][2]int{{1, 2}, {2, 1}, {1, 1}} {
		r := newRig(t,
			fmt.Sprintf("priority=%d,tcp,nw_src=5.6.7.8,tp_dst=8080,actions=output:2", priorities[0]),
			fmt.Sprintf("priority=%d,ip,nw_src=200.100.0.0/16,actions=drop", priorities[1]))
		r.expect("tcp,nw_src=5.6.7.8,tp_dst=8080", 2)
		rng := rand.New(rand.NewPCG(1, 1))
		for range 1000 {
			r.expect(fmt.Sprintf("%s,nw_src=200.100.%d.%d,nw_dst=10.0.0.%d,tp_src=%d,tp_dst=%d", []string{"tcp", "udp"}[rng.IntN(2)],
				rng.IntN(256), rng.IntN(256), rng.IntN(256), rng.IntN(65536), 8079+rng.IntN(3)))
		}
		if stats := r.Stats(); stats.Flows != 2 || stats.Misses != 2 {
			t.Errorf("priorities %v: %+v, want one megaflow and one miss for each rule", priorities, stats)
		}
	}
}

func TestCachedAgreesWithUncached(t *testing.T) {
	for seed := range uint64(24) {
		source, r := flowtest.New(seed), newRig(t)
		if seed%8 == 7 {
			r.SetLimits(Limits{MaxFlows: 20})
		}
		for id := 1; id <= flowtest.Groups; id++ {
			r.edit(source.Group(id))
		}
		want := map[*table.Rule]uint64{}
		for step := range 100 {
			r.randomEdit(source)
			for range min(step/4, 8) {
				frame := source.Frame()
				var key flow.Key
				key.Extract(frame, flow.MaxVLANs)
				key.InPort.Set(uint32(11 + source.IntN(flowtest.Ports)))
				uncached := walk(key, len(frame), func(k *flow.Key) []datapath.Action {
					result := r.pipeline.Translate(k, r.now)
					for _, lookup := range result.Lookups {
						want[lookup.Rule]++
					}
					return slices.Clone(result.Actions)
				})
				cached := walk(key, len(frame), func(k *flow.Key) []datapath.Action { return r.lookUp(k, len(frame)) })
				if !slices.Equal(cached, uncached) {
					t.Fatalf("seed %d, step %d, frame %x:\ncached   %v\nuncached %v", seed, step, frame, cached, uncached)
				}
			}
		}
		r.Purge(r.now)
		for rule, packets := range want {
			if rule != nil && rule.Packets != packets {
				t.Fatalf("seed %d: a rule counted %d packets, want %d", seed, rule.Packets, packets)
			}
		}
		r.checkEmpty()
	}
}

func (r *rig) randomEdit(source *flowtest.Source) {
	switch source.IntN(20) {
	case 0:
		r.edit(source.Group(1 + source.IntN(flowtest.Groups)))
	case 1:
		port := r.bridge.Port(openflow.Port(1 + source.IntN(flowtest.Ports)))
		port.Config = []openflow.PortConfig{0, 0, openflow.PortNoForward, openflow.PortNoRecv}[source.IntN(4)]
		r.bridge.SetPort(port)
	case 2:
		r.bridge.Fragments = []openflow.FragMode{openflow.FragNormal, openflow.FragNXMatch, openflow.FragDrop}[source.IntN(3)]
		r.bridge.Changed()
	case 3:
		r.pass(3 * time.Second)
	}
	r.edit(strings.Split(source.FlowMod(), "\n")...)
}

// checkEmpty checks that a cache without megaflows keeps nothing.
func (r *rig) checkEmpty() {
	r.t.Helper()
	r.pass(5 * time.Second)
	left := []int{len(slices.Collect(r.entries.all())), r.byMatch.items, len(r.trails.byID), len(r.partitions), r.index.tags.items, len(r.index.tables), r.stats.Masks, r.pipeline.States()}
	if slices.Max(left) != 0 || slices.ContainsFunc(r.list.flows, func(f *listFlow) bool { return f != nil }) {
		r.t.Fatalf("an empty cache still holds something: %v", left)
	}
}

func TestOnlyAffectedMegaflowsAreRevalidated(t *testing.T) {
	r := newRig(t, "priority=0,actions=drop")
	for i := range 100 {
		r.edit(fmt.Sprintf("priority=24,ip,nw_dst=10.0.%d.0/24,actions=output:2", i))
	}
	for i := range 100 {
		r.expect(fmt.Sprintf("ip,nw_dst=10.0.%d.1", i), 2)
	}
	r.edit("priority=24,ip,nw_dst=11.0.0.0/24,actions=output:3", "priority=8,ip,nw_dst=10.0.0.0/8,actions=output:3",
		"priority=99,arp,actions=output:3", "table=1,actions=drop", "group_id=1,type=all")
	r.bridge.SetPort(&xlate.Port{Number: 9, Device: 19})
	r.Revalidate(r.now)
	if n := r.Stats().Revalidated; n != 0 {
		t.Errorf("unrelated changes revalidated %d megaflows", n)
	}
	r.edit("priority=32,ip,nw_dst=10.0.7.1,actions=output:3", "delete_strict priority=24,ip,nw_dst=10.0.8.0/24")
	r.expect("ip,nw_dst=10.0.7.1", 3)
	r.expect("ip,nw_dst=10.0.8.1", 3)
	if stats := r.Stats(); stats.Revalidated != 2 || stats.Misses != 100 {
		t.Errorf("%+v, want 2 revalidated and no further miss", stats)
	}
	r.expect("ip,nw_dst=10.0.7.2", 2)
}

func TestHugeTransactionReachesTheCache(t *testing.T) {
	r := newRig(t, "priority=0,actions=output:2")
	r.expect("ip,nw_dst=10.0.9.0", 2)
	var lines []string
	for i := range 5 * maxScans {
		lines = append(lines, fmt.Sprintf("ip,nw_dst=10.0.%d.%d,actions=output:3", i/256, i%256))
	}
	r.edit(lines...)
	r.expect("ip,nw_dst=10.0.9.0", 3)
}

func TestMasksAreBounded(t *testing.T) {
	r := newRig(t)
	var packets []string
	for i := range 32 * 16 {
		match := fmt.Sprintf("udp,dl_src=02:00:00:00:%02x:%02x,nw_src=10.0.0.0%%s,tp_dst=0%%s", i/256, i%256)
		r.edit(fmt.Sprintf(match+",actions=output:2", fmt.Sprint("/", 1+i/16), fmt.Sprint("/", 0xffff<<(i%16)&0xffff)))
		packets = append(packets, fmt.Sprintf(match, "", ""))
	}
	for _, packet := range packets {
		r.expect(packet, 2)
	}
	if masks := r.Stats().Masks; masks > maxMasks {
		t.Errorf("%d masks, want at most %d", masks, maxMasks)
	}
}

func TestSharedMasksDoNotMultiplyMegaflows(t *testing.T) {
	r, rng := newRig(t, "priority=0,actions=output:3"), rand.New(rand.NewPCG(1, 1))
	for i := range 300 {
		ports := []string{"", ",tp_dst=80", ",tp_dst=443", ",tp_src=53", ",tp_src=0x8000/0x8000,tp_dst=22"}[rng.IntN(5)]
		r.edit(fmt.Sprintf("priority=%d,tcp,nw_src=10.%d.0.0/%d,nw_dst=11.%d.0.0/%d%s,actions=output:2",
			i+1, rng.IntN(32), 16-rng.IntN(3), rng.IntN(32), 16-rng.IntN(3), ports))
	}
	needed := map[flow.Sparse]bool{}
	for range 10_000 {
		key := r.key(fmt.Sprintf("tcp,nw_src=10.%d.0.%d,nw_dst=11.%d.0.1,tp_src=%d,tp_dst=80",
			rng.IntN(16), rng.IntN(256), rng.IntN(16), 32768+rng.IntN(32768)))
		m := flow.Match{Key: *key, Mask: r.pipeline.Translate(key, r.now).Mask}
		for w, bits := range m.Mask.Words() {
			m.Key.Words()[w] &= bits
		}
		needed[m.Sparse()] = true
		r.lookUp(key, 60)
	}
	if stats := r.Stats(); stats.Flows > len(needed)*5/4 || int(stats.Misses) > 3*len(needed) {
		t.Errorf("%+v, though %d megaflows would do", stats, len(needed))
	}
}

func TestEveryTTLSharesAMegaflow(t *testing.T) {
	r := newRig(t, "ip,actions=dec_ttl,output:2")
	for ttl := range 256 {
		key := r.key("udp")
		key.SetTTL(uint8(ttl))
		if sent := walk(*key, 60, func(k *flow.Key) []datapath.Action { return r.lookUp(k, 60) }); (sent != nil) != (ttl > 1) {
			t.Errorf("a packet with TTL %d gave %v", ttl, sent)
		}
	}
	if flows := r.Stats().Flows; flows != 2 {
		t.Errorf("%d megaflows, want one that forwards and one for expiry", flows)
	}
}

func TestLimits(t *testing.T) {
	r := newRig(t, "ip,actions=push:ip_src,output:2")
	r.SetLimits(Limits{MaxFlows: 10, MaxIdle: 2 * time.Second})
	for i := range 30 {
		r.expect(fmt.Sprint("ip,nw_src=10.0.0.", i), 2)
	}
	if stats := r.Stats(); stats.Flows != 10 || stats.Uncached != 20 {
		t.Errorf("%+v, want 10 megaflows and 20 packets without one", stats)
	}
	for range 5 {
		r.expect("ip,nw_src=10.0.0.1", 2)
		r.pass(time.Second)
	}
	if flows, packets := r.Stats().Flows, r.rule("ip").Packets; flows != 1 || packets != 35 {
		t.Errorf("%d megaflows and %d packets, want only the busy one and 35", flows, packets)
	}
	r.checkEmpty()
}

func TestMissesInFlightShareAMegaflow(t *testing.T) {
	r := newRig(t, "actions=output:2")
	for range 3 {
		r.Miss(0, r.key("ip"), 60, r.now)
	}
	r.Credit(r.now)
	if flows, packets := len(r.list.flows)-1, r.rule("priority=32768").Packets; flows != 1 || packets != 3 {
		t.Errorf("%d megaflows counted %d packets, want 1 and 3", flows, packets)
	}
}

func TestResetForgetsEverything(t *testing.T) {
	r := newRig(t, "ip,actions=ct(table=1)")
	r.expect("ip")
	r.Reset(r.now)
	r.list.flows = r.list.flows[:1]
	if packets := r.rule("ip").Packets; packets != 1 {
		t.Errorf("the rule counted %d packets, want 1", packets)
	}
	r.checkEmpty()
}

const (
	learning = "actions=learn(table=1,hard_timeout=3,limit=2,eth_dst=eth_src,output:in_port),resubmit(,1)"
	fromA    = "dl_src=02:00:00:00:00:0a,dl_dst=02:00:00:00:00:0b"
	fromB    = "dl_src=02:00:00:00:00:0b,dl_dst=02:00:00:00:00:0a"
)

func TestLearntFlowFollowsMoves(t *testing.T) {
	r := newRig(t, learning)
	r.expect("in_port=1," + fromA)
	for _, port := range []int{2, 3, 2, 3} {
		for range 3 {
			r.expect(fmt.Sprintf("in_port=%d,%s", port, fromB), 1)
			r.expect("in_port=1,"+fromA, port)
			r.pass(SweepInterval)
		}
	}
}

func TestCachedTrafficKeepsLearntFlows(t *testing.T) {
	r := newRig(t, learning)
	r.expect("in_port=1," + fromA)
	r.expect("in_port=2,"+fromB, 1)
	const third, learnt = "in_port=3,dl_src=02:00:00:00:00:0c", "table=1,dl_dst=02:00:00:00:00:0"
	r.expect(third)
	if r.rule(learnt+"c") != nil {
		t.Error("a flow was learnt past the limit")
	}
	first := r.rule(learnt + "a")
	for range 6 {
		r.lookUp(r.key("in_port=1,"+fromA), 60)
		r.pass(time.Second)
	}
	r.expect(third)
	if r.rule(learnt+"a") != first || r.rule(learnt+"b") != nil || r.rule(learnt+"c") == nil {
		t.Error("want the busy flow kept, the idle one gone, and the third learnt in its place")
	}
}

func TestFinTimeoutUnderAWarmCache(t *testing.T) {
	r := newRig(t, "tcp,idle_timeout=60,actions=fin_timeout(idle_timeout=5),output:2")
	for flags, want := range []uint16{60, 5} {
		r.expect(fmt.Sprint("tcp,tcp_flags=", flags), 2)
		if got := r.rule("tcp").IdleTimeout; got != want {
			t.Errorf("after flags %#x the idle timeout is %d, want %d", flags, got, want)
		}
	}
}

func TestSelectGroupMakesFewMegaflows(t *testing.T) {
	// A bucket that is far lighter than another needs more slots than the forwarder takes.
	for weight, most := range map[int]int{1000: 3, 1: 257} {
		r := newRig(t, fmt.Sprintf("group_id=1,type=select,bucket=weight:1000,output:2,bucket=weight:%d,output:3", weight), "ip,actions=group:1")
		key := r.key("udp")
		for port := range uint16(1024) {
			key.L4Src.Set(port)
			r.send(*key, 60)
		}
		r.Credit(r.now)
		stats, share := r.bridge.Set.GroupStats(r.bridge.Set.Groups[1], r.now), 1024*weight/(1000+weight)
		if off := int(stats.Buckets[1].Packets) - share; r.Stats().Flows > most || stats.Packets != 1024 || max(off, -off) > 8 {
			t.Errorf("%d megaflows and %+v, want at most %d, and %d of 1024 packets in the second bucket", r.Stats().Flows, stats, most, share)
		}
	}
}

func TestALinkChangeRevalidatesOnlyWhatWatchesThePort(t *testing.T) {
	r := newRig(t, "group_id=1,type=ff,bucket=watch_port:2,output:2,bucket=watch_port:3,output:3", "ip,actions=group:1", "arp,actions=output:2")
	r.expect("arp", 2)
	for i, port := range []int{2, 3, 2} {
		r.bridge.SetLive(r.bridge.Port(2), port == 2)
		r.Revalidate(r.now)
		if r.expect("ip", port); r.Stats().Revalidated != uint64(i) || r.Stats().Misses != 2 {
			t.Errorf("after %d changes: %+v, want as many revalidated, and 2 misses", i, r.Stats())
		}
	}
}

func TestOnlyTheBranchTakenCountsAndTeaches(t *testing.T) {
	r := newRig(t, "actions=check_pkt_larger(100)->reg0[0],resubmit(,1)",
		"table=1,reg0=0,actions=output:2", "table=1,reg0=1,actions=learn(table=2,eth_dst=eth_src),output:3")
	for _, length := range []int{60, 100, 101} {
		if learnt := r.bridge.Set.Tables[2].Len(); learnt != 0 {
			t.Errorf("short packets taught %d flows", learnt)
		}
		walk(*r.key("ip"), length, func(k *flow.Key) []datapath.Action { return r.lookUp(k, length) })
	}
	r.Credit(r.now)
	short, long, learnt := r.rule("table=1,reg0=0").Packets, r.rule("table=1,reg0=1").Packets, r.bridge.Set.Tables[2].Len()
	if short != 2 || long != 1 || learnt != 1 {
		t.Errorf("%d short and %d long packets were counted and %d flows learnt, want 2, 1 and 1", short, long, learnt)
	}
}
