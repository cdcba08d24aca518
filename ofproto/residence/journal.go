package residence

import (
	"maps"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/journal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// The tables and their counters outlive the control process. The journal says which tables
// are resident, whose each slot is and how much of its count has been recorded, and what each
// class means. A successor builds the tables anew with the same slots and classes, so the
// megaflows behind them stay, and no packet is counted twice or not at all.

// SetJournal goes on in a journal that has all counters as they are now, or with nil in none.
func (k *Keeper) SetJournal(j *table.Journal) {
	if k.journal = j; j == nil {
		return
	}
	for _, t := range k.tenants {
		k.recordTenant(t.table, t.cause)
	}
	for _, c := range k.classes.byID {
		k.recordClass(c)
	}
	for id := range k.slots.end {
		if s := k.slots.at(id); s.tenant != nil {
			s.recorded = s.counted
			k.recordSlot(id)
		}
	}
}

func (k *Keeper) recordTenant(t *table.Table, cause Cause) {
	if k.journal != nil {
		k.journal.Begin(journal.KindResident, uint64(cause))
		k.journal.VisitAccount(t, nil)
	}
}

func (k *Keeper) recordClass(c *class) {
	if k.journal != nil {
		k.journal.Begin(journal.KindClass, c.name, uint64(c.id))
	}
}

func (k *Keeper) recordSlot(id resident.Slot) {
	if s := k.slots.at(id); k.journal != nil {
		k.journal.Begin(journal.KindSlot, uint64(id), s.recorded.Packets, s.recorded.Bytes)
		k.journal.VisitAccount(s.tenant.table, s.rule)
	}
}

// record reports to the journal what a slot has been credited with since the last time.
func (k *Keeper) record(id resident.Slot) {
	if s := k.slots.at(id); s.tenant != nil && s.counted != s.recorded && k.journal != nil {
		visit := s.visit()
		visit.Record(k.journal, s.counted.Packets-s.recorded.Packets, s.counted.Bytes-s.recorded.Bytes)
		s.recorded = s.counted
		k.recordSlot(id)
	}
}

// recordEnd reports the last packets of a slot, and that it stands for nothing any more.
func (k *Keeper) recordEnd(id resident.Slot) {
	if k.record(id); k.slots.at(id).tenant != nil && k.journal != nil {
		k.journal.Begin(journal.KindSlot, uint64(id), 0, 0)
		k.journal.VisitAccount(nil, nil)
	}
}

// Recorded is what a journal has of resident tables. Its zero value has none.
type Recorded struct {
	replay  *table.Replay
	tenants map[table.Account]Cause
	classes map[uint64]resident.Class
	slots   []recordedSlot
}

type recordedSlot struct {
	resident.Count
	table.Account
}

// Read reads a record of journal.KindResident, journal.KindClass or journal.KindSlot.
func (r *Recorded) Read(p *table.Replay, kind journal.Kind) {
	if r.replay == nil {
		*r = Recorded{replay: p, tenants: map[table.Account]Cause{}, classes: map[uint64]resident.Class{}}
	}
	switch first := p.Uint(); kind {
	case journal.KindResident:
		r.tenants[p.Account()] = Cause(first)
	case journal.KindClass:
		r.classes[first] = resident.Class(p.Uint() % resident.MaxClasses)
	default:
		id := int(first % resident.MaxSlots)
		r.slots = append(r.slots, make([]recordedSlot, max(0, id+1-len(r.slots)))...)
		r.slots[id] = recordedSlot{resident.Count{Packets: p.Uint(), Bytes: p.Uint()}, p.Account()}
	}
}

// Inherit builds the tables that an earlier process kept, and credits what they counted meanwhile.
// The pipeline must be as that left it. The old tables stay until the megaflows have been inherited.
func (k *Keeper) Inherit(r *Recorded, now time.Time) {
	if r.replay == nil || !k.attach() {
		return
	}
	for account, cause := range r.tenants {
		if t, _, _ := r.replay.Visited(account); t != nil && cause != none && k.pipeline.BridgeOf(t) != nil {
			k.admit(k.pipeline.BridgeOf(t), t, cause)
		}
	}
	k.findTallies()
	withdrawn := map[*table.Table]*tenant{}
	for id, recorded := range r.slots[:min(len(r.slots), int(k.slots.end))] {
		k.inheritSlot(resident.Slot(id), recorded, r.replay, withdrawn, now)
	}
	k.leftovers.open.tenants = slices.AppendSeq(k.leftovers.open.tenants, maps.Values(withdrawn))
	k.reading.leaving += len(withdrawn)

	k.classes.inherited = r.classes
	for k.startBuilds(); k.build(); {
	}
	k.classes.inherited = nil
}

func (k *Keeper) inheritSlot(id resident.Slot, recorded recordedSlot, p *table.Replay, withdrawn map[*table.Table]*tenant, now time.Time) {
	owner, rule, named := p.Visited(recorded.Account)
	if owner == nil || k.reading.tallies.Total(id).Packets < recorded.Packets {
		return
	}
	t := k.byTable[owner]
	switch {
	case t != nil && !named && t.miss == 0:
		t.miss = id
	case t != nil && rule != nil && rule.Slot == 0:
		rule.Slot = uint32(id)
	default:
		if named && rule == nil {
			rule = &k.removed
		}
		if withdrawn[owner] == nil {
			withdrawn[owner] = &tenant{table: owner}
		}
		t = withdrawn[owner]
	}
	*k.slots.at(id) = slot{tenant: t, rule: rule, counted: recorded.Count, recorded: recorded.Count}
	k.credit(id, now)
}
