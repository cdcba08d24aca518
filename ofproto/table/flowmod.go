package table

import (
	"fmt"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// FlowMod adds, modifies or deletes flows.
func (t *Txn) FlowMod(m *openflow.FlowMod) error {
	if m.Table == openflow.MaxTable {
		return fmt.Errorf("%w: table %d holds no flows", openflow.ErrFlowModBadTable, m.Table)
	}
	if m.Command == openflow.FlowDelete || m.Command == openflow.FlowDeleteStrict {
		t.removeAll(t.targets(m, &m.FlowFilter), openflow.RemovedDelete)
		return nil
	}
	actions := t.set.actions.intern(m.Actions)
	if err := t.set.check(actions.refs); err != nil {
		return err
	}
	if m.Command == openflow.FlowAdd {
		return t.add(m, actions)
	}
	return t.modify(m, actions)
}

// targets returns the flows that a modify or a delete applies to.
func (t *Txn) targets(m *openflow.FlowMod, f *openflow.FlowFilter) (rules []*Rule) {
	if m.Command == openflow.FlowModify || m.Command == openflow.FlowDelete {
		return slices.Collect(t.set.Select(f))
	}
	tables := t.set.Range(f.Table)
	for i := range tables {
		if tables[i].Len() == 0 {
			continue
		}
		if r := tables[i].Find(&f.Match.Key, &f.Match.Mask, m.Priority); r != nil && r.hasCookie(f) && r.Actions.Reach(f) {
			rules = append(rules, r)
		}
	}
	return rules
}

func (t *Txn) modify(m *openflow.FlowMod, actions *Actions) error {
	filter := m.FlowFilter
	filter.OutPort, filter.OutGroup = openflow.PortAny, openflow.GroupAny
	rules := t.targets(m, &filter)
	if len(rules) == 0 && m.AddIfMissing {
		return t.add(m, actions)
	}
	for _, r := range rules {
		settings := r.Settings
		settings.Actions = actions
		if m.SetCookie {
			settings.Cookie = m.NewCookie
		}
		t.update(r, settings, m.Flags&openflow.FlowResetCounts != 0)
	}
	return nil
}

func (t *Txn) add(m *openflow.FlowMod, actions *Actions) error {
	table := &t.set.Range(m.Table)[0]
	value, mask := &m.Match.Key, &m.Match.Mask
	if m.Flags&openflow.FlowCheckOverlap != 0 && table.Find(value, mask, m.Priority) == nil &&
		table.rules.Overlaps(value, mask, m.Priority) {
		return openflow.ErrOverlap
	}
	r := &Rule{
		Settings: Settings{actions, m.NewCookie, m.IdleTimeout, m.HardTimeout, m.Importance, m.Flags},
		ages:     ages{t.now, t.now, t.now},
		table:    table.ID,
	}
	table.rules.Prepare(r, value, mask, m.Priority)
	settings, reset := r.Settings, m.Flags&openflow.FlowResetCounts != 0
	old := t.exhume(r)
	if old != nil && !old.Inserted() {
		r = old
	}
	if existing := table.insert(r); existing != nil {
		t.update(existing, settings, reset).Replaced = true
		existing.ages = ages{t.now, t.now, t.now}
		return nil
	}
	change := t.touch(r, false)
	if r == old {
		change.revived, change.Reset = true, change.Reset || reset
		r.restartTimeouts(t.now)
	}
	// The new rule is indexed last, so that it is not the one to be evicted.
	fits := t.shrink(table)
	t.set.index(r)
	if !fits {
		return fmt.Errorf("%w: table %d is limited to %d flows", openflow.ErrTableFull, table.ID, table.Limit)
	}
	return nil
}

// Flush deletes all flows, groups and meters.
func (t *Txn) Flush() {
	t.removeAll(slices.Collect(t.set.Select(openflow.AllFlows())), openflow.RemovedDelete)
	t.deleteGroups(openflow.GroupAll)
	t.DeleteMeter(openflow.MeterAll)
}
