package pmd

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath/handover"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/vhostuser"
)

// This file turns the forwarder's state into the handover's format, and back.

// listMegaflows is for a time at which control sends no commands.
func listMegaflows(memory *datapath.Memory) *handover.Megaflows {
	var all handover.Megaflows
	var key, mask flow.Key
	published := memory.CommandHead.Load()
	for id := range datapath.BlockID(memory.Catalog.Blocks.Load()).First() {
		if entry := &memory.Catalog.Entries[id]; entry.InForce(published) {
			memory.Describe(entry, &key, &mask)
			all.Add(datapath.Bequest{MegaflowName: datapath.MegaflowName{ID: id, Serial: entry.Serial}, Key: &key, Lapsed: memory.Leases.HasLapsed(id)})
		}
	}
	return &all
}

func (m *manager) settle(meters []datapath.MeterID) *handover.Settlement {
	m.succeeding.Lock()
	defer m.succeeding.Unlock()
	if !m.relieved.Load() {
		return &handover.Settlement{}
	}
	defer m.lock()()
	totals := m.memory.Totals()
	s := &handover.Settlement{
		Relieved: true, Ports: map[datapath.PortID]handover.PortCounts{},
		Totals: handover.PortCountsOf(totals.PortCounters), Injected: totals.Injected, Upcalls: totals.Upcalls,
	}
	for id := range m.ports {
		s.Ports[id] = handover.PortCountsOf(m.memory.PortCounters(id))
	}
	for _, id := range meters {
		s.SetMeter(id, m.memory.MeterCounters(id%datapath.MaxMeters))
	}
	addTallies(&s.Tallies, m.memory)
	return s
}

// addTallies includes the megaflows that were removed, whose last packets control may not have seen.
func addTallies(to *handover.Tallies, memory *datapath.Memory) {
	workers := memory.UsedWorkers()
	for i := range workers {
		records := &workers[i].Records
		for slot := datapath.Slot(datapath.BlockSize); slot < datapath.Slot(records.Pages.Load()+1)*datapath.BlockSize; slot++ {
			if record := records.At(slot); record.Packets != 0 {
				to.AddMegaflow(datapath.MegaflowName{ID: records.IDAt(slot), Serial: record.Serial.Load()}, record.Counters)
			}
		}
	}
	tallies := memory.Residents.Tallies(nil, len(workers))
	for slot := range memory.Residents.Slots() {
		if count := tallies.Total(slot); count.Packets != 0 {
			to.AddSlot(slot, count)
		}
	}
}

func queuesToHand(counters []datapath.QueueCounters) (queues []handover.Queue) {
	for _, c := range counters {
		queues = append(queues, handover.Queue{ID: c.ID, Sent: handover.Count(c.Sent), Dropped: c.Dropped})
	}
	return queues
}

func handedQueues(queues []handover.Queue) (counters []datapath.QueueCounters) {
	for _, q := range queues {
		counters = append(counters, datapath.QueueCounters{ID: q.ID, Sent: datapath.Counters(q.Sent), Dropped: q.Dropped})
	}
	return counters
}

func guestsToHand(port datapath.PortID, s vhostuser.Session) handover.Guests {
	handed := handover.Guests{Port: port, Listener: s.Listener}
	for _, g := range s.Guests {
		guest := handover.Guest{Conn: g.Conn}
		for _, m := range g.Messages {
			guest.Messages = append(guest.Messages, handover.GuestMessage{Request: uint32(m.Request), Payload: m.Payload, Files: m.Files})
		}
		handed.Guests = append(handed.Guests, guest)
	}
	return handed
}

func handedGuests(handed handover.Guests) vhostuser.Session {
	s := vhostuser.Session{Listener: handed.Listener}
	for _, g := range handed.Guests {
		guest := vhostuser.Guest{Conn: g.Conn}
		for _, m := range g.Messages {
			guest.Messages = append(guest.Messages, vhostuser.Message{Request: vhostuser.Request(m.Request), Payload: m.Payload, Files: m.Files})
		}
		s.Guests = append(s.Guests, guest)
	}
	return s
}
