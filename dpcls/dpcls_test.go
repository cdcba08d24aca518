package dpcls

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

func newTable(t testing.TB) *Table[struct{}] {
	arena := new(offheap.Arena)
	t.Cleanup(arena.Close)
	return New[struct{}](arena)
}

var testWords = []flow.Word{flow.WordCT, flow.WordEthDst, flow.WordEthType, flow.WordIP, flow.WordIPv4, flow.WordL4}

// randomKey draws from few values, so that megaflows overlap and stages share hashes.
func randomKey(rng *rand.Rand, values uint64) *flow.Packet {
	pkt := new(flow.Packet)
	for _, word := range testWords {
		pkt.Words()[word] = rng.Uint64N(values)
	}
	return pkt
}

type listed struct {
	origin   uint64
	terms    []flow.Term
	value    uint64
	megaflow *Megaflow
}

func (l listed) matches(origin uint64, pkt *flow.Packet) bool {
	return l.origin == origin && !slices.ContainsFunc(l.terms, func(t flow.Term) bool { return pkt.Words()[t.Word]&t.Mask != t.Value })
}

func TestLookupAgreesWithScan(t *testing.T) {
	for seed := range uint64(30) {
		rng := rand.New(rand.NewPCG(seed, 0))
		table, list := newTable(t), []listed(nil)
		masks := make([]*flow.Packet, 1+rng.IntN(8))
		for i := range masks {
			masks[i] = randomKey(rng, 1+rng.Uint64N(8))
		}
		for step := range uint64(600) {
			origin := rng.Uint64N(2)
			if shrinking := step > 400; len(list) > 0 && (shrinking || rng.IntN(4) == 0) {
				at := rng.IntN(len(list))
				table.Remove(list[at].megaflow, func(*struct{}) {})
				list = slices.Delete(list, at, at+1)
			} else {
				list = insertInBoth(t, table, list, listed{origin: origin, value: step + 1,
					terms: flow.AppendTerms(nil, &randomKey(rng, 8).Key, &masks[rng.IntN(len(masks))].Key)})
			}
			checkLookups(t, fmt.Sprintf("seed %d, step %d", seed, step), rng, table.Classifier(origin), origin, list)
		}
	}
}

func insertInBoth(t *testing.T, table *Table[struct{}], list []listed, entry listed) []listed {
	t.Helper()
	var replaced, want uint64
	entry.megaflow, replaced = table.Insert(entry.origin, entry.terms, entry.value)
	if at := slices.IndexFunc(list, func(l listed) bool { return l.origin == entry.origin && slices.Equal(l.terms, entry.terms) }); at >= 0 {
		want = list[at].value
		list = slices.Delete(list, at, at+1)
	}
	if terms := slices.Collect(entry.megaflow.Terms()); replaced != want || !slices.Equal(terms, entry.terms) {
		t.Fatalf("Insert(%v) replaced %d and stored %v, want %d", entry.terms, replaced, terms, want)
	}
	return append(list, entry)
}

func checkLookups(t *testing.T, where string, rng *rand.Rand, c *Classifier[struct{}], origin uint64, list []listed) {
	t.Helper()
	packets, values := make([]*flow.Packet, 8), make([]uint64, 8)
	for i := range packets {
		packets[i] = randomKey(rng, 8)
	}
	if c != nil {
		c.Lookup(packets, values)
	}
	for i, pkt := range packets {
		var allowed []uint64
		for _, l := range list {
			if l.matches(origin, pkt) {
				allowed = append(allowed, l.value)
			}
		}
		if (len(allowed) > 0 || values[i] != 0) && !slices.Contains(allowed, values[i]) {
			t.Fatalf("%s: Lookup = %d, want one of %v", where, values[i], allowed)
		}
	}
}

// routes fills a classifier with IPv4 prefixes of some lengths, and returns a packet for each.
func routes(table *Table[struct{}], count, lengths int) []*flow.Packet {
	rng, packets := rand.New(rand.NewPCG(1, 1)), make([]*flow.Packet, count)
	for i := range packets {
		var mask flow.Key
		packets[i] = new(flow.Packet)
		packets[i].EthType.Set(0x800)
		mask.EthType.Set(0xffff)
		(*flow.U32)(&packets[i].IPv4Dst).Set(rng.Uint32())
		(*flow.U32)(&mask.IPv4Dst).Set(^uint32(0) << (i % lengths))
		table.Insert(0, flow.AppendTerms(nil, &packets[i].Key, &mask), uint64(i+1))
	}
	return packets
}

func TestBusiestSubtableMovesToTheFront(t *testing.T) {
	table := newTable(t)
	last := routes(table, 8, 8)[7:]
	c, values := table.Classifier(0), make([]uint64, 1)
	if visits := c.Lookup(last, values); visits != 8 {
		t.Fatalf("the newest of 8 subtables was found in %d visits", visits)
	}
	for range rankEvery {
		c.Lookup(last, values)
	}
	if visits := c.Lookup(last, values); visits != 1 || values[0] != 8 {
		t.Errorf("after ranking: value %d in %d visits, want 8 in 1", values[0], visits)
	}
}

func TestLookupLeavesAtTheFirstStageThatMisses(t *testing.T) {
	table := newTable(t)
	pkt := routes(table, 1, 1)[0]
	sub := table.Classifier(0).ranked[0]
	firstStage := flow.Mix(sub.secret.start^sub.probes[0].read(pkt), sub.secret.factor)
	*sub.current.counter(firstStage) = 0
	values := make([]uint64, 1)
	if table.Classifier(0).Lookup([]*flow.Packet{pkt}, values); values[0] != 0 {
		t.Error("the lookup went on although the filter of the L2 stage had no such hash")
	}
}

func BenchmarkLookup(b *testing.B) {
	for _, size := range []struct{ megaflows, masks int }{{1000, 1}, {1000, 8}, {100_000, 1}, {100_000, 8}} {
		b.Run(fmt.Sprintf("%d megaflows, %d masks", size.megaflows, size.masks), func(b *testing.B) {
			table := newTable(b)
			packets, values := routes(table, size.megaflows, size.masks), make([]uint64, packet.MaxBurst)
			for at := 0; b.Loop(); at = (at + packet.MaxBurst) % (len(packets) - packet.MaxBurst) {
				table.Classifier(0).Lookup(packets[at:at+packet.MaxBurst], values)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*packet.MaxBurst), "ns/packet")
		})
	}
}
