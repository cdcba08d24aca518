package datapath

import (
	"slices"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/pcapfilter"
)

// onlyARP is what "arp" compiles to.
var onlyARP = []pcapfilter.Instruction{{Op: 0x28, K: 12}, {Op: 0x15, IfFalse: 1, K: packet.EthARP}, {Op: 0x06, K: 1}, {Op: 0x06}}

// capturing returns a function that shows a burst of 32 frames to one capture, which keeps up.
func capturing(t testing.TB, on bool, filter []pcapfilter.Instruction, length int) (burst func(), ring *CaptureRing) {
	memory, err := NewMemory()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(memory.Close)
	config, worker := &memory.Captures.Configs[0], &memory.Workers[0]
	config.Events, config.SnapLen, config.FilterLen = Arrives, uint32(length), uint32(copy(config.Filter[:], filter))
	if on {
		memory.Captures.Active.Store(1)
	}
	frames, ring := slices.Repeat([]*packet.Buffer{packet.NewBuffer(make([]byte, length))}, 32), &worker.Captures[0]
	return func() {
		if memory.Capturing() {
			worker.Capture(memory.Shared, Place(FirstDevice), Arrives, 0, frames...)
			ring.Tail.Store(ring.Head.Load())
		}
	}, ring
}

func TestCaptureAllocatesNothing(t *testing.T) {
	burst, ring := capturing(t, true, nil, 1500)
	if allocations := testing.AllocsPerRun(200, burst); allocations != 0 || ring.Head.Load() == 0 || ring.Lost.Load() != 0 {
		t.Errorf("%v allocations; %d words captured, %d frames lost", allocations, ring.Head.Load(), ring.Lost.Load())
	}
}

// BenchmarkCapture gives the time for a burst of 32 frames.
func BenchmarkCapture(b *testing.B) {
	for _, c := range []struct {
		name   string
		on     bool
		filter []pcapfilter.Instruction
		length int
	}{{"off", false, nil, 64}, {"rejected", true, onlyARP, 64}, {"64", true, nil, 64}, {"1500", true, nil, 1500}} {
		b.Run(c.name, func(b *testing.B) {
			burst, _ := capturing(b, c.on, c.filter, c.length)
			for b.Loop() {
				burst()
			}
		})
	}
}
