package emc

import (
	"math/rand/v2"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

type rig struct {
	Cache
	memory  Memory
	packets []*flow.Packet
	now     int64
}

func newRig(t *testing.T, budget int, mask *flow.Key) *rig {
	r := &rig{memory: Memory{Arena: new(offheap.Arena), Budget: budget}}
	for range packet.MaxBurst {
		r.packets = append(r.packets, new(flow.Packet))
	}
	r.SetMask(&r.memory, mask)
	t.Cleanup(func() {
		if r.Close(&r.memory); r.memory.Budget != budget {
			t.Errorf("%d bytes of the budget were not given back", budget-r.memory.Budget)
		}
		r.memory.Arena.Close()
	})
	return r
}

// burst looks the packets up as a worker does, checks each hit against truth, and counts them.
func (r *rig) burst(t *testing.T, truth func(*flow.Packet) uint64) (hits int) {
	t.Helper()
	var values [packet.MaxBurst]uint64
	var missed []*flow.Packet
	var answers []uint64
	r.Lookup(&r.memory, r.packets, values[:])
	for i, pkt := range r.packets {
		switch want := truth(pkt); values[i] {
		case want:
			hits++
		case 0:
			missed, answers = append(missed, pkt), append(answers, want)
		default:
			t.Fatalf("Lookup = %d, want %d", values[i], want)
		}
	}
	if len(missed) > 0 {
		r.Insert(&r.memory, missed, answers, r.now)
	}
	return hits
}

func TestHitsAgreeWithAMap(t *testing.T) {
	hasKernel := useKernel
	defer func() { useKernel = hasKernel }()
	for seed := range uint64(80) {
		useKernel = hasKernel && seed%2 == 0
		rng := rand.New(rand.NewPCG(seed, 0))
		var mask flow.Key
		for range 1 + seed/2 {
			mask.Words()[rng.IntN([]int{flow.NumWords, 10}[seed/2%2])] = rng.Uint64() & rng.Uint64() << (8 * rng.IntN(8))
		}
		r, known, hits := newRig(t, 1<<(16+seed%6), &mask), map[[flow.NumWords]uint64]uint64{}, 0
		truth := func(pkt *flow.Packet) uint64 {
			masked := *pkt.Words()
			for word, bits := range mask.Words() {
				masked[word] &= bits
			}
			if known[masked] == 0 {
				known[masked] = uint64(len(known) + 1)
			}
			return known[masked]
		}
		for range 50 {
			r.now += rng.Int64N(quickFill / 8)
			for _, pkt := range r.packets {
				pkt.Key = flow.Key{}
				pkt.Words()[rng.IntN(flow.NumWords)] = 1 << rng.IntN(8)
				pkt.Words()[rng.IntN(flow.NumWords)] = ^uint64(0)
			}
			hits += r.burst(t, truth)

			for _, pkt := range r.packets {
				pkt.Key = r.packets[0].Key
			}
			odd := r.packets[rng.IntN(packet.MaxBurst)]
			usual := truth(odd)
			odd.Words()[rng.IntN([]int{flow.NumWords, 10}[rng.IntN(2)])] ^= rng.Uint64()
			if got, want := r.Alike(r.packets), truth(odd) == usual && r.stride != 0; got != want {
				t.Fatalf("seed %d: Alike = %v, want %v", seed, got, want)
			}
		}
		if hits == 0 && r.stride != 0 {
			t.Errorf("seed %d: the cache never hit", seed)
		}
	}
}

// cycle sends that many flows in turn, for that many bursts, and returns the share of hits.
func (r *rig) cycle(t *testing.T, flows, bursts int) float64 {
	hits := 0
	for burst := range bursts {
		for i, pkt := range r.packets {
			pkt.Words()[flow.WordIPv4] = uint64((burst*packet.MaxBurst + i) % flows)
		}
		hits += r.burst(t, func(pkt *flow.Packet) uint64 { return pkt.Words()[flow.WordIPv4] + 1 })
	}
	return float64(hits) / float64(bursts*packet.MaxBurst)
}

func addressMask() *flow.Key {
	var mask flow.Key
	mask.Words()[flow.WordIPv4] = ^uint64(0)
	return &mask
}

func TestGrowsToHoldItsFlows(t *testing.T) {
	r := newRig(t, DefaultBudget, addressMask())
	r.cycle(t, 100_000, 8000)
	if share := r.cycle(t, 100_000, 2000); share < 0.99 {
		t.Errorf("%.3f of the packets of 100,000 flows hit", share)
	}
}

func TestStepsAsideWhenFlowsOutnumberIt(t *testing.T) {
	r, resting := newRig(t, 1<<16, addressMask()), 0
	for range 100 {
		if r.cycle(t, 1<<30, 200); r.entries == nil {
			resting++
		}
	}
	if resting < 80 {
		t.Errorf("a cache that cannot hit rested only %d%% of the time", resting)
	}
	r.cycle(t, 100, 20_000)
	if share := r.cycle(t, 100, 100); share < 0.9 {
		t.Errorf("%.3f of the packets hit once flows were few again", share)
	}
}
