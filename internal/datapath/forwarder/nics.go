package forwarder

import (
	"context"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

// FollowLostLinks calls lost for each NIC whose link goes down, until ctx ends. That waits for no
// change of another port, as TakeChanges may. A fresh status of the NIC always follows there.
func (f *Forwarder) FollowLostLinks(ctx context.Context, lost func(datapath.PortID)) {
	const betweenForwarders = 100 * time.Millisecond
	for {
		var ids []datapath.PortID
		s := f.current.Load()
		select {
		case <-ctx.Done():
			return
		case call := <-s.client.Go("Forwarder.WatchLostLinks", false, &ids, nil).Done:
			if call.Error != nil {
				time.Sleep(betweenForwarders)
				continue
			}
		}
		for _, id := range ids {
			lost(id)
		}
		go f.reportStatus(s, ids)
	}
}

// RefreshStatus gives TakeChanges the present status of some ports.
func (f *Forwarder) RefreshStatus(ids []datapath.PortID) { f.reportStatus(f.current.Load(), ids) }

// Detach gives up a DPDK device that no port uses, and reports whether DPDK had it.
func (f *Forwarder) Detach(device string) (had bool, err error) {
	err = f.Call("Detach", device, &had)
	return had, err
}
