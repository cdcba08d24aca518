// Package spread chooses paths for connections, as multipath, bundle and select groups that list
// their fields ask. The translator and the forwarder both use it, so either may make a choice.
//
// Its results must never change: a connection keeps its path across switches, restarts and upgrades.
package spread

import (
	"encoding/binary"
	"math/bits"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Mix adds a word to a hash.
func Mix(hash, word uint64) uint64 {
	h := hash*0x9e3779b97f4a7c15 + word + 1
	h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>27) * 0x94d049bb133111eb
	return h ^ h>>31
}

// Op is what a Step does to a stack of hashes.
type Op uint32

// The ops.
const (
	Push     Op = iota // Value
	MixValue           // into the top
	MixByte            // the key's at Offset, under the mask in Value
	MixPort            // the key's 16 bits at Offset
	Add                // the top, which goes, to the one below. A sum is the same in both directions
	MixTop             // likewise
)

// Step is a part of a Recipe. It has no padding.
type Step struct {
	Op     Op
	Offset uint32
	Value  uint64
}

func (s Step) byteOf(key *flow.Key) uint64 { return uint64(key.Bytes()[s.Offset]) & s.Value }
func (s Step) portOf(key *flow.Key) uint64 {
	return uint64(binary.BigEndian.Uint16(key.Bytes()[s.Offset:]))
}

// Reads returns the masks of the bytes that the step reads, from its Offset on.
func (s Step) Reads() []byte {
	switch s.Op {
	case MixByte:
		return []byte{byte(s.Value)}
	case MixPort:
		return []byte{0xff, 0xff}
	}
	return nil
}

// Settled returns a step that reads nothing, and does for every key what this does for one.
func (s Step) Settled(key *flow.Key) Step {
	switch s.Op {
	case MixByte:
		return Step{Op: MixValue, Value: s.byteOf(key)}
	case MixPort:
		return Step{Op: MixValue, Value: s.portOf(key)}
	}
	return s
}

// Recipe tells how to hash a key. It leaves one hash on the stack, which never has more than three.
type Recipe []Step

// Hasher is room for the stacks of a burst.
type Hasher [3][packet.MaxBurst]uint64

// Hash returns the hash of each packet's key, until the next call. It takes a step for all at once, so that their multiplications overlap.
func (h *Hasher) Hash(recipe Recipe, packets []*flow.Packet) []uint64 {
	depth := -1
	for _, step := range recipe {
		if step.Op == Push {
			depth++
		} else if step.Op >= Add {
			depth--
		}
		switch top := h[depth][:len(packets)]; step.Op {
		case Push:
			for i := range top {
				top[i] = step.Value
			}
		case MixValue:
			for i := range top {
				top[i] = Mix(top[i], step.Value)
			}
		case MixByte:
			for i, pkt := range packets {
				top[i] = Mix(top[i], step.byteOf(&pkt.Key))
			}
		case MixPort:
			for i, pkt := range packets {
				top[i] = Mix(top[i], step.portOf(&pkt.Key))
			}
		case Add:
			for i, other := range h[depth+1][:len(top)] {
				top[i] += other
			}
		case MixTop:
			for i, other := range h[depth+1][:len(top)] {
				top[i] = Mix(top[i], other)
			}
		}
	}
	return h[0][:len(packets)]
}

// Method is a way from a hash to a link: one of RFC 2992, or the iterative hash.
type Method uint32

// The methods.
const (
	Modulo Method = iota
	Threshold
	HighestWeight
	Iterative
)

// Rule chooses among links. It has no padding.
type Rule struct {
	Method Method
	Links  uint32
	// Modulus is that of Iterative, and no less than Links.
	Modulus uint32
}

// Choose returns the name of the link for a hash. Without names, each link has its number.
func (r Rule) Choose(hash uint64, names []uint32) uint32 {
	name := func(link uint64) uint32 {
		if len(names) == 0 {
			return uint32(link)
		}
		return names[link]
	}
	links := uint64(r.Links)
	switch r.Method {
	case Modulo:
		return name(hash % links)
	case Threshold:
		link, _ := bits.Mul64(hash, links)
		return name(link)
	case HighestWeight:
		var best, highest uint64
		for link := range links {
			if weight := Mix(hash, uint64(name(link))); weight > highest {
				best, highest = link, weight
			}
		}
		return name(best)
	}
	for i := uint64(0); ; i++ {
		if link := Mix(hash, i) % uint64(r.Modulus); link < links {
			return name(link)
		}
	}
}
