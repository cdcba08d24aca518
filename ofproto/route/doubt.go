package route

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// A tunnel's packets show the Ethernet address of their last hop. One that differs
// from the cache is not believed, for a router may send from another address than
// it receives on. It is a reason to ask.

const (
	// maxStrangers bounds the senders beyond a router that wait for Review.
	maxStrangers = 64
	// maxDoublings bounds how far doubts that prove idle put off the next question.
	maxDoublings = 4
)

// Witness stands for a tunnel's packets that arrive from an IP and an Ethernet address.
type Witness struct {
	cache  *Neighbors
	sender Hop
	mac    flow.MAC
}

// Witness returns what such packets are credited to.
func (c *Neighbors) Witness(sender Hop, mac flow.MAC) Witness { return Witness{c, sender, mac} }

// Credit notes that packets have arrived.
func (w Witness) Credit(_, _ uint64, _ time.Time) {
	if n := w.cache.entries[w.sender]; n != nil {
		n.doubt(w.mac)
	} else if len(w.cache.strangers) < maxStrangers {
		w.cache.strangers[w.sender] = w.mac
	}
}

// Review holds what came from senders that are no neighbours against the hop that leads to each.
func (c *Neighbors) Review(nextHop func(sender Hop) Hop) {
	for sender, mac := range c.strangers {
		if n := c.entries[nextHop(sender)]; n != nil && n.Device == sender.Device {
			n.doubt(mac)
		}
	}
	clear(c.strangers)
}

func (n *Neighbor) doubt(seen flow.MAC) { n.doubted = n.doubted || n.Resolved && n.MAC != seen }

// trust returns how long after its last answer a neighbour is asked again.
func (n *Neighbor) trust() time.Duration {
	if n.doubted {
		return probeGap << n.idleDoubts
	}
	return confirmAfter
}

// settleDoubt takes the neighbour's answer, before it is stored.
func (n *Neighbor) settleDoubt(answer flow.MAC) {
	if answer != n.MAC {
		n.idleDoubts = 0
	} else if n.doubted {
		n.idleDoubts = min(n.idleDoubts+1, maxDoublings)
	}
	n.doubted = false
}
