package table

import (
	"maps"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// Meter is a meter. Its buckets and counters live in the forwarder.
type Meter struct {
	openflow.MeterConfig `journal:"1"`
	Datapath             datapath.MeterID `journal:"2"`
	Created              time.Time        `journal:"3"`
}

// SetMeter adds or replaces a meter.
func (t *Txn) SetMeter(m *Meter) {
	t.set.pastMeters.remember(&t.meters, t.set.Meters, m.ID, t.version)
	t.set.Meters[m.ID] = m
}

// SelectMeters returns one meter, or all in order for openflow.MeterAll.
func (s *Set) SelectMeters(id uint32) []*Meter { return selectByID(s.Meters, id, openflow.MeterAll) }

// MeterFlows counts the flows that use a meter.
func (s *Set) MeterFlows(id uint32) int { return len(s.meterUsers[id]) }

// DeleteMeter deletes a meter, or all for openflow.MeterAll, with the flows that use it.
func (t *Txn) DeleteMeter(id uint32) {
	for _, m := range t.set.SelectMeters(id) {
		t.removeAll(slices.Collect(maps.Keys(t.set.meterUsers[m.ID])), openflow.RemovedMeterDelete)
		t.set.pastMeters.remember(&t.meters, t.set.Meters, m.ID, t.version)
		delete(t.set.Meters, m.ID)
	}
}
