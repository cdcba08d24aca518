package tunnel

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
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
	ports     map[selector]P
	shapes    map[Listener]*[numShapes]int // how many ports have each
	listeners []Listener                   // the keys of shapes
	scope     depend.Scope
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
		if *shapes == [numShapes]int{} {
			delete(t.shapes, s.Listener)
		}
		t.listeners = slices.SortedFunc(maps.Keys(t.shapes), func(a, b Listener) int { return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.Type, b.Type)) })
		t.scope.Changed(t.Tag())
	}
	t.scope.Changed(depend.On(t.scope, s))
	t.scope.Changed(depend.On(t.scope, s.Listener))
}

// Listeners returns those that some port has, in order. The caller must not change or keep the slice.
func (t *Table[P]) Listeners() []Listener { return t.listeners }

// Ports counts the ports that have a listener.
func (t *Table[P]) Ports(l Listener) (n int) {
	for _, count := range t.shapes[l] {
		n += count
	}
	return n
}

// Find returns the port that receives a packet, and hands to used the tags of what decided.
func (t *Table[P]) Find(k *flow.Key, used func(depend.Tag)) (port P, ok bool) {
	used(t.Tag())
	l := listenerOf(k)
	shapes := t.shapes[l]
	for shape := shape(0); shapes != nil && shape < numShapes && !ok; shape++ {
		if shapes[shape] > 0 {
			s := shape.selector(l, k)
			used(depend.On(t.scope, s))
			port, ok = t.ports[s]
		}
	}
	return port, ok
}

func listenerOf(k *flow.Key) Listener {
	if k.TunType.OverUDP() {
		return Listener{k.TunType, k.TunUDPDst.Get()}
	}
	return Listener{Type: k.TunType}
}

// FindSender is Find for a packet that has come back with the key that it was sent with.
func (t *Table[P]) FindSender(k *flow.Key, configOf func(P) *Config, used func(depend.Tag)) (port P, ok bool) {
	l := listenerOf(k)
	used(depend.On(t.scope, l))
	var best selector
	for filed, p := range t.ports {
		mirrored := *configOf(p)
		mirrored.InKey = mirrored.OutKey
		if s := mirrored.selector(); s == s.shape.selector(l, k) {
			if s.key = filed.key; !ok || cmp.Or(cmp.Compare(s.shape, best.shape), cmp.Compare(s.key, best.key)) < 0 {
				port, best, ok = p, s, true
			}
		}
	}
	return port, ok
}

// selector returns what a port of this shape must accept to receive the packet.
func (s shape) selector(l Listener, k *flow.Key) selector {
	sel := selector{Listener: l, shape: s}
	src, dst := ends(k)
	if s&anyRemote == 0 {
		sel.remote = src
	}
	if s&(anyLocal|flowLocal) == 0 {
		sel.local = dst
	}
	if s&anyKey == 0 {
		sel.key = uint32(k.TunID.Get())
	}
	return sel
}
