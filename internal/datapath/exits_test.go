package datapath

import (
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/google/go-cmp/cmp"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

type sorted struct {
	Left   uint64
	Edits  Edits
	Frames [][]byte
	Queues map[Exit][]int
}

// sortRandomBursts sorts two bursts of frames with random bytes, and with checksums near those that wrap.
func sortRandomBursts(t *testing.T, x *Exits, rng *rand.Rand) (results []sorted) {
	code, numbers := make([]uint64, 8), map[*packet.Buffer]int{}
	menu := []Action{
		DecTTL{By: 1}, DecTTL{By: uint8(rng.Uint32())}, Set{Word: flow.WordIP, Value: rng.Uint64(), Mask: 0xff << flow.TTLShift},
		Set{Word: flow.WordEthDst, Value: rng.Uint64(), Mask: rng.Uint64()}, Set{Word: flow.WordEthType, Value: rng.Uint64(), Mask: addressBits},
		Output{Port: 1}, Output{Port: MaxPorts - 1}, Output{Port: 7}, Drop{Reason: DropTableMiss}, PopVLAN{},
	}
	for range 2 {
		var frames []*packet.Buffer
		var programs []ProgramRef
		for range 1 + rng.IntN(packet.MaxBurst) {
			var actions []Action
			for range rng.IntN(4) {
				actions = append(actions, menu[rng.IntN(len(menu))])
			}
			words, err := new(Compiler).Compile(actions)
			if err != nil {
				t.Fatal(err)
			}
			programs, code = append(programs, ProgramRef(len(code))), append(code, words...)
			b, l3 := packet.NewBuffer(make([]byte, 64)), []uint16{0, 14, 14, 18}[rng.IntN(4)]
			for i := range b.Bytes() {
				b.Bytes()[i] = []byte{0, 0xff, 0xfe, byte(rng.Uint32())}[rng.IntN(4)]
			}
			if b.Layers.L3 = l3; l3 != 0 {
				(*flow.U16)(b.Bytes()[l3-2:]).Set([]uint16{packet.EthIPv4, packet.EthIPv4, packet.EthIPv6, packet.EthARP}[rng.IntN(4)])
			}
			frames, numbers[b] = append(frames, b), len(numbers)
		}
		var result sorted
		result.Left, result.Edits = x.Sort(unsafe.Pointer(&code[0]), frames, programs)
		for _, b := range frames {
			result.Frames = append(result.Frames, b.Bytes())
		}
		results = append(results, result)
	}
	queues := map[Exit][]int{}
	for _, exit := range x.Listed() {
		for _, b := range x.Queue(exit).Take() {
			queues[exit] = append(queues[exit], numbers[b])
		}
	}
	x.Unlist()
	return append(results, sorted{Queues: queues})
}

func TestTheKernelSortsAndRewritesAsGoDoes(t *testing.T) {
	hasKernel, x := useKernel, new(Exits)
	defer func() { useKernel = hasKernel }()
	for seed := range uint64(100) {
		useKernel = false
		want := sortRandomBursts(t, x, rand.New(rand.NewPCG(seed, 0)))
		useKernel = hasKernel
		if diff := cmp.Diff(want, sortRandomBursts(t, x, rand.New(rand.NewPCG(seed, 0)))); diff != "" {
			t.Fatalf("seed %d (-Go +kernel):\n%s", seed, diff)
		}
	}
}
