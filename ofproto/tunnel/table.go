package tunnel

import (
	"net/netip"

	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/depend"
)

// shape says which of a packet's properties a port does not care about. Of two
// ports that accept a packet, the one with the lower shape gets it.
type shape uint8

const (
	anyLocal shape = 1 << iota
	flowLocal
	anyRemote
	anyKey
	numShapes
)

// selector is what a port accepts.
type selector struct {
	Listener
	shape         shape
	remote, local netip.Addr
	key           uint32
}

func (c *Config) selector() selector {
	s := selector{Listener: c.Listener, remote: c.Remote.Addr, local: c.Local.Addr, key: c.InKey.Value}
	if c.Local.FromFlow {
		s.shape = flowLocal
	} else if !c.Local.IsValid() {
		s.shape = anyLocal
	}
	if c.Remote.FromFlow {
		s.shape |= anyRemote
	}
	if c.InKey.FromFlow {
		s.shape |= anyKey
	}
	return s
}

// Table finds the port, of type P, that receives a packet from a tunnel.
type Table[P any] struct {
	ports  map[selector]P
	shapes map[Listener]*[numShapes]int // how many ports have each
	scope  depend.Scope
}

// NewTable returns an empty table.
func NewTable[P any](invalidate func(depend.Tag)) *Table[P] {
	return &Table[P]{ports: map[selector]P{}, shapes: map[Listener]*[numShapes]int{}, scope: depend.NewScope(invalidate)}
}

// Tag changes when a listener, or a shape of port, comes or goes.
func (t *Table[P]) Tag() depend.Tag { return t.scope.Whole() }

// Empty reports whether there is no tunnel port.
func (t *Table[P]) Empty() bool { return len(t.ports) == 0 }

// Holder returns the port that accepts exactly what a port with these settings would.
func (t *Table[P]) Holder(c *Config) (port P, ok bool) {
	port, ok = t.ports[c.selector()]
	return port, ok
}

// Add adds a port, which must have no Holder.
func (t *Table[P]) Add(c *Config, port P) {
	s := c.selector()
	t.ports[s] = port
	if t.shapes[s.Listener] == nil {
		t.shapes[s.Listener] = new([numShapes]int)
	}
	t.count(s, +1)
}

// Remove undoes Add.
func (t *Table[P]) Remove(c *Config) {
	s := c.selector()
	delete(t.ports, s)
	t.count(s, -1)
}

func (t *Table[P]) count(s selector, change int) {
	shapes := t.shapes[s.Listener]
	before := shapes[s.shape]
	if shapes[s.shape] += change; before == 0 || shapes[s.shape] == 0 {
		t.scope.Changed(t.Tag())
	}
	if *shapes == [numShapes]int{} {
		delete(t.shapes, s.Listener)
	}
	t.scope.Changed(depend.On(t.scope, s))
}

// Listening reports whether any port has this listener.
func (t *Table[P]) Listening(l Listener) bool { return t.shapes[l] != nil }

// Listeners returns how many ports have each listener.
func (t *Table[P]) Listeners() map[Listener]int {
	counts := map[Listener]int{}
	for s := range t.ports {
		counts[s.Listener]++
	}
	return counts
}

// Find returns the port that receives a packet. It adds to mask the fields, and
// hands to used the tags, that decided.
func (t *Table[P]) Find(key, mask *flow.Key, used func(depend.Tag)) (port P, ok bool) {
	used(t.Tag())
	mask.TunType = ^flow.TunnelType(0)
	l := Listener{Type: key.TunType}
	if l.Type != flow.GRE {
		l.Port = key.TunUDPDst.Get()
		cover(mask.TunUDPDst[:])
	}
	shapes := t.shapes[l]
	if shapes == nil {
		return port, false
	}
	for shape := range numShapes {
		if shapes[shape] > 0 {
			s := shape.selector(l, key, mask)
			used(depend.On(t.scope, s))
			if port, ok = t.ports[s]; ok {
				break
			}
		}
	}
	return port, ok
}

// selector returns what a port of this shape must accept to receive the packet.
func (s shape) selector(l Listener, key, mask *flow.Key) selector {
	sel := selector{Listener: l, shape: s}
	if s&anyRemote == 0 {
		sel.remote = readAddress(key.TunIPv4Src, key.TunIPv6Src, &mask.TunIPv4Src, &mask.TunIPv6Src)
	}
	if s&(anyLocal|flowLocal) == 0 {
		sel.local = readAddress(key.TunIPv4Dst, key.TunIPv6Dst, &mask.TunIPv4Dst, &mask.TunIPv6Dst)
	}
	if s&anyKey == 0 {
		sel.key = uint32(key.TunID.Get())
		cover(mask.TunID[:])
	}
	return sel
}

func readAddress(v4 flow.IPv4, v6 flow.IPv6, mask4 *flow.IPv4, mask6 *flow.IPv6) netip.Addr {
	if cover(mask4[:]); v4 != (flow.IPv4{}) {
		return netip.AddrFrom4(v4)
	}
	cover(mask6[:])
	return netip.AddrFrom16(v6)
}

func cover(mask []byte) {
	for i := range mask {
		mask[i] = 0xff
	}
}
