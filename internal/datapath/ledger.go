package datapath

// The workers' counters are never reset, not even when a port closes, so the totals
// miss no packet that was still on its way. Reading them disturbs no worker.

// Counted returns what the workers ever counted under an ID.
func (m *Memory) Counted(id PortID) (total PortCounters) {
	workers := m.UsedWorkers()
	for i := range workers {
		total.Add(workers[i].Ports[id])
	}
	return total
}

// PortCounters returns what was counted on a port since it was opened.
func (m *Memory) PortCounters(id PortID) PortCounters {
	total := m.Counted(id)
	total.Add(m.Ledger.Offsets[id])
	return total
}

// Totals returns what this forwarder and those before it have counted.
func (m *Memory) Totals() Totals {
	total, workers := m.Ledger.Earlier, m.UsedWorkers()
	for id := range PortID(m.Ledger.Highest.Load()) + 1 {
		total.Add(m.Counted(id))
	}
	total.Add(m.Counted(TunnelPort))
	for i := range workers {
		total.Injected += workers[i].Counters.Injected
		total.Upcalls += workers[i].Counters.Upcalls
	}
	return total
}

// MeterCounters returns what a meter has counted since it was set, with its bands by falling rate.
func (m *Memory) MeterCounters(id MeterID) MeterCounters {
	state, counters := &m.Meters[id], m.Ledger.Meters[id]
	counters.In.Add(state.In.Load())
	for place := range state.NumBands.Load() {
		counters.Bands[place].Add(state.Bands[place].Applied.Load())
	}
	return counters
}
