package session

import (
	"fmt"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

const (
	// monitorBacklog is how far a peer may fall behind before its monitors pause.
	monitorBacklog = 128 << 10
	maxMonitors    = 4096
)

// monitors are a connection's flow monitors.
type monitors struct {
	byID map[uint32]*openflow.FlowMonitor
	// owed is not nil while they are paused. It holds the additions and
	// modifications to report on resuming, so it is no larger than the tables.
	owed map[*table.Rule]openflow.FlowEvent
}

// monitorOwn asks for a connection's own changes in full. ovs-ofctl sets
// ONLY_OWN to mean that, and expects the changes of others too.
const monitorOwn = openflow.MonitorOwn | openflow.MonitorOnlyOwn

var eventFlags = [...]openflow.MonitorFlags{
	openflow.FlowEventInitial:  openflow.MonitorInitial,
	openflow.FlowEventAdded:    openflow.MonitorAdd,
	openflow.FlowEventRemoved:  openflow.MonitorRemoved,
	openflow.FlowEventModified: openflow.MonitorModify,
}

// monitorRequest has the turn for the tables, so that no change falls between the initial flows and the first report.
func (c *conn) monitorRequest(request *openflow.FlowMonitorRequest) (err error) {
	c.b.Write(func() { err = c.changeMonitors(request) })
	return err
}

func (c *conn) changeMonitors(request *openflow.FlowMonitorRequest) error {
	staged, count := map[uint32]*openflow.FlowMonitor{}, len(c.monitors.byID) // nil stands for a deletion
	for _, m := range request.Monitors {
		present, changed := staged[m.ID]
		if !changed {
			present = c.monitors.byID[m.ID]
		}
		switch exists := present != nil; {
		case m.Command == openflow.MonitorCommandAdd && exists:
			return openflow.ErrMonitorExists
		case m.Command != openflow.MonitorCommandAdd && !exists:
			return openflow.ErrUnknownMonitor
		case m.Command == openflow.MonitorCommandDelete:
			staged[m.ID], count = nil, count-1
		case m.Command == openflow.MonitorCommandAdd:
			staged[m.ID], count = &m, count+1
		default:
			staged[m.ID] = &m
		}
	}
	if count > maxMonitors {
		return fmt.Errorf("%w: a connection may have %d monitors", openflow.ErrPermission, maxMonitors)
	}
	if c.b.monitoring[c] = struct{}{}; c.monitors.byID == nil {
		c.monitors.byID = map[uint32]*openflow.FlowMonitor{}
	}
	for id, m := range staged {
		if c.monitors.byID[id] = m; m == nil {
			delete(c.monitors.byID, id)
		}
	}

	initial := map[*table.Rule]openflow.MonitorFlags{}
	var order []*table.Rule
	for _, m := range request.Monitors {
		if m.Command == openflow.MonitorCommandDelete || m.Flags&openflow.MonitorInitial == 0 {
			continue
		}
		for r := range c.b.Tables.Select(&m.FlowFilter) {
			if initial[r] == 0 {
				order = append(order, r)
			}
			initial[r] |= m.Flags
		}
	}
	w := c.codec.FlowUpdates(c.b.takeScratch(), openflow.XID(c.request))
	for _, r := range order {
		c.b.Tables.Pace()
		w.AddUpdate(c.update(r, openflow.FlowEventInitial, 0, initial[r]))
	}
	c.sendScratch(w.Finish())
	return nil
}

func (c *conn) cancelMonitor(id uint32) error {
	if c.monitors.byID[id] == nil {
		return openflow.ErrUnknownMonitor
	}
	delete(c.monitors.byID, id)
	return nil
}

// interest merges the flags of the monitors that watch an event. Before is the rule's earlier
// settings, if any: a monitor hears of a flow that leaves its port, but not of one that leaves its group.
func (m *monitors) interest(r *table.Rule, before *table.Settings, event openflow.FlowEvent) (flags openflow.MonitorFlags) {
	for _, monitor := range m.byID {
		f := &monitor.FlowFilter
		if monitor.Flags&eventFlags[event] != 0 && r.In(f) && r.Actions.ReachGroup(f) && (r.Actions.ReachPort(f) || before != nil && before.Actions.ReachPort(f)) {
			flags |= monitor.Flags
		}
	}
	return flags
}

func (c *conn) update(r *table.Rule, event openflow.FlowEvent, reason openflow.FlowRemovedReason, flags openflow.MonitorFlags) *openflow.FlowUpdate {
	u := &openflow.FlowUpdate{FlowStats: openflow.FlowStats{Match: &c.b.match}, Event: event, Reason: reason}
	r.Describe(&u.FlowStats, c.s.Now())
	if flags&openflow.MonitorActions == 0 {
		u.Actions = nil
	}
	return u
}

func eventOf(change *table.RuleChange) (openflow.FlowEvent, bool) {
	switch {
	case change.Kind == table.Removed:
		return openflow.FlowEventRemoved, true
	case change.Kind == table.Added || change.Replaced:
		return openflow.FlowEventAdded, true
	}
	return openflow.FlowEventModified, change.Kind == table.Modified
}

// postpone reports whether an event waits for the monitors to resume, or cancels one that waited.
func (m *monitors) postpone(r *table.Rule, event openflow.FlowEvent, known bool) bool {
	if m.owed == nil {
		return false
	}
	earlier, owed := m.owed[r]
	switch {
	case event == openflow.FlowEventRemoved:
		delete(m.owed, r)
		return owed && earlier == openflow.FlowEventAdded
	case owed:
	case known:
		m.owed[r] = openflow.FlowEventModified
	default:
		m.owed[r] = openflow.FlowEventAdded
	}
	return true
}

// reportChanges tells the connection's monitors of a transaction.
func (c *conn) reportChanges(changes []table.RuleChange, by bridge.Origin) {
	buffer := c.b.takeScratch()
	w := c.codec.FlowUpdates(buffer, 0)
	reported, abbreviated := false, false
	for i := range changes {
		c.b.Tables.Pace()
		change := &changes[i]
		event, happened := eventOf(change)
		flags := c.monitors.interest(change.Rule, change.Before, event)
		if !happened || flags == 0 {
			if change.Kind == table.Removed {
				delete(c.monitors.owed, change.Rule)
			}
			continue
		}
		switch {
		case c.monitors.postpone(change.Rule, event, change.Kind != table.Added):
			continue
		case by.Session != c || flags&monitorOwn != 0:
			w.AddUpdate(c.update(change.Rule, event, change.Reason, flags))
		case !abbreviated:
			w.AddUpdate(&openflow.FlowUpdate{Event: openflow.FlowEventAbbreviated, XID: by.XID})
			abbreviated = true
		}
		reported = true
	}
	if !reported {
		c.b.scratch = buffer
		return
	}
	c.sendScratch(w.Finish())
	if c.monitors.owed == nil && c.out.backlog() > monitorBacklog {
		c.monitors.owed = map[*table.Rule]openflow.FlowEvent{}
		c.notify(&openflow.FlowMonitorPaused{})
	}
}

// resumeMonitors catches up once the peer of paused monitors has read everything.
func (c *conn) resumeMonitors() {
	if c.monitors.owed == nil || c.out.backlog() > 0 || c.b.Tables.Busy() {
		return
	}
	if len(c.monitors.owed) > 0 {
		w := c.codec.FlowUpdates(c.b.scratch, 0)
		for r, event := range c.monitors.owed {
			flags := c.monitors.interest(r, nil, event)
			w.AddUpdate(c.update(r, event, 0, flags))
		}
		c.sendScratch(w.Finish())
	}
	c.monitors.owed = nil
	c.notify(&openflow.FlowMonitorResumed{})
}
