package lacp

import (
	"fmt"
	"io"
	"net"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
)

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

// Show describes the port as "ovs-appctl lacp/show" does.
func (g *Group) Show(w io.Writer, name string) {
	c := &g.config
	fmt.Fprintf(w, "---- %s ----\n  status: %s%s\n  sys_id: %v\n  sys_priority: %d\n  aggregation key: %d\n  lacp_time: %s\n",
		logging.Printable(name), either(c.Active, "active", "passive"), either(g.status == Negotiated, " negotiated", ""),
		net.HardwareAddr(c.System[:]), c.SystemPriority, g.key, either(c.Fast, "fast", "slow"))
	for _, m := range g.members {
		fmt.Fprintf(w, "\nmember: %s: %v %s\n  port_id: %d\n  port_priority: %d\n  may_enable: %t\n",
			logging.Printable(m.Name), m.freshness, either(m.attached, "attached", "detached"), m.Port, m.Priority, g.MayEnable(m))
		g.actor(m).show(w, "actor")
		m.partner.show(w, "partner")
	}
}

func (i Info) show(w io.Writer, end string) {
	fmt.Fprintf(w, "\n  %[1]s sys_id: %[2]v\n  %[1]s sys_priority: %[3]d\n  %[1]s port_id: %[4]d\n"+
		"  %[1]s port_priority: %[5]d\n  %[1]s key: %[6]d\n  %[1]s state:%[7]v\n",
		end, net.HardwareAddr(i.System[:]), i.SystemPriority, i.Port, i.PortPriority, i.Key, i.State)
}

// ShowStats describes the port as "ovs-appctl lacp/show-stats" does.
func (g *Group) ShowStats(w io.Writer, name string) {
	fmt.Fprintf(w, "---- %s statistics ----\n", logging.Printable(name))
	for _, m := range g.members {
		s := &m.Stats
		fmt.Fprintf(w, "\nmember: %s:\n  TX PDUs: %d\n  RX PDUs: %d\n  RX Bad PDUs: %d\n  RX Marker Request PDUs: %d\n"+
			"  Link Expired: %d\n  Link Defaulted: %d\n  Carrier Status Changed: %d\n",
			logging.Printable(m.Name), s.Sent, s.Received, s.Bad, s.Markers, s.Expired, s.Defaulted, s.CarrierChanges)
	}
}
