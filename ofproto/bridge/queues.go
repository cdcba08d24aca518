package bridge

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// queues returns the egress queues that a request names. A port without any has queue zero, which all that it sends goes through.
func (p *Port) queues(wanted uint32) (ids []datapath.QueueID) {
	all := p.Config.Queues
	if len(all) == 0 {
		all = []xlate.Queue{{}}
	}
	for _, q := range all {
		if wanted == openflow.QueueAll || wanted == uint32(q.ID) {
			ids = append(ids, q.ID)
		}
	}
	return ids
}

// queueError says why a request that found that many queues fails, if it does.
func (b *Bridge) queueError(number openflow.Port, queue uint32, found int) error {
	switch {
	case number != openflow.PortAny && b.Ports[number] == nil:
		return openflow.ErrQueueBadPort
	case found == 0 && queue != openflow.QueueAll:
		return openflow.ErrQueueBadQueue
	}
	return nil
}

// QueueStats lets go of the lock while it asks the devices.
func (b *Bridge) QueueStats(m *openflow.QueueStatsRequest) (*openflow.QueueStatsReply, error) {
	var reply openflow.QueueStatsReply
	for _, total := range b.PortStats(m.Port) {
		p := b.Ports[total.Port]
		if p == nil {
			continue
		}
		counters := []datapath.QueueCounters{{Sent: datapath.Counters{Packets: total.TxPackets, Bytes: total.TxBytes}, Dropped: total.TxDropped}}
		if device := p.Config.Device; device != nil && len(p.Config.Queues) > 0 {
			b.Switch.Unlocked(func() { counters = device.Queues() })
		}
		for _, c := range counters {
			if m.Queue == openflow.QueueAll || m.Queue == uint32(c.ID) {
				reply.Queues = append(reply.Queues, openflow.QueueStats{
					Port: total.Port, Queue: uint32(c.ID), TxBytes: c.Sent.Bytes, TxPackets: c.Sent.Packets, TxErrors: c.Dropped, Duration: total.Duration,
				})
			}
		}
	}
	return &reply, b.queueError(m.Port, m.Queue, len(reply.Queues))
}

// QueueConfig lists queues.
func (b *Bridge) QueueConfig(m *openflow.QueueConfigRequest) (*openflow.QueueConfigReply, error) {
	reply := openflow.QueueConfigReply{Port: m.Port}
	for _, p := range b.selectPorts(m.Port) {
		for _, id := range p.queues(m.Queue) {
			reply.Queues = append(reply.Queues, openflow.QueueConfig{Port: p.Pipeline.Number, Queue: uint32(id)})
		}
	}
	return &reply, b.queueError(m.Port, m.Queue, len(reply.Queues))
}
