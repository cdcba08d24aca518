package tunnel

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/depend"
)

// Endpoint returns the socket by which such packets cross the host's IP stack.
func (l Listener) Endpoint(ipv6 bool) datapath.Endpoint {
	if l.Type == flow.ERSPAN {
		l.Type = flow.GRE
	}
	return datapath.Endpoint{Type: l.Type, Port: l.Port, IPv6: ipv6}
}

// Need is a tunnel port's use of a socket. Peer is not valid if the port receives from anyone.
type Need struct {
	datapath.Endpoint
	Peer netip.Addr
}

// Socket is what has come of opening one. Both members are zero until that was tried.
type Socket struct {
	Device datapath.PortID
	Err    error
}

// Sockets knows which sockets tunnel ports need, and which of the forwarder's ports those are.
type Sockets struct {
	needs    map[Need]int
	users    map[datapath.Endpoint]int
	sockets  map[datapath.Endpoint]Socket
	byDevice map[datapath.PortID]datapath.Endpoint
	scope    depend.Scope
}

// NewSockets returns an empty table.
func NewSockets(invalidate func(depend.Tag)) *Sockets {
	return &Sockets{
		needs: map[Need]int{}, users: map[datapath.Endpoint]int{}, sockets: map[datapath.Endpoint]Socket{},
		byDevice: map[datapath.PortID]datapath.Endpoint{}, scope: depend.NewScope(invalidate),
	}
}

// Count notes that one more port has a need, or with a change of -1 one less.
func (s *Sockets) Count(n Need, change int) {
	if s.needs[n] += change; s.needs[n] == 0 {
		delete(s.needs, n)
	}
	if s.users[n.Endpoint] += change; s.users[n.Endpoint] == 0 {
		delete(s.users, n.Endpoint)
	}
	s.scope.Changed(depend.On(s.scope, n))
}

// Has reports whether some port has a need, and hands to used the tag of that.
func (s *Sockets) Has(n Need, used func(depend.Tag)) bool {
	used(depend.On(s.scope, n))
	return s.needs[n] > 0
}

// Needed returns the sockets that should be open, in order.
func (s *Sockets) Needed() []datapath.Endpoint {
	return slices.SortedFunc(maps.Keys(s.users), func(a, b datapath.Endpoint) int { return cmp.Compare(a.String(), b.String()) })
}

// Set notes what has become of a socket. The zero Socket forgets it.
func (s *Sockets) Set(e datapath.Endpoint, socket Socket) {
	delete(s.byDevice, s.sockets[e].Device)
	if s.sockets[e] = socket; socket == (Socket{}) {
		delete(s.sockets, e)
	} else if socket.Device != datapath.NoPort {
		s.byDevice[socket.Device] = e
	}
	s.scope.Changed(s.Tag())
}

// Tag goes with Get and At.
func (s *Sockets) Tag() depend.Tag { return s.scope.Whole() }

// Get returns what Set has noted.
func (s *Sockets) Get(e datapath.Endpoint) Socket { return s.sockets[e] }

// At returns the socket that a port of the forwarder is, if any.
func (s *Sockets) At(device datapath.PortID) (e datapath.Endpoint, ok bool) {
	e, ok = s.byDevice[device]
	return e, ok
}

// Open returns the sockets that are, by port. The caller must not change the map.
func (s *Sockets) Open() map[datapath.PortID]datapath.Endpoint { return s.byDevice }
