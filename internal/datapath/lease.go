package datapath

import (
	"math"
	"sync/atomic"
	"time"
)

// Leases say until when megaflows hold if control is away. Control ends them in time
// itself while it runs, and keeps the leases only roughly up to date, so the forwarder
// heeds them only once the beats have stopped. Times are control's, in Unix nanoseconds.
type Leases struct {
	Beats, Now Position
	// Any is not zero once a megaflow has had a lease.
	Any   Position
	Until [MaxFlows]atomic.Int64 // or NoLease, or Lapsed
}

// AwayAfter is the silence after which control counts as away.
const AwayAfter = 300 * time.Millisecond

// Values of Leases.Until.
const (
	NoLease = 0
	Lapsed  = math.MinInt64 // the forwarder has ended the megaflow
)

// HasLapsed reports whether a worker must leave a megaflow out.
func (l *Leases) HasLapsed(id FlowID) bool { return l.Any.Load() != 0 && l.Until[id].Load() == Lapsed }
