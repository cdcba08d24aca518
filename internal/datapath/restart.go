package datapath

import (
	"iter"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Restartable is what a forwarder offers so that one control process can follow
// another. It is bound by the same rules as Flows.
type Restartable interface {
	Tallies
	// Inherit yields, once, the megaflows that the forwarder had when this process
	// met it. The caller then owns their IDs. It must come before any Install.
	Inherit() iter.Seq[Megaflow]
	// Succession returns the one that this process has begun, or nil if there is none to complete.
	Succession() Succession
	// InheritMeter is SetMeter, but leaves alone a meter that is set so already.
	InheritMeter(id MeterID, config MeterConfig) error
	// BeforeFlush has f called whenever commands may be about to reach the
	// forwarder, so that a journal can always be ahead of it.
	BeforeFlush(f func())
}

// Tallies lets a control process read what a megaflow of its predecessor counted.
type Tallies interface {
	// Serial tells a megaflow from the others that had or will have its ID.
	Serial(id FlowID) uint32
	// CountersOf reads a megaflow's totals. They stay, if it is removed, until its ID is used again.
	CountersOf(id FlowID, serial uint32) Counters
}

// Sample is the common part of the key that a megaflow was installed with. Another
// key within the megaflow might need more bits to prove the same result.
type Sample [flow.WordVLANTPID]uint64

// Megaflow is an installed megaflow. Key is its Sample, and beyond that zero outside
// Mask. Both are valid until the next is yielded.
type Megaflow struct {
	ID        FlowID
	Key, Mask *flow.Key
}

// ownWords returns the length of a program, without its Standby.
func (p *Program) ownWords() int {
	if variant := p.Variant(); variant != 0 {
		return int(variant) + (*Program)(unsafe.Add(unsafe.Pointer(p), variant*8)).Words()
	}
	words := WordsOf[Program](1)
	for op := p.Ops(); ; op = op.Next() {
		if words += int(op.words); op.Code == OpEnd {
			return words
		}
	}
}
