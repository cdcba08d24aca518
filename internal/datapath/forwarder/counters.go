package forwarder

import (
	"runtime"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath/handover"
)

// PortCounters reads what was counted on a port since it was opened.
func (f *Forwarder) PortCounters(id datapath.PortID) datapath.PortCounters {
	return f.current.Load().portCounters(id)
}

// Totals reads what this forwarder and those that it replaced have counted.
func (f *Forwarder) Totals() datapath.Totals { return f.current.Load().totals() }

func (s *session) portCounters(id datapath.PortID) datapath.PortCounters {
	defer runtime.KeepAlive(s)
	return s.memory.PortCounters(id)
}

func (s *session) totals() datapath.Totals {
	defer runtime.KeepAlive(s)
	return s.memory.Totals()
}

// zeroPort gives an ID to a new port.
func (s *session) zeroPort(id datapath.PortID) { s.setOffset(id, s.memory.Counted(id).Negated()) }

func (s *session) setOffset(id datapath.PortID, offset datapath.PortCounters) {
	defer runtime.KeepAlive(s)
	ledger := &s.memory.Ledger
	ledger.Offsets[id] = offset
	ledger.Highest.Store(max(ledger.Highest.Load(), uint64(id)))
}

// carryOver makes a new forwarder count on from where another is.
func (s *session) carryOver(old *session, ports map[string]*port) {
	defer runtime.KeepAlive(s)
	s.memory.Ledger.Earlier = old.totals()
	for _, p := range ports {
		s.setOffset(p.id, old.portCounters(p.id))
	}
}

// takeCounters is carryOver for the last counts of one that was relieved.
func (s *session) takeCounters(last *handover.Settlement, meters []datapath.MeterID) {
	defer runtime.KeepAlive(s)
	s.memory.Ledger.Earlier = datapath.Totals{PortCounters: last.Totals.Counters(), Injected: last.Injected, Upcalls: last.Upcalls}
	for id, counts := range last.Ports {
		s.setOffset(id, counts.Counters())
	}
	for _, id := range meters {
		s.memory.Ledger.Meters[id] = last.Meter(id)
	}
}
