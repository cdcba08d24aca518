package megaflow

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

func TestStoreAgreesWithMap(t *testing.T) {
	rng, fast, slow := rand.New(rand.NewPCG(1, 0)), new(store), map[datapath.FlowID]bool{}
	for step := range 300 {
		// At the edges of pages, and few enough that pages come and go.
		if id := datapath.FlowID((1+rng.IntN(3))*pageSize - rng.IntN(2)); slow[id] {
			fast.free(fast.at(id))
			delete(slow, id)
		} else {
			fast.take(id).id, slow[id] = id, true
		}
		var listed []datapath.FlowID
		for e := range fast.all() {
			listed = append(listed, e.id)
		}
		if want := slices.Sorted(maps.Keys(slow)); !slices.Equal(listed, want) {
			t.Fatalf("step %d: the store lists %v, want %v", step, listed, want)
		}
	}
}
