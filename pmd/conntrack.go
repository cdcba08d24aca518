package pmd

import (
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
)

// ConfigureConntrack replaces the connection table's settings.
func (s *Service) ConfigureConntrack(settings conntrack.Settings, _ *datapath.None) error {
	return s.m.connections.Configure(settings)
}

// ConntrackStatus returns the connection table's totals.
func (s *Service) ConntrackStatus(_ datapath.None, status *conntrack.Status) error {
	*status = s.m.connections.Status()
	return nil
}

// ZoneCounts returns the number of connections in each of the zones.
func (s *Service) ZoneCounts(zones []uint16, counts *[]uint32) error {
	for _, zone := range zones {
		*counts = append(*counts, s.m.connections.ZoneCount(zone))
	}
	return nil
}

// LendConnections returns copies of a packet's connections, for a rehearsal.
func (s *Service) LendConnections(request datapath.LoanRequest, lent *[]byte) error {
	*lent = s.m.connections.Lend(request.Zone, request.Packet, request.IPv6)
	return nil
}

// FlushConnections removes the selected connections.
func (s *Service) FlushConnections(filter conntrack.Filter, _ *datapath.None) error {
	s.m.connections.Flush(&filter)
	defer s.m.lock()()
	s.m.reviewShortcuts()
	return nil
}

var dumpPage = sync.OnceValue(func() []conntrack.Entry { return offheap.Make[conntrack.Entry](4096) })

// DumpConnections returns a page of connections. Its memory is reused, so the
// caller must have one reply before it asks for another.
func (s *Service) DumpConnections(request datapath.DumpRequest, reply *datapath.DumpReply) error {
	entries, next := s.m.connections.Dump(&request.Filter, request.From, dumpPage())
	reply.SetEntries(entries)
	reply.Next = next
	return nil
}

// Assemblies returns the datagrams that wait for fragments.
func (s *Service) Assemblies(_ datapath.None, waiting *[]conntrack.Assembly) error {
	table := s.m.connections
	*waiting = table.Assemblies(make([]conntrack.Assembly, table.Status().HeldFragments))
	return nil
}
