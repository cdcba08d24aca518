package megaflow

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/internal/testkit/flowtest"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/residence"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// listTables gives listFlows real resident tables, and one worker.
type listTables struct {
	memory   *datapath.Memory
	searcher *resident.Searcher
	searches int
	picks    int
	effort   datapath.Effort
}

func newListTables(t testing.TB) *listTables {
	memory, err := datapath.NewMemory()
	if err != nil {
		t.Fatal(err)
	}
	l := &listTables{memory: memory, searcher: resident.NewSearcher(memory.Residents, 0)}
	t.Cleanup(func() { l.searcher.Close(); memory.Close() })
	return l
}

func (l *listTables) ResidentMemory() *resident.Shared { return l.memory.Residents }
func (l *listTables) Workers() int                     { return 1 }
func (l *listTables) Fence()                           {}
func (l *listTables) Effort() datapath.Effort          { return l.effort }

func (l *listTables) search(s *datapath.Search, key flow.Key, length int) flow.Key {
	pkt := &flow.Packet{Buf: packet.NewBuffer(make([]byte, length)), Key: key}
	packets := []*flow.Packet{pkt}
	l.searcher.Search(&s.Query, s.Operands[:], packets, s.Extra).Mark(packets)
	l.searcher.Settle()
	key = pkt.Key
	l.searches++
	return key
}

func (r *rig) pin(place residence.Place, tables ...uint8) { r.Pin(r.bridge, tables, place, r.now) }

// bundle applies flow mods as one transaction.
func (r *rig) bundle(lines []string) {
	r.must(r.transact(func(txn *table.Txn) error {
		for _, line := range lines {
			r.must(txn.FlowMod(r.parse(line)))
		}
		return nil
	}))
	r.Sync(r.now)
}

// showingCookies draws flow mods, many of whose flows have a cookie or tell a controller.
func showingCookies(source *flowtest.Source, count int, actionSets bool) (lines []string) {
	for range count {
		for line := range strings.SplitSeq(source.FlowMod(), "\n") {
			if strings.HasPrefix(line, "add ") && !strings.Contains(line, "conjunction") {
				line = strings.Replace(line, ",actions=", []string{",actions=", ",actions=controller,", ",hard_timeout=999,actions="}[source.IntN(12)/5], 1)
				line = strings.Replace(line, "add ", fmt.Sprintf("add cookie=%d,", source.IntN(3)), 1)
			}
			if before, after, found := strings.Cut(line, ",write_actions("); found && !actionSets {
				line = before + after[strings.Index(after, ")")+1:]
			}
			lines = append(lines, line)
		}
	}
	return lines
}

// The twin has no room for a megaflow, so it walks the tables for every packet.
func TestResidentTablesAgreeWithAnUncachedWalk(t *testing.T) {
	searches, picks, packets := 0, 0, 0
	for seed := range uint64(18) {
		source, r, twin, path := flowtest.New(seed), newRig(t), newRig(t), filepath.Join(t.TempDir(), "journal")
		twin.limits.MaxFlows = 0
		twin.pin(residence.Cached, 0, 1, 2, 3)
		r.startJournal(path)
		r.pin(residence.Resident, 0, 1, 2, 3)
		both := func(do func(*rig)) { do(r); do(twin) }
		for id := 1; id <= flowtest.Groups; id++ {
			group := source.Group(id)
			both(func(r *rig) { r.edit(group) })
		}
		for step := range 80 {
			r.residents.Slice = []int{3, 1000}[seed%2]
			lines := showingCookies(source, 1+source.IntN(8)/6*source.IntN(12), seed%4 < 2)
			both(func(r *rig) { r.bundle(lines) })
			switch choice := source.IntN(12); {
			case choice == 0:
				both(func(r *rig) { r.pass(3 * time.Second) })
			case choice < 3 && seed%3 == 1:
				r.pin([]residence.Place{residence.Resident, residence.Cached}[source.IntN(2)], uint8(source.IntN(4)))
			case choice < 3 && seed%3 == 2:
				r.must(r.journal.Commit())
				r = r.successor(path, func() {})
				r.Sync(r.now)
				r.startJournal(path)
			}
			for range min(step/4, 10) {
				frame := source.Frame()
				var key flow.Key
				key.Extract(frame, flow.MaxVLANs)
				key.InPort.Set(uint32(11 + source.IntN(flowtest.Ports)))
				if got, want := r.send(key, len(frame)), twin.send(key, len(frame)); !slices.Equal(got, want) {
					t.Fatalf("seed %d, step %d, frame %x:\nresident %q\nuncached %q", seed, step, frame, got, want)
				}
				packets++
			}
		}
		r.Credit(r.now)
		if got, want := r.contents(), twin.contents(); !slices.Equal(got, want) {
			t.Fatalf("seed %d: the counters are\n%s\nwant\n%s", seed, strings.Join(onlyIn(got, want), "\n"), strings.Join(onlyIn(want, got), "\n"))
		}
		searches, picks = searches+r.list.searches, picks+r.list.picks
		r.pin(residence.Anywhere, 0, 1, 2, 3)
		r.Purge(r.now)
		if r.checkEmpty(); r.Residents() != nil {
			t.Errorf("seed %d: %+v are still resident", seed, r.Residents())
		}
	}
	if searches < packets/2 || picks < packets/100 {
		t.Errorf("%d packets made only %d searches and %d picks", packets, searches, picks)
	}
}

func onlyIn(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

func randomKey(rng *rand.Rand, sources, destinations uint32) (key flow.Key) {
	key.InPort.Set(11)
	key.EthType.Set(0x0800)
	key.SetTTL(64)
	(*flow.U32)(&key.IPv4Src).Set(10<<24 | rng.Uint32N(sources))
	(*flow.U32)(&key.IPv4Dst).Set(11<<24 | rng.Uint32N(destinations))
	return key
}

// crossRig has a table of sources that sets a register, a small table that reads it, and a table of routes.
func crossRig(t *testing.T) *rig {
	lines := []string{"table=1,reg1=0/1,actions=goto_table:2", "table=1,reg1=1/1,actions=goto_table:2"}
	for i := range 64 {
		lines = append(lines, fmt.Sprintf("ip,nw_src=10.0.0.%d,actions=load:%d->reg1,goto_table:1", i, i+1))
	}
	for i := range 512 {
		lines = append(lines, fmt.Sprintf("table=2,cookie=%d,ip,nw_dst=11.0.%d.%d,actions=dec_ttl,output:%d", i, i/256, i%256, 2+i%2))
	}
	r := newRig(t)
	r.bundle(lines)
	r.SetLimits(Limits{MaxFlows: 1000})
	return r
}

func (r *rig) residentTables() (tables []uint8) {
	for _, s := range r.Residents() {
		tables = append(tables, s.Table)
	}
	return tables
}

func TestATableIsResidentWhileItsTrafficNeverRepeats(t *testing.T) {
	r, rng := crossRig(t), rand.New(rand.NewPCG(1, 1))
	offer := func(packets int, sources, destinations uint32) {
		for range packets {
			r.send(randomKey(rng, sources, destinations), 60)
		}
		r.pass(SweepInterval)
	}
	for range 3 {
		offer(1000, 16, 16)
	}
	if r.Residents() != nil {
		t.Fatalf("traffic that repeats made %+v resident", r.Residents())
	}
	offer(3000, 64, 512)
	offer(3000, 64, 512)
	// The registers that lead to the routes must not multiply their classes.
	if tables, flows := r.residentTables(), r.Stats().Flows; !slices.Equal(tables, []uint8{2}) || flows != 64+2 {
		t.Fatalf("tables %v are resident, with %d megaflows; want the routes, and one for each source and next hop", tables, flows)
	}
	r.Credit(r.now)
	misses, hits := r.Stats().Misses, r.Residents()[0].Hits
	for range 12 {
		offer(2000, 64, 512)
	}
	if r.Credit(r.now); r.Stats().Misses != misses || r.Residents() == nil || r.Residents()[0].Hits != hits+24_000 {
		t.Fatalf("%d more misses, and %+v; want none, and %d hits", r.Stats().Misses-misses, r.Residents(), hits+24_000)
	}
	for range 22 {
		offer(1000, 4, 4)
	}
	if r.Residents() != nil {
		t.Errorf("%+v stays resident for 16 flows", r.Residents())
	}
}

func TestTheForwarderPicksLinksWhileConnectionsNeverRepeat(t *testing.T) {
	for _, actions := range []string{
		"multipath(symmetric_l3,0,hrw,2,0,reg0[0]),load:1->reg0[1],output:reg0[0..15]", "bundle(symmetric_l4,0,hrw,ofport,members:2,3)", "group:1", "write_actions(group:1)",
	} {
		r, rng := newRig(t), rand.New(rand.NewPCG(1, 1))
		r.edit("group_id=1,type=select,selection_method=hash,fields(ip_src,ip_dst),bucket=output:2,bucket=output:3")
		r.bundle([]string{"actions=goto_table:1", "table=1,actions=" + actions})
		r.SetLimits(Limits{MaxFlows: 1000})
		offer := func(rounds int, addresses uint32) {
			for range rounds {
				for range 2000 {
					r.send(randomKey(rng, addresses, addresses), 60)
				}
				r.pass(SweepInterval)
			}
		}
		offer(4, 1<<16)
		if tables, flows := r.residentTables(), r.Stats().Flows; len(tables) != 1 || flows != 1+2 {
			t.Errorf("%s: tables %v are resident, with %d megaflows; want one, a megaflow for the pick, and one for each link", actions, tables, flows)
		}
	}
}

func TestATableWithManyMasksBecomesResidentIfTheyCostMore(t *testing.T) {
	var lines []string
	for i := range 24 {
		lines = append(lines, fmt.Sprintf("priority=%d,ip,nw_src=10.0.0.0/%d,actions=output:%d", i+1, 9+i, 2+i%2))
	}
	for _, c := range []struct {
		visits, cold uint64 // for each packet
		resident     bool
	}{{10, 0, true}, {2, 2, true}, {0, 2, true}, {2, 0, false}, {1, 1, false}} {
		r, rng := newRig(t, lines...), rand.New(rand.NewPCG(1, 1))
		for range 6 {
			for range 500 {
				r.send(randomKey(rng, 1<<rng.IntN(24), 1), 60)
			}
			const packets = 4_000_000
			r.list.effort.Packets += packets
			r.list.effort.SubtableVisits += c.visits * packets
			r.list.effort.ColdVisits += c.cold * packets
			r.pass(SweepInterval)
		}
		if all := r.Residents(); !c.resident && all != nil {
			t.Errorf("%+v: %+v are resident, want none", c, all)
		} else if c.resident && (len(all) != 1 || all[0].Cause != residence.Masks || r.Stats().Masks != 2) {
			t.Errorf("%+v: %+v are resident, with %d masks; want the table, for its masks, and two", c, all, r.Stats().Masks)
		}
	}
}

func TestASearchSharesNoMaskWithOtherMegaflows(t *testing.T) {
	r := newRig(t, "ip,nw_dst=0.0.0.0/2,actions=output:2", "priority=1,ip,actions=goto_table:1", "table=1,ip,nw_dst=0.0.0.1/0.0.0.255,actions=output:3")
	r.pin(residence.Resident, 1)
	r.expect("in_port=1,ip,nw_dst=1.0.0.1", 2)
	for _, destination := range []string{"128.0.0.1", "192.0.0.1"} {
		r.send(*r.key("in_port=1,ip,nw_dst=" + destination), 60)
	}
	if misses := r.Stats().Misses; misses != 3 {
		t.Errorf("%d misses, want one for the first rule, one for the search and one behind it", misses)
	}
}

func TestResidentRulesTimeOutOnlyWhenIdle(t *testing.T) {
	r := newRig(t, "idle_timeout=2,ip,nw_dst=11.0.0.0,actions=output:2", "idle_timeout=2,ip,nw_dst=11.0.0.1,actions=output:2")
	r.pin(residence.Resident, 0)
	for range 8 {
		r.send(*r.key("ip,nw_dst=11.0.0.0"), 60)
		r.pass(SweepInterval)
	}
	if busy := r.rule("ip,nw_dst=11.0.0.0"); busy == nil || busy.Packets != 8 || r.list.searches != 8 || r.rule("ip,nw_dst=11.0.0.1") != nil {
		t.Error("want the busy rule kept, with its 8 searches, and the idle one gone")
	}
	if r.pass(3 * time.Second); r.send(*r.key("ip,nw_dst=11.0.0.0"), 60) != nil {
		t.Error("a rule still forwards after its timeout")
	}
}

func TestAnUnsuitedTableGoesBackToMegaflows(t *testing.T) {
	r := newRig(t, "priority=1,ip,nw_dst=11.0.0.0,actions=output:2")
	r.pin(residence.Resident, 0)
	r.send(*r.key("ip,nw_dst=11.0.0.0"), 60)
	var lines []string
	for priority := range 2000 {
		lines = append(lines, fmt.Sprintf("priority=%d,ip,nw_dst=11.0.0.0,actions=output:3", 2+priority))
	}
	r.bundle(lines)
	if r.expect("ip,nw_dst=11.0.0.0", 3); r.Residents()[0].State != "unsuited" {
		t.Errorf("the table is %+v", r.Residents())
	}
}
