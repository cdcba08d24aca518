package table

import (
	"bytes"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// Group is a group. Only its counters change: a group mod makes a new Group,
// which shares the counters of whatever it keeps.
type Group struct {
	openflow.GroupDesc
	total   *openflow.Counter
	buckets []*openflow.Counter
	created instant
}

// Credit counts packets that entered the group.
func (g *Group) Credit(packets, bytes uint64) { credit(g.total, packets, bytes) }

// CreditBucket counts packets that took the bucket at an index of Buckets.
func (g *Group) CreditBucket(index int, packets, bytes uint64) {
	credit(g.buckets[index], packets, bytes)
}

func credit(c *openflow.Counter, packets, bytes uint64) {
	c.Packets += packets
	c.Bytes += bytes
}

// SelectGroups returns one group, or all in order for openflow.GroupAll.
func (s *Set) SelectGroups(id uint32) []*Group { return selectByID(s.Groups, id, openflow.GroupAll) }

func selectByID[T any](objects map[uint32]*T, id, all uint32) (selected []*T) {
	if id != all {
		if object := objects[id]; object != nil {
			return []*T{object}
		}
		return nil
	}
	for _, id := range slices.Sorted(maps.Keys(objects)) {
		selected = append(selected, objects[id])
	}
	return selected
}

// GroupStats returns a group's counters.
func (s *Set) GroupStats(g *Group, now time.Time) openflow.GroupStats {
	if s.parents == nil {
		s.parents = s.countParents()
	}
	stats := openflow.GroupStats{
		ID: g.ID, References: uint32(len(s.groupUsers[g.ID])) + s.parents[g.ID], Counter: *g.total, Duration: g.created.until(now),
	}
	for _, c := range g.buckets {
		stats.Buckets = append(stats.Buckets, *c)
	}
	return stats
}

// countParents counts, for each group, the groups whose buckets name it.
func (s *Set) countParents() map[uint32]uint32 {
	parents := map[uint32]uint32{}
	for _, g := range s.Groups {
		var children []uint32
		for _, b := range g.Buckets {
			for _, a := range b.Actions {
				if child, ok := a.(*openflow.Group); ok {
					children = append(children, child.ID)
				}
			}
		}
		slices.Sort(children)
		for _, child := range slices.Compact(children) {
			parents[child]++
		}
	}
	return parents
}

// GroupMod adds, changes or deletes groups. Deleting a group deletes the flows that use it.
func (t *Txn) GroupMod(m *openflow.GroupMod) error {
	t.set.Pace()
	old := t.set.Groups[m.ID]
	switch {
	case m.Command == openflow.GroupDelete:
		t.deleteGroups(m.ID)
		return nil
	case m.ID > openflow.MaxGroup:
		return openflow.ErrInvalidGroup
	case m.Command == openflow.GroupAdd && old != nil:
		return openflow.ErrGroupExists
	case m.Command != openflow.GroupAdd && m.Command != openflow.GroupAddOrModify && old == nil:
		return openflow.ErrUnknownGroup
	}
	g := &Group{GroupDesc: m.GroupDesc, total: new(openflow.Counter), created: t.now}
	for range g.Buckets {
		g.buckets = append(g.buckets, new(openflow.Counter))
	}
	var err error
	switch {
	case m.Command == openflow.GroupInsertBucket:
		g, err = old.withBuckets(g, m.CommandBucket)
	case m.Command == openflow.GroupRemoveBucket:
		g, err = old.withoutBucket(m.CommandBucket)
	case old != nil:
		g.total, g.created = old.total, old.created
	}
	if err != nil {
		return err
	}
	if g.Type == openflow.GroupTypeIndirect && len(g.Buckets) > 1 {
		return fmt.Errorf("%w: an indirect group has one bucket", openflow.ErrInvalidGroup)
	}
	t.set.pastGroups.remember(&t.groups, t.set.Groups, m.ID, t.version)
	t.set.noteJumps(g)
	t.set.Groups[m.ID], t.set.parents = g, nil
	return nil
}

func (g *Group) findBucket(id uint32) (int, error) {
	at := slices.IndexFunc(g.Buckets, func(b openflow.Bucket) bool { return b.ID == id })
	if at < 0 {
		return 0, fmt.Errorf("%w: group %d has no bucket %d", openflow.ErrUnknownBucket, g.ID, id)
	}
	return at, nil
}

// spliced returns a copy of the group with those of other in place of some of its buckets.
func (g *Group) spliced(from, to int, other *Group) *Group {
	changed := *g
	changed.Buckets = slices.Concat(g.Buckets[:from], other.Buckets, g.Buckets[to:])
	changed.buckets = slices.Concat(g.buckets[:from], other.buckets, g.buckets[to:])
	return &changed
}

func (g *Group) withBuckets(added *Group, after uint32) (_ *Group, err error) {
	for _, b := range added.Buckets {
		if _, err := g.findBucket(b.ID); err == nil {
			return nil, fmt.Errorf("%w: group %d has a bucket %d", openflow.ErrBucketExists, g.ID, b.ID)
		}
		if b.Watches() && !g.Type.Chooses() {
			return nil, fmt.Errorf("%w: group %d uses its buckets whatever is live", openflow.ErrWatchUnsupported, g.ID)
		}
	}
	var at int
	switch after {
	case openflow.BucketFirst:
	case openflow.BucketLast:
		at = len(g.Buckets)
	default:
		if at, err = g.findBucket(after); err != nil {
			return nil, err
		}
		at++
	}
	return g.spliced(at, at, added), nil
}

func (g *Group) withoutBucket(id uint32) (*Group, error) {
	from, to := 0, len(g.Buckets)
	switch id {
	case openflow.BucketAll:
	case openflow.BucketFirst:
		to = min(to, 1)
	case openflow.BucketLast:
		from = max(to-1, 0)
	default:
		at, err := g.findBucket(id)
		if err != nil {
			return nil, err
		}
		from, to = at, at+1
	}
	return g.spliced(from, to, new(Group)), nil
}

func (t *Txn) deleteGroups(id uint32) {
	t.set.parents = nil
	for _, g := range t.set.SelectGroups(id) {
		t.removeAll(slices.Collect(maps.Keys(t.set.groupUsers[g.ID])), openflow.RemovedGroupDelete)
		t.set.pastGroups.remember(&t.groups, t.set.Groups, g.ID, t.version)
		delete(t.set.Groups, g.ID)
	}
}

// keepEqualGroups restores the groups that do not differ from before, and leaves only the others in the log.
func (t *Txn) keepEqualGroups() {
	for id, old := range t.groups {
		if g := t.set.Groups[id]; g != nil && old != nil && g.equal(old) {
			t.set.Groups[id] = old
		}
		if t.set.Groups[id] == old {
			delete(t.groups, id)
		}
	}
}

func (g *Group) equal(other *Group) bool {
	return g.Type == other.Type && reflect.DeepEqual(g.Selection, other.Selection) &&
		slices.EqualFunc(g.Buckets, other.Buckets, func(a, b openflow.Bucket) bool {
			return a.ID == b.ID && a.Weight == b.Weight && a.WatchPort == b.WatchPort && a.WatchGroup == b.WatchGroup &&
				bytes.Equal(openflow.AppendActionsKey(nil, a.Actions), openflow.AppendActionsKey(nil, b.Actions))
		})
}
