package vswitch

import (
	"cmp"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bfd"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lldp"
)

// InterfaceState describes an interface at one moment.
type InterfaceState struct {
	Name, Bridge, Type string
	Options            map[string]string
	OFPort             uint16          // zero if it has failed
	Device             datapath.PortID // zero without one
	Error              string
	LinkUp             bool
	LinkResets         uint64
	MTU                int
	Ingress, Egress    datapath.Policer
	Discipline         datapath.Discipline
	QueuedRates        datapath.Rates // of all the queues together
	Queues             []QueueState
	BFD                *bfd.Status     `json:",omitzero"`
	Tree               *TreePortState  `json:",omitzero"`
	LLDP               bool            `json:",omitzero"`
	Neighbors          []lldp.Neighbor `json:",omitzero"`
	ofproto.PortCounters
	// DeviceDrops counts frames that the device lost before a worker could
	// take them. It is as old as the statistics column.
	DeviceDrops  uint64
	DeviceFaults uint64
	Drops        Drops
}

// Drops counts dropped packets by the name of the reason, leaving out those that never occurred.
type Drops map[string]uint64

func dropsOf(counters datapath.PortCounters) (drops Drops) {
	for reason, count := range counters.Drops {
		if count > 0 {
			if drops == nil {
				drops = Drops{}
			}
			drops[datapath.DropReason(reason).String()] = count
		}
	}
	return drops
}

// State describes all interfaces. Its totals include devices that are gone.
type State struct {
	Interfaces []InterfaceState // by bridge and name
	Sockets    []SocketState    `json:",omitzero"`
	Rx, Tx     datapath.Counters
	Drops      Drops
	// FromControl and ToControl count the packets that the control process made, and was given.
	FromControl, ToControl uint64
}

// State reads the counters without disturbing a worker.
func (s *Switch) State() State {
	s.mu.Lock()
	defer s.mu.Unlock()
	total, interfaces := s.Forwarder.Totals(), make([]InterfaceState, 0, len(s.interfaces))
	queues := s.queueCounters()
	for _, i := range s.interfaces {
		state := InterfaceState{
			Name: i.name, Bridge: i.bridge, Type: i.kind, Options: i.row.TextMap("options"), OFPort: i.ofport, Error: errorText(i.failure),
			LinkUp: i.ofport != 0 && i.status.LinkUp, LinkResets: i.status.LinkResets, MTU: i.status.MTU, DeviceFaults: i.faults.Count,
		}
		if i.handle != nil {
			counted := s.Forwarder.PortCounters(i.handle.id)
			state.Device, state.PortCounters, state.Drops = i.handle.id, i.handle.combine(counted), dropsOf(counted)
			state.DeviceDrops, state.Ingress, state.Egress = i.handle.lostOnReceipt(), i.applied.Ingress, i.applied.Egress
			state.Discipline, state.QueuedRates, state.Queues = i.applied.Queueing.Discipline, i.applied.Queueing.Port, i.queueStates(queues[i.handle.id])
		} else if i.ofport != 0 {
			state.PortCounters = i.owner.openflow.PortCounters(i.ofport)
		}
		if i.ofport != 0 && (keyBFDEnable.of(i.row) || keyLLDP.of(i.row) || i.inTree) {
			link := i.owner.openflow.LinkStatus(i.ofport)
			state.BFD, state.Tree = link.BFD, treePortState(link.Tree, isRapid(i.owner.row))
			state.LLDP, state.Neighbors = keyLLDP.of(i.row), link.Neighbors
		}
		interfaces = append(interfaces, state)
	}
	slices.SortFunc(interfaces, func(a, b InterfaceState) int {
		return cmp.Or(cmp.Compare(a.Bridge, b.Bridge), naturally(a.Name, b.Name))
	})
	return State{Interfaces: interfaces, Sockets: s.socketStates(), Rx: total.Rx, Tx: total.Tx, Drops: dropsOf(total.PortCounters), FromControl: total.Injected, ToControl: total.Upcalls}
}
