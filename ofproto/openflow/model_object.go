package openflow

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
)

// PortConfig is a port's settings. NoSTP, NoRecvSTP and NoFlood reach only 1.0 peers.
type PortConfig uint32

// The settings.
const (
	PortDown PortConfig = 1 << iota
	PortNoSTP
	PortNoRecv
	PortNoRecvSTP
	PortNoFlood
	PortNoForward
	PortNoPacketIn
)

// PortState is a port's condition, numbered as in 1.1.
type PortState uint32

// The conditions.
const (
	PortLinkDown PortState = 1 << iota
	PortBlocked
	PortLive
)

// PortFeatures are link modes, numbered as in 1.1.
type PortFeatures uint32

// The features.
const (
	Feature10MHalf PortFeatures = 1 << iota
	Feature10MFull
	Feature100MHalf
	Feature100MFull
	Feature1GHalf
	Feature1GFull
	Feature10GFull
	Feature40GFull
	Feature100GFull
	Feature1TFull
	FeatureOther
	FeatureCopper
	FeatureFiber
	FeatureAutoneg
	FeaturePause
	FeaturePauseAsym
)

// PortDesc describes a port.
type PortDesc struct {
	Port                                 Port
	MAC                                  flow.MAC
	Name                                 string
	Config                               PortConfig
	State                                PortState
	Current, Advertised, Supported, Peer PortFeatures
	CurrentKbps, MaxKbps                 uint32
}

// PortReason is why a PortStatus is sent.
type PortReason uint8

// The reasons.
const (
	PortAdded PortReason = iota
	PortDeleted
	PortModified
)

// PortStatus reports a change to a port.
type PortStatus struct {
	Reason PortReason
	Desc   PortDesc
}

// PortMod changes the settings that are in Mask.
type PortMod struct {
	Port         Port
	MAC          flow.MAC
	Config, Mask PortConfig
	Advertise    PortFeatures // 0 for no change
}

// PortDescRequest asks about one port, or PortAny.
type PortDescRequest struct{ Port Port }

// PortDescReply answers a PortDescRequest.
type PortDescReply struct{ Ports []PortDesc }

// PortStatsRequest asks about one port, or PortAny.
type PortStatsRequest struct{ Port Port }

// PortStats is a port's counters, any of which may be Unknown.
type PortStats struct {
	Port                                                 Port
	Duration                                             time.Duration
	RxPackets, TxPackets, RxBytes, TxBytes               uint64
	RxDropped, TxDropped, RxErrors, TxErrors             uint64
	RxFrameErrors, RxOverErrors, RxCRCErrors, Collisions uint64
	Custom                                               []NamedCounter // sent from 1.4 on
}

// NamedCounter is a counter that OpenFlow does not define.
type NamedCounter struct {
	Name  string
	Value uint64
}

// PortStatsReply answers a PortStatsRequest.
type PortStatsReply struct{ Ports []PortStats }

// QueueStatsRequest asks about a queue or QueueAll, of a port or PortAny.
type QueueStatsRequest struct {
	Port  Port
	Queue uint32
}

// QueueStats is a queue's counters.
type QueueStats struct {
	Port                         Port
	Queue                        uint32
	TxBytes, TxPackets, TxErrors uint64
	Duration                     time.Duration
}

// QueueStatsReply answers a QueueStatsRequest.
type QueueStatsReply struct{ Queues []QueueStats }

// QueueConfigRequest asks for the queues of a port or PortAny. Before 1.4, Queue is QueueAll.
type QueueConfigRequest QueueStatsRequest

// QueueConfig names a queue.
type QueueConfig struct {
	Port  Port
	Queue uint32
}

// QueueConfigReply answers a QueueConfigRequest.
type QueueConfigReply struct {
	Port   Port // as in the request
	Queues []QueueConfig
}

// TableMiss is what a table does with a packet that matches no flow.
type TableMiss uint8

// The behaviours. In a TableMod, MissDefault means no change.
const (
	MissDefault TableMiss = iota
	MissController
	MissContinue
	MissDrop
)

// Toggle is a setting that a message may leave alone.
type Toggle uint8

// The values of a Toggle.
const (
	Unchanged Toggle = iota
	On
	Off
)

// Eviction flags: what decides which flow is evicted.
const (
	EvictOther uint32 = 1 << iota
	EvictImportance
	EvictLifetime

	NoEvictionFlags = ^uint32(0)
)

// TableMod configures a table, or TableAll.
type TableMod struct {
	Table                  uint8
	Miss                   TableMiss
	Eviction, Vacancy      Toggle
	EvictionFlags          uint32 // or NoEvictionFlags
	VacancyDown, VacancyUp uint8  // percentages, if Vacancy is On
}

// TableDesc is a table's configuration.
type TableDesc struct {
	Table                           uint8
	Eviction, VacancyEvents         bool
	EvictionFlags                   uint32
	VacancyDown, VacancyUp, Vacancy uint8
}

// TableDescReply answers a TableDescRequest.
type TableDescReply struct{ Tables []TableDesc }

// TableReason is why a TableStatus is sent.
type TableReason uint8

// The reasons.
const (
	TableVacancyDown TableReason = 3 + iota
	TableVacancyUp
)

// TableStatus reports that a table's vacancy has crossed a threshold. It exists from 1.4 on.
type TableStatus struct {
	Reason TableReason
	Desc   TableDesc
}

// TableInfo is what varies between tables. The codec adds the fields, actions
// and instructions, which all tables support.
type TableInfo struct {
	Table            uint8
	Name             string
	MaxEntries       uint32
	Miss             TableMiss
	Active           uint32
	Lookups, Matches uint64
}

// TableStatsReply answers a TableStatsRequest.
type TableStatsReply struct{ Tables []TableInfo }

// TableFeaturesCommand is what a TableFeaturesRequest does to a table. Before 1.5 it replaces.
type TableFeaturesCommand uint8

// The commands.
const (
	FeaturesReplace TableFeaturesCommand = iota
	FeaturesModify
	FeaturesEnable
	FeaturesDisable
)

// TableFeaturesChange is what a peer wants a table to be.
type TableFeaturesChange struct {
	Table         uint8
	Command       TableFeaturesCommand
	Name          string
	MaxEntries    uint32
	HasProperties bool // it lists fields, actions or instructions
}

// TableFeaturesRequest asks for the tables' features, after any changes.
type TableFeaturesRequest struct {
	Changes []TableFeaturesChange
	More    bool // another part with the same xid follows
}

// TableFeaturesReply answers a TableFeaturesRequest. A table can go to each later one of the reply.
type TableFeaturesReply struct{ Tables []TableInfo }

// GroupType is how a group uses its buckets.
type GroupType uint8

// The types.
const (
	GroupTypeAll GroupType = iota
	GroupTypeSelect
	GroupTypeIndirect
	GroupTypeFastFailover
)

// GroupCommand is what a GroupMod does.
type GroupCommand uint16

// The commands.
const (
	GroupAdd          GroupCommand = 0
	GroupModify       GroupCommand = 1
	GroupDelete       GroupCommand = 2
	GroupInsertBucket GroupCommand = 3
	GroupRemoveBucket GroupCommand = 5
	GroupAddOrModify  GroupCommand = 0x8000
)

// Bucket is one of a group's action sets. Before 1.5 the decoder numbers them from 0.
type Bucket struct {
	ID         uint32
	Weight     uint16
	WatchPort  Port   // or PortAny
	WatchGroup uint32 // or GroupAny
	Actions    []Action
}

// Selection is how a select group picks a bucket.
type Selection struct {
	Method string // "", "hash" or "dp_hash"
	Param  uint64
	Fields []MaskedField // for "hash"
}

// MaskedField is some bits of a field. Mask is as wide as the field, never nil.
type MaskedField struct {
	Field flow.FieldID
	Mask  []byte
}

// GroupDesc defines a group.
type GroupDesc struct {
	ID        uint32
	Type      GroupType
	Buckets   []Bucket
	Selection Selection
}

// GroupMod changes a group.
type GroupMod struct {
	Command GroupCommand
	GroupDesc
	CommandBucket uint32 // for inserting and removing buckets; else BucketAll
}

// GroupDescRequest asks about one group, or GroupAll.
type GroupDescRequest struct{ ID uint32 }

// GroupDescReply answers a GroupDescRequest.
type GroupDescReply struct{ Groups []GroupDesc }

// Counter counts traffic.
type Counter struct{ Packets, Bytes uint64 }

// GroupStatsRequest asks about one group, or GroupAll.
type GroupStatsRequest struct{ ID uint32 }

// GroupStats is a group's counters.
type GroupStats struct {
	ID         uint32
	References uint32
	Counter
	Duration time.Duration
	Buckets  []Counter
}

// GroupStatsReply answers a GroupStatsRequest.
type GroupStatsReply struct{ Groups []GroupStats }

// GroupFeaturesReply answers a GroupFeaturesRequest. The codec adds the types and actions.
type GroupFeaturesReply struct{ MaxGroups uint32 }

// MeterCommand is what a MeterMod does.
type MeterCommand uint16

// The commands.
const (
	MeterAdd MeterCommand = iota
	MeterModify
	MeterDelete
)

// MeterFlags are a meter's options. Exactly one of MeterKbps and MeterPktps is meant; with neither it is kbit/s.
type MeterFlags uint16

// The flags.
const (
	MeterKbps MeterFlags = 1 << iota
	MeterPktps
	MeterBurst
	MeterKeepStats
)

// BandType is what a band does to traffic above its rate.
type BandType uint16

// The types.
const (
	BandDrop BandType = iota + 1
	BandDSCPRemark
)

// Band is a rate, and what happens above it.
type Band struct {
	Type        BandType
	Rate, Burst uint32
	PrecLevel   uint8 // for BandDSCPRemark
}

// MeterConfig defines a meter.
type MeterConfig struct {
	ID    uint32
	Flags MeterFlags
	Bands []Band
}

// MeterMod changes a meter.
type MeterMod struct {
	Command MeterCommand
	MeterConfig
}

// MeterConfigRequest asks about one meter, or MeterAll.
type MeterConfigRequest struct{ ID uint32 }

// MeterConfigReply answers a MeterConfigRequest.
type MeterConfigReply struct{ Meters []MeterConfig }

// MeterStatsRequest asks about one meter, or MeterAll.
type MeterStatsRequest struct{ ID uint32 }

// MeterStats is a meter's counters.
type MeterStats struct {
	ID    uint32
	Flows uint32
	Counter
	Duration time.Duration
	Bands    []Counter
}

// MeterStatsReply answers a MeterStatsRequest.
type MeterStatsReply struct{ Meters []MeterStats }

// MeterFeaturesReply answers a MeterFeaturesRequest. The codec adds the band types and flags.
type MeterFeaturesReply struct {
	MaxMeters uint32
	MaxBands  uint8
}
