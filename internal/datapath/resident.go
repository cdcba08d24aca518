package datapath

import (
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// MaxSearches is how many resident tables one packet may search, besides its recirculations.
const MaxSearches = 15

// Search searches a resident table, counts the packet in the slot that it finds, and
// looks the packet up again with the leaf in flow.WordLeaf. If actions follow, it works on a copy.
type Search struct {
	Query    resident.Query
	Operands [2]resident.Operand
	// Extra is added to the length that is counted.
	Extra int64
	// Next is the recirculation ID.
	Next uint32
	_    [4]byte
}

func (a Search) compile(c *compiler) { emit(c, OpSearch, a) }

// Residents is what the slow path needs of the forwarder for resident tables. A Flows that
// can hold them implements it, under the same rules.
type Residents interface {
	// ResidentMemory is valid until Handler.Reset returns.
	ResidentMemory() *resident.Shared
	// Workers returns a number above that of every worker that ever ran.
	Workers() int
	// Fence makes the next Sync wait until each worker has finished the burst that it is in.
	Fence()
	// Effort reads what the workers' lookups have cost so far.
	Effort() Effort
}

// Effort is a part of the sum of all WorkerCounters.
type Effort struct{ Packets, Misses, SubtableVisits, ColdVisits uint64 }
