package forwarder

import "github.com/dpdkswitchd/dpdkswitchd/internal/datapath"

// RefreshStatus gives TakeChanges the present status of some ports.
func (f *Forwarder) RefreshStatus(ids []datapath.PortID) { f.reportStatus(f.current.Load(), ids) }

// Detach gives up a DPDK device that no port uses, and reports whether DPDK had it.
func (f *Forwarder) Detach(device string) (had bool, err error) {
	err = f.Call("Detach", device, &had)
	return had, err
}
