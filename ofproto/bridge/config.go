package bridge

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bfd"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lldp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/tunnel"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// LocalPort is the OpenFlow number of a bridge's own interface.
const LocalPort = 0xfffe

// Config holds a bridge's settings, but for those of its controllers. The zero value of each field is its default.
type Config struct {
	DatapathID  uint64
	Tables      map[uint8]TableConfig
	Description Description
	Sampling    Sampling
}

// Description is the reply to a description request.
type Description struct {
	Manufacturer, Hardware, Software, Serial, Datapath string
}

// TableConfig holds the settings of one flow table.
type TableConfig struct {
	Name string
	// FlowLimit caps the number of flows, if Limited.
	FlowLimit int
	Limited   bool
	// Evict makes room in a full table instead of refusing the new flow.
	Evict bool
	// Groups names the subfields, such as "NXM_OF_IN_PORT[]", among whose values eviction is fair.
	Groups []string
	// Prefixes names the address fields whose prefixes are tracked, or is "none".
	Prefixes []string
}

// PortConfig describes one interface of a bridge.
type PortConfig struct {
	Name string
	// Number is the OpenFlow port number: 1 to 65279, or LocalPort.
	Number uint16
	// Device is the forwarder's port behind this one. Patch and tunnel ports have none.
	Device Device
	// Held keeps the port from sending and receiving, unseen by controllers.
	Held bool
	// Queues are the egress queues of Device, if it has any.
	Queues []xlate.Queue
	// Dummy says that Device carries only what tests give it.
	Dummy bool
	// Datapath is the forwarder's number for Device.
	Datapath datapath.PortID
	// Peer names the other end of a patch port, on any bridge. It need not exist yet.
	Peer string
	// Tunnel makes it a tunnel port.
	Tunnel *tunnel.Config
	// Host says that the host's IP stack is behind the port, as a device of the same name.
	Host   bool
	BFD    *bfd.Config
	LLDP   *lldp.Config // without its Chassis
	Status PortStatus
}

// PortStatus is the part of a port's description that its device decides.
type PortStatus struct {
	MAC             [6]byte
	AdminUp, LinkUp bool
	// Mbps is the link speed, or 0 if unknown.
	Mbps       uint32
	FullDuplex bool
	MTU        int
}

// Device is what OpenFlow requests need from a port's owner. Its methods are
// called from any goroutine, without the switch's lock.
type Device interface {
	Counters() PortCounters
	Queues() []datapath.QueueCounters
	// SetAdminUp serves a port mod.
	SetAdminUp(up bool) error
}

// PortCounters holds a port's totals since it was added.
type PortCounters struct {
	RxPackets, RxBytes, RxDropped, RxErrors uint64
	TxPackets, TxBytes, TxDropped, TxErrors uint64
	RxFrameErrors, RxOverruns, RxCRCErrors  uint64
	Collisions                              uint64
}
