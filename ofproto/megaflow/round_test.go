package megaflow

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// parkingFlows is a forwarder whose packets wait for their answers, at any stage.
type parkingFlows struct {
	*listFlows
	rig    *rig
	parked []flow.Key // by ticket
	polled int
	sent   []flow.Key
}

func (r *rig) useParkingFlows() *parkingFlows {
	f := &parkingFlows{listFlows: r.list, rig: r}
	r.flows, r.Inbox = f, f
	return f
}

func (f *parkingFlows) receive(key flow.Key) {
	if at := slices.IndexFunc(f.flows, func(m *listFlow) bool { return m.matches(&key) }); at >= 0 {
		f.run(key, f.flows[at].actions)
	} else {
		f.parked = append(f.parked, key)
	}
}

func (f *parkingFlows) run(key flow.Key, actions []datapath.Action) {
	for _, action := range actions {
		switch a := action.(type) {
		case datapath.Set:
			key.Words()[a.Word] = key.Words()[a.Word]&^a.Mask | a.Value
		case datapath.Recirculate:
			key.RecircID.Set(a.ID)
			f.receive(key)
		case datapath.Output:
			f.sent = append(f.sent, key)
		}
	}
}

func (f *parkingFlows) Answer(ticket datapath.Ticket, id datapath.FlowID) {
	f.run(f.parked[ticket], f.flows[id].actions)
}

func (f *parkingFlows) AnswerOnce(ticket datapath.Ticket, actions []datapath.Action) bool {
	f.run(f.parked[ticket], actions)
	return true
}

func (f *parkingFlows) Poll(h datapath.Handler, limit int) (n int) {
	for limit = min(limit, len(f.parked)-f.polled); n < limit; n++ {
		f.polled++
		h.Miss(datapath.Ticket(f.polled-1), new(f.parked[f.polled-1]), 60)
	}
	return n
}

func (f *parkingFlows) Miss(ticket datapath.Ticket, key *flow.Key, length int) {
	f.rig.Miss(ticket, key, length, f.rig.now)
}

func (*parkingFlows) Upcall(uint64, *flow.Key, []byte) {}
func (*parkingFlows) Reset()                           {}

// stamps are the numbers that three stages write into a host's packets.
type stamps [3]byte

func stampingFlow(host, stage int, stamp byte) string {
	next := fmt.Sprintf("ct(zone=%d,table=%d)", host%2, stage+1)
	switch {
	case stage == 2:
		next = "push:udp_src[],pop:reg1[0..15],output:2"
	case stamp%3 == 0: // another state, which other hosts may lead to already
		next = "load:1->reg0[0]," + next
	}
	return fmt.Sprintf("table=%d,udp,nw_src=10.0.0.%d,actions=load:%d->eth_src[%d..%d],%s", stage, host, stamp, 40-8*stage, 47-8*stage, next)
}

func TestNoPacketSeesAMixtureOfVersions(t *testing.T) {
	const hosts = 4
	var generations uint64
	for seed := range uint64(60) {
		rng, r := rand.New(rand.NewPCG(seed, 0)), newRig(t)
		f := r.useParkingFlows()
		if r.slice = 1 + rng.IntN(12); seed%4 == 3 {
			r.SetLimits(Limits{MaxFlows: 6})
		}
		var latest [hosts]stamps
		var valid [hosts][]stamps
		change := func(stamp byte, chosen func() bool) {
			r.must(r.transact(func(txn *table.Txn) error {
				for i := range hosts * 3 {
					if chosen() {
						latest[i/3][i%3] = stamp
						r.must(txn.FlowMod(r.parse(stampingFlow(i/3, i%3, stamp))))
					}
				}
				return nil
			}))
			for host := range hosts {
				valid[host] = append(valid[host], latest[host])
			}
		}
		received := 0
		receive := func(host int) {
			received++
			f.receive(*r.key(fmt.Sprintf("udp,nw_src=10.0.0.%d,udp_src=%d", host, rng.IntN(6))))
		}
		finish := func() {
			for r.Sync(r.now); f.Poll(f, 100) > 0; {
				r.Sync(r.now)
			}
		}
		change(0, func() bool { return true })
		for step := range 250 {
			switch rng.IntN(12) {
			case 0, 1:
				share := 2 + rng.IntN(8)
				change(byte(step+1), func() bool { return rng.IntN(share) == 0 })
			case 2:
				r.bridge.SetPort(r.bridge.Port(openflow.Port(1 + rng.IntN(2))))
			case 3, 4, 5, 6:
				f.Poll(f, rng.IntN(4))
			}
			r.Revalidate(r.now)
			receive(rng.IntN(hosts))
		}
		finish()
		for _, key := range f.sent {
			if host := key.IPv4Src[3]; !slices.Contains(valid[host], stamps(key.EthSrc[:3])) {
				t.Fatalf("seed %d: a packet went by %v, which is none of %v", seed, key.EthSrc[:3], valid[host])
			}
		}
		for host := range hosts {
			receive(host)
			if finish(); len(f.sent) != received || stamps(f.sent[received-1].EthSrc[:3]) != latest[host] {
				t.Fatalf("seed %d: %d of %d packets left, the last by %v; want %v", seed, len(f.sent), received, f.sent[len(f.sent)-1].EthSrc[:3], latest[host])
			}
		}
		generations += r.Stats().Generations
		r.Purge(r.now)
		r.checkEmpty()
	}
	if generations == 0 {
		t.Error("no state was ever renewed")
	}
}

// firewall returns a warm rig whose hosts all recirculate to one state, and what sends a packet of each.
func firewall(t *testing.T, hosts int) (r *rig, send func()) {
	r = newRig(t, "table=1,ip,actions=ct(zone=1,table=2)", "table=2,actions=output:2")
	for host := range hosts {
		r.edit(fmt.Sprintf("ip,nw_src=10.0.0.%d,actions=goto_table:1", host))
	}
	send = func() {
		for host := range hosts {
			walk(*r.key(fmt.Sprint("ip,nw_src=10.0.0.", host)), 60, func(k *flow.Key) []datapath.Action { return r.lookUp(k, 60) })
		}
	}
	send()
	return r, send
}

func TestStatesAreRenewedOnlyForChangesOnBothSides(t *testing.T) {
	const hosts = 50
	for _, c := range []struct {
		flows                 []string
		replaced, generations uint64
	}{
		{[]string{"table=2,actions=output:3"}, 1, 0},
		{[]string{"ip,nw_src=10.0.0.7,actions=drop"}, 1, 0},
		{[]string{"table=1,ip,actions=ct(zone=2,table=2)"}, hosts, 0},
		{[]string{"ip,nw_src=10.0.0.7,actions=drop", "table=2,actions=output:3"}, hosts + 1, 1},
	} {
		r, send := firewall(t, hosts)
		r.edit(c.flows...)
		send()
		if s := r.Stats(); s.Replaced != c.replaced || s.Generations != c.generations || s.Misses != hosts+1 || s.Flows != hosts+1 {
			t.Errorf("after %q: %+v, want %d replaced, %d generations, and no further miss", c.flows, s, c.replaced, c.generations)
		}
	}
}

func TestARenewedIDOutlastsARestart(t *testing.T) {
	r, _ := firewall(t, 3)
	path := filepath.Join(t.TempDir(), "journal")
	r.startJournal(path)
	r.edit("ip,nw_src=10.0.0.1,actions=drop", "table=2,actions=output:3")
	r.must(r.journal.Commit())
	if s := r.successor(path, func() {}).Stats(); r.Stats().Generations != 1 || s.Flows != 4 || s.Replaced != 0 {
		t.Errorf("the successor has %+v, want all 4 megaflows as they were", s)
	}
}

func TestRevalidationComesInSlicesAndServesOthers(t *testing.T) {
	const hosts = 200
	r, _ := firewall(t, hosts)
	r.edit("arp,actions=output:3")
	r.slice = 16
	r.must(r.flowMod(r.parse("table=1,ip,actions=output:4")))
	for slice, more := 0, true; more; slice++ {
		before := r.Stats().Revalidated
		if more = r.Revalidate(r.now); r.Stats().Revalidated-before > uint64(r.slice) {
			t.Fatalf("one slice translated %d megaflows", r.Stats().Revalidated-before)
		}
		if slice == 2 {
			if r.expect("arp", 3); r.Reached(r.Goal()) {
				t.Fatal("the round ended before the miss")
			}
		}
	}
	if s := r.Stats(); s.Replaced != hosts {
		t.Errorf("%+v, want %d replaced", s, hosts)
	}
}

func TestLongTranslationsAreSharedAmongCores(t *testing.T) {
	const tables, packets = 12, 600
	r := newRig(t, "group_id=1,type=select,selection_method=hash,fields(ip_src),bucket=output:2,bucket=output:2")
	for id := range tables {
		r.edit(fmt.Sprintf("table=%d,ip,actions=move:ip_src[]->reg0[],goto_table:%d", id, id+1))
	}
	r.edit(fmt.Sprintf("table=%d,ip,actions=group:1,ct(table=99)", tables))
	f := r.useParkingFlows()
	r.crew.most = 8
	for i := range packets {
		f.parked = append(f.parked, *r.key(fmt.Sprintf("ip,nw_src=10.0.%d.%d", i/256, i%256)))
	}
	f.Poll(f, packets)
	r.Revalidate(r.now)
	if s := r.Stats(); s.Shared < packets*9/10 || len(r.crew.translators) != 8 || s.Flows != packets || len(f.sent) != packets {
		t.Fatalf("%d translators sent %d packets: %+v", len(r.crew.translators), len(f.sent), s)
	}
	for i, key := range f.sent {
		if key.IPv4Src != f.parked[i].IPv4Src {
			t.Fatalf("packet %d left out of order", i)
		}
	}
	shared := r.Stats().Shared
	r.edit(fmt.Sprintf("table=%d,ip,actions=output:3", tables))
	if r.expect("ip,nw_src=10.0.1.1", 3); r.Stats().Shared-shared < packets*9/10 {
		t.Errorf("the revalidation was not shared: %+v", r.Stats())
	}
}

func TestLearningComparesFewLookups(t *testing.T) {
	const stations = 3000
	r := newRig(t, "actions=learn(table=1,eth_dst=eth_src,output:in_port),resubmit(,1)")
	r.useNullFlows()
	r.teach(stations)
	if learnt, s := r.bridge.Set.Tables[1].Len(), r.Stats(); learnt != stations || s.Compared > 20*stations || s.Revalidated > 3*stations {
		t.Errorf("%d flows were learnt with %+v", learnt, s)
	}
}

func TestOverlapIndexAgreesWithScan(t *testing.T) {
	rng, r := rand.New(rand.NewPCG(1, 1)), newRig(t, "priority=0,actions=output:2")
	address := func() string { return fmt.Sprintf("10.%d.%d.%d", rng.IntN(4), rng.IntN(32), rng.IntN(4)) }
	r.SetLimits(Limits{MaxIdle: 4 * time.Second})
	for step := range 600 {
		length := 24 + 8*rng.IntN(2)
		r.edit(fmt.Sprintf("%s priority=%d,ip,nw_dst=%s/%[2]d,actions=output:%[4]d", []string{"add", "add", "delete_strict"}[rng.IntN(3)], length, address(), 2+rng.IntN(3)))
		if r.lookUp(r.key("ip,nw_dst="+address()), 60); step%50 == 49 {
			r.pass(SweepInterval)
		}
		for e := range r.entries.installed() {
			if !r.flows.Does(e.id, r.pipeline.Translate(r.sampleOf(e, new(flow.Key)), r.now).Actions) {
				t.Fatalf("step %d: a megaflow is stale", step)
			}
		}
	}
	if l := r.index.tables[&r.bridge.Set.Tables[0]]; len(l.indexes) == 0 || len(l.indexes[0].links) == 0 {
		t.Error("no index was used")
	}
}

func TestADueTimeoutReadsOnlyActiveMegaflows(t *testing.T) {
	r, _ := firewall(t, 100)
	r.Credit(r.now)
	r.now = r.now.Add(time.Millisecond)
	r.lookUp(r.key("ip,nw_src=10.0.0.5"), 60)
	before := r.read
	if until := r.CreditedUntil(r.now); !until.Equal(r.now) || r.read-before != 1 || r.rule("ip,nw_src=10.0.0.5").Packets != 2 {
		t.Errorf("%d megaflows were read, up to %v", r.read-before, until)
	}
}
