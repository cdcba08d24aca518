package packet

import (
	"math/rand/v2"
	"testing"
)

func TestASurveyOfABurstIsThatOfItsFrames(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	for count := range MaxBurst + 2 {
		frames, want := make([]*Buffer, count), Survey{Shortest: ^uint32(0)}
		for i := range frames {
			length, flag := rng.Uint32N(1<<17), uint64(1)<<rng.IntN(64)
			frames[i] = &Buffer{Flags: flag, PacketType: rng.Uint32(), frameLen: length}
			want = Survey{want.Bytes + uint64(length), min(want.Shortest, length), max(want.longest, length), want.flags | flag}
		}
		if got := SurveyOf(frames); got != want {
			t.Errorf("%d frames give %+v, want %+v", count, got, want)
		}
	}
}
