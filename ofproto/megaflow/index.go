package megaflow

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/grow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// index finds the trails that depend on something.
type index struct {
	tags   hashTable[*dependency]
	tables map[*table.Table]*lookups
}

func newIndex() index {
	return index{tables: map[*table.Table]*lookups{}}
}

// dependency is a tag, or a table lookup with its result. Trails share it.
type dependency struct {
	users []*trail
	first [1]*trail // saves most an allocation

	hash    uint64 // the tag itself, or of the lookup
	visit   xlate.Visit
	lookups *lookups // nil for a tag
	row     int32    // in lookups
	marks   marks
}

// edge is the place of a trail among the users of a dependency.
type edge struct {
	to *dependency
	at int32
}

func newDependency(in *hashTable[*dependency], hash uint64) *dependency {
	d := &dependency{hash: hash}
	d.users = d.first[:0]
	in.add(uint32(hash), d)
	return d
}

func (d *dependency) isTag(tag xlate.Tag) bool { return d.hash == tag && d.lookups == nil }

// tagged returns the dependency on a tag, or nil.
func (x *index) tagged(tag xlate.Tag) *dependency {
	return x.tags.find(uint32(tag), func(d *dependency) bool { return d.isTag(tag) })
}

// usersOf returns the trails that depend on a tag.
func (x *index) usersOf(tag xlate.Tag) []*trail {
	if d := x.tagged(tag); d != nil {
		return d.users
	}
	return nil
}

// lookup returns the dependency on a lookup. A new one must be linked.
func (x *index) lookup(lookup *xlate.Lookup) *dependency {
	l := x.tables[lookup.Table]
	if l == nil {
		l = &lookups{table: lookup.Table}
		x.tables[lookup.Table] = l
	}
	return l.intern(lookup)
}

// link gives a new trail its edges.
func (x *index) link(t *trail, lookups []*dependency, tags []xlate.Tag) {
	t.edges = slices.Grow(t.edgeRoom[:0], len(lookups)+len(tags))
	for _, d := range lookups {
		t.use(d)
	}
	for _, tag := range tags {
		d := x.tagged(tag)
		if d == nil {
			d = newDependency(&x.tags, tag)
		}
		t.use(d)
	}
}

func (t *trail) use(d *dependency) {
	t.edges = append(t.edges, edge{d, int32(len(d.users))})
	d.users = grow.Append(d.users, t)
}

// unlink cuts a trail's edges, and drops the dependencies that no other has.
func (x *index) unlink(t *trail) {
	for i := range t.edges {
		d, at := t.edges[i].to, t.edges[i].at
		last := int32(len(d.users) - 1)
		moved := d.users[last]
		moved.edges[slices.Index(moved.edges, edge{d, last})].at = at
		d.users[at], d.users[last] = moved, nil
		d.users, t.edges[i].at = d.users[:last], -1
		switch {
		case last > 0:
		case d.lookups == nil:
			x.tags.remove(uint32(d.hash), d)
		case d.lookups.drop(d) == 0:
			delete(x.tables, d.lookups.table)
		}
	}
}
