package pipeline

import (
	"math"
	"math/rand/v2"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/prefetch"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// sampler picks the packets for which programs run their variants. See datapath.SamplePacket.
type sampler struct {
	// picked is set while a picked packet is on its way, alone.
	picked bool
	rate   uint64
	skip   int // the packets to let by before the next pick
	random rand.PCG
	ring   *datapath.FairWriter
}

func (s *sampler) init(ring *datapath.SampleRing) {
	s.random.Seed(rand.Uint64(), rand.Uint64())
	s.ring = new(datapath.FairWriter)
	s.ring.Init(ring.Words[:], &ring.Head, &ring.Tail)
}

// passes returns how many of the next packets go by, which is count unless the one behind them is picked.
func (s *sampler) passes(rate uint64, count int) int {
	if rate != s.rate {
		s.rate = rate
		s.drawSkip()
	}
	if s.skip >= count {
		s.skip -= count
		return count
	}
	passed := s.skip
	s.drawSkip()
	return passed
}

// drawSkip draws from the geometric distribution, which is as if a coin were tossed for each packet.
func (s *sampler) drawSkip() {
	uniform := float64(s.random.Uint64()>>11+1) / (1 << 53)
	s.skip = int(math.Log(uniform) / math.Log1p(-1/float64(s.rate)))
}

// chance is true so many times out of some.
func (s *sampler) chance(times, outOf uint64) bool {
	return times >= outOf || s.random.Uint64()>>32*outOf>>32 < times
}

// receivePicking is receive while a bridge is sampled. The burst is split at each pick, so that no frame passes another.
func (p *Pipeline) receivePicking(rate uint64, port datapath.PortID, frames []*packet.Buffer) {
	for len(frames) > 0 {
		passed := p.sampler.passes(rate, len(frames))
		if passed > 0 {
			p.receive(port, frames[:passed])
		}
		if passed == len(frames) {
			return
		}
		p.receivePicked(port, frames[passed:passed+1])
		frames = frames[passed+1:]
	}
}

func (p *Pipeline) receivePicked(port datapath.PortID, frame []*packet.Buffer) {
	classifier := p.table.Classifier(originOf(port))
	sifts := classifier != nil && classifier.State.sifts
	p.sampler.picked = true
	p.receiveAny(classifier, port, frame)
	p.sampler.picked = false
	if classifier = p.table.Classifier(originOf(port)); classifier != nil {
		classifier.State.sifts = sifts // this frame says nothing of the next
		if classifier.Constant() != 0 {
			p.flush() // a wire's frames go round the queues
		}
	}
}

// resume is execute for packets that were parked or come from control, and have yet to get their chance of a pick.
func (p *Pipeline) resume(group []*flow.Packet, programs []datapath.ProgramRef) {
	rate, picked := p.memory.SampleRate.Load(), p.sampler.picked
	if rate == 0 {
		p.execute(group, programs)
		return
	}
	for i := range group {
		p.sampler.picked = p.sampler.passes(rate, 1) == 0
		p.execute(group[i:i+1], programs[i:i+1])
	}
	p.sampler.picked = picked
}

// useVariants replaces the programs of picked packets.
func (p *Pipeline) useVariants(programs []datapath.ProgramRef) {
	for i, ref := range programs {
		programs[i] += p.memory.Program(ref).Variant()
	}
}

// linesAhead covers the two samples that a picked packet often gives.
var linesAhead = []uintptr{64, 128, 192, 256, 320, 384, 448, 512, 576}

func (p *Pipeline) sample(samples operands[datapath.SamplePacket], group []*flow.Packet) {
	s, taken, lost := &p.sampler, false, uint64(0)
	for _, pkt := range group {
		sample := samples.of(pkt)
		if sample.OneIn == 0 && !s.chance(uint64(sample.Chance), datapath.Certain) || !s.chance(s.rate, uint64(sample.OneIn)) {
			continue
		}
		b := pkt.Buf
		copied := min(b.Len(), int(sample.SnapLen))
		message := s.ring.Reserve(datapath.KindSample, portOf(pkt), datapath.WordsOf[datapath.SampleMessage](1)+datapath.WordsOf[byte](copied))
		if message == nil {
			lost++
			continue
		}
		header, rest := datapath.Split[datapath.SampleMessage](message)
		header.SamplePacket, header.Length, header.Copied = *sample, uint32(b.Len()), uint32(copied)
		header.WireFrames, header.WireBytes = uint32(b.WireFrames()), uint32(b.WireBytes())
		copy(datapath.AsBytes(rest), b.Bytes()[:copied])
		// Control has read the ring's lines. Without this, publishing the next sample would wait for them.
		prefetch.ToWrite(unsafe.Pointer(&message[len(message)-1]), linesAhead)
		taken = true
	}
	if taken {
		s.ring.Publish()
	}
	if lost != 0 {
		p.shared.Samples.Lost.Add(lost)
	}
}
