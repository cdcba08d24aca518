package datapath

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// wayFor is the twin of choose: it reads the actions, not their compiled form.
func wayFor(present []Action, s Standby, states map[LinkID]LinkState) []Action {
	for _, link := range s.Open {
		if state, told := states[link]; told && state < LinkOpen {
			return nil
		}
	}
	for _, way := range s.Ways {
		if !slices.ContainsFunc(way.When, func(p Premise) bool {
			state, told := states[p.Link]
			return told && p.Live != (state%2 == 1) || !told && p.Live != p.Believed
		}) {
			return way.Actions
		}
	}
	return present
}

func TestStandbyChoosesAsItsActionsSay(t *testing.T) {
	var whole, part Compiler
	for seed := range uint64(2000) {
		rng := rand.New(rand.NewPCG(seed, 0))
		actions := func() (list []Action) {
			for range rng.IntN(3) {
				list = append(list, Output{Port: PortID(rng.IntN(9))})
			}
			return list
		}
		present, standby, states := actions(), Standby{Shared: rng.IntN(2) == 0}, map[LinkID]LinkState{}
		for range rng.IntN(4) {
			way := Way{Actions: actions()}
			for range 1 + rng.IntN(3) {
				way.When = append(way.When, Premise{Link: LinkID(rng.IntN(4)), Live: rng.IntN(2) == 0, Believed: rng.IntN(2) == 0})
			}
			standby.Ways = append(standby.Ways, way)
			states[LinkID(rng.IntN(4))] = LinkState(rng.IntN(4))
		}
		for range rng.IntN(4) {
			standby.Open = append(standby.Open, LinkID(rng.IntN(8)))
		}
		code, err := whole.Compile(append(slices.Clone(present), standby))
		if err != nil || ProgramOf(code).Words() != len(code) || ProgramOf(code).Shared() != standby.Shared {
			t.Fatalf("seed %d: %d words, of which the program owns to %d: %v", seed, len(code), ProgramOf(code).Words(), err)
		}
		want, _ := part.Compile(wayFor(present, standby, states))
		got := slices.Clone(code[choose(code, &LinkNews{States: states}):])
		if ProgramOf(got).standsBy = false; !slices.Equal(got[:min(len(got), len(want))], want) {
			t.Fatalf("seed %d: chose %x, want %x", seed, got, want)
		}
	}
}
