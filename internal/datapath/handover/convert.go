package handover

import "github.com/dpdkswitchd/dpdkswitchd/internal/datapath"

// PortOf returns the part of a Port that a status has.
func PortOf(s datapath.PortStatus) Port {
	return Port{
		MAC: s.MAC, MTU: s.MTU, IfIndex: s.IfIndex, AdminUp: s.AdminUp, LinkUp: s.LinkUp, LinkResets: s.LinkResets, Speed: s.Speed,
		FullDuplex: s.FullDuplex, Faults: s.Faults.Count, LastFault: s.Faults.Last, FaultAt: s.Faults.At, Details: s.Details,
	}
}

// Status undoes PortOf.
func (p *Port) Status() datapath.PortStatus {
	return datapath.PortStatus{
		MAC: p.MAC, MTU: p.MTU, IfIndex: p.IfIndex, AdminUp: p.AdminUp, LinkUp: p.LinkUp, LinkResets: p.LinkResets, Speed: p.Speed,
		FullDuplex: p.FullDuplex, Faults: datapath.Faults{Count: p.Faults, Last: p.LastFault, At: p.FaultAt}, Details: p.Details,
	}
}

// PortCountsOf names the reasons for drops.
func PortCountsOf(c datapath.PortCounters) PortCounts {
	counts := PortCounts{Count(c.Rx), Count(c.Tx), map[string]uint64{}}
	for reason, n := range c.Drops {
		if n != 0 {
			counts.Drops[datapath.DropReason(reason).String()] = n
		}
	}
	return counts
}

// Counters undoes PortCountsOf.
func (c PortCounts) Counters() datapath.PortCounters {
	counters := datapath.PortCounters{Rx: datapath.Counters(c.Rx), Tx: datapath.Counters(c.Tx)}
	for reason := range counters.Drops {
		counters.Drops[reason] = c.Drops[datapath.DropReason(reason).String()]
	}
	return counters
}

// SetMeter enters a meter's counters, with the bands by falling rate.
func (s *Settlement) SetMeter(id datapath.MeterID, c datapath.MeterCounters) {
	counts := []Count{Count(c.In)}
	for _, band := range c.Bands {
		counts = append(counts, Count(band))
	}
	for len(counts) > 0 && counts[len(counts)-1] == (Count{}) {
		counts = counts[:len(counts)-1]
	}
	if s.Meters == nil {
		s.Meters = map[datapath.MeterID][]Count{}
	}
	s.Meters[id] = counts
}

// Meter undoes SetMeter.
func (s *Settlement) Meter(id datapath.MeterID) (c datapath.MeterCounters) {
	var counts [1 + datapath.MaxMeterBands]Count
	copy(counts[:], s.Meters[id])
	c.In = datapath.Counters(counts[0])
	for band := range c.Bands {
		c.Bands[band] = datapath.Counters(counts[1+band])
	}
	return c
}
