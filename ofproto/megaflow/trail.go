package megaflow

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/grow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/classifier"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// trail is the way that a translation took: what it depended on, what its packets
// count in, and the states that it needs. Megaflows of one mask that took one way share it.
type trail struct {
	mask    *mask
	edges   []edge // to its lookups, and then to its tags
	effects []xlate.Effect
	states  []*xlate.State

	id      trailID
	hash    uint32
	holders int32           // its megaflows, the retired ones too
	first   datapath.FlowID // of the list of those that are installed
	marks   marks

	searches bool // it ends at a resident table

	edgeRoom [3]edge // saves a short trail an allocation
}

// trailID stands for a trail where there must be no pointer.
type trailID uint32

// trails finds a trail by its ID, or by what it holds.
type trails struct {
	byID    []*trail
	freeIDs []trailID
	byHash  hashTable[trailID] // whose IDs begin at one
}

func (s *trails) at(id trailID) *trail { return s.byID[id-1] }

func (s *trails) add(t *trail) {
	if last := len(s.freeIDs) - 1; last >= 0 {
		t.id, s.freeIDs = s.freeIDs[last], s.freeIDs[:last]
	} else {
		s.byID = grow.Append(s.byID, nil)
		t.id = trailID(len(s.byID))
	}
	s.byID[t.id-1] = t
	s.byHash.add(t.hash, t.id)
}

func (s *trails) remove(t *trail) {
	s.byID[t.id-1], s.freeIDs = nil, grow.Append(s.freeIDs, t.id)
	if s.byHash.remove(t.hash, t.id); s.byHash.items == 0 {
		*s = trails{}
	}
}

func (c *Cache) trailOf(e *entry) *trail { return c.trails.at(e.trail) }

var effectSeed = maphash.MakeSeed()

// holdTrail returns the trail of a translation, until releaseTrail.
func (c *Cache) holdTrail(m *mask, result *xlate.Result) *trail {
	lookups := c.lookups[:0]
	hash := m.seed
	for i := range result.Lookups {
		d := c.index.lookup(&result.Lookups[i])
		lookups, hash = append(lookups, d), hash*31+d.hash
	}
	for _, tag := range result.Tags {
		hash = hash*31 + tag
	}
	for _, effect := range result.Effects {
		hash = hash*31 + maphash.Comparable(effectSeed, effect)
	}
	for _, state := range result.States {
		hash = hash*31 + uint64(state.ID())
	}
	hash = classifier.Mix(hash, 0)
	id := c.trails.byHash.find(uint32(hash), func(id trailID) bool { return c.trails.at(id).equal(m, lookups, result) })
	if id == 0 {
		t := &trail{mask: m, searches: result.Searches, hash: uint32(hash), effects: cloneOrNil(result.Effects), states: cloneOrNil(result.States)}
		m.searches = m.searches || t.searches
		c.index.link(t, lookups, result.Tags)
		c.pipeline.Hold(t.states)
		c.nameStates(t.states)
		c.trails.add(t)
		id = t.id
	}
	t := c.trails.at(id)
	clear(lookups)
	c.lookups = lookups
	t.holders++
	return t
}

// cloneOrNil keeps no reference to an empty slice's array.
func cloneOrNil[T any](s []T) []T { return append([]T(nil), s...) }

func (t *trail) equal(m *mask, lookups []*dependency, result *xlate.Result) bool {
	return t.mask == m && len(t.edges) == len(lookups)+len(result.Tags) &&
		slices.EqualFunc(t.edges[:len(lookups)], lookups, func(e edge, d *dependency) bool { return e.to == d }) &&
		slices.EqualFunc(t.edges[len(lookups):], result.Tags, func(e edge, tag xlate.Tag) bool { return e.to.isTag(tag) }) &&
		slices.Equal(t.effects, result.Effects) && slices.Equal(t.states, result.States)
}

func (c *Cache) releaseTrail(t *trail) {
	if t.holders--; t.holders == 0 {
		c.trails.remove(t)
		c.index.unlink(t)
		c.pipeline.Release(t.states)
	}
}

// join lists an installed megaflow on its trail.
func (c *Cache) join(e *entry) {
	t := c.trailOf(e)
	if e.previous, e.next = 0, t.first; e.next != 0 {
		c.entries.at(e.next).previous = e.id
	}
	t.first = e.id
}

// leave undoes join.
func (c *Cache) leave(e *entry) {
	if e.next != 0 {
		c.entries.at(e.next).previous = e.previous
	}
	if e.previous != 0 {
		c.entries.at(e.previous).next = e.next
	} else {
		c.trailOf(e).first = e.next
	}
}

// visits yields the trail's passages through tables.
func (t *trail) visits(yield func(*xlate.Visit) bool) {
	for _, edge := range t.edges {
		if edge.to.lookups == nil || !yield(&edge.to.visit) {
			return
		}
	}
}

func (t *trail) credit(c datapath.Counters, now time.Time) {
	for visit := range t.visits {
		visit.Credit(c.Packets, c.Bytes, now)
	}
	for _, effect := range t.effects {
		effect.Credit(c.Packets, c.Bytes, now)
	}
}
