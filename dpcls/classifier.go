package dpcls

import (
	"cmp"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// rankEvery is the number of packets looked up between two rankings.
const rankEvery = 1 << 14

// Classifier holds the megaflows of one origin.
type Classifier[S any] struct {
	next    *Classifier[S]
	origin  uint64
	ranked  []*subtable
	lookups int
	// MaskChanges counts the masks that came and went, so Union may differ when it does.
	MaskChanges uint64
	State       S
}

// Masks returns the number of subtables.
func (c *Classifier[S]) Masks() int { return len(c.ranked) }

// Union sets mask to the bits that any megaflow looks at.
func (c *Classifier[S]) Union(mask *flow.Key) {
	*mask = flow.Key{}
	for _, sub := range c.ranked {
		for _, probe := range sub.probes {
			mask.Words()[probe.word] |= probe.mask
		}
	}
}

// Constant returns the value that every packet gets, whatever its headers, or zero.
func (c *Classifier[S]) Constant() uint64 {
	if len(c.ranked) != 1 || len(c.ranked[0].probes) != 0 {
		return 0
	}
	sub := c.ranked[0]
	return (*sub.current.bucket(sub.secret.start)).value
}

// Lookup stores the value for each packet, or zero, in values. It returns how
// many times a packet visited a subtable.
func (c *Classifier[S]) Lookup(packets []*flow.Packet, values []uint64) (visits int) {
	var room [packet.MaxBurst]uint8
	pending := room[:len(packets)]
	for i := range pending {
		pending[i], values[i] = uint8(i), 0
	}
	for _, sub := range c.ranked {
		if len(pending) == 0 {
			break
		}
		visits += len(pending)
		pending = sub.lookup(packets, values, pending)
	}
	if c.lookups += len(packets); c.lookups >= rankEvery {
		c.rank()
	}
	return visits
}

func (c *Classifier[S]) rank() {
	slices.SortFunc(c.ranked, func(a, b *subtable) int { return cmp.Compare(b.hits, a.hits) })
	for _, sub := range c.ranked {
		sub.hits /= 2
	}
	c.lookups = 0
}

func (c *Classifier[S]) subtableFor(arena *offheap.Arena, terms []flow.Term, secret secret) *subtable {
	for _, sub := range c.ranked {
		if sub.hasMask(terms) {
			return sub
		}
	}
	if len(c.ranked) == cap(c.ranked) {
		larger := offheap.Alloc[*subtable](arena, max(4, 2*len(c.ranked)))
		copy(larger, c.ranked)
		offheap.Release(arena, c.ranked)
		c.ranked = larger[:len(c.ranked)]
	}
	sub := newSubtable(arena, c.origin, terms, secret)
	c.ranked = append(c.ranked, sub)
	c.MaskChanges++
	return sub
}

func (c *Classifier[S]) drop(arena *offheap.Arena, sub *subtable) {
	at := slices.Index(c.ranked, sub)
	c.ranked = slices.Delete(c.ranked, at, at+1)
	c.MaskChanges++
	sub.free(arena)
}
