package datapath

import "time"

// PortID names a port of the forwarder.
type PortID uint32

// Ports that have no device, and the range of those that have one.
const (
	NoPort      PortID = 0 // the InPort of a packet that the control process made
	FirstDevice PortID = 1
	TunnelPort  PortID = MaxPorts - 1 // the InPort of a packet that left a tunnel; behind the last device
	MaxPorts           = 8192
)

// PortType selects a port's driver. The values are those of Interface.type.
type PortType string

// The types of port that the forwarder drives.
const (
	System          PortType = "system"
	Internal        PortType = "internal"
	Tap             PortType = "tap"
	Dummy           PortType = "dummy"
	AFXDP           PortType = "afxdp"
	AFXDPNoPMD      PortType = "afxdp-nonpmd"
	DPDK            PortType = "dpdk"
	VhostUser       PortType = "dpdkvhostuser"
	VhostUserClient PortType = "dpdkvhostuserclient"
)

// NeedsDPDK reports whether such a port needs EAL, and is polled by PMDs.
func (t PortType) NeedsDPDK() bool {
	return t == DPDK || t == VhostUser || t == VhostUserClient || t == AFXDP
}

// InKernel reports whether such a port is a kernel device, which outlives a forwarder.
func (t PortType) InKernel() bool { return t.OfHost() || t == Internal || t == Tap }

// OfHost reports whether such a port takes a kernel device that the host already has.
func (t PortType) OfHost() bool { return t == System || t == AFXDP || t == AFXDPNoPMD }

// ReceivesUnfinished reports whether such a port may receive partial checksums and large segments.
func (t PortType) ReceivesUnfinished() bool {
	return t == System || t == Internal || t == Tap || t == VhostUser || t == VhostUserClient || t == TunnelSocket
}

// PortConfig is everything that can be asked of a port. Zero values mean defaults.
type PortConfig struct {
	Name string
	Type PortType
	MTU  int
	MAC  [6]byte

	Devargs       string
	RxQueues      int
	RxDescriptors int
	TxDescriptors int
	FlowControl   FlowControl
	TxOffload     OffloadMode
	LinkEvents    bool // where the device has an interrupt for them
	SteerLACP     bool
	VFMAC         [6]byte

	XDPMode    string // of an afxdp port; empty for the best that works
	AlwaysWake bool   // it does not wait for the driver to ask for a system call

	Endpoint Endpoint // of a TunnelSocket

	SocketPath  string // of a vhost-user port
	SocketOwner Owner  // of that socket, if the switch listens on it

	Affinity        map[int]int // receive queue to core
	Ingress, Egress Policer
	Queueing        Queueing
}

// OffloadMode says when a NIC finishes checksums and cuts large segments.
type OffloadMode uint8

// With OffloadAuto it does while some port may receive such frames.
const (
	OffloadAuto OffloadMode = iota
	OffloadOn
	OffloadOff
)

// Faults are the times that a device has failed, and was restarted or given up.
type Faults struct {
	Count uint64
	Last  string // the cause
	At    int64  // in Unix seconds
}

// Owner is who may use a file. What it lacks is the switch's own.
type Owner struct {
	User, Group       int
	HasUser, HasGroup bool
}

// FlowControl asks for Ethernet pause frames.
type FlowControl struct{ Rx, Tx, Autoneg bool }

// Policer limits a port's traffic. A rate of zero is no limit.
type Policer struct {
	BytesPerSecond, BurstBytes     uint64
	PacketsPerSecond, BurstPackets uint64
}

// PortStatus is the state of a port's device.
type PortStatus struct {
	MAC        [6]byte
	MTU        int
	IfIndex    int
	AdminUp    bool
	LinkUp     bool
	LinkResets uint64
	Speed      uint64 // bits per second; zero if unknown
	FullDuplex bool
	Gone       bool // the device has vanished; the port must be opened again
	Faults     Faults
	Details    map[string]string // for Interface.status
}

// PortCounters is what the workers counted on a port.
type PortCounters struct {
	Rx, Tx Counters
	Drops  [NumDropReasons]uint64
}

// Add adds other to c.
func (c *PortCounters) Add(other PortCounters) {
	c.Rx.Add(other.Rx)
	c.Tx.Add(other.Tx)
	for reason, n := range other.Drops {
		c.Drops[reason] += n
	}
}

// Totals is what the workers counted on all ports, open or closed.
type Totals struct {
	PortCounters
	Injected, Upcalls uint64 // as in WorkerCounters
}

// Ledger lets counters run on when either process is replaced. Control keeps it in
// the shared memory, and carries it over to the next forwarder.
type Ledger struct {
	Earlier Totals // of the forwarders before this one
	// Offsets turn what the workers ever counted under an ID into the counters of the port that has it now.
	Offsets [MaxPorts]PortCounters
	Meters  [MaxMeters]MeterCounters // of the forwarders before this one
	Highest Position                 // of the IDs that devices have had
}

// Negated returns the counters that, added to c, give zero.
func (c PortCounters) Negated() PortCounters {
	c.Rx, c.Tx = Counters{}.Minus(c.Rx), Counters{}.Minus(c.Tx)
	for reason, n := range c.Drops {
		c.Drops[reason] = -n
	}
	return c
}

// Dropped sums the packets that the port lost on the way in and on the way out.
// Packets that the flow tables or meters chose to drop are not lost.
func (c *PortCounters) Dropped() (rx, tx uint64) {
	for reason := range NumDropReasons {
		switch {
		case reason.Egress():
			tx += c.Drops[reason]
		case reason > DropMeter:
			rx += c.Drops[reason]
		}
	}
	return rx, tx
}

// Settings are those of the forwarder as a whole.
type Settings struct {
	EAL EALSettings
	// StartDPDK starts EAL at once, not with the first port that needs it.
	StartDPDK bool

	Cores         []int                 // of the PMDs; none selects a default
	MaxSleep      time.Duration         // of an idle PMD; zero never sleeps
	CoreSleep     map[int]time.Duration // takes the place of MaxSleep on those cores
	SleepsReadily bool                  // even between the packets of steady traffic
	AutoRebalance bool
	RebalanceGap  time.Duration // the least time between two automatic rebalances
	Isolate       bool          // a core with a pinned queue gets no other queues
	VLANs         int           // how many tags are parsed
	KernelWorkers int           // the most that may run; zero selects a default
	DisableEMC    bool
}

// DefaultSettings returns the settings of a switch that was given none.
func DefaultSettings() Settings {
	return Settings{MaxSleep: 100 * time.Microsecond, AutoRebalance: true, RebalanceGap: time.Minute, Isolate: true, VLANs: 1}
}

// EALSettings are read once, when EAL starts. To change them afterwards, the
// control process replaces the forwarder.
type EALSettings struct {
	Extra         string // dpdk-extra
	SocketMem     string // dpdk-socket-mem
	SocketLimit   string // dpdk-socket-limit
	LcoreMask     string // dpdk-lcore-mask
	HugepageDir   string // dpdk-hugepage-dir
	VhostIOMMU    bool
	VhostPostcopy bool
}

// SleepOn returns the longest sleep of the PMD on a core.
func (s *Settings) SleepOn(core int) time.Duration {
	if sleep, own := s.CoreSleep[core]; own {
		return sleep
	}
	return s.MaxSleep
}
