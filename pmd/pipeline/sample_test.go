package pipeline

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

func sampleAt(point, oneIn, chance uint32) *datapath.SamplePacket {
	return &datapath.SamplePacket{OneIn: oneIn, Chance: chance, SnapLen: 30, SamplePoint: datapath.SamplePoint{Point: point}}
}

// takeSamples counts the waiting samples by their point and TTL.
func (r *rig) takeSamples(counts map[[2]uint32]int) {
	const ttlAt = 22
	ring := &r.shared.Samples
	for reader := datapath.NewReader(ring.Words[:], &ring.Head, &ring.Tail); reader.Ready(); reader.Done() {
		_, message := reader.Next()
		header, frame := datapath.Split[datapath.SampleMessage](message)
		counts[[2]uint32{header.Point, uint32(datapath.AsBytes(frame)[ttlAt])}]++
	}
}

func TestSamplingChangesNoFrameAndNoOrder(t *testing.T) {
	const base, bursts = 5, 200
	in, out, toss := sampleAt(1, base, 0), sampleAt(2, 4*base, 0), sampleAt(3, 0, datapath.Certain/3)
	lower, output := datapath.DecTTL{By: 1}, datapath.Output{Port: outPort}
	for name, test := range map[string]struct {
		first, second []datapath.Action
		oneIn         map[[2]uint32]int
	}{
		"wire":         {first: []datapath.Action{in, output}, oneIn: map[[2]uint32]int{{1, 9}: base}},
		"drop":         {first: []datapath.Action{in}, oneIn: map[[2]uint32]int{{1, 9}: base}},
		"header":       {first: []datapath.Action{in, lower, out, output}, oneIn: map[[2]uint32]int{{1, 9}: base, {2, 8}: 4 * base}},
		"by flow":      {first: []datapath.Action{lower, toss, output}, oneIn: map[[2]uint32]int{{3, 8}: 3}},
		"recirculated": {[]datapath.Action{in, datapath.Recirculate{ID: 1}}, []datapath.Action{lower, out, output}, map[[2]uint32]int{{1, 9}: base, {2, 8}: 4 * base}},
	} {
		sampled, plain, counts := newRig(t), newRig(t), map[[2]uint32]int{}
		sampled.memory.SampleRate.Store(base)
		for _, r := range []*rig{sampled, plain} {
			own := func(actions []datapath.Action) []datapath.Action {
				return slices.DeleteFunc(slices.Clone(actions), func(a datapath.Action) bool { return r == plain && (a == in || a == out || a == toss) })
			}
			r.sampler.random.Seed(1, 2)
			r.installAll(inPort, 1, own(test.second)...)
			if name == "wire" {
				r.installAll(inPort, 0, own(test.first)...)
			}
			var frames [][]byte
			for i := range 50 {
				if frames = append(frames, spec{proto: layers.IPProtocolUDP, ttl: 9, dst: byte(i % 3), dstPort: uint16(i)}.frame(t)); i < 3 && name != "wire" {
					r.install(keyOf(frames[i]), &flow.Key{IPv4Dst: flow.IPv4{3: 0xff}}, own(test.first)...)
				}
			}
			for range bursts {
				r.receive(frames...)
				r.takeSamples(counts)
			}
		}
		if !slices.EqualFunc(sampled.sent[outPort], plain.sent[outPort], bytes.Equal) || sampled.shared.Ports[inPort] != plain.shared.Ports[inPort] {
			t.Errorf("%s: sampling changed what was sent or counted", name)
		}
		for point, oneIn := range test.oneIn {
			if want := float64(50*bursts) / float64(oneIn); math.Abs(float64(counts[point])-want) > 5*math.Sqrt(want) || len(counts) != len(test.oneIn) {
				t.Errorf("%s: took %v, want about %.0f at %v", name, counts, want, point)
			}
		}
	}
}

func TestAParkedPacketIsSampledAndNothingIsAllocated(t *testing.T) {
	r, frame, counts := newRig(t), spec{proto: layers.IPProtocolUDP, ttl: 9}.frame(t), map[[2]uint32]int{}
	r.memory.SampleRate.Store(1)
	r.receive(frame, frame)
	r.installAll(inPort, 0, sampleAt(1, 1, 0), datapath.Output{Port: outPort})
	r.receive(frame)
	if r.takeSamples(counts); counts[[2]uint32{1, 9}] != 3 {
		t.Errorf("took %v of 3 packets", counts)
	}
	r.sent = nil
	burst := make([]*packet.Buffer, 1)
	if allocs := testing.AllocsPerRun(100, func() {
		burst[0] = r.Alloc(len(frame))
		r.Receive(inPort, burst)
	}); allocs != 0 {
		t.Errorf("%v allocations a burst", allocs)
	}
}
