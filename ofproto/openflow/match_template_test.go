package openflow

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

func TestTemplateWritesWhatTheEncoderWould(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	pick := func(values ...uint16) uint16 { return values[rng.IntN(len(values))] }
	for _, version := range []Version{nxm, V13, V15} {
		fast := encoder{template: new(matchTemplate)}
		var m flow.Match
		var key flow.Key
		for step := range 10_000 {
			switch word := rng.IntN(flow.NumWords); rng.IntN(10) {
			case 0, 1:
				m.Mask.Words()[word] = []uint64{0, ^uint64(0), ^uint64(0), rng.Uint64()}[rng.IntN(4)]
				m.Mask.TunOptsPresent = flow.U64{}
			case 2:
				key.EthType.Set(pick(0x0800, 0x86dd, 0x0806, 0x8847))
			case 3:
				key.IPProto, key.IPFrag = uint8(pick(1, 6, 17, 58, 58)), uint8(pick(0, 0, 3))
			case 4:
				key.L4Src.Set(pick(135, 136, 80))
				key.L4Dst.Set(pick(0, 0, 1))
			default:
				key.Words()[word] = rng.Uint64() * uint64(pick(0, 1, 1))
			}
			for i, mask := range m.Mask.Words() {
				m.Key.Words()[i] = key.Words()[i] & mask
			}
			slow := encoder{}
			slow.fields(&m, version)
			fast.b = append(fast.b[:0], make([]byte, step%3)...)
			if fast.fields(&m, version); !bytes.Equal(fast.b[step%3:], slow.b) {
				t.Fatalf("version %d, step %d:\n got %x\nwant %x", version, step, fast.b[step%3:], slow.b)
			}
		}
	}
}
