package conntrack

import (
	"encoding/binary"
	"math/bits"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// The ends of a tuple.
const (
	src = 0
	dst = 1
)

// direction tells a connection's two tuples apart.
type direction uint8

const (
	original direction = 0
	reply    direction = 1
)

func (d direction) other() direction { return d ^ 1 }

// class is what the two directions of a connection share: the zone in the low
// half, then the IP protocol, then flags. It is never zero.
type class uint32

const (
	classIPv4     class = 1 << 24
	classIPv6     class = 1 << 25
	classExpected class = 1 << 26 // not a connection yet, but one that a helper awaits
	classPending  class = 1 << 27 // see propose
)

func classOf(zone uint16, proto uint8, ipv6 bool) class {
	if ipv6 {
		return class(zone) | class(proto)<<16 | classIPv6
	}
	return class(zone) | class(proto)<<16 | classIPv4
}

func (c class) zone() uint16    { return uint16(c) }
func (c class) proto() uint8    { return uint8(c >> 16) }
func (c class) ipv6() bool      { return c&classIPv6 != 0 }
func (c class) expected() bool  { return c&classExpected != 0 }
func (c class) published() bool { return c != 0 && c&classPending == 0 }

// An expectation has no state of its protocol.
func (c class) isTCP() bool  { return c&(classExpected|0xff<<16) == packet.ProtoTCP<<16 }
func (c class) isSCTP() bool { return c&(classExpected|0xff<<16) == packet.ProtoSCTP<<16 }

func (c class) hasPorts() bool {
	return c.proto() == packet.ProtoTCP || c.proto() == packet.ProtoUDP || c.proto() == packet.ProtoSCTP
}

func (c class) isICMP() bool {
	if c.ipv6() {
		return c.proto() == packet.ProtoICMPv6
	}
	return c.proto() == packet.ProtoICMP
}

func (c class) addressLen() int {
	if c.ipv6() {
		return 16
	}
	return 4
}

// address is an IPv6 address, or an IPv4 address followed by zeros.
type address = [16]byte

// tuple names one direction of a connection.
//
// An ICMP query has its identifier as the asker's port, and the type and code of
// the request as the other's, so that a reply's tuple is the reverse as usual.
type tuple struct {
	addr  [2]address
	port  [2]uint16
	class class
}

func (t *tuple) reversed() tuple {
	return tuple{[2]address{t.addr[dst], t.addr[src]}, [2]uint16{t.port[dst], t.port[src]}, t.class}
}

// wirePorts returns the ports as a load from a header gives them.
func (t *tuple) wirePorts() uint32 {
	return bits.ReverseBytes32(uint32(t.port[src])<<16 | uint32(t.port[dst]))
}

func (t *tuple) setWirePorts(ports uint32) {
	ports = bits.ReverseBytes32(ports)
	t.port = [2]uint16{uint16(ports >> 16), uint16(ports)}
}

// secret keys the hashes of a table, so that no sender can aim at one bucket.
type secret [4]uint64

// hash is the same for a tuple and its reverse, so a connection that is not
// translated needs one entry in the index.
func (s *secret) hash(addrs uint64, ports uint32, c class) uint32 {
	addrs = min(addrs, bits.RotateLeft64(addrs, 32))
	ports = min(ports, bits.RotateLeft32(ports, 16))
	return uint32(flow.Mix(flow.Mix(addrs^s[0], (uint64(ports)|uint64(c)<<32)^s[1]), s[2]))
}

// brief returns a tuple's addresses in one word: IPv4's as a load from the
// header gives them, and digests of IPv6's.
func (s *secret) brief(t *tuple) uint64 {
	if t.class.ipv6() {
		return s.brief6(&t.addr[src], &t.addr[dst])
	}
	return uint64(binary.LittleEndian.Uint32(t.addr[src][:])) | uint64(binary.LittleEndian.Uint32(t.addr[dst][:]))<<32
}

func (s *secret) brief6(from, to *address) uint64 { return s.digest(from)>>32 | s.digest(to)>>32<<32 }

func (s *secret) digest(a *address) uint64 {
	return flow.Mix(binary.LittleEndian.Uint64(a[:])^s[3], binary.LittleEndian.Uint64(a[8:])^s[0]) * (s[2] | 1)
}
