// Package handover is how a forwarder leaves its work to another, which may be of any later version.
//
// It carries only what control cannot make again: descriptors, guests' sessions, parked
// packets, counters, and the keys of the megaflows, which control translates anew.
//
// The format is kept like a stored one. Names and meanings never change, a member may be
// added if its zero value suits a forwarder that does not send it, and readers ignore what
// they do not know. Anything else is a new Format, and the code for this one then stays.
package handover

import (
	"path/filepath"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
)

// Format is the number of the format that this version speaks.
const Format = 1

// Socket returns where the forwarder that is in charge of a run directory listens for its successor, and for that one's control.
func Socket(runDir string) stream.Target {
	return stream.Target{Transport: stream.Unix, Address: filepath.Join(runDir, "handover.sock")}
}

// Verb is what a Request asks for.
type Verb string

// These change nothing, and may come at any time.
const (
	Describe      Verb = "describe"  // a Description
	Lend          Verb = "lend"      // a Loan, of the first of Ports
	ListMegaflows Verb = "megaflows" // Megaflows
	// Settle is answered by a Settlement, once no succession is under way. It has the counters of Meters.
	Settle Verb = "settle"
)

// A succession is these three in turn, on one connection. If that ends before Take, the
// forwarder kills the process at its other end, and goes on as before. After Take, it ends
// with the last connection.
const (
	// Release closes the devices of Ports, which two processes cannot share. The answer is Released.
	Release Verb = "release"
	// Yield stops forwarding. The successor has Ports, and all others are to be removed. The answer is Yielded.
	Yield Verb = "yield"
	// Take has no answer. The successor may forward once it has sent it.
	Take Verb = "take"
)

// Request is all that a forwarder is ever sent.
type Request struct {
	Do     Verb               `json:"do"`
	Ports  []datapath.PortID  `json:"ports,omitempty"`
	Meters []datapath.MeterID `json:"meters,omitempty"`
}

// Description is what a forwarder has.
type Description struct {
	Format  int `json:"format"`
	Program FD  `json:"program"` // that it runs
	// Ports has those that work, under Go's names for their settings. Beyond what Has
	// reads, these matter only for a port that has refused the database's.
	Ports map[datapath.PortID]datapath.PortConfig `json:"ports"`
	// DPDK is set if EAL runs, and HugeBytes is then what it holds on each NUMA node.
	DPDK      bool           `json:"dpdk"`
	HugeBytes map[int]uint64 `json:"huge_bytes"`
}

// Has reports whether the forwarder has a port, with the same device.
func (d *Description) Has(id datapath.PortID, config datapath.PortConfig) bool {
	old, open := d.Ports[id]
	return open && old.Name == config.Name && old.Type == config.Type && old.Devargs == config.Devargs && old.SocketPath == config.SocketPath
}

// Port is the state of a device.
type Port struct {
	MAC        [6]byte           `json:"mac"`
	MTU        int               `json:"mtu"`
	IfIndex    int               `json:"ifindex"`
	AdminUp    bool              `json:"admin_up"`
	LinkUp     bool              `json:"link_up"`
	LinkResets uint64            `json:"link_resets"`
	Speed      uint64            `json:"speed"`
	FullDuplex bool              `json:"full_duplex"`
	Faults     uint64            `json:"faults"`
	LastFault  string            `json:"last_fault"`
	FaultAt    int64             `json:"fault_at"`
	Details    map[string]string `json:"details"`
	Statistics map[string]uint64 `json:"statistics"`
	RxQueues   int               `json:"rx_queues"`
	Node       int               `json:"node"`
}

// Sharing is how a successor can have a device while its predecessor still uses it.
type Sharing string

// With any other value, it cannot, and must ask for its Release.
const (
	ByFiles  Sharing = "files"  // by the descriptors of the Loan
	ByGuests Sharing = "guests" // it opens its own, and gets the Guests with Yield
)

// Loan is a port that its forwarder goes on using.
type Loan struct {
	Port
	Sharing Sharing `json:"sharing"`
	Files   []File  `json:"files"`
}

// File is a descriptor of a device, under a name that its driver chooses.
type File struct {
	Role string `json:"role"`
	FD   FD     `json:"fd"`
}

// Released has the last state of each device.
type Released struct {
	Ports map[datapath.PortID]Port `json:"ports"`
}

// Yielded is what a forwarder had in hand when it stopped.
type Yielded struct {
	Guests []Guests                    `json:"guests"`
	Queues map[datapath.PortID][]Queue `json:"queues"`
	Parked
}

// Guests are those of a vhost-user port.
type Guests struct {
	Port     datapath.PortID `json:"port"`
	Listener []FD            `json:"listener"` // one, or none
	Guests   []Guest         `json:"guests"`
}

// Guest is a connection, and the messages that bring a backend to where its rings stopped.
type Guest struct {
	Conn     FD             `json:"conn"`
	Messages []GuestMessage `json:"messages"`
}

// GuestMessage is one of the vhost-user protocol.
type GuestMessage struct {
	Request uint32 `json:"request"`
	Payload []byte `json:"payload"`
	Files   []FD   `json:"files"`
}

// Queue is what an egress queue has counted.
type Queue struct {
	ID      datapath.QueueID `json:"id"`
	Sent    Count            `json:"sent"`
	Dropped uint64           `json:"dropped"`
}

// Count can be converted to and from datapath.Counters.
type Count struct {
	Packets uint64 `json:"packets"`
	Bytes   uint64 `json:"bytes"`
}

// Settlement tells whether a successor has taken over, and if so all that was counted before.
type Settlement struct {
	Relieved bool                           `json:"relieved"`
	Ports    map[datapath.PortID]PortCounts `json:"ports"`
	Totals   PortCounts                     `json:"totals"`
	Injected uint64                         `json:"injected"`
	Upcalls  uint64                         `json:"upcalls"`
	// Each meter has what entered it, and then its bands by falling rate.
	Meters map[datapath.MeterID][]Count `json:"meters"`
	Tallies
}

// PortCounts are datapath.PortCounters, with the reasons for drops by name.
type PortCounts struct {
	Rx    Count             `json:"rx"`
	Tx    Count             `json:"tx"`
	Drops map[string]uint64 `json:"drops"`
}
