// Package link runs the protocols of links: BFD, LACP, spanning tree and LLDP.
//
// Its Engine lives in the forwarder's process, on a thread of its own, so sessions go on
// while control is busy or away. It waits for nothing but its frames and timers, and
// allocates only when something changes. Control holds a Remote, which says what each
// link should run and hears what came of it. Neither knows anything of OpenFlow.
//
// Control follows each change of a link by revising its megaflows, and then confirms
// it. A change that is not confirmed in time becomes datapath.LinkNews, by which the
// workers turn to the ways that control has left standing by.
package link

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bfd"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/journal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lldp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/stp"
)

// ID names a link.
type ID = datapath.LinkID

// PortConfig says what runs on a link. A protocol whose settings are zero does not.
type PortConfig struct {
	Name   string
	MAC    flow.MAC
	Device datapath.PortID // or NoPort
	// Carrier holds for a link without a device, and until the device is open.
	Carrier bool
	// Shut takes the carrier away, whatever the device says.
	Shut bool
	// UpDelay and DownDelay are how long control means to wait before it follows a change.
	UpDelay, DownDelay time.Duration

	BFD  bfd.Config
	LLDP lldp.Config
	// Tree names the spanning tree that the link is in, with the settings TreePort.
	Tree     string
	TreePort stp.PortConfig
}

// AggregateConfig joins links into a bond, into a port that runs LACP, or both.
type AggregateConfig struct {
	Members []Member
	LACP    *lacp.Config
	// Active is the member that receives for a bond without LACP. With Spread, all do.
	Active ID
	Spread bool
}

// Member is a link of an aggregate.
type Member struct {
	ID ID
	lacp.MemberConfig
}

// PortReport is what is known of a link.
type PortReport struct {
	// Change counts the changes to what the link is good for. Control confirms it.
	Change  uint64
	Carrier bool

	BFD bfd.Status
	// LACPAgrees says that LACP runs, and lets the link carry traffic.
	LACPAgrees, LACPCurrent bool
	Tree                    stp.PortStatus
	Neighbors               []lldp.Neighbor
	Saved                   Carried[SavedPort]
}

// SavedPort is what a link needs in order to go on in another forwarder.
type SavedPort struct {
	BFD  bfd.Saved     `journal:"1"`
	Tree stp.SavedPort `journal:"2"`
}

// AggregateReport is what LACP has come to.
type AggregateReport struct {
	Status lacp.Status
	Saved  Carried[lacp.Saved]
}

// Carried takes saved state between the processes in the form that the journal has.
type Carried[T any] struct{ State T }

// GobEncode implements gob.GobEncoder.
func (c Carried[T]) GobEncode() ([]byte, error) { return journal.Marshal(&c.State), nil }

// GobDecode implements gob.GobDecoder.
func (c *Carried[T]) GobDecode(encoded []byte) error { return journal.Unmarshal(encoded, &c.State) }

// Update is what control has to tell.
type Update struct {
	// Engine names the one that the update is for. Any other takes only an update that is Whole.
	Engine uint64
	// Whole removes all that the update leaves out.
	Whole bool

	Ports      Changes[ID, PortConfig]
	Aggregates Changes[string, AggregateConfig]
	Trees      Changes[string, stp.Config]
	// These count only for what the engine does not run yet.
	SavedPorts      map[ID]Carried[SavedPort]
	SavedAggregates map[string]Carried[lacp.Saved]

	Confirmed map[ID]uint64
	Orders
}

// Orders are carried out once.
type Orders struct {
	SawData         []ID // links on which packets other than BFD's have arrived
	Overrides       map[ID]bfd.Override
	TopologyChanges []string // by tree
	// Recount asks for a report of each link that is in a tree, with fresh counts.
	Recount bool
	// Warp pushes the engine's clock forward, for tests. It stands still while Stopped.
	Warp    time.Duration
	Stopped bool
}

// Changes sets and removes things of one kind.
type Changes[K comparable, V any] struct {
	Set     map[K]V
	Removed []K
}

// Reports is what has changed since the last exchange.
type Reports struct {
	Engine     uint64
	Ports      map[ID]PortReport
	Aggregates map[string]AggregateReport
	Trees      map[string]stp.Status
}

// Question asks for a description that is too fleeting to report.
type Question struct {
	About Subject
	Port  ID
	Name  string // of an aggregate or a tree
}

// Subject is what a Question is about.
type Subject uint8

// The subjects.
const (
	AboutBFD Subject = iota
	AboutLACP
	AboutLACPStats
	AboutTree
)

// Answer answers a Question.
type Answer struct {
	Text string
	LACP map[string]lacp.Stats // by member
}
