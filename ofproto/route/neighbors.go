package route

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/depend"
)

// DefaultAging is how long an address is believed without being confirmed.
const DefaultAging = 15 * time.Minute

const (
	maxNeighbors = 1 << 16
	maxOverheard = maxNeighbors / 4 // so that strangers cannot crowd out next hops

	// A next hop is asked once in probeGap, and is unreachable after quickProbes.
	// It is then asked once in slowProbeGap, unless packets wait for it.
	probeGap     = time.Second
	quickProbes  = 3
	slowProbeGap = 10 * time.Second
	// A next hop that has answered is asked again after confirmAfter, in case it was replaced.
	confirmAfter = time.Minute

	maxHeldEach  = 256
	maxHeldBytes = 8 << 20
)

// Hop is a neighbour's address, on the link of a device.
type Hop struct {
	Device string     `journal:"1"`
	Addr   netip.Addr `journal:"2"`
}

// Held is an encapsulated frame that lacks only its Ethernet destination.
type Held struct {
	Frame []byte
	Mark  uint32
}

// Neighbor is what is known of a hop.
type Neighbor struct {
	Hop
	MAC      flow.MAC
	Resolved bool

	static    bool
	pins      int       // the tunnel ports that lead through it
	used      time.Time // by traffic
	confirmed time.Time
	probed    time.Time
	probes    int // unanswered
	held      []Held
	heldSince time.Time

	doubted    bool // see Witness
	idleDoubts uint8
}

// Credit notes that traffic goes through the neighbour.
func (n *Neighbor) Credit(_, _ uint64, now time.Time) { n.used = now }

// Unreachable reports whether the neighbour has had its chance to answer.
func (n *Neighbor) Unreachable() bool { return !n.Resolved && n.probes > quickProbes }

// Link is how Neighbors acts on the network.
type Link interface {
	// Probe asks for a hop's Ethernet address.
	Probe(Hop)
	// Send sends a held frame, now complete, and Discard counts one as lost.
	Send(Hop, Held)
	Discard(Hop, Held)
}

// Neighbors is the ARP and neighbour discovery cache of tunnels.
type Neighbors struct {
	Aging time.Duration

	link      Link
	entries   map[Hop]*Neighbor
	strangers map[Hop]flow.MAC
	heldBytes int
	scope     depend.Scope
}

// NewNeighbors returns an empty cache.
func NewNeighbors(link Link, invalidate func(depend.Tag)) *Neighbors {
	return &Neighbors{Aging: DefaultAging, link: link, entries: map[Hop]*Neighbor{}, strangers: map[Hop]flow.MAC{}, scope: depend.NewScope(invalidate)}
}

// Tag changes with the hop's Ethernet address.
func (c *Neighbors) Tag(hop Hop) depend.Tag { return depend.On(c.scope, hop) }

// Find returns what is known of a hop, or nil.
func (c *Neighbors) Find(hop Hop) *Neighbor { return c.entries[hop] }

func (c *Neighbors) entry(hop Hop) *Neighbor {
	n := c.entries[hop]
	if n == nil {
		n = &Neighbor{Hop: hop}
		c.entries[hop] = n
	}
	return n
}

// Pin keeps a hop resolved, whether or not there is traffic, until Unpin.
func (c *Neighbors) Pin(hop Hop, now time.Time) {
	n := c.entry(hop)
	n.pins++
	c.probeIfDue(n, now)
}

// Unpin undoes one Pin.
func (c *Neighbors) Unpin(hop Hop) { c.entries[hop].pins-- }

// Hold takes over a frame, and sends it when the hop is resolved.
func (c *Neighbors) Hold(hop Hop, h Held, now time.Time) {
	if c.entries[hop] == nil && len(c.entries) >= maxNeighbors {
		c.link.Discard(hop, h)
		return
	}
	n := c.entry(hop)
	n.used = now
	switch {
	case n.Resolved:
		c.send(n, h)
		return
	case len(n.held) >= maxHeldEach || c.heldBytes+len(h.Frame) > maxHeldBytes:
		c.link.Discard(hop, h)
	default:
		if len(n.held) == 0 { // ask at once: the hop may have come up since the last time
			n.heldSince, n.probed = now, time.Time{}
		}
		n.held = append(n.held, h)
		c.heldBytes += len(h.Frame)
	}
	c.probeIfDue(n, now)
}

func (c *Neighbors) send(n *Neighbor, h Held) {
	copy(h.Frame, n.MAC[:])
	c.link.Send(n.Hop, h)
}

func (c *Neighbors) takeHeld(n *Neighbor) []Held {
	held := n.held
	n.held = nil
	for _, h := range held {
		c.heldBytes -= len(h.Frame)
	}
	return held
}

// Hear notes the address that a hop gave for itself. Unless it spoke to this
// host, only a hop that is already of interest is noted.
func (c *Neighbors) Hear(hop Hop, mac flow.MAC, toUs bool, now time.Time) {
	n := c.entries[hop]
	if n == nil && toUs && len(c.entries) < maxOverheard {
		n = c.entry(hop)
	}
	if n != nil && !n.static {
		c.resolve(n, mac, now)
	}
}

// Set fixes a hop's address until Flush.
func (c *Neighbors) Set(hop Hop, mac flow.MAC, now time.Time) {
	n := c.entry(hop)
	n.static = true
	c.resolve(n, mac, now)
}

func (c *Neighbors) resolve(n *Neighbor, mac flow.MAC, now time.Time) {
	if !n.Resolved || n.MAC != mac {
		c.scope.Changed(c.Tag(n.Hop))
	}
	n.settleDoubt(mac)
	n.MAC, n.Resolved, n.confirmed, n.probes = mac, true, now, 0
	for _, h := range c.takeHeld(n) {
		c.send(n, h)
	}
}

func (c *Neighbors) forget(n *Neighbor) {
	if n.Resolved {
		c.scope.Changed(c.Tag(n.Hop))
	}
	n.Resolved, n.static, n.probes, n.probed = false, false, 0, time.Time{}
}

// Flush forgets every address. Pinned hops are asked again at the next Run.
func (c *Neighbors) Flush() {
	for _, n := range c.entries {
		c.forget(n)
	}
}

// Run asks the hops that are due, and forgets those that have aged.
func (c *Neighbors) Run(now time.Time) {
	for hop, n := range c.entries {
		if n.static {
			continue
		}
		if n.Resolved && now.Sub(n.confirmed) >= c.Aging {
			c.forget(n)
		}
		if len(n.held) > 0 && now.Sub(n.heldSince) >= quickProbes*probeGap {
			for _, h := range c.takeHeld(n) {
				c.link.Discard(hop, h)
			}
		}
		if n.pins > 0 || len(n.held) > 0 || now.Sub(n.used) < slowProbeGap {
			c.probeIfDue(n, now)
		} else if !n.Resolved {
			delete(c.entries, hop)
		}
	}
}

func (c *Neighbors) probeIfDue(n *Neighbor, now time.Time) {
	gap := probeGap
	if n.probes > quickProbes && len(n.held) == 0 {
		gap = slowProbeGap
	}
	if n.static || n.Resolved && now.Sub(n.confirmed) < min(n.trust(), c.Aging/2) || now.Sub(n.probed) < gap {
		return
	}
	n.probed = now
	n.probes++
	c.link.Probe(n.Hop)
}

// Entries returns the resolved neighbours, by device and address.
func (c *Neighbors) Entries() []*Neighbor {
	all := slices.DeleteFunc(slices.Collect(maps.Values(c.entries)), func(n *Neighbor) bool { return !n.Resolved })
	slices.SortFunc(all, func(a, b *Neighbor) int { return cmp.Or(cmp.Compare(a.Device, b.Device), a.Addr.Compare(b.Addr)) })
	return all
}
