package forwarder

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

var _ datapath.Residents = (*flows)(nil)

func (f *flows) ResidentMemory() *resident.Shared { return f.session.memory.Residents }

func (f *flows) Workers() int { return len(f.session.memory.UsedWorkers()) }

func (f *flows) Fence() { f.reserve(datapath.KindFence, 0) }

func (f *flows) Effort() (total datapath.Effort) {
	workers := f.session.memory.UsedWorkers()
	for i := range workers {
		c := &workers[i].Counters
		total.Packets, total.Misses = total.Packets+c.Packets, total.Misses+c.Misses
		total.SubtableVisits, total.ColdVisits = total.SubtableVisits+c.SubtableVisits, total.ColdVisits+c.ColdVisits
	}
	return total
}

func (f *flows) Subtables() (all []datapath.Subtable, err error) {
	err = f.current.Load().call("Subtables", datapath.None(false), &all)
	return all, err
}
