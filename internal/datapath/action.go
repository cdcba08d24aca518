// Package datapath is what the control process and the forwarder share: actions
// and their compiled form, port settings, messages, rings and counters.
//
// Both processes run the same protocol version, so structures cross between them
// as they lie in memory. Each shared word has one writer.
package datapath

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Action is one step of what a megaflow does to a packet. Actions run in order;
// a packet that no action sends anywhere is dropped and counted.
type Action interface {
	compile(c *compiler)
}

// Output sends the packet, as it is now, to a port.
type Output struct {
	Port   PortID
	MaxLen uint32 // cuts the copy that is sent; zero sends all of it
}

// Set stores the masked bits of one word of the flow key in the packet, and
// mends checksums. It does nothing to a packet that lacks the header.
//
// It can write the Ethernet addresses, the TCI of an existing outer VLAN tag,
// the outermost MPLS entry, TOS, TTL, flow label and addresses of IP, L4 ports,
// ICMP type and code, the ARP and ND fields, PktMark and Priority.
type Set struct {
	Word        flow.Word
	Value, Mask uint64 // as flow.Key.Words holds them
}

// DecTTL lowers the TTL or hop limit of an IP packet. Its megaflow must match no
// packet whose TTL would run out.
type DecTTL struct{ By uint8 }

// PushVLAN adds an outer tag. flow.VLANPresent in TCI is ignored.
type PushVLAN struct{ TPID, TCI uint16 }

// PopVLAN removes the outer tag, if there is one.
type PopVLAN struct{}

// PushMPLS adds a label stack entry behind the VLAN tags.
type PushMPLS struct {
	EthType uint16
	Entry   uint32
}

// PopMPLS removes the outermost label stack entry.
type PopMPLS struct{ EthType uint16 }

// PushEthernet puts the frame inside another, with zero addresses.
type PushEthernet struct{}

// PopEthernet removes the untagged Ethernet header in front of another.
type PopEthernet struct{}

// PushNSH puts a network service header, with its metadata, behind an untagged Ethernet header.
type PushNSH struct{ Header string }

// PopNSH removes such a header.
type PopNSH struct{}

// NSHOperand holds a header, which tells its own length.
type NSHOperand [packet.MaxNSHLen + 4]byte

// Hash sets DPHash, never to zero, from the addresses, protocol and ports: from
// the Ethernet addresses for a frame without IP, and without ports for a fragment.
type Hash struct {
	Basis     uint32
	Symmetric bool // both directions of a connection hash alike
	// Choices, unless empty, has a byte for each value of the hash's low bits. That then replaces its low byte.
	Choices string
}

// MaxChoices bounds Hash.Choices, whose length is a power of two.
const MaxChoices = 1024

// Recirculate looks the packet up again, with its present headers and metadata
// and this RecircID. If actions follow, a copy is looked up.
type Recirculate struct{ ID uint32 }

// Clone runs actions on a copy of the packet and of its metadata.
type Clone struct{ Actions []Action }

// CheckLength runs one of two lists, each on a copy if actions follow. A large
// segment counts with the length of the frames that it stands for.
type CheckLength struct {
	Length            uint32
	Larger, NotLarger []Action
}

// Meter applies a meter, which may remark the packet, or drop it and so end its list.
type Meter struct{ ID MeterID }

// Upcall sends a finished copy of the packet, with its key, to the control process.
type Upcall struct{ Cookie uint64 }

// TunnelPush encapsulates the packet and clears its conntrack metadata.
//
// Header holds the outer Ethernet (untagged), IPv4 or IPv6, and UDP and VXLAN or
// Geneve, or GRE, headers. The forwarder fills in lengths, checksums and the UDP
// source port; a UDP checksum is computed only if Checksum is set, and a GRE
// checksum if the header has the flag. A large segment stays whole, for its output port to cut,
// unless its pieces need numbers or IDs of their own, or it is in a tunnel already.
type TunnelPush struct {
	Type     flow.TunnelType
	Checksum bool
	MaxLen   uint32 // cuts the inner frame; zero keeps all of it
	Header   []byte
}

// TunnelPop checks and removes the outer headers, and looks the inner frame up
// with InPort TunnelPort, the Tun fields set, PktMark kept and all other
// metadata zero. If actions follow, it works on a copy.
type TunnelPop struct{ Type flow.TunnelType }

// ConntrackClear makes the packet untracked.
type ConntrackClear struct{}

// Drop ends its list, and counts the packet under a reason.
type Drop struct {
	Reason  DropReason
	_       [3]byte
	Culprit Culprit
}

// Culprit is what captures are told of a drop's cause. It means something only to control, and zero is none.
type Culprit uint32
