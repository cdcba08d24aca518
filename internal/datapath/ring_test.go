package datapath

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestRingAgreesWithAQueue(t *testing.T) {
	for seed := range uint64(50) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var head, tail Position
		words := make([]uint64, 64)
		writer, reader := NewWriter(words, &head), NewReader(words, &head, &tail)
		var queue [][]uint64
		for step := range uint64(1000) {
			if rng.IntN(2) == 0 {
				message := writer.Reserve(KindMiss, rng.IntN(20), tail.Load())
				if message == nil && len(queue) == 0 {
					t.Fatalf("seed %d: an empty ring is full", seed)
				} else if message != nil {
					for i := range message {
						message[i] = step
					}
					queue = append(queue, slices.Clone(message))
					writer.Publish()
				}
				continue
			}
			if reader.Ready() != (len(queue) > 0) {
				t.Fatalf("seed %d: Ready = %v with %d messages", seed, reader.Ready(), len(queue))
			}
			if len(queue) > 0 {
				if kind, message := reader.Next(); kind != KindMiss || !slices.Equal(message, queue[0]) {
					t.Fatalf("seed %d: read %v of kind %d, want %v", seed, message, kind, queue[0])
				}
				reader.Done()
				queue = queue[1:]
			}
		}
	}
}
