package openflow

import (
	"net/netip"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
)

// Message is a pointer to one of this package's message structs.
type Message any

// Hello opens a connection.
type Hello struct{ Versions Versions }

// ErrorMessage is an error that the peer sent.
type ErrorMessage struct {
	Type, Code uint16
	Data       []byte
}

// EchoRequest asks for an EchoReply with the same data.
type EchoRequest struct{ Data []byte }

// EchoReply answers an EchoRequest.
type EchoReply struct{ Data []byte }

// Messages without a body.
type (
	BarrierRequest       struct{}
	BarrierReply         struct{}
	FeaturesRequest      struct{}
	GetConfigRequest     struct{}
	GetAsyncRequest      struct{}
	TLVTableRequest      struct{}
	DescRequest          struct{}
	TableStatsRequest    struct{}
	TableDescRequest     struct{}
	GroupFeaturesRequest struct{}
	MeterFeaturesRequest struct{}
	FlowMonitorPaused    struct{}
	FlowMonitorResumed   struct{}
)

// FeaturesReply describes the switch. The codec adds the capabilities.
type FeaturesReply struct {
	DatapathID uint64
	Tables     uint8
	Ports      []PortDesc // sent before 1.3, as many as fit
}

// FragMode is what the switch does with IP fragments.
type FragMode uint8

// The modes.
const (
	FragNormal FragMode = iota
	FragDrop
	FragReassemble
	FragNXMatch
)

// SetConfig sets the switch's and the connection's configuration.
type SetConfig struct {
	Frag FragMode
	// InvalidTTLToController exists before 1.3, as HasInvalidTTL tells.
	InvalidTTLToController, HasInvalidTTL bool
	MissSendLen                           uint16
}

// GetConfigReply answers a GetConfigRequest.
type GetConfigReply SetConfig

// DescReply answers a DescRequest.
type DescReply struct{ Manufacturer, Hardware, Software, Serial, Datapath string }

// SetFlowFormat chooses between 1.0's matches and NXM. Codec.Decode applies it.
type SetFlowFormat struct{ NXM bool }

// SetFlowModTableID lets 1.0 flow mods name a table. Codec.Decode applies it.
type SetFlowModTableID struct{ Enable bool }

// PacketInFormat is one of the three forms of a packet-in.
type PacketInFormat uint8

// The formats.
const (
	PacketInStandard PacketInFormat = iota
	PacketInNXT
	PacketInNXT2
)

// SetPacketInFormat chooses the form of packet-ins. Codec.Decode applies it.
type SetPacketInFormat struct{ Format PacketInFormat }

// SetControllerID sets the id by which Controller actions reach the connection.
type SetControllerID struct{ ID uint16 }

// Role is a controller's role.
type Role uint8

// The roles.
const (
	RoleNoChange Role = iota
	RoleEqual
	RolePrimary
	RoleSecondary
)

// RoleRequest changes or asks for the connection's role.
type RoleRequest struct {
	Role          Role
	HasGeneration bool
	Generation    uint64
}

// RoleReply answers a RoleRequest.
type RoleReply RoleRequest

// RoleReason is why a role changed.
type RoleReason uint8

// The reasons.
const (
	RolePrimaryRequest RoleReason = iota
	RoleConfig
	RoleExperimenter
)

// RoleStatus tells a controller of its new role. It exists from 1.3 on.
type RoleStatus struct {
	Role       Role
	Reason     RoleReason
	Generation uint64
}

// AsyncKind is a kind of asynchronous message.
type AsyncKind uint8

// The kinds.
const (
	AsyncPacketIn AsyncKind = iota
	AsyncPortStatus
	AsyncFlowRemoved
	AsyncRoleStatus
	AsyncTableStatus
	AsyncRequestForward
	NumAsyncKinds
)

// AsyncMasks holds, for each kind, bit n if messages with reason n are wanted.
type AsyncMasks [NumAsyncKinds]uint32

// AsyncConfig is what a connection wants in the primary or equal role, and in the secondary one.
type AsyncConfig struct{ Primary, Secondary AsyncMasks }

// SetAsync changes the masks of which Given has any bit set.
type SetAsync struct{ Config, Given AsyncConfig }

// GetAsyncReply answers a GetAsyncRequest.
type GetAsyncReply struct{ Config AsyncConfig }

// ForwardReason is the kind of request in a RequestForward.
type ForwardReason uint8

// The reasons.
const (
	ForwardGroupMod ForwardReason = iota
	ForwardMeterMod
)

// RequestForward tells a controller of another's request.
type RequestForward struct {
	XID     uint32
	Request Message // *GroupMod or *MeterMod
}

// BundleControlType is a request about a bundle, or its reply, which is the next value.
type BundleControlType uint16

// The types.
const (
	BundleOpenRequest BundleControlType = iota
	BundleOpenReply
	BundleCloseRequest
	BundleCloseReply
	BundleCommitRequest
	BundleCommitReply
	BundleDiscardRequest
	BundleDiscardReply
)

// BundleFlags are the properties asked of a bundle.
type BundleFlags uint16

// The flags.
const (
	BundleAtomic BundleFlags = 1 << iota
	BundleOrdered
)

// BundleControl opens, closes, commits or discards a bundle, or replies to that.
type BundleControl struct {
	ID    uint32
	Type  BundleControlType
	Flags BundleFlags
}

// BundleAdd adds a message to a bundle. Its header has been checked: it is a
// flow, group or port mod or a packet-out, with the right version and xid.
type BundleAdd struct {
	ID      uint32
	Flags   BundleFlags
	Message []byte // borrowed, for Codec.Decode
}

// PacketInReason is why a packet goes to a controller.
type PacketInReason uint8

// The reasons. The codec sends the nearest that the peer's version has.
const (
	ReasonNoMatch PacketInReason = iota
	ReasonAction
	ReasonInvalidTTL
	ReasonActionSet
	ReasonGroup
	ReasonPacketOut
	ReasonExplicitMiss // a table-miss flow's output: no_match from 1.3 on, and action before
	ReasonImplicitMiss // no flow matched and the table has no miss setting
)

// NoCookie is the cookie of a packet-in that no flow caused.
const NoCookie = ^uint64(0)

// PacketIn carries a packet to a controller.
type PacketIn struct {
	Packet       []byte
	TotalLen     int        // before Packet was cut short; 0 means len(Packet)
	Metadata     flow.Match // see flow.Match.SetMetadata
	Reason       PacketInReason
	Table        uint8
	Cookie       uint64
	Userdata     []byte
	Continuation []byte // the switch's own, returned unchanged in a Resume
}

// Resume hands back a paused packet.
type Resume PacketIn

// PacketOut runs actions on a packet.
type PacketOut struct {
	Packet   []byte // borrowed
	BufferID uint32
	Metadata flow.Match // pipeline fields; the input port is always there
	Actions  []Action
}

// FlowCommand is what a FlowMod does.
type FlowCommand uint8

// The commands.
const (
	FlowAdd FlowCommand = iota
	FlowModify
	FlowModifyStrict
	FlowDelete
	FlowDeleteStrict
)

// FlowFlags are a flow mod's flags, numbered as in 1.3.
type FlowFlags uint16

// The flags.
const (
	FlowSendRemoved FlowFlags = 1 << iota
	FlowCheckOverlap
	FlowResetCounts // the decoder sets it on the adds of 1.0 and 1.1, which imply it
	FlowNoPacketCounts
	FlowNoByteCounts
)

// FlowFilter selects flows.
type FlowFilter struct {
	Table              uint8 // or TableAll
	Match              flow.Match
	Cookie, CookieMask uint64
	OutPort            Port   // or PortAny
	OutGroup           uint32 // or GroupAny
}

// FlowMod adds, modifies or deletes flows. An add uses only Table and Match of
// the filter. Where a 1.0 peer cannot name a table, Table is TableAll.
type FlowMod struct {
	Command FlowCommand
	FlowFilter
	Priority uint16

	NewCookie uint64 // of an added flow, and of modified ones if SetCookie
	SetCookie bool
	// AddIfMissing makes a modify that finds no flow add one, as 1.0 and 1.1 do.
	AddIfMissing bool

	IdleTimeout, HardTimeout uint16
	Importance               uint16
	Flags                    FlowFlags
	BufferID                 uint32
	Actions                  []Action
}

// FlowRemovedReason is why a flow went.
type FlowRemovedReason uint8

// The reasons. The codec sends the nearest that the peer's version has.
const (
	RemovedIdleTimeout FlowRemovedReason = iota
	RemovedHardTimeout
	RemovedDelete
	RemovedGroupDelete
	RemovedMeterDelete
	RemovedEviction
)

// FlowStats describes a flow.
type FlowStats struct {
	Table                    uint8
	Priority                 uint16
	Match                    *flow.Match
	Cookie                   uint64
	IdleTimeout, HardTimeout uint16
	Importance               uint16
	Flags                    FlowFlags
	Duration                 time.Duration
	IdleAge, HardAge         time.Duration // since it was last used, and last modified
	Packets, Bytes           uint64
	Actions                  []Action
	// Encoded, if not nil, is Codec.AppendInstructions of Actions for this
	// version, and is sent in their place.
	Encoded []byte
}

// FlowRemoved reports a flow that has gone. Its actions are not sent.
type FlowRemoved struct {
	FlowStats
	Reason FlowRemovedReason
}

// FlowStatsRequest is answered through Codec.FlowStatsReply.
type FlowStatsRequest struct{ FlowFilter }

// AggregateRequest asks for totals over flows.
type AggregateRequest struct{ FlowFilter }

// AggregateReply answers an AggregateRequest.
type AggregateReply struct {
	Packets, Bytes uint64
	Flows          uint32
}

// MonitorFlags say what a flow monitor reports, numbered as in 1.4.
type MonitorFlags uint16

// The flags.
const (
	MonitorInitial MonitorFlags = 1 << iota
	MonitorAdd
	MonitorRemoved
	MonitorModify
	MonitorActions
	MonitorOwn // report the connection's own changes in full
	MonitorOnlyOwn
)

// MonitorCommand is what a FlowMonitor request does. Before 1.4 it always adds.
type MonitorCommand uint8

// The commands.
const (
	MonitorCommandAdd MonitorCommand = iota
	MonitorCommandModify
	MonitorCommandDelete
)

// FlowMonitor watches flows.
type FlowMonitor struct {
	ID      uint32
	Command MonitorCommand
	Flags   MonitorFlags
	FlowFilter
}

// FlowMonitorRequest is answered through Codec.FlowUpdates.
type FlowMonitorRequest struct{ Monitors []FlowMonitor }

// FlowMonitorCancel deletes a monitor.
type FlowMonitorCancel struct{ ID uint32 }

// FlowEvent is what a FlowUpdate reports.
type FlowEvent uint8

// The events.
const (
	FlowEventInitial FlowEvent = iota
	FlowEventAdded
	FlowEventRemoved
	FlowEventModified
	FlowEventAbbreviated // only XID is sent
)

// FlowUpdate is a change that a monitor saw. It sends no counters, ages or flags.
type FlowUpdate struct {
	FlowStats
	Event  FlowEvent
	Reason FlowRemovedReason
	XID    uint32
}

// TLVCommand is what a TLVTableMod does.
type TLVCommand uint16

// The commands.
const (
	TLVAdd TLVCommand = iota
	TLVDelete
	TLVClear
)

// TLVTableMod changes the bindings of tunnel options to fields.
type TLVTableMod struct {
	Command TLVCommand
	TLVs    []flow.TLV
}

// TLVTableReply answers a TLVTableRequest.
type TLVTableReply struct{ Map *flow.TLVMap }

// CTTuple selects connections by one direction. A zero member selects any.
type CTTuple struct {
	Src, Dst         netip.Addr
	SrcPort, DstPort uint16

	ICMPID                              uint16
	ICMPType, ICMPCode                  uint8
	HasICMPID, HasICMPType, HasICMPCode bool
}

// CTFlush removes connections. NXT_CT_FLUSH_ZONE gives only a zone.
type CTFlush struct {
	HasZone     bool
	Zone        uint16
	Proto       uint8 // 0 for any
	Orig, Reply CTTuple
}
