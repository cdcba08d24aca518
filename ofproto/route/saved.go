package route

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// SavedNeighbor is a resolved neighbour, as another process needs it.
type SavedNeighbor struct {
	Hop       Hop      `journal:"1"`
	MAC       flow.MAC `journal:"2"`
	Static    bool     `journal:"3"`
	Confirmed int64    `journal:"4"` // in Unix seconds
}

// Save lists the resolved neighbours.
func (c *Neighbors) Save() (saved []SavedNeighbor) {
	for _, n := range c.Entries() {
		saved = append(saved, SavedNeighbor{n.Hop, n.MAC, n.static, n.confirmed.Unix()})
	}
	return saved
}

// Restore enters saved neighbours. Any other next hop is asked at the next Run.
func (c *Neighbors) Restore(saved []SavedNeighbor) {
	for _, n := range c.entries {
		n.probed, n.probes = time.Time{}, 0
	}
	for _, s := range saved {
		n := c.entry(s.Hop)
		n.static = s.Static
		c.resolve(n, s.MAC, time.Unix(s.Confirmed, 0))
	}
}
