package datapath

import (
	"encoding/binary"
	"math/bits"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Rewrite is any change to a frame's Ethernet addresses and TTL: all that a router
// does to it. The interpreter and the kernel's short cut get its meaning from
// RewriteFrames, and a test holds the assembly of Exits.Sort to that.
type Rewrite struct {
	// The first 16 bytes of the frame become (bytes & keep) | store. The last four are kept.
	keep, store [2]uint64
	// The TTL becomes (TTL & keep) + add.
	ttlKeep, ttlAdd uint8
	_               [6]byte
}

var noRewrite = Rewrite{keep: [2]uint64{^uint64(0), ^uint64(0)}, ttlKeep: 0xff}

// Parts of the words of a key.
const (
	addressBits = 1<<32 - 1 // of flow.WordEthType
	tciShift    = 8 * (unsafe.Offsetof(flow.Key{}.VLANTCI) % 8)
)

// absorb adds to the rewrite what it can tell of a write, and returns the rest.
func (r *Rewrite) absorb(set Set) Set {
	value := set.Value & set.Mask
	switch set.Word {
	case flow.WordEthDst:
		r.keep[0], r.store[0] = r.keep[0]&^set.Mask, r.store[0]&^set.Mask|value
		set.Mask = 0
	case flow.WordEthType:
		mask := set.Mask & addressBits
		r.keep[1], r.store[1] = r.keep[1]&^mask, r.store[1]&^mask|value&mask
		set.Mask &^= addressBits
	case flow.WordIP:
		// Some bits of a TTL that was lowered cannot be told this way.
		if mask := uint8(set.Mask >> flow.TTLShift); mask == 0xff {
			r.ttlKeep, r.ttlAdd = 0, uint8(value>>flow.TTLShift)
			set.Mask &^= 0xff << flow.TTLShift
		}
	}
	return set
}

// tci returns what a write of flow.WordEthType does to the outer VLAN tag.
func (a Set) tci() TCIOperand {
	return TCIOperand{bits.ReverseBytes16(uint16(a.Value & a.Mask >> tciShift)), bits.ReverseBytes16(uint16(a.Mask >> tciShift))}
}

// Ethernet types as the machine loads them.
const (
	loadedIPv4 = packet.EthIPv4>>8 | packet.EthIPv4&0xff<<8
	loadedIPv6 = packet.EthIPv6>>8 | packet.EthIPv6&0xff<<8
)

// RewriteFrames applies to each frame, which must have its layers, the rewrite that lies so many words behind first.
func RewriteFrames(frames []*packet.Buffer, first *Rewrite, words []ProgramRef) {
	words = words[:len(frames)]
	for i, b := range frames {
		r, frame := (*Rewrite)(unsafe.Add(unsafe.Pointer(first), uintptr(words[i])*8)), b.Data()
		low, high := (*uint64)(frame), (*uint32)(unsafe.Add(frame, 8))
		*low, *high = *low&r.keep[0]|r.store[0], *high&uint32(r.keep[1])|uint32(r.store[1])
		if l3 := b.Layers.L3; (r.ttlAdd != 0 || r.ttlKeep == 0) && l3 != 0 {
			header := unsafe.Add(frame, l3)
			if ethType := binary.LittleEndian.Uint16((*[2]byte)(unsafe.Add(header, -2))[:]); ethType == loadedIPv4 {
				ip := (*packet.IPv4)(header)
				ip.SetTTL(ip.TTL()&r.ttlKeep + r.ttlAdd)
			} else if ethType == loadedIPv6 {
				ip := (*packet.IPv6)(header)
				ip.SetHopLimit(ip.HopLimit()&r.ttlKeep + r.ttlAdd)
			}
		}
	}
}
