package ofproto

import (
	"maps"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/megaflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/probe"
)

// Statistics describe the slow path at one moment.
type Statistics struct {
	Cache         megaflow.Stats
	MegaflowLimit int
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
	s.lock()
	all := Statistics{Cache: s.cache.Stats(), MegaflowLimit: s.cache.Limits().MaxFlows, Restoring: s.restoring}
	bridges := s.sortedBridges()
	for _, b := range bridges {
		all.Bridges = append(all.Bridges, BridgeStatistics{
			Name: b.name, Flows: b.tables.Len(), Groups: len(b.tables.Groups), Meters: len(b.tables.Meters), Connections: len(b.conns),
		})
	}
	s.unlock()
	all.Transactions = s.TransactionStats()
	for i, b := range bridges {
		statuses := b.ControllerStatus()
		for _, target := range slices.Sorted(maps.Keys(statuses)) {
			all.Bridges[i].Controllers = append(all.Bridges[i].Controllers, ControllerStatistics{target, statuses[target].Connected, statuses[target].Role})
		}
	}
	return all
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
	s.lock()
	defer s.unlock()
	format := probe.Formatter{PortNames: map[datapath.PortID]string{}}
	for id, port := range s.pipeline.Devices() {
		format.PortNames[id] = port.Name
	}
	now := time.Now()
	for _, f := range s.cache.Busiest(n, &watch.tally) {
		busiest = append(busiest, BusyFlow{format.Match(f.Key, f.Mask), format.Actions(f.Key, f.Actions), float64(f.Packets) / now.Sub(watch.at).Seconds()})
	}
	watch.at = now
	return busiest
}
