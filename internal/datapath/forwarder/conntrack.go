package forwarder

import (
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
)

// tracking is what the handle keeps of the connection tracker.
type tracking struct {
	settings conntrack.Settings // guarded by Forwarder.mu
	dumping  sync.Mutex         // the forwarder has room for one page
}

// ConntrackSettings returns the connection tracker's settings.
func (f *Forwarder) ConntrackSettings() conntrack.Settings {
	defer f.lock()()
	return f.tracking.settings.Clone()
}

// ConfigureConntrack changes some settings, for this forwarder and its successors.
func (f *Forwarder) ConfigureConntrack(edit func(*conntrack.Settings)) error {
	defer f.lock()()
	settings := f.tracking.settings.Clone()
	edit(&settings)
	if err := settings.Check(); err != nil {
		return err
	}
	f.tracking.settings = settings
	return f.Call("ConfigureConntrack", settings, nil)
}

// ConntrackStatus returns the connection tracker's totals.
func (f *Forwarder) ConntrackStatus() (status conntrack.Status, err error) {
	err = f.Call("ConntrackStatus", false, &status)
	return status, err
}

// ZoneCounts returns the number of connections in each of the zones.
func (f *Forwarder) ZoneCounts(zones []uint16) (counts []uint32, err error) {
	err = f.Call("ZoneCounts", zones, &counts)
	return counts, err
}

// Assemblies returns the datagrams that wait for fragments.
func (f *Forwarder) Assemblies() (waiting []conntrack.Assembly, err error) {
	err = f.Call("Assemblies", false, &waiting)
	return waiting, err
}

// FlushConnections removes the selected connections.
func (f *Forwarder) FlushConnections(filter conntrack.Filter) error {
	return f.Call("FlushConnections", filter, nil)
}

// Connections calls visit for each selected connection.
func (f *Forwarder) Connections(filter conntrack.Filter, visit func(*conntrack.Entry)) error {
	var page datapath.DumpReply
	for {
		request := datapath.DumpRequest{Filter: filter, From: page.Next}
		page = datapath.DumpReply{Memory: page.Memory[:0]}
		f.tracking.dumping.Lock()
		err := f.Call("DumpConnections", request, &page)
		f.tracking.dumping.Unlock()
		if err != nil {
			return err
		}
		for i, entries := 0, page.Entries(); i < len(entries); i++ {
			visit(&entries[i])
		}
		if page.Next == 0 {
			return nil
		}
	}
}
