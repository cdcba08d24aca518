package forwarder

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

func (f *flows) SetMeter(id datapath.MeterID, config datapath.MeterConfig) error {
	switch {
	case id >= datapath.MaxMeters:
		return fmt.Errorf("the forwarder holds at most %d meters", datapath.MaxMeters)
	case len(config.Bands) > datapath.MaxMeterBands:
		return fmt.Errorf("a meter has at most %d bands", datapath.MaxMeterBands)
	case slices.ContainsFunc(config.Bands, func(band datapath.MeterBand) bool { return band.Rate == 0 }):
		return fmt.Errorf("a meter's band needs a rate above zero")
	}
	config.Bands = slices.Clone(config.Bands)
	f.meters[id], f.session.memory.Ledger.Meters[id] = config, datapath.MeterCounters{}
	if f.session.hasEnded() { // no worker will reset its counters
		f.session.memory.Meters[id] = datapath.MeterState{}
	}
	f.sendMeter(id, config)
	return nil
}

func (f *flows) DeleteMeter(id datapath.MeterID) {
	if _, exists := f.meters[id]; exists {
		delete(f.meters, id)
		f.sendMeter(id, datapath.MeterConfig{})
	}
}

// byFallingRate returns the indexes of bands in the order that workers hold them.
func byFallingRate(bands []datapath.MeterBand) []int {
	order := make([]int, len(bands))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(bands[b].Rate, bands[a].Rate) })
	return order
}

func (f *flows) sendMeter(id datapath.MeterID, config datapath.MeterConfig) {
	// The ring's position only grows, also from one control process to the next.
	message := datapath.MeterMessage{Serial: f.writer.Position() + 1, ID: id, PerPacket: config.PerPacket, NumBands: uint8(len(config.Bands))}
	for place, band := range byFallingRate(config.Bands) {
		message.Bands[place] = config.Bands[band]
	}
	send(&f.commands, datapath.KindMeter, message)
}

func (f *flows) MeterCounters(id datapath.MeterID) datapath.MeterCounters {
	if _, exists := f.meters[id]; !exists {
		return datapath.MeterCounters{}
	}
	f.sync() // a meter that was just set starts from zero
	held := f.session.memory.MeterCounters(id)
	counters := datapath.MeterCounters{In: held.In}
	for place, band := range byFallingRate(f.meters[id].Bands) {
		counters.Bands[band] = held.Bands[place]
	}
	return counters
}
