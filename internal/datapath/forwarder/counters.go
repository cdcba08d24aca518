package forwarder

import (
	"runtime"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

// The workers' counters are never reset, not even when a port closes, so the totals
// miss no packet that was still on its way. Reading them disturbs no worker.

// PortCounters reads what was counted on a port since it was opened.
func (f *Forwarder) PortCounters(id datapath.PortID) datapath.PortCounters {
	return f.current.Load().portCounters(id)
}

// Totals reads what this forwarder and those that it replaced have counted.
func (f *Forwarder) Totals() datapath.Totals { return f.current.Load().totals() }

// addCounted adds what the workers ever counted under an ID.
func (s *session) addCounted(total *datapath.PortCounters, id datapath.PortID) {
	defer runtime.KeepAlive(s)
	workers := s.memory.UsedWorkers()
	for i := range workers {
		total.Add(workers[i].Ports[id])
	}
}

func (s *session) portCounters(id datapath.PortID) datapath.PortCounters {
	total := s.memory.Ledger.Offsets[id]
	s.addCounted(&total, id)
	return total
}

func (s *session) totals() datapath.Totals {
	defer runtime.KeepAlive(s)
	total, workers := s.memory.Ledger.Earlier, s.memory.UsedWorkers()
	for id := range datapath.PortID(s.memory.Ledger.Highest.Load()) + 1 {
		s.addCounted(&total.PortCounters, id)
	}
	s.addCounted(&total.PortCounters, datapath.TunnelPort)
	for i := range workers {
		total.Injected += workers[i].Counters.Injected
		total.Upcalls += workers[i].Counters.Upcalls
	}
	return total
}

// zeroPort gives an ID to a new port.
func (s *session) zeroPort(id datapath.PortID) {
	var counted datapath.PortCounters
	s.addCounted(&counted, id)
	s.setOffset(id, counted.Negated())
}

func (s *session) setOffset(id datapath.PortID, offset datapath.PortCounters) {
	defer runtime.KeepAlive(s)
	ledger := &s.memory.Ledger
	ledger.Offsets[id] = offset
	ledger.Highest.Store(max(ledger.Highest.Load(), uint64(id)))
}

// carryOver makes a new forwarder count on from where an ended one stopped.
func (s *session) carryOver(old *session, ports map[string]*port) {
	defer runtime.KeepAlive(s)
	s.memory.Ledger.Earlier = old.totals()
	for _, p := range ports {
		s.setOffset(p.id, old.portCounters(p.id))
	}
}
