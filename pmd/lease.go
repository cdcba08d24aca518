package pmd

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

const (
	leaseGap = 100 * time.Millisecond
	// lapseSlice bounds the megaflows that a worker ends between two bursts.
	lapseSlice = 256
)

// pulse is what the manager last saw of control's beats.
type pulse struct {
	beats   uint64
	heardAt time.Time
}

// endLeases ends the megaflows whose time is up, if control is not there to do so.
func (m *manager) endLeases() {
	leases := &m.memory.Leases
	if beats := leases.Beats.Load(); beats != m.pulse.beats {
		m.pulse = pulse{beats, time.Now()}
	}
	silence := time.Since(m.pulse.heardAt)
	if silence < datapath.AwayAfter || leases.Any.Load() == 0 {
		return
	}
	now := int64(leases.Now.Load()) + int64(silence)
	var room [lapseSlice]datapath.FlowID
	count := 0
	for id := range datapath.BlockID(m.memory.Catalog.Blocks.Load()).First() {
		if until := leases.Until[id].Load(); until > 0 && until <= now && leases.Until[id].CompareAndSwap(until, datapath.Lapsed) {
			room[count] = id
			if count++; count == len(room) {
				m.lapse(room)
				count = 0
			}
		}
	}
	if count > 0 {
		clear(room[count:])
		m.lapse(room)
	}
}

// lapse takes IDs that are zero for none.
func (m *manager) lapse(ids [lapseSlice]datapath.FlowID) {
	defer m.lock()()
	m.everyWorker(func(w *worker) { w.pipeline.Lapse(ids[:]) })
}
