package datapath

import (
	"context"
	"iter"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// FlowID names an installed megaflow. Zero names none. IDs are small and are
// reused, so they suit as indexes, but they come in blocks with holes.
type FlowID uint32

// MaxFlows bounds the FlowIDs that are in use at once.
const MaxFlows = 1 << 22

// Counters count packets and their bytes.
type Counters struct{ Packets, Bytes uint64 }

// Add adds other to c.
func (c *Counters) Add(other Counters) {
	c.Packets += other.Packets
	c.Bytes += other.Bytes
}

// Minus returns what c counts beyond other.
func (c Counters) Minus(other Counters) Counters {
	return Counters{c.Packets - other.Packets, c.Bytes - other.Bytes}
}

// Handler takes what the forwarder sends up. Its arguments are valid only
// during the call, in which it may use every method of Flows but Poll and Wait.
type Handler interface {
	// Miss reports a parked packet, which must get one Answer or AnswerOnce.
	Miss(ticket Ticket, key *flow.Key, length int)
	// Upcall delivers the packet of an Upcall action.
	Upcall(cookie uint64, key *flow.Key, frame []byte)
	// Reset reports that the forwarder was replaced. During the call Counters
	// still gives the final totals; after it every FlowID and Ticket is void, and
	// must not be released. Meters are restored without help.
	Reset()
}

// Flows is the forwarder as the slow path sees it. Commands take effect in
// order, some time after Flush. Only Wait may be called concurrently with other
// methods. Lists of actions nested in an action must not be changed afterwards.
type Flows interface {
	// Install adds a megaflow. Its mask is terms from flow.AppendTerms, whose values
	// do not matter; InPort and RecircID always match exactly. If a megaflow has the
	// same mask and masked key, it must be named: it is replaced in one step, and is
	// then as if removed. Megaflows may overlap only where either result would do.
	Install(key *flow.Key, mask []flow.Term, actions []Action, replaced FlowID) (FlowID, error)
	// Remove stops a megaflow from matching. After Sync its counters are final.
	Remove(id FlowID)
	// Release gives up the ID of a megaflow that was removed or replaced.
	Release(id FlowID)
	// Counters reads a megaflow's totals, without disturbing the forwarder.
	Counters(id FlowID) Counters
	// Active yields each megaflow that may have counted a packet since the last call,
	// removed ones too, at a cost that follows their number.
	Active() iter.Seq[FlowID]
	// Sample returns the start of the key that a megaflow was installed with.
	Sample(id FlowID) *Sample
	// Actions returns what a megaflow does.
	Actions(id FlowID) []Action
	// Does reports whether a megaflow has exactly these actions.
	Does(id FlowID, actions []Action) bool

	// Lease says until when a megaflow holds if Beat is no longer called. Zero is for ever.
	Lease(id FlowID, until time.Time)
	// Beat tells the time, and that megaflows are removed when they no longer hold.
	Beat(now time.Time)

	// Answer lets a parked packet go by a megaflow, which counts it.
	Answer(ticket Ticket, id FlowID)
	// AnswerOnce lets a parked packet go by actions that are not cached. It reports
	// false if the packet has left already, by a megaflow that has counted it.
	AnswerOnce(ticket Ticket, actions []Action) bool
	// Execute runs actions on a frame that has the metadata of key.
	Execute(key *flow.Key, frame []byte, actions []Action) error

	// SetMeter creates or replaces a meter, with full buckets and zero counters.
	SetMeter(id MeterID, config MeterConfig) error
	DeleteMeter(id MeterID)
	MeterCounters(id MeterID) MeterCounters

	// Flush sends the commands given so far.
	Flush()
	// Sync flushes, and returns once every worker has carried the commands out.
	// The misses and upcalls that they caused are then ready for Poll.
	Sync()
	// Failure tells why the last Sync returned with commands undone, or is nil.
	Failure() error
	// Poll hands at most limit messages to h without blocking, and returns their number.
	Poll(h Handler, limit int) int
	// Wait blocks until Poll may have something to do, or ctx ends.
	Wait(ctx context.Context) error
}

// MeterID names a meter. The slow path chooses it, below MaxMeters.
type MeterID uint32

// Limits of meters.
const (
	MaxMeters     = 1 << 18
	MaxMeterBands = 8
)

// MeterConfig describes a meter. Of the bands that a packet exceeds, the one
// with the highest rate applies.
type MeterConfig struct {
	PerPacket bool // rates and bursts count packets, not kilobits
	Bands     []MeterBand
}

// MeterBand is a token bucket.
type MeterBand struct {
	Rate   uint32 // per second
	Burst  uint32 // the size of the bucket
	Remark uint8  // raises the DSCP drop precedence by this much; zero drops the packet
}

// MeterCounters count what entered a meter, and what each band applied to.
type MeterCounters struct {
	In    Counters
	Bands [MaxMeterBands]Counters
}
