package flow

import (
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// FuzzSieve holds a sieve's rows to the keys of the parser.
func FuzzSieve(f *testing.F) {
	if !useKernel {
		f.Skip("this processor has no sieve")
	}
	for _, c := range extractCases {
		for seed := range uint64(40) {
			f.Add(append(testFrame(f, c.frame), make([]byte, seed%20)...), seed)
		}
	}
	f.Fuzz(func(t *testing.T, frame []byte, seed uint64) {
		frame, rng := frame[:min(len(frame), 0xffff)], rand.New(rand.NewPCG(seed, 0))
		var key Key
		layers := key.Extract(frame, MaxVLANs)
		key.Words()[WordInPort] = rng.Uint64()
		var sieve Sieve
		var want Row
		sieve.Reset()
		for word := range want {
			offset, mask := rng.IntN(int(WordIPv6Dst)*8), rng.Uint64()>>(8*rng.IntN(8))
			sieve.Pick(word, uintptr(offset), mask)
			want[word] = binary.NativeEndian.Uint64(key.Bytes()[offset:]) & mask
		}

		frames, rows := []*packet.Buffer{packet.NewBuffer(frame), packet.NewBuffer(frame)}, make([]Row, 2)
		defer runtime.KeepAlive(frames)
		count, bytes := sieve.Sift(frames, rows)
		plain := parsePlain(&Packet{Buf: packet.NewBuffer(frame)})
		if !plain || !sieve.usable {
			if count != 0 {
				t.Fatalf("the sieve took %d frames that it cannot tell", count)
			}
			return
		}
		if count != 2 || bytes != 2*uint64(len(frame)) || rows[0] != want || rows[1] != want || frames[1].Layers != layers {
			t.Fatalf("Sift = %d, %d, rows %x and layers %v; want twice %d bytes, %x and %v", count, bytes, rows, frames[1].Layers, len(frame), want, layers)
		}
	})
}
