package bridge

import "github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"

// PortCounters returns a port's totals. Those of a patch or tunnel port may lag by half a second.
func (b *Bridge) PortCounters(number uint16) PortCounters {
	if p := b.Ports[openflow.Port16(number)]; p != nil {
		return b.readCounters([]*Port{p})[0]
	}
	return PortCounters{}
}

// readCounters lets go of the lock while it asks the devices.
func (b *Bridge) readCounters(ports []*Port) []PortCounters {
	counters, devices := make([]PortCounters, len(ports)), make([]Device, len(ports))
	for i, p := range ports {
		rx, tx := p.Pipeline.Rx, p.Pipeline.Tx
		devices[i] = p.Config.Device
		counters[i] = PortCounters{RxPackets: rx.Packets, RxBytes: rx.Bytes, TxPackets: tx.Packets, TxBytes: tx.Bytes}
	}
	b.Switch.Unlocked(func() {
		for i, device := range devices {
			if device != nil {
				counters[i] = device.Counters()
			}
		}
	})
	return counters
}

func (b *Bridge) PortStats(number openflow.Port) (stats []openflow.PortStats) {
	b.Switch.Credit()
	ports := b.selectPorts(number)
	for i, c := range b.readCounters(ports) {
		stats = append(stats, openflow.PortStats{
			Port: ports[i].Pipeline.Number, Duration: b.Switch.Now().Sub(ports[i].created),
			RxPackets: c.RxPackets, RxBytes: c.RxBytes, RxDropped: c.RxDropped, RxErrors: c.RxErrors,
			TxPackets: c.TxPackets, TxBytes: c.TxBytes, TxDropped: c.TxDropped, TxErrors: c.TxErrors,
			RxFrameErrors: c.RxFrameErrors, RxOverErrors: c.RxOverruns, RxCRCErrors: c.RxCRCErrors, Collisions: c.Collisions,
		})
	}
	return stats
}
