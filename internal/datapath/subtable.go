package datapath

import (
	"github.com/dpdkswitchd/dpdkswitchd/dpcls"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// MaxListedSubtables bounds a list of subtables, about.
const MaxListedSubtables = 100_000

// Subtable describes the megaflows of one origin and mask in one worker.
type Subtable struct {
	Core                  int // negative for a kernel-port worker
	Origin                uint64
	Rank, Megaflows, Hits int
	// Sample is the match of one of them.
	Sample flow.Sparse
}

// NewSubtable returns the form in which a subtable is sent.
func NewSubtable(core int, s *dpcls.Subtable) Subtable {
	return Subtable{core, s.Origin, s.Rank, s.Megaflows, s.Hits, (&flow.Match{Key: s.Key, Mask: s.Mask}).Sparse()}
}

// Classifiers is a Flows that can describe the workers' classifiers.
type Classifiers interface {
	// Subtables waits for the forwarder, and may be called concurrently with anything.
	Subtables() ([]Subtable, error)
}
