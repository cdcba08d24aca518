package emc

import (
	"math/rand/v2"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

func TestLeavesAgreeWithAMap(t *testing.T) {
	for seed := range uint64(60) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var mask flow.Key
		other := rng.IntN(int(flow.WordLeaf))
		mask.Words()[other] = rng.Uint64() * (seed % 2)
		mask.Words()[flow.WordLeaf] = (1<<24 - 1) << (24 * rng.IntN(2))
		r, known, hits := newRig(t, DefaultBudget, &mask), map[[2]uint64]uint64{}, 0
		r.leaves.era = uint16(-seed) // soon to wrap
		var otherBits, serial uint64
		for step := range 400 {
			switch rng.IntN(30) {
			case 0:
				otherBits = rng.Uint64()
			case 1:
				clear(known)
				r.ForgetLeaves()
			}
			var leaves, want, got [packet.MaxBurst]uint64
			for _, pkt := range r.packets {
				pkt.Words()[other] = otherBits
			}
			if rng.IntN(30) == 0 {
				r.packets[rng.IntN(packet.MaxBurst)].Words()[other] = rng.Uint64()
			}
			for i, pkt := range r.packets {
				class := rng.Uint64N(4) + leafEntries*(rng.Uint64N(200)/199) // a few share an entry
				leaves[i] = rng.Uint64()<<eraShift | class<<24 | class
				key := [2]uint64{pkt.Words()[other] & mask.Words()[other], class}
				if known[key] == 0 {
					serial++
					known[key] = serial
				}
				want[i] = known[key]
			}
			switch {
			case !r.SuitsLeaves(&r.memory, r.packets):
			case !r.LookupLeaves(leaves[:], got[:]):
				r.InsertLeaves(leaves[:], want[:])
			case got != want:
				t.Fatalf("seed %d, step %d: LookupLeaves = %v, want %v", seed, step, got, want)
			default:
				hits++
			}
		}
		if hits == 0 {
			t.Errorf("seed %d: no burst was known", seed)
		}
	}
}
