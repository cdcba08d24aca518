package packet

import (
	"encoding/binary"
	"math/bits"
	"unsafe"
)

// Sum is an unfolded ones' complement sum. Such a sum does not depend on byte
// order (RFC 1071), so words are added as the machine loads them.
type Sum uint64

// Add adds a word that was loaded from an even offset.
func (s Sum) Add(word uint64) Sum {
	sum, carry := bits.Add64(uint64(s), word, 0)
	return Sum(sum + carry)
}

// Replace accounts for a word that changes from one value to another.
func (s Sum) Replace(from, to uint64) Sum { return s.Add(^from).Add(to) }

// AddUint16 adds a number that stands in the packet in network byte order.
func (s Sum) AddUint16(n uint16) Sum { return s.Add(uint64(bits.ReverseBytes16(n))) }

// The assembly kernels take whole blocks, and pay from a few of them on.
const sumBlock, fewestBlocks = 64, 3

// AddCopy is AddBytes, and copies the data in the same pass.
func (s Sum) AddCopy(to, data []byte) Sum {
	to = to[:len(data)]
	if blocks := len(data) &^ (sumBlock - 1); blocks >= fewestBlocks*sumBlock && useKernel {
		s, to, data = s.Add(copyBlocks(&to[0], data[:blocks])), to[blocks:], data[blocks:]
	}
	copy(to, data)
	return s.AddBytes(data)
}

// AddBytes adds data that begins at an even offset.
func (s Sum) AddBytes(data []byte) Sum {
	if blocks := len(data) &^ (sumBlock - 1); blocks >= fewestBlocks*sumBlock && useKernel {
		s, data = s.Add(sumBlocks(data[:blocks])), data[blocks:]
	}
	sum, carry := uint64(s), uint64(0)
	for ; len(data) >= 32; data = data[32:] {
		sum, carry = bits.Add64(sum, binary.LittleEndian.Uint64(data), 0)
		sum, carry = bits.Add64(sum, binary.LittleEndian.Uint64(data[8:]), carry)
		sum, carry = bits.Add64(sum, binary.LittleEndian.Uint64(data[16:]), carry)
		sum, carry = bits.Add64(sum, binary.LittleEndian.Uint64(data[24:]), carry)
		sum += carry
	}
	s = Sum(sum)
	for ; len(data) >= 8; data = data[8:] {
		s = s.Add(binary.LittleEndian.Uint64(data))
	}
	if len(data) >= 4 {
		s, data = s.Add(uint64(binary.LittleEndian.Uint32(data))), data[4:]
	}
	if len(data) >= 2 {
		s, data = s.Add(uint64(binary.LittleEndian.Uint16(data))), data[2:]
	}
	if len(data) == 1 {
		s = s.Add(uint64(data[0]))
	}
	return s
}

// Fold reduces the sum to 16 bits.
func (s Sum) Fold() uint16 {
	half := uint32((uint64(s) + bits.RotateLeft64(uint64(s), 32)) >> 32)
	return uint16((half + bits.RotateLeft32(half, 16)) >> 16)
}

// Valid reports whether the sum, taken over data with its checksum, is right.
func (s Sum) Valid() bool { return s.Fold() == 0xffff }

// PseudoHeader sums the pseudo-header of an L4 segment of that length.
func PseudoHeader(addresses []byte, proto uint8, length int) Sum {
	return Sum(0).AddBytes(addresses).AddUint16(uint16(proto)).AddUint16(uint16(length))
}

// Checksum is a view of a checksum field.
type Checksum [2]byte

// Set stores the checksum of data whose sum, with this field zero, is s.
func (c *Checksum) Set(s Sum) { binary.LittleEndian.PutUint16(c[:], ^s.Fold()) }

// Update adjusts the checksum for a change in the data (RFC 1624).
func (c *Checksum) Update(change Sum) {
	c.Set(change.Add(uint64(^binary.LittleEndian.Uint16(c[:]))))
}

// replace16 is Update for one loaded 16-bit word, small enough to be inlined.
func (c *Checksum) replace16(from, to uint16) {
	field := (*uint16)(unsafe.Pointer(c))
	sum := uint32(^*field) + uint32(^from) + uint32(to)
	*field = ^uint16((sum + bits.RotateLeft32(sum, 16)) >> 16)
}

// SetUDP is Set for UDP, where zero means that there is no checksum.
func (c *Checksum) SetUDP(s Sum) {
	c.Set(s)
	c.avoidZero()
}

func (c *Checksum) avoidZero() {
	if *c == (Checksum{}) {
		*c = Checksum{0xff, 0xff}
	}
}

// UpdateL4Checksum adjusts the checksum of a TCP, UDP, ICMP or ICMPv6 segment,
// if the segment is long enough to hold one. ICMP's covers no addresses.
func UpdateL4Checksum(proto uint8, segment []byte, change Sum) {
	switch {
	case proto == ProtoTCP && len(segment) >= 18:
		(*Checksum)(segment[16:]).Update(change)
	case proto == ProtoUDP && len(segment) >= UDPLen:
		if c := (*Checksum)(segment[6:]); *c != (Checksum{}) {
			c.Update(change)
			c.avoidZero()
		}
	case (proto == ProtoICMP || proto == ProtoICMPv6) && len(segment) >= 4:
		(*Checksum)(segment[2:]).Update(change)
	}
}
