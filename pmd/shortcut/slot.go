package shortcut

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// family says where things stand in an untagged TCP frame without IP options or extension headers.
type family struct {
	name       string
	ethType    uint16
	lengthAt   int // of IP's length field
	lengthFrom int // where what it measures begins
	protoAt    int
	ttlAt      int
	tupleAt    int // the addresses, which the ports follow
	l4         int
	layout     *flow.Layout
}

const l3 = packet.EthernetLen

var (
	ipv4 = &family{name: "ipv4", ethType: packet.EthIPv4, lengthAt: l3 + 2, lengthFrom: l3, protoAt: l3 + 9, ttlAt: l3 + 8, tupleAt: l3 + 12, l4: l3 + packet.IPv4Len,
		layout: flow.NewLayout(packet.EthIPv4, packet.ProtoTCP)}
	ipv6 = &family{name: "ipv6", ethType: packet.EthIPv6, lengthAt: l3 + 4, lengthFrom: l3 + packet.IPv6Len, protoAt: l3 + 6, ttlAt: l3 + 7, tupleAt: l3 + 8, l4: l3 + packet.IPv6Len,
		layout: flow.NewLayout(packet.EthIPv6, packet.ProtoTCP)}
)

// Places in the headers.
const (
	addressesLen   = 12 // of Ethernet
	ipv4FragmentAt = l3 + 6
	ipv4ChecksumAt = l3 + 10
	portsLen       = 4
	tcpOffsetAt    = 12 // the data offset, and then the flags
)

func (f *family) headersLen() int { return f.l4 + packet.TCPLen }
func (f *family) tupleLen() int   { return f.l4 + portsLen - f.tupleAt }

// ttlWordAt returns the place of the 16-bit word that holds the TTL.
func (f *family) ttlWordAt() int { return f.ttlAt &^ 1 }

// Key names one direction of a connection on one device.
type Key struct {
	ifIndex uint32
	tuple   [2*len(flow.IPv6{}) + portsLen]byte
	ipv6    uint32
}

// KeyOf reports false unless a short cut can carry such a frame.
func KeyOf(ifIndex int, frame []byte) (key Key, ok bool) {
	if len(frame) < ipv4.headersLen() {
		return key, false
	}
	switch ip := (*packet.IPv4)(frame[l3:]); binary.BigEndian.Uint16(frame[addressesLen:]) {
	case packet.EthIPv4:
		ok = ip[0] == 4<<4|packet.IPv4Len/4 && !ip.MoreFragments() && ip.FragmentOffset() == 0
	case packet.EthIPv6:
		key.ipv6, ok = 1, ip[0]>>4 == 6 && len(frame) >= ipv6.headersLen()
	}
	f := key.family()
	if !ok || frame[f.protoAt] != packet.ProtoTCP {
		return key, false
	}
	key.ifIndex = uint32(ifIndex)
	copy(key.tuple[:f.tupleLen()], frame[f.tupleAt:])
	end := f.lengthFrom + int(binary.BigEndian.Uint16(frame[f.lengthAt:]))
	return key, f.headersLen() <= end && end <= len(frame)
}

func (k *Key) family() *family {
	if k.ipv6 != 0 {
		return ipv6
	}
	return ipv4
}

// Reverse returns the key of the replies, which arrive on another device.
func (k *Key) Reverse(ifIndex int) Key {
	reverse := Key{ifIndex: uint32(ifIndex), ipv6: k.ipv6}
	at := 0
	for _, both := range []int{k.family().tupleLen() - portsLen, portsLen} {
		copy(reverse.tuple[at:], k.tuple[at+both/2:at+both])
		copy(reverse.tuple[at+both/2:], k.tuple[at:at+both/2])
		at += both
	}
	return reverse
}

// Route is what a short cut stands in for.
type Route struct {
	In           datapath.PortID
	Mask         *flow.Key
	Rewritten    []byte            // the start of the sample as it leaves; nil if nothing writes to it
	Bounds       *conntrack.Bounds // nil unless the connection is tracked
	IfIndex, MTU int               // of the output port
}

// headers has room for those of either family, in whole words.
type headers [80]byte

// rewritable is the part of a frame that a route may change.
type rewritable struct {
	addresses [addressesLen]byte
	ttlWord   [2]byte
	_         [2]byte
}

func (f *family) rewritable(frame []byte) rewritable {
	return rewritable{addresses: [addressesLen]byte(frame), ttlWord: [2]byte(frame[f.ttlWordAt():])}
}

// slot is an entry as the programs see it.
type slot struct {
	taken, sent, refused atomic.Uint64 // tallies
	awaits               atomic.Uint64 // the number of its last frame that went to the socket

	want, mask    headers // beyond the key; a frame that differs under the mask goes to the socket
	before, after rewritable
	in, out       uint32 // ifindexes
	port          datapath.PortID
	longest       uint32 // frame on the wire
	rewrites      uint32 // not zero if before and after differ
	ipv6          uint32
	tracked       uint32
	sequence      sequence
	_             [40]byte
}

// describe reports false if the megaflow reads what the programs cannot compare.
func (s *slot) describe(key *Key, sample []byte, route *Route) bool {
	f := key.family()
	if s.mask = f.shapeMask(route); !f.layout.Cover(s.mask[:f.headersLen()], route.Mask) {
		return false
	}
	s.in, s.out, s.port, s.ipv6 = key.ifIndex, uint32(route.IfIndex), route.In, key.ipv6
	s.longest = uint32(route.MTU + packet.EthernetLen)
	copy(s.want[:], sample)

	s.before, s.rewrites, s.tracked = f.rewritable(sample), 0, 0
	if route.Rewritten != nil && f.rewritable(route.Rewritten) != s.before {
		s.after, s.rewrites = f.rewritable(route.Rewritten), 1
	}
	if route.Bounds != nil {
		s.tracked = 1
		s.sequence.start(route.Bounds)
	}
	return true
}

// shapeMask returns the bits in which a frame must agree with the sample to be parsed and rewritten alike.
func (f *family) shapeMask(route *Route) (mask headers) {
	const fragmentBits, versionBits = 0x3fff, 0xf0
	for i := range packet.EthernetLen {
		mask[i] = 0xff
	}
	if mask[l3], mask[f.protoAt] = versionBits, 0xff; f == ipv4 {
		mask[l3] = 0xff
		binary.BigEndian.PutUint16(mask[ipv4FragmentAt:], fragmentBits)
	}
	if route.Rewritten != nil || route.Mask.IPFrag&(flow.TTLSpent|flow.TTLLow) != 0 {
		mask[f.ttlAt] = 0xff
	}
	if route.Bounds != nil {
		mask[f.l4+tcpFlagsAt] = tcpControl
	}
	return mask
}
