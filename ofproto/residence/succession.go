package residence

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// A forwarder that takes over from another gets the tables built anew, with other slots but the
// same classes, so that the megaflows and the parked packets behind them keep their meaning.

// Credit credits what the slots of a forwarder that was replaced have counted beyond the journal.
func (r *Recorded) Credit(legacy datapath.Legacy, now time.Time) {
	for id, recorded := range r.slots {
		if total := legacy.Slots[resident.Slot(id)]; total.Packets > recorded.Packets {
			r.replay.CreditAccount(recorded.Account, total.Packets-recorded.Packets, total.Bytes-recorded.Bytes, now)
		}
	}
}

// Estate is what a keeper that goes on must remember of the forwarder that it has left.
type Estate struct {
	slots   slots
	classes map[uint64]resident.Class
}

// Leave is Reset for a forwarder that still counts.
func (k *Keeper) Leave(now time.Time) Estate {
	estate := Estate{k.slots, map[uint64]resident.Class{}} // Reset credits the slots, and leaves their pages alone
	for id, c := range k.classes.byID {
		estate.classes[c.name] = id
	}
	k.Reset(now)
	return estate
}

// Rebuild gives the new forwarder the tables.
func (k *Keeper) Rebuild(estate Estate) {
	k.classes.inherited = estate.classes
	for k.startBuildsIfSettled(); k.build(); {
	}
	k.classes.inherited = nil
}

// CreditEstate credits what the slots have counted since Leave.
func (k *Keeper) CreditEstate(estate Estate, legacy datapath.Legacy, now time.Time) {
	for id, total := range legacy.Slots {
		if id >= estate.slots.end {
			continue
		}
		if s := estate.slots.at(id); s.tenant != nil && total.Packets > s.counted.Packets {
			visit, rest := s.visit(), total.Minus(datapath.Counters(s.counted))
			if visit.Credit(rest.Packets, rest.Bytes, now); k.journal != nil {
				visit.Record(k.journal, rest.Packets, rest.Bytes)
			}
		}
	}
}
