package megaflow

import (
	"math/rand/v2"
	"testing"
)

func TestHashTableAgreesWithMap(t *testing.T) {
	// Few hashes, at both ends of the table, so that runs are long and wrap around.
	hashOf := func(item int) uint32 { return uint32(item%23 - 11) }
	for seed := range uint64(50) {
		rng, fast, slow := rand.New(rand.NewPCG(seed, 0)), new(hashTable[int]), map[int]bool{}
		for step := range 1000 {
			item := 1 + rng.IntN(2+int(seed)*2)
			if found := fast.find(hashOf(item), func(other int) bool { return other == item }); (found == item) != slow[item] {
				t.Fatalf("seed %d, step %d: a search for %d found %d, but present is %t", seed, step, item, found, slow[item])
			}
			if slow[item] = !slow[item]; slow[item] {
				fast.add(hashOf(item), item)
			} else {
				fast.remove(hashOf(item), item)
			}
		}
	}
}
