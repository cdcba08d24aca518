package ofproto

import (
	"maps"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/megaflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/probe"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/residence"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/session"
)

// Statistics describe the slow path at one moment.
type Statistics struct {
	Cache         megaflow.Stats
	MegaflowLimit int
	Residents     []residence.Status
	Transactions  TransactionStats
	Restoring     bool // flow-restore-wait is set
	Bridges       []BridgeStatistics
}

// BridgeStatistics describe one bridge.
type BridgeStatistics struct {
	Name                               string
	Flows, Groups, Meters, Connections int
	Controllers                        []ControllerStatistics
}

// ControllerStatistics describe one configured controller.
type ControllerStatistics struct {
	Target    string
	Connected bool
	Role      string
}

// Statistics costs the same whatever the number of flows.
func (s *Switch) Statistics() Statistics {
	defer s.lock()()
	core := s.core
	all := Statistics{Cache: core.Cache.Stats(), MegaflowLimit: core.Cache.Limits().MaxFlows, Transactions: core.Transactions, Restoring: core.Restoring}
	all.Residents = core.Cache.Residents()
	for _, b := range core.SortedBridges() {
		sessions := session.Of(b)
		stats := BridgeStatistics{Name: b.Name, Flows: b.Tables.Len(), Groups: len(b.Tables.Groups), Meters: len(b.Tables.Meters), Connections: sessions.Connections()}
		statuses := sessions.ControllerStatus()
		for _, target := range slices.Sorted(maps.Keys(statuses)) {
			stats.Controllers = append(stats.Controllers, ControllerStatistics{target, statuses[target].Connected, statuses[target].Role})
		}
		all.Bridges = append(all.Bridges, stats)
	}
	return all
}

// Megaflows counts the megaflows.
func (s *Switch) Megaflows() int {
	defer s.lock()()
	return s.core.Cache.Stats().Flows
}

// BusyFlow describes a megaflow in the syntax of dpctl/dump-flows.
type BusyFlow struct {
	Match, Actions   string
	PacketsPerSecond float64
}

// FlowWatch is one observer's memory of the megaflows. The zero value has seen none.
type FlowWatch struct {
	tally megaflow.Tally
	at    time.Time
}

// BusiestFlows returns the megaflows with the highest rates since the watch last
// looked: at most n, which must be positive.
func (s *Switch) BusiestFlows(n int, watch *FlowWatch) (busiest []BusyFlow) {
	defer s.lock()()
	s.core.Credit()
	format := probe.Formatter{PortNames: s.core.Pipeline.DeviceNames()}
	now := time.Now()
	for _, f := range s.core.Cache.Busiest(n, &watch.tally) {
		busiest = append(busiest, BusyFlow{format.Match(f.Key, f.Mask), format.Actions(f.Key, f.Actions), float64(f.Packets) / now.Sub(watch.at).Seconds()})
	}
	watch.at = now
	return busiest
}
