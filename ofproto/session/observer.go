package session

import (
	"maps"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// observer implements bridge.Observer.
type observer struct{ b *Bridge }

func (o observer) RulesChanged(changes []table.RuleChange, by bridge.Origin) {
	for c := range o.b.monitoring {
		c.reportChanges(changes, by)
	}
}

func (o observer) FlowRemoved(r *table.Rule, reason openflow.FlowRemovedReason) {
	b := o.b
	m := &openflow.FlowRemoved{FlowStats: openflow.FlowStats{Match: &b.match}, Reason: reason}
	r.Describe(&m.FlowStats, b.Switch.Now())
	for c := range b.conns {
		if c.wants(openflow.AsyncFlowRemoved, uint8(reason.For(c.codec.Version))) {
			c.notify(m)
		}
	}
}

func (o observer) TableStatus(m *openflow.TableStatus) {
	o.b.broadcast(openflow.AsyncTableStatus, uint8(m.Reason), m)
}

func (o observer) PortStatus(m *openflow.PortStatus) {
	o.b.broadcast(openflow.AsyncPortStatus, uint8(m.Reason), m)
}

func (o observer) PortModified(desc, was openflow.PortDesc, by bridge.Origin) {
	for c := range o.b.conns {
		// Before OpenFlow 1.5, a requester expects no echo of its port mod.
		v := c.codec.Version
		if c.wants(openflow.AsyncPortStatus, uint8(openflow.PortModified)) && desc.For(v) != was.For(v) && (by.Session != c || v >= openflow.V15) {
			c.notify(&openflow.PortStatus{Reason: openflow.PortModified, Desc: desc})
		}
	}
}

func (o observer) PacketIn(m *openflow.PacketIn, controllerID uint16) {
	o.b.sendPacketIn(m, controllerID)
}

func (o observer) TLVChanged() {
	for c := range o.b.conns {
		c.codec.TLV = o.b.Pipeline.TLV
	}
}

func (o observer) Tick() {
	o.b.expireRelay()
	for c := range o.b.conns {
		c.tick()
	}
}

func (o observer) TickTables() { o.b.applyFailMode() }

func (o observer) Control() bridge.Control {
	b := o.b
	// Only a controller that the switch dials is known again.
	roles := map[string]openflow.Role{}
	maps.Copy(roles, b.inheritedRoles)
	for c := range b.conns {
		if target := c.controller.config.Target; target != "" && !c.controller.target.Passive && c.role != openflow.RoleEqual {
			roles[target] = c.role
		}
	}
	return bridge.Control{Roles: roles, Generation: b.generation, HasGeneration: b.hasGeneration, FailedOpen: b.failedOpen}
}

func (o observer) RestoreControl(control bridge.Control) {
	b := o.b
	b.generation, b.hasGeneration, b.inheritedRoles = control.Generation, control.HasGeneration, control.Roles
	maps.DeleteFunc(b.inheritedRoles, func(target string, _ openflow.Role) bool { return b.controllers[target] == nil })
	if b.failedOpen = control.FailedOpen; b.failedOpen {
		b.lastContact = time.Time{}
	}
}

// inheritRole gives a controller's first connection the role that it had before the restart.
func (c *conn) inheritRole() {
	target := c.controller.config.Target
	if role, had := c.b.inheritedRoles[target]; had {
		c.role = role
		delete(c.b.inheritedRoles, target)
	}
}

// demoteInheritedPrimary makes way for a new primary controller.
func (b *Bridge) demoteInheritedPrimary() {
	for target := range b.inheritedRoles {
		b.inheritedRoles[target] = openflow.RoleSecondary
	}
}
