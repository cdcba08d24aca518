package classifier

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

type rule struct {
	Entry
	clauses    []Clause
	born, died Version
}

func (r *rule) Standing(v Version) ([]Clause, bool) {
	if v < r.born || r.died != 0 && v >= r.died {
		return nil, false
	}
	return r.clauses, true
}

func newClassifier() *Classifier[*rule] { return New[*rule](func() {}) }

// spec is a rule as the naive twin holds it.
type spec struct {
	value, mask flow.Key
	priority    uint16
	clauses     []Clause
	rule        *rule
}

func (s *spec) agrees(value, mask *flow.Key) bool {
	for w, m := range s.mask.Words() {
		if (s.value.Words()[w]^value.Words()[w])&m&mask.Words()[w] != 0 {
			return false
		}
	}
	return true
}

func (s *spec) matches(key *flow.Key) bool { return s.agrees(key, &s.mask) }

func (s *spec) within(value, mask *flow.Key) bool {
	for w, m := range mask.Words() {
		if m&^s.mask.Words()[w] != 0 {
			return false
		}
	}
	return s.agrees(value, mask)
}

type ruleList []*spec

func (l ruleList) ordinary(key *flow.Key) (best *spec) {
	for _, s := range l {
		if s.clauses == nil && s.matches(key) && (best == nil || s.priority > best.priority) {
			best = s
		}
	}
	return best
}

// lookup knows that conjunction n has two clauses, at priority clausePriority(n).
func (l ruleList) lookup(key flow.Key) *rule {
	best := l.ordinary(&key)
	for id := uint32(conjunctions); id > 0 && (best == nil || clausePriority(id) > best.priority); id-- {
		has := func(index uint8) bool {
			return slices.ContainsFunc(l, func(s *spec) bool { return slices.Contains(s.clauses, Clause{id, index, 2}) && s.matches(&key) })
		}
		withID := key
		withID.ConjID.Set(id)
		if found := l.ordinary(&withID); has(0) && has(1) && found != nil {
			return found.rule
		}
	}
	if best == nil {
		return nil
	}
	return best.rule
}

const conjunctions = 3

func clausePriority(id uint32) uint16 { return uint16(id)*16000 + 1 }

func randomKey(rng *rand.Rand) (k flow.Key) {
	few := func(b []byte) {
		for i := range b {
			b[i] = []byte{0, 0, 0, 0x81}[rng.IntN(4)]
		}
	}
	for _, b := range [][]byte{k.Regs[3][3:], k.EthType[:1], k.IPv4Src[:], k.IPv4Dst[:], k.IPv6Dst[3:9], k.L4Dst[:]} {
		few(b)
	}
	return k
}

func setPrefix(b []byte, length int) {
	for i := range length {
		b[i/8] |= 0x80 >> (i % 8)
	}
}

func randomSpec(rng *rand.Rand, step int) *spec {
	s := &spec{value: randomKey(rng), priority: uint16(rng.IntN(250)*256 + 2*step)}
	for _, b := range [][]byte{s.mask.Regs[3][:], s.mask.EthType[:], s.mask.IPv4Src[:], s.mask.IPv4Dst[:], s.mask.IPv6Dst[:], s.mask.L4Dst[:]} {
		if rng.IntN(3) == 0 {
			setPrefix(b, len(b)*8*(1+rng.IntN(4))/4-rng.IntN(2))
		}
	}
	id := 1 + rng.Uint32N(conjunctions)
	switch rng.IntN(8) {
	case 0, 1:
		s.priority, s.clauses = clausePriority(id), []Clause{{id, uint8(rng.IntN(2)), 2}}
	case 2:
		s.value.ConjID.Set(id)
		s.mask.ConjID.Set(^uint32(0))
	case 3:
		s.mask.IPv4Dst = flow.IPv4{0, 0xff, 0, 1}
	}
	return s
}

func (s *spec) insert(c *Classifier[*rule]) (existing *rule) {
	s.rule = &rule{clauses: s.clauses}
	c.Prepare(s.rule, &s.value, &s.mask, s.priority)
	for twin := range c.Twins(s.rule) {
		if twin.Inserted() {
			return twin
		}
	}
	if s.clauses != nil {
		s.rule.Stamp(0, Conjunct)
	}
	c.Insert(s.rule)
	return nil
}

func maskOf(f *Footprint) (mask flow.Key) {
	for w, m := range f.All() {
		mask.Words()[w] = m
	}
	return mask
}

func TestLookupAgreesWithScan(t *testing.T) {
	for seed := range uint64(60) {
		rng := rand.New(rand.NewPCG(seed, 0))
		fast, slow := newClassifier(), ruleList{}
		var f Footprint
		for step := range 100 {
			key := randomKey(rng)
			before := fast.Lookup(&key, Newest, &f)
			mask := maskOf(&f)
			if want := slow.lookup(key); before != want {
				t.Fatalf("seed %d, step %d: found %v, want %v", seed, step, before, want)
			}
			edited := randomSpec(rng, step)
			if len(slow) > 0 && rng.IntN(3) == 0 {
				at := rng.IntN(len(slow))
				edited = slow[at]
				slow = slices.Delete(slow, at, at+1)
				fast.Remove(edited.rule)
			} else if edited.insert(fast) == nil {
				slow = append(slow, edited)
			}
			if edited.priority >= f.Floor && edited.agrees(&key, &mask) {
				continue
			}
			for range 4 {
				other := randomKey(rng)
				for w, m := range mask.Words() {
					other.Words()[w] = other.Words()[w]&^m | key.Words()[w]&m
				}
				if got := slow.lookup(other); got != before {
					t.Fatalf("seed %d, step %d: a key within the footprint finds %v, want %v", seed, step, got, before)
				}
			}
		}
	}
}

func TestQueriesAgreeWithScan(t *testing.T) {
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 1))
		fast, slow := newClassifier(), ruleList{}
		for range 100 {
			s := randomSpec(rng, 0)
			s.priority %= 3
			var same *rule
			var within []*rule
			overlaps := false
			for _, o := range slow {
				if o.within(&s.value, &s.mask) {
					within = append(within, o.rule)
					if o.mask == s.mask && o.priority == s.priority {
						same = o.rule
					}
				}
				overlaps = overlaps || o.priority == s.priority && o.agrees(&s.value, &s.mask)
			}
			got := slices.Collect(fast.Within(&s.value, &s.mask))
			if len(got) != len(within) || slices.ContainsFunc(got, func(r *rule) bool { return !slices.Contains(within, r) }) {
				t.Fatalf("seed %d: Within gave %d rules, want %d", seed, len(got), len(within))
			}
			if fast.Overlaps(&s.value, &s.mask, s.priority) != overlaps {
				t.Fatalf("seed %d: Overlaps is not %v", seed, overlaps)
			}
			if fast.Find(&s.value, &s.mask, s.priority, Newest) != same || s.insert(fast) != same {
				t.Fatalf("seed %d: Find or Insert missed the identical rule %v", seed, same)
			}
			if same == nil {
				slow = append(slow, s)
			}
		}
		if n := len(slices.Collect(fast.All())); n != len(slow) || fast.Len() != n {
			t.Fatalf("seed %d: %d rules, Len %d, want %d", seed, n, fast.Len(), len(slow))
		}
	}
}

// Few matches at many priorities, in every version at once, with enough of them for indexes.
func TestEveryVersionAgreesWithScan(t *testing.T) {
	for seed := range uint64(8) {
		rng := rand.New(rand.NewPCG(seed, 2))
		fast, versions := newClassifier(), []ruleList{nil}
		random := func(length int) *spec { return route(rng.Uint32()&0x83030100, length) }
		var f Footprint
		for v := Version(1); v < 600; v++ {
			slow, s := slices.Clone(versions[v-1]), random(24)
			if s.priority = uint16(rng.IntN(6)); rng.IntN(4) == 0 && v > 100 {
				s = slow[rng.IntN(len(slow))]
				slow = slices.DeleteFunc(slow, func(o *spec) bool { return o == s })
				s.rule.died = v
				s.rule.Stamp(v, Gone)
			} else if s.insert(fast) == nil {
				slow, s.rule.born = append(slow, s), v
				s.rule.Stamp(v, Ordinary)
			}
			versions = append(versions, slow)

			past, probe := Version(rng.IntN(len(versions))), random(24)
			if got, want := fast.Lookup(&probe.value, past, &f), versions[past].lookup(probe.value); got != want {
				t.Fatalf("seed %d: version %d of %d finds %v, want %v", seed, past, v, got, want)
			}
			loose := random(8 + 8*rng.IntN(2))
			got := slices.Collect(fast.Within(&loose.value, &loose.mask))
			want := slices.DeleteFunc(slices.Clone(slow), func(o *spec) bool { return !o.within(&loose.value, &loose.mask) })
			if len(got) != len(want) || slices.ContainsFunc(want, func(o *spec) bool { return !slices.Contains(got, o.rule) }) {
				t.Fatalf("seed %d, version %d: Within gave %d rules, want %d", seed, v, len(got), len(want))
			}
		}
		// What is left must be found throughout the removal, which renumbers it.
		left := versions[len(versions)-1]
		for _, r := range slices.Clone(fast.rules) {
			if r == nil {
				continue
			}
			fast.Remove(r)
			left = slices.DeleteFunc(left, func(o *spec) bool { return o.rule == r })
			if len(left) > 0 && fast.Lookup(&left[0].value, Newest, &f) != left.lookup(left[0].value) {
				t.Fatalf("seed %d: a wrong rule is found among the last %d", seed, len(left))
			}
		}
	}
}

func TestRepeatedLooseSearchesPassFewRules(t *testing.T) {
	const n = 4000
	passed := 0
	c := New[*rule](func() { passed++ })
	for i := range uint32(n) {
		route(i<<8|1, 32).insert(c)
	}
	for i := range uint32(n) {
		network := route(i<<8, 24)
		found := slices.Collect(c.Within(&network.value, &network.mask))
		if len(found) != 1 {
			t.Fatalf("network %d has %d rules, want 1", i, len(found))
		}
		c.Remove(found[0])
	}
	if passed > 20*n {
		t.Errorf("%d searches passed %d rules", n, passed)
	}
}

func route(address uint32, length int) *spec {
	s := &spec{priority: uint16(length)}
	s.value.EthType.Set(0x800)
	s.mask.EthType.Set(0xffff)
	(*flow.U32)(&s.value.IPv4Dst).Set(address)
	(*flow.U32)(&s.mask.IPv4Dst).Set(^uint32(0) << (32 - length))
	return s
}

// Enough routes to burst the tries, and to grow and shrink the subtables.
func TestManyRoutesComeAndGo(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	c, hosts := newClassifier(), map[uint32]*rule{}
	for range 5000 {
		address := rng.Uint32() & 0x8003f0ff
		if s := route(address, 32); s.insert(c) == nil {
			hosts[address] = s.rule
		}
	}
	var f Footprint
	for address, r := range hosts {
		probe := rng.Uint32() & 0x8007f0ff
		for _, a := range []uint32{address, probe} {
			if got := c.Lookup(&route(a, 32).value, Newest, &f); got != hosts[a] {
				t.Fatalf("%#x found %v, want %v", a, got, hosts[a])
			}
		}
		mask := maskOf(&f)
		if twin := probe ^ (probe^address)&^(*flow.U32)(&mask.IPv4Dst).Get(); hosts[twin] != hosts[probe] {
			t.Fatalf("the footprint %v of %#x includes %#x", mask.IPv4Dst, probe, twin)
		}
		c.Remove(r)
		delete(hosts, address)
	}
	if len(c.space.subtables)+len(c.space.tries)+c.Len() != 0 {
		t.Errorf("an emptied classifier holds %+v", &c.space)
	}
}

func BenchmarkInsert(b *testing.B) {
	for _, n := range []int{100_000, 1_000_000} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			var c *Classifier[*rule]
			s := route(0, 24)
			for b.Loop() {
				c = newClassifier()
				for i := range uint32(n) {
					(*flow.U32)(&s.value.IPv4Dst).Set(i * 2654435761 << 8)
					s.insert(c)
				}
			}
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/rule")
			b.ReportMetric(float64(stats.HeapAlloc)/float64(c.Len()), "B/rule")
		})
	}
}

func BenchmarkLookupRoutes(b *testing.B) {
	rng := rand.New(rand.NewPCG(1, 3))
	c := newClassifier()
	for range 10_000 {
		route(rng.Uint32(), 16+rng.IntN(9)).insert(c)
	}
	key := route(0, 32).value
	var f Footprint
	for b.Loop() {
		(*flow.U32)(&key.IPv4Dst).Set(rng.Uint32())
		c.Lookup(&key, Newest, &f)
	}
}
