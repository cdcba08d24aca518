package residence

import (
	"errors"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

var errNoSlot = errors.New("resident tables have too many rules")

// slot is the counters of a rule, or of a table's misses.
type slot struct {
	tenant *tenant     // nil if it is free
	rule   *table.Rule // nil for the misses
	class  *class      // while the editions have the rule

	counted  resident.Count
	recorded resident.Count // the part of counted that the journal has

	tie     uint32
	edition uint32 // the last that began without the rule, and was given it
	left    bool   // its rule is gone, so it is in a leftover
	idles   bool   // the rule has an idle timeout
	// busyUntil is the reading from which such a rule's packets are to be recorded, or zero.
	busyUntil uint32
}

// slots holds them in pages, which never move. Slot zero is none.
type slots struct {
	pages []*[pageSlots]slot
	end   resident.Slot
	free  []resident.Slot
}

const pageSlots = 1024

func (ss *slots) at(id resident.Slot) *slot { return &ss.pages[id/pageSlots][id%pageSlots] }

func (ss *slots) extend(end resident.Slot) {
	for ss.end = end; len(ss.pages)*pageSlots < int(end); {
		ss.pages = append(ss.pages, new([pageSlots]slot))
	}
}

// Rule implements xlate.Residents.
func (k *Keeper) Rule(id resident.Slot) *table.Rule {
	if id >= k.slots.end || k.slots.at(id).rule == &k.removed {
		return nil
	}
	return k.slots.at(id).rule
}

// inheritSlots keeps the slots of an earlier process out of use, until its tables are.
func (k *Keeper) inheritSlots() {
	k.slots.extend(max(1, k.shared.Slots()))
	k.leftovers.inheritedSlots = k.slots.end
}

func (k *Keeper) takeSlot(t *tenant, rule *table.Rule) (id resident.Slot, err error) {
	ss := &k.slots
	switch last := len(ss.free) - 1; {
	case last >= 0:
		id, ss.free = ss.free[last], ss.free[:last]
	case ss.end == resident.MaxSlots:
		return 0, errNoSlot
	default:
		id = ss.end
		ss.extend(id + 1)
		k.shared.PrepareSlots(ss.end, k.forwarder.Workers())
	}
	s := ss.at(id)
	if s.tenant, s.rule, s.recorded = t, rule, s.counted; rule != nil {
		rule.Slot = uint32(id)
	}
	k.recordSlot(id)
	return id, nil
}

// freeSlot takes back a slot that counts no more.
func (k *Keeper) freeSlot(id resident.Slot, now time.Time) {
	k.credit(id, now)
	k.recordEnd(id)
	s := k.slots.at(id)
	if s.rule != nil && s.rule.Slot == uint32(id) {
		s.rule.Slot = 0
	}
	if s.class != nil {
		k.dropClass(s.class)
	}
	if s.idles {
		k.reading.idlers--
	}
	*s, k.slots.free = slot{counted: s.counted, recorded: s.counted}, append(k.slots.free, id)
	k.invalidate(xlate.SlotTag(id))
}

func (s *slot) visit() xlate.Visit { return xlate.Visit{Table: s.tenant.table, Rule: s.rule} }
