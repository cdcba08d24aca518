package perf

import (
	"fmt"
	"strconv"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

var egressQueues = newScope(func(s *Snapshot, visit func(*vswitch.QueueState, ...string)) {
	eachPort(s, func(p port, _ ...string) {
		for i := range p.Queues {
			visit(&p.Queues[i], p.Bridge, p.Name, strconv.Itoa(int(p.Queues[i].ID)))
		}
	})
}, "bridge", "interface", "queue")

func (s *Snapshot) queueTable() Table {
	table := Table{{"INTERFACE", ">QUEUE", "QOS", ">SENT", ">DROPPED"}}
	eachPort(s, func(p port, _ ...string) {
		for _, q := range p.Queues {
			table.Add(p.Name, q.ID, p.Discipline, q.Sent.Packets, q.Dropped)
		}
	})
	return table
}

type qosReport struct {
	Interface string
	Egress    datapath.Policer
	Dropped   uint64 // by that policer

	Discipline datapath.Discipline
	Rates      datapath.Rates
	Queues     []vswitch.QueueState
}

func (m *Monitor) findInterface(name string) (port, error) {
	for _, i := range m.Switch.State().Interfaces {
		if i.Name == name {
			return &i, nil
		}
	}
	return nil, fmt.Errorf("no interface is named %q", name)
}

func (m *Monitor) showQoS(args []string) (fmt.Stringer, error) {
	i, err := m.findInterface(args[0])
	if err != nil {
		return nil, err
	}
	return qosReport{i.Name, i.Egress, i.Drops[datapath.DropEgressPolicer.String()], i.Discipline, i.QueuedRates, i.Queues}, nil
}

func (m *Monitor) showQoSTypes(args []string) (fmt.Stringer, error) {
	i, err := m.findInterface(args[0])
	if err != nil {
		return nil, err
	}
	if i.Device == datapath.NoPort {
		return lines{i.Name + " has no device, and so takes no QoS"}, nil
	}
	var types lines
	for _, name := range vswitch.QoSTypes {
		types = append(types, "QoS type: "+name)
	}
	return types, nil
}

func (r qosReport) String() string {
	if r.Egress.BytesPerSecond != 0 {
		return lines{
			"QoS: " + r.Interface + " egress-policer",
			fmt.Sprint("cbs: ", r.Egress.BurstBytes), fmt.Sprint("cir: ", r.Egress.BytesPerSecond), fmt.Sprint("dropped: ", r.Dropped),
		}.String()
	}
	if r.Discipline == "" {
		return lines{"QoS not configured on " + r.Interface}.String()
	}
	var out text
	out.line("QoS: %s %s", r.Interface, r.Discipline)
	r.writeRates(&out, "", r.Rates)
	for _, q := range r.Queues {
		if out.line(""); q.ID == 0 {
			out.line("Default:")
		} else {
			out.line("Queue %d:", q.ID)
		}
		if r.writeRates(&out, "  ", q.Rates); r.Discipline == datapath.Shaping {
			out.line("  priority: %d", q.Priority)
		}
		out.line("  tx_packets: %d", q.Sent.Packets)
		out.line("  tx_bytes: %d", q.Sent.Bytes)
		out.line("  tx_errors: %d", q.Dropped)
	}
	return out.String()
}

// writeRates writes those that are set, under the names and in the units of the settings.
func (r qosReport) writeRates(out *text, indent string, rates datapath.Rates) {
	type setting struct {
		key   string
		value uint64
	}
	settings := []setting{{"cbs", rates.Burst}, {"cir", rates.Assured}, {"ebs", rates.ExcessBurst}, {"eir", rates.Excess}}
	if r.Discipline == datapath.Shaping {
		settings = []setting{{"burst", 8 * rates.Burst}, {"max-rate", 8 * rates.Limit}, {"min-rate", 8 * rates.Assured}}
	}
	for _, s := range settings {
		if s.value != 0 {
			out.line("%s%s: %d", indent, s.key, s.value)
		}
	}
}
