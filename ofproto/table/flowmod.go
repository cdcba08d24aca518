package table

import (
	"fmt"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/grow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/classifier"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// FlowMod adds, modifies or deletes flows.
func (t *Txn) FlowMod(m *openflow.FlowMod) error {
	if t.set.Pace(); m.Table == openflow.MaxTable {
		return fmt.Errorf("%w: table %d holds no flows", openflow.ErrFlowModBadTable, m.Table)
	}
	if m.Command == openflow.FlowDelete || m.Command == openflow.FlowDeleteStrict {
		t.removeAll(t.targets(m, &m.FlowFilter), openflow.RemovedDelete)
		return nil
	}
	actions := t.set.actions.intern(m.Actions)
	if err := t.set.check(actions.refs, t.version); err != nil {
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
		if r := tables[i].Find(&f.Match.Key, &f.Match.Mask, m.Priority, t.version); r != nil && r.hasCookie(f) && r.Actions.Reach(f) {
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
		t.set.Pace()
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
	if m.Flags&openflow.FlowCheckOverlap != 0 && table.Find(value, mask, m.Priority, t.version) == nil &&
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
	switch twin := t.twinOf(r); {
	case twin == nil:
		r.Stamp(t.version, classifier.Ordinary)
		table.rules.Insert(r)
		t.log = grow.Append(t.log, r)
	case !twin.Inserted():
		r = twin
		r.Stamp(t.version, classifier.Ordinary)
		r.past.revived, r.past.reset = true, r.past.reset || reset
		r.restartTimeouts(t.now)
	default:
		if t.update(twin, settings, reset); twin.past != nil {
			twin.past.replaced = true
		}
		twin.ages = ages{t.now, t.now, t.now}
		return nil
	}
	table.flows++
	// The new rule is indexed last, so that it is not the one to be evicted.
	fits := t.shrink(table)
	t.set.index(r)
	if !fits {
		return fmt.Errorf("%w: table %d is limited to %d flows", openflow.ErrTableFull, table.ID, table.Limit)
	}
	return nil
}

// twinOf returns the flow that has the match and priority of a new one. Failing
// that, it returns one that the transaction removed and that the new one repeats, or nil.
func (t *Txn) twinOf(r *Rule) (removed *Rule) {
	for twin := range t.set.Tables[r.table].rules.Twins(r) {
		if twin.Inserted() {
			return twin
		}
		if twin.Since() == t.version && twin.Flags&openflow.FlowSendRemoved == 0 && twin.equal(r.Settings) {
			removed = twin
		}
	}
	return removed
}

// Flush deletes all flows, groups and meters.
func (t *Txn) Flush() {
	t.removeAll(slices.Collect(t.set.Select(openflow.AllFlows())), openflow.RemovedDelete)
	t.deleteGroups(openflow.GroupAll)
	t.DeleteMeter(openflow.MeterAll)
}
