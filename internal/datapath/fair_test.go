package datapath

import (
	"math/rand/v2"
	"testing"
)

// The twin keeps the queued messages in a list.
func TestAFairRingRefusesOnlyPortsOverTheirShare(t *testing.T) {
	const words = 1 << 10
	type message struct {
		port PortID
		size int
	}
	for seed := range uint64(20) {
		var head, tail Position
		var w FairWriter
		var queued []message
		rng, ring := rand.New(rand.NewPCG(seed, 0)), make([]uint64, words)
		w.Init(ring, &head, &tail)
		r := NewReader(ring, &head, &tail)
		for range 5000 {
			if rng.IntN(3) == 0 && r.Ready() {
				if _, got := r.Next(); len(got) != queued[0].size || got[0] != uint64(queued[0].port) {
					t.Fatalf("seed %d: read %v, want %v", seed, got, queued[0])
				}
				queued = queued[1:]
				r.Done()
				continue
			}
			m, held := message{PortID(rng.IntN(1 + rng.IntN(4))), 1 + rng.IntN(8)}, 0
			for _, other := range queued {
				if other.port == m.port {
					held += 1 + other.size
				}
			}
			free := words - int(head.Load()-tail.Load())
			room := w.Reserve(KindMiss, m.port, m.size)
			if fair := held < 4*free; room != nil && !fair || room == nil && fair && free >= 2*(1+m.size) {
				t.Fatalf("seed %d: a port with %d words got %d more of the %d that are free", seed, held, len(room), free)
			}
			if room != nil {
				room[0], queued = uint64(m.port), append(queued, m)
				w.Publish()
			}
		}
	}
}
