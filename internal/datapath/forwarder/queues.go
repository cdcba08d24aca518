package forwarder

import "github.com/dpdkswitchd/dpdkswitchd/internal/datapath"

// QueueCounters returns those of each port's egress queues, in the order of their IDs.
func (f *Forwarder) QueueCounters(ids ...datapath.PortID) (counters map[datapath.PortID][]datapath.QueueCounters, err error) {
	if len(ids) > 0 {
		err = f.Call("QueueCounters", ids, &counters)
	}
	return counters, err
}
