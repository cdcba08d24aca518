// Package lldp tells a link's far end who is here, and hears who is there (IEEE 802.1AB).
//
// An Agent is driven only by the times and frames that it is given, takes no locks, and
// allocates only when a neighbour says something new. A frame that it sends is valid until its next call.
package lldp

import (
	"bytes"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// MaxNeighbors bounds those of one port. Further ones are ignored until one of these ages out.
const MaxNeighbors = 16

// The standard's defaults.
const (
	interval   = 30 * time.Second
	timeToLive = 120 // seconds
	// A link that has just come up, or has a new neighbour, gets a few frames sooner.
	fastInterval = time.Second
	fastFrames   = 4
)

// Config is what a port says of itself.
type Config struct {
	Chassis                       flow.MAC
	Port, PortDescription         string
	SystemName, SystemDescription string
}

// Agent runs LLDP on one port.
type Agent struct {
	config    Config
	up        bool
	fast      int
	sentAt    time.Time
	neighbors []neighbor
	changes   uint64
	out       []byte
}

type neighbor struct {
	sender []byte // the TLVs of its chassis and port
	tlvs   []byte
	until  time.Time
}

// New returns an agent that has heard of nobody.
func New(config Config) *Agent { return &Agent{config: config} }

// Configure changes what the port says.
func (a *Agent) Configure(config Config) {
	if config != a.config {
		a.config, a.fast = config, max(a.fast, 1)
	}
}

// Receive takes a frame of EthType. Call Run next.
func (a *Agent) Receive(frame []byte, now time.Time) {
	tlvs, sender, ttl, ok := split(frame)
	if !ok {
		return
	}
	i := slices.IndexFunc(a.neighbors, func(n neighbor) bool { return bytes.Equal(n.sender, sender) })
	if i < 0 {
		if ttl == 0 || len(a.neighbors) == MaxNeighbors {
			return
		}
		i, a.neighbors, a.fast = len(a.neighbors), append(a.neighbors, neighbor{sender: bytes.Clone(sender)}), fastFrames
	}
	n := &a.neighbors[i]
	if n.until = now.Add(time.Duration(ttl) * time.Second); !bytes.Equal(n.tlvs, tlvs) {
		n.tlvs = append(n.tlvs[:0], tlvs...)
		a.changes++
	}
}

// Run forgets the neighbours that have aged, hands send a frame if one is due, and returns when it must run again.
func (a *Agent) Run(now time.Time, mac flow.MAC, up bool, send func([]byte)) (next time.Time) {
	before := len(a.neighbors)
	a.neighbors = slices.DeleteFunc(a.neighbors, func(n neighbor) bool { return !up || !now.Before(n.until) })
	a.changes += uint64(before - len(a.neighbors))
	if up && !a.up {
		a.fast = fastFrames
	}
	if a.up = up; !up {
		return now.Add(interval)
	}
	if !now.Before(a.nextFrame()) {
		a.sentAt, a.fast, a.out = now, max(a.fast-1, 0), a.config.appendFrame(a.out[:0], mac, timeToLive)
		send(a.out)
	}
	next = a.nextFrame()
	for _, n := range a.neighbors {
		if n.until.Before(next) {
			next = n.until
		}
	}
	return next
}

func (a *Agent) nextFrame() time.Time {
	if a.fast > 0 {
		return a.sentAt.Add(fastInterval)
	}
	return a.sentAt.Add(interval)
}

// Farewell returns the frame that has neighbours forget the port.
func (a *Agent) Farewell(mac flow.MAC) []byte { return a.config.appendFrame(a.out[:0], mac, 0) }

// Changes grows whenever Neighbors would give something new.
func (a *Agent) Changes() uint64 { return a.changes }

// Neighbors returns the neighbours, the oldest first.
func (a *Agent) Neighbors() (all []Neighbor) {
	for _, n := range a.neighbors {
		all = append(all, describe(n.tlvs))
	}
	return all
}
