// Package openflow is OpenFlow 1.0 to 1.5, with the Nicira and ONF extensions,
// as one model: its messages and actions, their wire forms, ovs-ofctl's text
// syntax, and the checks that need no switch state.
//
// A value means the same whatever version it came in, and can be sent in any.
// Decoding never keeps the caller's bytes, except where a field says that it
// borrows them. An action is immutable once decoded or parsed, so lists of
// actions may be shared. A Codec belongs to one connection and takes no locks.
package openflow

// Version is a protocol version as it stands in a message's header.
type Version uint8

// The versions.
const (
	V10 Version = iota + 1
	V11
	V12
	V13
	V14
	V15
)

// Versions is a set of versions: bit n stands for wire version n.
type Versions uint32

// AllVersions holds 1.0 to 1.5.
const AllVersions Versions = 1<<(V15+1) - 1<<V10

// Has reports whether v is in the set.
func (s Versions) Has(v Version) bool { return s>>v&1 != 0 }

// Port is an OpenFlow port number, as OpenFlow 1.1 and later write it. So is
// flow.Key's InPort in the pipeline. Ordinary ports are below MaxPort.
type Port uint32

// MaxPort is the first number that an ordinary port cannot have.
const MaxPort Port = 0xff00

// The reserved ports.
const (
	PortUnset Port = 0xfffffff7 + iota // of actset_output
	PortInPort
	PortTable
	PortNormal
	PortFlood
	PortAll
	PortController
	PortLocal
	PortAny

	PortNone = PortAny
)

// Port16 converts a 16-bit port number, as OpenFlow 1.0, registers and the database hold it.
func Port16(n uint16) Port {
	if Port(n) >= MaxPort {
		return Port(n) | 0xffff0000
	}
	return Port(n)
}

// Reserved and default values.
const (
	TableAll uint8 = 0xff // also "no table given"
	MaxTable uint8 = 0xfe

	MaxGroup uint32 = 0xffffff00
	GroupAll uint32 = 0xfffffffc
	GroupAny uint32 = 0xffffffff

	MaxBucket   uint32 = 0xffffff00
	BucketFirst uint32 = 0xfffffffd
	BucketLast  uint32 = 0xfffffffe
	BucketAll   uint32 = 0xffffffff

	MaxMeter        uint32 = 0xffff0000
	MeterSlowPath   uint32 = 0xfffffffd
	MeterController uint32 = 0xfffffffe
	MeterAll        uint32 = 0xffffffff

	QueueAll uint32 = 0xffffffff
	NoBuffer uint32 = 0xffffffff

	DefaultPriority uint16 = 0x8000
	WholePacket     uint16 = 0xffff // as a max_len

	// Unknown is the value of a counter that the switch does not keep.
	Unknown = ^uint64(0)
)

// Sizes of a message.
const (
	HeaderLen     = 8
	MaxMessageLen = 0xffff
)
