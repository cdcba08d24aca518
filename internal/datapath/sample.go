package datapath

import (
	"math"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// SamplePacket shows control the first bytes of some packets. It never holds a packet
// up, and does not count as sending it anywhere.
//
// One with a Chance tosses a coin for each packet. One with OneIn, which every
// megaflow of a bridge has, costs the other packets nothing: it is compiled only into
// a second variant of the program. Workers pick one packet in Shared.SampleRate as it
// comes in, and run the variants for that packet alone.
type SamplePacket struct {
	Chance  uint32 // out of Certain
	OneIn   uint32 // not less than Shared.SampleRate
	SnapLen uint32
	SamplePoint
}

// Certain is the Chance that takes every packet.
const Certain = math.MaxUint16

// SamplePoint says where a packet was sampled, and for whom. The forwarder only passes it on.
type SamplePoint struct {
	Bridge                   uint32 // a hash of its name
	Collector, Domain, Point uint32 // of a sample action
	InPort, OutPort          uint32 // OpenFlow ports; zero for none
	Outputs                  uint16 // how many ports the packet is known to go to
	GoesOn                   bool   // its pipeline had not ended, so there may be more
	Egress                   bool
	Purpose                  SamplePurpose
	_                        [3]byte
	InTunnel, OutTunnel      SampleTunnel
}

// SamplePurpose says which of a bridge's exporters a sample is for.
type SamplePurpose uint8

// The purposes.
const (
	ForCollectorSet SamplePurpose = iota
	ForIPFIX
	ForSFlow
	ForNetFlow
)

// SampleTunnel is the outer headers that a sampled packet had, or is about to get.
type SampleTunnel struct {
	Src, Dst flow.IPv6 // IPv4 addresses are mapped
	Key      uint32
	Port     uint16
	Type     flow.TunnelType // zero for none
	_        byte
}

func (a *SamplePacket) compile(c *compiler) { emit(c, OpSample, *a) }

// isPicked reports whether an action is only for the packets that workers pick.
func isPicked(action Action) bool {
	sample, ok := action.(*SamplePacket)
	return ok && sample.OneIn != 0
}

// variantAlignment is the unit, in words, of Program.variant.
const variantAlignment = 8

// Variant returns how many words behind the program lies the one for picked packets; zero if they need no other.
func (p *Program) Variant() ProgramRef { return ProgramRef(p.variant) * variantAlignment }

// SampleMessage is followed by the first bytes of a frame.
type SampleMessage struct {
	SamplePacket
	Length, Copied uint32
	// A large segment stands for several frames.
	WireFrames, WireBytes uint32
}

// sampleWords holds some thousands of samples.
const sampleWords = 1 << 18

// SampleRing carries the samples of one worker.
type SampleRing struct {
	Head, Tail Position
	Lost       Position // samples that did not fit
	Words      [sampleWords]uint64
}
