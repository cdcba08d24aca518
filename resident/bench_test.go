package resident

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"math/rand/v2"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// sort is a kind of table. Its draw fills in the mask of a rule, and returns the priority.
type sort struct {
	name    string
	rules   int
	ethType uint16
	draw    func(rng *rand.Rand, mask *flow.Key) int
	// ranged makes the rules share few addresses, and gives them ranges of ports.
	ranged bool
}

func pick(rng *rand.Rand, choices ...int) int { return choices[rng.IntN(len(choices))] }

func prefixOf(mask []byte, length int) int {
	setPrefix(mask, length)
	return length
}

var routes = sort{"routes", 1_000_000, packet.EthIPv4, func(rng *rand.Rand, mask *flow.Key) int {
	return prefixOf(mask.IPv4Dst[:], pick(rng, 24, 24, 24, 24, 24, 24, 23, 22, 21, 16+rng.IntN(9)))
}, false}

var sorts = []sort{
	routes,
	{"routes6", 200_000, packet.EthIPv6, func(rng *rand.Rand, mask *flow.Key) int {
		return prefixOf(mask.IPv6Dst[:], pick(rng, 29, 32, 36, 40, 44, 48, 48, 48, 56, 64))
	}, false},
	{"exact", 1_000_000, packet.EthIPv4, func(_ *rand.Rand, mask *flow.Key) int {
		return prefixOf(mask.IPv4Src[:], 32) + prefixOf(mask.IPv4Dst[:], 32) + prefixOf(mask.L4Dst[:], 16)
	}, false},
	{"filters", 20_000, packet.EthIPv4, func(rng *rand.Rand, mask *flow.Key) int {
		setPrefix(mask.IPv4Src[:], pick(rng, 0, 0, 8, 16, 19, 22, 24, 27, 32))
		setPrefix(mask.IPv4Dst[:], pick(rng, 0, 8, 14, 16, 20, 24, 28, 32, 32))
		setPrefix(mask.L4Src[:], pick(rng, 0, 0, 0, 6, 16))
		setPrefix(mask.L4Dst[:], pick(rng, 10, 13, 16, 16))
		return rng.IntN(20_000)
	}, false},
	{"ranges", 20_000, packet.EthIPv4, func(rng *rand.Rand, mask *flow.Key) int {
		lengths := [][2]int{{32, 32}, {32, 24}, {24, 32}, {24, 24}, {0, 32}, {32, 0}, {28, 28}, {16, 30}, {22, 16}, {0, 24}, {20, 20}}[rng.IntN(11)]
		setPrefix(mask.IPv4Src[:], lengths[0])
		setPrefix(mask.IPv4Dst[:], lengths[1])
		return rng.IntN(20_000)
	}, true},
}

func (s *sort) key(rng *rand.Rand, k *flow.Key) {
	k.EthType.Set(s.ethType)
	k.Words()[flow.WordIPv4], k.Words()[flow.WordL4] = rng.Uint64(), uint64(rng.Uint32())
	if s.ranged {
		host := func() uint32 { return 10<<24 | rng.Uint32N(600)*2654435761>>14 }
		binary.BigEndian.PutUint64(k.Bytes()[8*flow.WordIPv4:], uint64(host())<<32|uint64(host()))
	}
	binary.BigEndian.PutUint64(k.IPv6Dst[:], 1<<61|rng.Uint64()>>3)
}

func (s *sort) rule(rng *rand.Rand, slot int) Rule {
	key, mask := flow.Key{}, flow.Key{EthType: flow.U16{0xff, 0xff}}
	s.key(rng, &key)
	leaf := NewLeaf(uint16(s.draw(rng, &mask)), Class(slot%32), Slot(slot))
	return Rule{Leaf: leaf, Match: termsOf(&key, &mask)}
}

func (s *sort) table(rng *rand.Rand, count int) (rules []Rule) {
	for len(rules) < count {
		rule := s.rule(rng, len(rules))
		if !s.ranged {
			rules = append(rules, rule)
			continue
		}
		low := rng.IntN(60_000)
		ends := [][2]int{{0, 1 << 16}, {low, low + 1}, {low, low + 1}, {1024, 1 << 16}, {low, low + 2 + rng.IntN(2000)}}[rng.IntN(5)]
		for port := ends[0]; port < ends[1]; {
			size := min(1<<bits.TrailingZeros16(uint16(port)), 1<<(bits.Len(uint(ends[1]-port))-1))
			var key, mask flow.Key
			key.L4Dst.Set(uint16(port))
			mask.L4Dst.Set(uint16(-size))
			leaf := rule.Leaf&^SlotMask | Leaf(len(rules))
			rules, port = append(rules, Rule{Leaf: leaf, Match: append(termsOf(&key, &mask), rule.Match...)}), port+size
		}
	}
	return rules
}

func TestARouteTakesLittleMemory(t *testing.T) {
	const count = 1_000_000
	r := newRig(t)
	if r.build(routes.table(rand.New(rand.NewPCG(1, 0)), count)); r.Layout().Bytes > 64*count || r.Layout().Tries != 1 {
		t.Errorf("the table has %+v, want one trie and at most 64 bytes a route", r.Layout())
	}
}

// BenchmarkSearch searches and counts packets that each match a random rule.
func BenchmarkSearch(b *testing.B) {
	const burst = packet.MaxBurst
	for _, s := range sorts {
		b.Run(s.name, func(b *testing.B) {
			r, rng := newRig(b), rand.New(rand.NewPCG(1, 0))
			rules := s.table(rng, s.rules)
			r.build(rules)
			r.store.shared.PrepareSlots(Slot(len(rules)), 1)
			words := [...]flow.Word{flow.WordIPv4, flow.WordL4, flow.WordIPv6Dst}
			traffic := make([][len(words)]uint64, 1<<21)
			for i := range traffic {
				var key flow.Key
				s.key(rng, &key)
				m := match(rules[rng.IntN(len(rules))].Match)
				for j, w := range words {
					traffic[i][j] = key.Words()[w]&^m.term(w).Mask | m.term(w).Value
				}
			}
			var packets [burst]*flow.Packet
			for i := range packets {
				packets[i] = &flow.Packet{Buf: new(packet.Buffer)}
			}
			q, next := Query{Table: r.Address(), EthType: s.ethType}, 0
			for b.Loop() {
				for _, pkt := range packets {
					for j, w := range words {
						pkt.Words()[w] = traffic[next][j]
					}
					next = (next + 1) % len(traffic)
				}
				r.searcher.Search(&q, nil, packets[:], 0)
			}
			l := r.Layout()
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*burst), "ns/packet")
			b.ReportMetric(float64(l.Bytes)/float64(l.Rules), "B/rule")
			b.ReportMetric(float64(l.Hashes+l.Tries), "groups")
		})
	}
}

func BenchmarkBuild(b *testing.B) {
	for _, s := range sorts {
		b.Run(s.name, func(b *testing.B) {
			r, rules := newRig(b), s.table(rand.New(rand.NewPCG(1, 0)), s.rules)
			for b.Loop() {
				r.build(rules)
			}
		})
	}
}

// BenchmarkEdit replaces one route of a million, and commits.
func BenchmarkEdit(b *testing.B) {
	r, rng := newRig(b), rand.New(rand.NewPCG(1, 0))
	rules := routes.table(rng, routes.rules)
	r.build(rules)
	for b.Loop() {
		slot := rng.IntN(len(rules))
		r.must(r.Remove(&rules[slot]))
		rules[slot] = routes.rule(rng, slot)
		r.must(errors.Join(r.Add(&rules[slot]), r.Commit()))
		r.Switch()
		r.Free(r.TakeGarbage())
	}
}
