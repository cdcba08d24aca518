// Package dpcls finds the megaflow that a packet matches.
//
// The simple design: megaflows that share a mask go in one hash table, a
// subtable, and a lookup tries each subtable until one has the packet's masked
// key. Megaflows overlap only where either would do, so there are no priorities
// and the first hit ends the search. Three things make it fast:
//
//   - Each origin (input port and recirculation) has a Classifier of its own, so
//     a packet meets only the masks that its port needs.
//   - A lookup hashes in stages (metadata, L2, L3, L4). A counting filter holds
//     the partial hashes of the subtable's megaflows, and the lookup leaves at
//     the first stage that none of them has.
//   - Subtables are ranked by their recent hits.
//
// A Table belongs to one worker and takes no locks. It lives off the Go heap,
// and a subtable grows a few buckets at a time.
package dpcls

import (
	"iter"
	"math/rand/v2"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

const directorySize = 1 << 15

// Table holds megaflows, each with a value other than zero. Each classifier
// carries an S for the caller, which must hold no Go pointers.
type Table[S any] struct {
	arena     *offheap.Arena
	directory []*Classifier[S]
	secret    secret
}

type secret struct{ start, factor uint64 }

// New returns an empty table that allocates from arena.
func New[S any](arena *offheap.Arena) *Table[S] {
	return &Table[S]{
		arena:     arena,
		directory: offheap.Make[*Classifier[S]](directorySize),
		secret:    secret{rand.Uint64(), rand.Uint64() | 1},
	}
}

// FaultIn gives the table's directory its pages now.
func (t *Table[S]) FaultIn() { offheap.FaultIn(t.directory) }

// Close frees a table from which all megaflows were removed.
func (t *Table[S]) Close() { offheap.Free(t.directory) }

// Classifier returns the classifier of a flow.Origin, or nil if it has no megaflows.
func (t *Table[S]) Classifier(origin uint64) *Classifier[S] { return *t.link(origin) }

func (t *Table[S]) link(origin uint64) **Classifier[S] {
	link := &t.directory[flow.Mix(origin^t.secret.start, t.secret.factor)%directorySize]
	for *link != nil && (*link).origin != origin {
		link = &(*link).next
	}
	return link
}

// Insert adds a megaflow whose terms come from flow.AppendTerms. If it was there
// already, its value is replaced and returned.
func (t *Table[S]) Insert(origin uint64, terms []flow.Term, value uint64) (m *Megaflow, replaced uint64) {
	link := t.link(origin)
	if *link == nil {
		*link = offheap.New[Classifier[S]](t.arena)
		(*link).origin = origin
	}
	return (*link).subtableFor(t.arena, terms, t.secret).insert(t.arena, terms, value)
}

// Remove deletes a megaflow. If that empties its classifier, last is called
// before the classifier is freed.
func (t *Table[S]) Remove(m *Megaflow, last func(*S)) {
	sub := m.subtable
	if sub.remove(t.arena, m); sub.count > 0 {
		return
	}
	link := t.link(sub.origin)
	c := *link
	if c.drop(t.arena, sub); len(c.ranked) == 0 {
		last(&c.State)
		*link = c.next
		offheap.Release(t.arena, c.ranked[:cap(c.ranked)])
		offheap.Delete(t.arena, c)
	}
}

// Origin returns the origin that the megaflow was inserted with.
func (m *Megaflow) Origin() uint64 { return m.subtable.origin }

// Terms yields the terms that the megaflow was inserted with.
func (m *Megaflow) Terms() iter.Seq[flow.Term] {
	return func(yield func(flow.Term) bool) {
		for i, value := range m.words() {
			probe := &m.subtable.probes[i]
			if !yield(flow.Term{Word: probe.word, Mask: probe.mask, Value: value}) {
				return
			}
		}
	}
}
