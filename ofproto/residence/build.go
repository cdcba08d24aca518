package residence

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// admit makes a table a tenant. It is built once no transaction waits that the tenant has not heard of.
func (k *Keeper) admit(b *xlate.Bridge, t *table.Table, cause Cause) {
	if k.byTable[t] == nil {
		k.byTable[t] = &tenant{bridge: b, table: t}
		k.tenants = append(k.tenants, k.byTable[t])
	}
	k.byTable[t].cause = cause
	k.recordTenant(t, cause)
}

// withdraw gives a table back to the megaflows.
func (k *Keeper) withdraw(t *tenant) {
	delete(k.byTable, t.table)
	k.tenants = slices.DeleteFunc(k.tenants, func(other *tenant) bool { return other == t })
	t.bridge.SetResident(t.table.ID, 0)
	k.recordTenant(t.table, none)
	k.leftovers.close(t.current, t.next)
	k.leftovers.open.tenants = append(k.leftovers.open.tenants, t)
	k.reading.leaving++
}

func (k *Keeper) startBuildsIfSettled() {
	if !k.pipeline.RoundDue() && !k.next.due {
		k.startBuilds()
	}
}

// startBuilds begins an edition for each tenant that has none, or has outgrown its own.
func (k *Keeper) startBuilds() {
	for _, t := range slices.Clone(k.tenants) {
		if k.attach() && t.next == nil && !t.hidden && (t.current == nil || t.current.Outgrown()) {
			k.attend(t, func() error { return k.startBuild(t) })
		}
	}
}

func (k *Keeper) startBuild(t *tenant) (err error) {
	if t.miss == 0 {
		if t.miss, err = k.takeSlot(t, nil); err != nil {
			return err
		}
	}
	t.backlog = t.table.Kept()
	var sample []resident.Rule
	// A prime stride follows no pattern in the order of arrival.
	const prime = 1_000_003
	count, stride := len(t.backlog), prime
	if count%prime == 0 {
		stride = 1
	}
	for i, version := 0, t.bridge.Settled(); i < min(count, resident.SampleSize); i++ {
		if rule := t.backlog[i*stride%count]; rule != nil && rule.At(version) != nil {
			sample = append(sample, resident.Rule{Match: rule.AppendTerms(nil), Clauses: appendClauses(nil, rule.At(version).Actions)})
		}
	}
	built, err := resident.NewTable(k.store, sample, t.table.Len(), resident.Leaf(t.miss))
	if err == nil {
		k.editions++
		t.next = &edition{built, k.editions}
	}
	return err
}

// Building reports whether a table is on its way into the forwarder.
func (k *Keeper) Building() bool {
	return slices.ContainsFunc(k.tenants, func(t *tenant) bool { return t.current == nil })
}

// Awaits reports whether a translation has looked up a table that is about to be resident. Its megaflow would only have to go again.
// Such misses also do their share of the building, which a flood of them would otherwise starve.
func (k *Keeper) Awaits(result *xlate.Result) bool {
	const missesPerSlice = 128
	for _, t := range k.tenants {
		if t.current == nil && t.next != nil && slices.ContainsFunc(result.Lookups, func(l xlate.Lookup) bool { return l.Table == t.table }) {
			if k.awaited++; k.awaited%missesPerSlice == 0 {
				k.build()
			}
			return true
		}
	}
	return false
}

// build does a slice of the work on some next edition, and reports whether there was any.
func (k *Keeper) build() (busy bool) {
	for _, t := range k.tenants {
		if t.next != nil && !t.hidden {
			k.attend(t, func() error { return k.buildSome(t) })
			return true
		}
	}
	return false
}

func (k *Keeper) buildSome(t *tenant) error {
	if len(t.backlog) > 0 {
		return k.reconcileSome(t, &t.backlog)
	}
	if more, err := t.next.Advance(k.Slice); more || err != nil {
		return err
	}
	if err := t.next.Commit(); err != nil {
		return err
	}
	if t.current == nil {
		k.cache.Revisit(t.table)
	}
	k.leftovers.close(t.current)
	t.current, t.next, t.stay = t.next, nil, stay{}
	return k.move(t)
}

func (k *Keeper) reconcileSome(t *tenant, rules *[]*table.Rule) error {
	count, version := min(len(*rules), k.Slice), t.bridge.Settled()
	isBacklog := rules == &t.backlog
	for _, rule := range (*rules)[:count] {
		if rule == nil {
			continue
		}
		var err error
		if isBacklog && t.current != nil {
			err = k.copyToNext(t, rule)
		} else {
			err = k.reconcile(t, rule, rule.At(version))
		}
		if err != nil {
			return err
		}
	}
	if *rules = (*rules)[count:]; len(*rules) == 0 {
		*rules = nil
	}
	return nil
}

// slotOf returns the slot that a tenant has for a rule, or zero.
func (k *Keeper) slotOf(t *tenant, rule *table.Rule) resident.Slot {
	if id := resident.Slot(rule.Slot); id != 0 && k.slots.at(id).tenant == t {
		return id
	}
	return 0
}

// copyToNext gives the next edition a rule as the current one has it.
func (k *Keeper) copyToNext(t *tenant, rule *table.Rule) error {
	id := k.slotOf(t, rule)
	if id == 0 || k.slots.at(id).edition == t.next.id {
		return nil
	}
	k.slots.at(id).edition = t.next.id
	return t.next.Add(k.describe(id))
}

// reconcile gives a rule some settings in both editions, or with none takes it out.
func (k *Keeper) reconcile(t *tenant, rule *table.Rule, settings *table.Settings) (err error) {
	id := k.slotOf(t, rule)
	switch {
	case id == 0 && settings == nil, t.current == nil && t.next == nil:
		return nil
	case id == 0:
		if id, err = k.takeSlot(t, rule); err != nil {
			return err
		}
	}
	s, wanted := k.slots.at(id), xlate.Class{}
	if settings != nil {
		wanted = xlate.ClassOf(rule, settings)
		k.noteIdleTimeout(s, settings.IdleTimeout != 0 || wanted.NeedsRule)
	}
	if s.class != nil {
		if s.class.Class == wanted {
			return nil
		}
		if err := k.edit(t, id, (*resident.Table).Remove); err != nil {
			return err
		}
		k.releaseClass(s.class)
		s.class = nil
	}
	if settings == nil {
		rule.Slot, s.left, k.leftovers.open.slots = 0, true, append(k.leftovers.open.slots, id)
		return nil
	}
	if s.class, err = k.holdClass(wanted); err != nil {
		return err
	}
	if s.tie = t.table.Tie(rule); t.next != nil {
		s.edition = t.next.id
	}
	return k.edit(t, id, (*resident.Table).Add)
}

// edit adds or removes the rule of a slot in the editions that have it.
func (k *Keeper) edit(t *tenant, id resident.Slot, change func(*resident.Table, *resident.Rule) error) (err error) {
	rule := k.describe(id)
	if t.current != nil {
		err = change(t.current.Table, rule)
	}
	if err == nil && t.next != nil && k.slots.at(id).edition == t.next.id {
		err = change(t.next.Table, rule)
	}
	return err
}

// describe returns the rule of a slot, until the next call.
func (k *Keeper) describe(id resident.Slot) *resident.Rule {
	s, r := k.slots.at(id), &k.rule
	r.Match, r.Clauses = s.rule.AppendTerms(r.Match[:0]), appendClauses(r.Clauses[:0], s.class.Actions)
	r.Leaf, r.Tie = resident.NewLeaf(s.rule.Priority(), s.class.id, id), s.tie
	return r
}

func appendClauses(clauses []resident.Clause, actions *table.Actions) []resident.Clause {
	for _, c := range actions.Clauses() {
		clauses = append(clauses, resident.Clause(c))
	}
	return clauses
}
