package vswitch

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch/doctor"
)

// examineFlowSources finds the bridges whose flows are missing, or that nobody keeps up to date.
func (s *Switch) examineFlowSources(r *doctor.Report) {
	all := s.OpenFlow.Statistics()
	if all.Restoring {
		r.Add(doctor.Problem, vsctl("remove", s.snapshot.root, "other_config", keyRestoreWait.key),
			"Open_vSwitch: flow-restore-wait is in force, so no new flow is forwarded and no controller is dialled")
	}
	for _, state := range all.Bridges {
		if b := s.bridges[state.Name]; b != nil && b.openflow != nil {
			examineFlowSource(r, b, state)
		}
	}
}

func examineFlowSource(r *doctor.Report, b *bridge, state ofproto.BridgeStatistics) {
	if slices.ContainsFunc(state.Controllers, func(c ofproto.ControllerStatistics) bool { return c.Connected }) {
		return
	}
	for _, c := range state.Controllers {
		if listens := strings.HasPrefix(c.Target, "p"); !listens {
			r.Add(doctor.Problem, doctor.Command("ovs-vsctl", "set-controller", b.name, "TARGET")+"  # or start the controller",
				"Bridge %q: it does not reach its controller %q: %s", b.name, c.Target,
				cmp.Or(b.openflow.ControllerStatus()[c.Target].Status["last_error"], "it is still connecting"))
		}
	}
	if state.Flows == 0 {
		r.Add(doctor.Problem, ofctl(b, "add-flow", "priority=0,actions=NORMAL")+"  # a learning switch; or add your own flows, or a controller",
			"Bridge %q: it has no flows and no controller is connected, so it drops every packet", b.name)
	}
}
