package resident

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const missLeaf Leaf = 1<<rankShift | (MaxSlots - 1)

type rig struct {
	testing.TB
	*Table
	store    *Store
	searcher *Searcher
}

func newRig(t testing.TB) *rig {
	r := &rig{TB: t}
	fd, err := unix.MemfdCreate("test", 0)
	r.must(err)
	defer unix.Close(fd)
	r.must(unix.Ftruncate(fd, int64(Size)))
	shared, unmap, err := Map(fd, 0)
	r.must(err)
	r.store, r.searcher = NewStore(shared), NewSearcher(shared, 0)
	t.Cleanup(func() { r.searcher.Close(); unmap() })
	return r
}

func (r *rig) must(err error) {
	if err != nil {
		r.Helper()
		r.Fatal(err)
	}
}

func (r *rig) build(rules []Rule) { r.buildFor(len(rules), rules) }

func (r *rig) buildFor(planned int, rules []Rule) {
	if r.Table != nil {
		r.Close()
	}
	var sample []Rule
	for i := 0; i < len(rules); i += len(rules)/SampleSize + 1 {
		sample = append(sample, rules[i])
	}
	var err error
	r.Table, err = NewTable(r.store, sample, planned, missLeaf)
	r.must(err)
	for i := range rules {
		r.must(r.Add(&rules[i]))
	}
	r.must(errors.Join(r.Commit(), r.Move()))
}

// scan is the naive twin: it tries every rule.
func scan(rules []Rule, key flow.Key) Leaf {
	matches := func(r *Rule) bool {
		return !slices.ContainsFunc(r.Match, func(t flow.Term) bool { return key.Words()[t.Word]&t.Mask != t.Value })
	}
	priority := func(r *Rule) int { return int(r.Leaf >> rankShift) }
	best := func() *Rule {
		best := &Rule{Leaf: missLeaf}
		for i := range rules {
			if r := &rules[i]; r.Clauses == nil && matches(r) && cmp.Or(priority(r)-priority(best), int(best.Tie)-int(r.Tie)) > 0 {
				best = r
			}
		}
		return best
	}
	ordinary, satisfied := best(), map[[3]int]map[uint8]bool{}
	var whole [][3]int
	for i := range rules {
		if r := &rules[i]; matches(r) && priority(r) > priority(ordinary) {
			for _, c := range r.Clauses {
				id := [3]int{-priority(r), int(c.ID), int(c.Count)}
				if satisfied[id] == nil {
					satisfied[id] = map[uint8]bool{}
				}
				if satisfied[id][c.Index] = true; len(satisfied[id]) == int(c.Count) {
					whole = append(whole, id)
				}
			}
		}
	}
	slices.SortFunc(whole, func(a, b [3]int) int { return slices.Compare(a[:], b[:]) })
	for _, id := range whole {
		if key.ConjID.Set(uint32(id[1])); best().Leaf != missLeaf {
			return best().Leaf
		}
	}
	return ordinary.Leaf
}

// source draws rules and keys from few values, so that they overlap.
type source struct {
	*rand.Rand
	style int
	slot  Slot
}

func (s *source) fill(field []byte) {
	for i := range field {
		field[i] = []byte{0, 0, 0, 0x80, 0xff, byte(s.Uint32())}[s.IntN(2+min(4, i+2))]
	}
}

func setPrefix(mask []byte, length int) {
	for bit := range length {
		mask[bit/8] |= 0x80 >> (bit % 8)
	}
}

func (s *source) key(ethType uint16) (k flow.Key) {
	k.EthType.Set(ethType)
	for _, field := range [][]byte{k.IPv4Src[:], k.IPv4Dst[:], k.IPv6Dst[:], k.L4Dst[:], k.EthSrc[4:], k.Metadata[7:], k.TunID[7:]} {
		s.fill(field)
	}
	return k
}

func (s *source) ethType() uint16 {
	return []uint16{packet.EthIPv4, packet.EthIPv4, packet.EthIPv6, packet.EthARP, packet.EthRARP}[s.IntN(5)]
}

func termsOf(key, mask *flow.Key) (terms []flow.Term) {
	for w, bits := range mask.Words() {
		if bits != 0 {
			terms = append(terms, flow.Term{Word: flow.Word(w), Mask: bits, Value: key.Words()[w] & bits})
		}
	}
	return terms
}

// rule draws routes, routes in domains, filters, or filters with conjunctions, and now and then one of another style.
func (s *source) rule() Rule {
	style, key, mask := s.style, s.key(s.ethType()), flow.Key{EthType: flow.U16{0xff, 0xff}}
	if s.IntN(10) == 0 {
		style = s.IntN(4)
	}
	if key.EthType.Get() == packet.EthIPv6 {
		setPrefix(mask.IPv6Dst[:], s.IntN(129))
	} else {
		setPrefix(mask.IPv4Dst[:], s.IntN(33))
	}
	if style == 1 {
		setPrefix(mask.Metadata[:], 64)
	}
	s.slot++
	r := Rule{Leaf: NewLeaf(uint16(s.IntN(40)), Class(s.IntN(MaxClasses)), s.slot), Tie: s.Uint32()}
	if style >= 2 {
		for _, field := range [][]byte{mask.IPv4Src[:], mask.L4Dst[:], mask.EthSrc[:], mask.TunID[:]} {
			setPrefix(field, s.IntN(8*len(field)+1)*s.IntN(2))
		}
		if s.IntN(8) == 0 {
			mask.EthType = flow.U16{}
		}
	}
	switch choice := s.IntN(8); {
	case style == 3 && choice < 5:
		mask.IPv4Dst, mask.IPv6Dst, r.Leaf = flow.IPv4{}, flow.IPv6{}, NewLeaf(uint16(36+s.IntN(3)), 0, s.slot)
		for range 1 + s.IntN(2) {
			count := 2 + s.IntN(2)
			r.Clauses = append(r.Clauses, Clause{uint32(1 + s.IntN(6)), uint8(s.IntN(count)), uint8(count)})
		}
	case style == 3 && choice < 7:
		key.ConjID.Set(uint32(s.IntN(7)))
		mask.ConjID.Set(^uint32(0))
	}
	r.Match = termsOf(&key, &mask)
	return r
}

// check searches for a burst of keys near those of some rules.
func (r *rig) check(s *source, table Address, rules []Rule) {
	r.Helper()
	q, tunnel := Query{Table: table, EthType: s.ethType(), HidesPorts: s.IntN(2) == 0}, s.key(0)
	q.Given.Add(flow.WordTunID, flow.WordTunOpts)
	q.Given.Add(flow.WordConjID, flow.WordConjID+1)
	packets := make([]*flow.Packet, 1+s.IntN(packet.MaxBurst))
	for i := range packets {
		packets[i] = &flow.Packet{Buf: new(packet.Buffer), Key: s.key(0)}
		if len(rules) > 0 && s.IntN(4) > 0 {
			for _, term := range rules[s.IntN(len(rules))].Match {
				packets[i].Words()[term.Word] = packets[i].Words()[term.Word]&^term.Mask | term.Value
			}
		}
		packets[i].EthType.Set(q.EthType)
		packets[i].IPFrag = uint8(s.IntN(6) / 5)
	}
	r.searcher.Search(&q, []Operand{{uint64(flow.WordTunID), tunnel.Words()[flow.WordTunID]}}, packets, 0).Mark(packets)
	for i, pkt := range packets {
		key := pkt.Key
		if key.TunID, key.Words()[flow.WordLeaf] = tunnel.TunID, 0; q.HidesPorts && key.IPFrag != 0 {
			key.L4Dst = flow.U16{}
		}
		if got, want := Leaf(pkt.Words()[flow.WordLeaf]), scan(rules, key); got != want {
			r.Fatalf("packet %d of %d got leaf %#x, want %#x; %+v", i, len(packets), got, want, r.Layout())
		}
	}
}

func TestSearchAgreesWithScan(t *testing.T) {
	r := newRig(t)
	var seen Layout
	hasKernel := useKernel
	defer func() { useKernel = hasKernel }()
	for seed := range uint64(36) {
		t.Log("seed", seed)
		useKernel = hasKernel && seed < 24
		s := &source{Rand: rand.New(rand.NewPCG(seed, 0)), style: int(seed % 4)}
		rules := make([]Rule, []int{0, 20, 600}[seed/4%3])
		for i := range rules {
			rules[i] = s.rule()
		}
		r.build(rules)
		for range 25 {
			before, old := slices.Clone(rules), r.Address()
			for range 1 << s.IntN(7) {
				if i := s.IntN(2*len(rules) + 1); i < len(rules) {
					r.must(r.Remove(&rules[i]))
					rules = slices.Delete(rules, i, i+1)
				} else {
					rules = append(rules, s.rule())
					r.must(r.Add(&rules[len(rules)-1]))
				}
			}
			r.must(r.Commit())
			if s.IntN(2) == 0 {
				r.must(r.Move())
			}
			r.check(s, old, before)
			r.Switch()
			r.Free(r.TakeGarbage())
			r.check(s, r.Address(), rules)
			if l := r.Layout(); r.Outgrown() {
				r.build(rules)
			} else {
				seen = Layout{Hashes: max(seen.Hashes, l.Hashes), Tries: max(seen.Tries, l.Tries), ClauseHashes: max(seen.ClauseHashes, l.ClauseHashes)}
			}
		}
		r.checkRemovalFreesAll(rules)
	}
	if min(seen.Hashes, seen.Tries, seen.ClauseHashes) < 2 {
		t.Errorf("the tables had at most %+v, want several groups of each kind", seen)
	}
}

func (r *rig) checkRemovalFreesAll(rules []Rule) {
	for i := range rules {
		r.must(r.Remove(&rules[i]))
	}
	r.must(r.Commit())
	for _, g := range r.list {
		g.retireIndex(func(ref) {})
	}
	if want := linesFor(sizeOf[sketch]()) + linesFor(sizeOf[version]()) + 1; r.heap.live != int(want) || len(r.cells) > 0 {
		r.Fatalf("an empty table holds %d lines and %d conjunctions, want %d and none", r.heap.live, len(r.cells), want)
	}
}

// Only a large table has dense nodes.
func TestSearchAgreesWithScanAmongManyRoutes(t *testing.T) {
	r, s := newRig(t), &source{Rand: rand.New(rand.NewPCG(1, 0))}
	rules := make([]Rule, 3000)
	for i := range rules {
		key, mask := flow.Key{IPv4Dst: flow.IPv4{byte(s.IntN(256) * s.IntN(2)), byte(s.Uint32()), byte(s.Uint32()), byte(s.Uint32())}}, flow.Key{EthType: flow.U16{0xff, 0xff}}
		key.EthType.Set(packet.EthIPv4)
		setPrefix(mask.IPv4Dst[:], 6+s.IntN(27))
		rules[i] = Rule{Leaf: NewLeaf(uint16(s.IntN(40)), 0, Slot(i)), Tie: s.Uint32(), Match: termsOf(&key, &mask)}
	}
	for _, planned := range []int{len(rules), 2 * leastBroad} {
		r.buildFor(planned, rules)
		if broad := r.list[0].broad; broad != (planned > len(rules)) {
			t.Errorf("planned for %d routes, broad is %v", planned, broad)
		}
		for range 20 {
			r.check(s, r.Address(), rules)
		}
		r.checkRemovalFreesAll(rules)
	}
}

// The hosts are few, so some have several rules. The table grows, and a few rules match on more.
func TestSearchAgreesWithScanAmongHosts(t *testing.T) {
	r, s := newRig(t), &source{Rand: rand.New(rand.NewPCG(1, 0))}
	rules := make([]Rule, 1500)
	for i := range rules {
		key, mask := s.key(packet.EthIPv4), flow.Key{EthType: flow.U16{0xff, 0xff}, IPv4Dst: flow.IPv4{0xff, 0xff, 0xff, 0xff}}
		if key.IPv4Dst[3] = byte(s.Uint32()); i%40 == 0 {
			mask.L4Dst[1] = 0xff
		}
		rules[i] = Rule{Leaf: NewLeaf(uint16(s.IntN(4)), 0, Slot(i)), Tie: s.Uint32(), Match: termsOf(&key, &mask)}
	}
	const first = 400
	r.build(rules[:first])
	for i := first; i < len(rules); i++ {
		if r.must(r.Add(&rules[i])); i%25 == 0 {
			r.must(r.Commit())
			r.Switch()
			r.check(s, r.Address(), rules[:i+1])
		}
	}
	if !slices.ContainsFunc(r.list, func(g *group) bool { return g.exact && g.records > len(rules)/2 }) {
		t.Errorf("most hosts are in no exact group: %+v", r.Layout())
	}
	r.checkRemovalFreesAll(rules)
}

func TestRulesThatNoGroupTellsApartAreRefused(t *testing.T) {
	r := newRig(t)
	r.build(nil)
	var err error
	for slot := Slot(0); err == nil && slot < 10_000; slot++ {
		err = r.Add(&Rule{Leaf: NewLeaf(uint16(slot), 0, slot)})
	}
	if !errors.Is(err, ErrUnsuited) {
		t.Errorf("10,000 priorities of one match gave %v", err)
	}
}

func TestASuccessorLeavesInheritedTablesAlone(t *testing.T) {
	r, s := newRig(t), &source{Rand: rand.New(rand.NewPCG(1, 0))}
	inherited := []Rule{s.rule(), s.rule(), s.rule()}
	r.build(inherited)
	old := r.Address()
	r.Table, r.store = nil, NewStore(r.store.shared)
	r.build([]Rule{s.rule()})
	r.check(s, old, inherited)
	r.store.FreeInherited()
	if r.build(inherited); r.Address()/chunkLines != old/chunkLines {
		t.Error("the inherited memory was not used again")
	}
}

func TestCountsAndTraffic(t *testing.T) {
	r := newRig(t)
	const slot = 150_001
	r.build([]Rule{{Leaf: NewLeaf(1, 2, slot)}})
	shared, packets := r.store.shared, []*flow.Packet{{Buf: packet.NewBuffer(make([]byte, 60))}, {Buf: packet.NewBuffer(make([]byte, 62))}}
	shared.PrepareSlots(200_000, 1)
	for i := range 100 * sampleEvery {
		packets[0].L4Dst[0] = uint8(i % 3)
		r.searcher.Search(&Query{Table: r.Address()}, nil, packets, 4)
	}
	if got, want := r.TakeTraffic(), (Traffic{Samples: 100, Flows: 3, Burst: 2, Packets: 200 * sampleEvery}); got != want || r.TakeTraffic() != (Traffic{}) {
		t.Errorf("the traffic is %+v, want %+v and then none", got, want)
	}
	r.searcher.Settle()
	tallies, counted := shared.Tallies(nil, MaxWorkers), map[Slot]Count{}
	for span := range int(shared.Slots() / SpanSlots) {
		tallies.TakeCounted(span, func(s Slot) { counted[s] = tallies.Total(s) })
	}
	if counted[slot] != (Count{2 * 100 * sampleEvery, 130 * 100 * sampleEvery}) || len(counted) != stretchSlots || tallies.TakeCounted(slot/SpanSlots, nil) != 0 {
		t.Errorf("the slots that counted are %v", counted)
	}
}
