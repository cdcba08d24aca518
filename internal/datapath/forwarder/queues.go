package forwarder

import "github.com/dpdkswitchd/dpdkswitchd/internal/datapath"

// QueueCounters returns those of a port's egress queues, in the order of their IDs.
func (f *Forwarder) QueueCounters(id datapath.PortID) (counters []datapath.QueueCounters, err error) {
	err = f.Call("QueueCounters", id, &counters)
	return counters, err
}
