package openflow

import (
	"net/netip"

	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
)

// Action is a pointer to one of this package's action or instruction structs.
//
// A flow's instructions are one flat list, in the order in which they run: an
// optional Meter, the applied actions, then at most one each of ClearActions,
// WriteActions, WriteMetadata and GotoTable.
type Action interface{}

// Output sends the packet to a port. MaxLen matters only for PortController.
type Output struct {
	Port   Port
	MaxLen uint16
}

// OutputReg sends the packet to the 16-bit port number that a field holds.
type OutputReg struct {
	Src    flow.Subfield
	MaxLen uint16
}

// OutputTrunc sends at most MaxLen bytes of the packet to a port.
type OutputTrunc struct {
	Port   Port
	MaxLen uint32
}

// Controller sends a packet-in to the connections that have a controller id.
type Controller struct {
	MaxLen   uint16
	ID       uint16
	Reason   PacketInReason
	Pause    bool
	MeterID  uint32 // 0 for none
	Userdata []byte
}

// Enqueue sends the packet to a queue of a port.
type Enqueue struct {
	Port  Port
	Queue uint32
}

// SetQueue chooses the queue for later outputs.
type SetQueue struct{ Queue uint32 }

// PopQueue restores the queue that the packet had on arrival.
type PopQueue struct{}

// Group runs a group.
type Group struct{ ID uint32 }

// HashFields says what Bundle and Multipath hash.
type HashFields uint16

// The choices of fields.
const (
	HashEthSrc HashFields = iota
	HashSymmetricL4
	HashSymmetricL3L4
	HashSymmetricL3L4UDP
	HashIPSrc
	HashIPDst
	HashSymmetricL3
)

// BundleAlgorithm is how Bundle picks a live member.
type BundleAlgorithm uint16

// The algorithms.
const (
	BundleActiveBackup BundleAlgorithm = iota
	BundleHRW
)

// Bundle picks a live port. It outputs there if Dst.Field is flow.NoField, and
// otherwise stores the port's 16-bit number in Dst.
type Bundle struct {
	Algorithm BundleAlgorithm
	Fields    HashFields
	Basis     uint16
	Dst       flow.Subfield
	Members   []Port
}

// MultipathAlgorithm is how Multipath turns a hash into a link.
type MultipathAlgorithm uint16

// The algorithms.
const (
	MultipathModuloN MultipathAlgorithm = iota
	MultipathHashThreshold
	MultipathHRW
	MultipathIterHash
)

// Multipath stores in Dst a link number from 0 to MaxLink.
type Multipath struct {
	Fields    HashFields
	Basis     uint16
	Algorithm MultipathAlgorithm
	MaxLink   uint16
	Arg       uint32
	Dst       flow.Subfield
}

// SetField writes a field, if the packet meets the field's prerequisite. It
// also stands for load, set_tunnel, set_mpls_* and the mod_* actions other than
// those for VLANs. Value and Mask suit flow.FieldID.WriteMasked.
type SetField struct {
	Field flow.FieldID
	Value []byte
	Mask  []byte // nil for the whole field
}

// Move copies bits between fields, if the packet meets both prerequisites.
type Move struct{ Src, Dst flow.Subfield }

// StackPush pushes bits of a field on the stack.
type StackPush struct{ Src flow.Subfield }

// StackPop pops the stack into bits of a field.
type StackPop struct{ Dst flow.Subfield }

// DeleteField removes a tun_metadata field from the packet.
type DeleteField struct{ Field flow.FieldID }

// SetVLANVID sets the VLAN of the outer tag.
type SetVLANVID struct {
	VID          uint16
	PushIfNeeded bool // else an untagged packet is left alone
}

// SetVLANPCP sets the priority of the outer tag.
type SetVLANPCP struct {
	PCP          uint8
	PushIfNeeded bool // else an untagged packet is left alone
}

// PushVLAN adds an outer tag.
type PushVLAN struct{ EthType uint16 }

// PopVLAN removes the outer tag, if there is one.
type PopVLAN struct{}

// PushMPLS adds an outer label.
type PushMPLS struct{ EthType uint16 }

// PopMPLS removes the outer label; EthType is the type of what is left.
type PopMPLS struct{ EthType uint16 }

// DecMPLSTTL decrements the outer label's TTL.
type DecMPLSTTL struct{}

// DecTTL decrements the IP TTL. A packet that expires goes to each of the controller ids.
type DecTTL struct{ ControllerIDs []uint16 }

// Resubmit looks the packet up in a table, and then carries on.
type Resubmit struct {
	InPort     Port  // PortInPort for the packet's own
	Table      uint8 // TableAll for the current one
	WithCTOrig bool  // look up the connection's original tuple
}

// Clone runs actions on a copy of the packet and its metadata.
type Clone struct{ Actions []Action }

// Exit ends the pipeline; the action set still runs.
type Exit struct{}

// Note does nothing.
type Note struct{ Data []byte }

// Conjunction makes its flow one of the clauses of a conjunctive match.
type Conjunction struct {
	ID      uint32
	Clause  uint8 // from 0
	Clauses uint8
}

// CheckPktLarger stores in one bit whether the packet is longer than Len.
type CheckPktLarger struct {
	Len uint16
	Dst flow.Subfield
}

// FinTimeout shortens its flow's timeouts when a TCP FIN or RST passes. Zero leaves one alone.
type FinTimeout struct{ IdleTimeout, HardTimeout uint16 }

// Learn adds or modifies a flow that it builds from the packet.
type Learn struct {
	Table                          uint8
	Priority                       uint16
	Cookie                         uint64
	IdleTimeout, HardTimeout       uint16
	FinIdleTimeout, FinHardTimeout uint16
	SendFlowRemoved, DeleteLearned bool
	Limit                          uint32        // of flows with this table and cookie; 0 for none
	Result                         flow.Subfield // one bit, set if the flow was learnt; may be flow.NoField
	Specs                          []LearnSpec
}

// LearnKind is what a LearnSpec adds to the learnt flow.
type LearnKind uint8

// The kinds.
const (
	LearnMatch LearnKind = iota
	LearnLoad
	LearnOutput
)

// LearnSpec takes Src.Bits bits from the packet, or from Value if Src.Field is flow.NoField.
type LearnSpec struct {
	Kind     LearnKind
	Src, Dst flow.Subfield
	Value    []byte
}

// CT sends the packet through the connection tracker.
type CT struct {
	Commit, Force bool
	Zone          uint16
	ZoneSrc       flow.Subfield // gives the zone, unless it is flow.NoField
	Table         uint8         // where the tracked packet goes on; TableAll for nowhere
	ALG           uint16        // ALGFTP, ALGTFTP or 0
	Actions       []Action      // NAT, and SetField or Move into ct_mark and ct_label
}

// The helpers of CT, named by their ports.
const (
	ALGFTP  = 21
	ALGTFTP = 69
)

// NAT, inside CT, translates the connection. With neither Src nor Dst it only
// applies a translation that exists.
type NAT struct {
	Src, Dst                 bool
	Persistent, Hash, Random bool
	MinAddr, MaxAddr         netip.Addr // both invalid, or both valid
	MinPort, MaxPort         uint16     // both 0, or a range
}

// CTClear makes the packet untracked.
type CTClear struct{}

// Meter passes the packet through a meter.
type Meter struct{ ID uint32 }

// ClearActions empties the action set.
type ClearActions struct{}

// WriteActions merges actions into the action set.
type WriteActions struct{ Actions []Action }

// WriteMetadata sets the bits of the metadata field that are in Mask.
type WriteMetadata struct{ Value, Mask uint64 }

// GotoTable continues in a later table.
type GotoTable struct{ Table uint8 }
