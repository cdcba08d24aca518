package forwarder

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

func (f *flows) Lease(id datapath.FlowID, until time.Time) {
	leases := &f.session.memory.Leases
	switch {
	case !until.IsZero():
		leases.Any.Store(1)
		leases.Until[id].Store(until.UnixNano())
	case leases.Any.Load() != 0:
		leases.Until[id].Store(datapath.NoLease)
	}
}

func (f *flows) Beat(now time.Time) {
	leases := &f.session.memory.Leases
	leases.Now.Store(uint64(now.UnixNano()))
	leases.Beats.Add(1)
}
