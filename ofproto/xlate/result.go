package xlate

import (
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// Result is a translation. It is valid until the datapath's next one.
type Result struct {
	// Key is the packet's key as the forwarder has it.
	Key *flow.Key
	// Actions suit every packet that agrees with Key on Mask, InPort and RecircID.
	Mask    flow.Key
	Actions []datapath.Action
	// Uncacheable says that they suit this packet alone.
	Uncacheable bool
	// Withheld says that this is because they use a feature of Datapath.Withheld.
	Withheld bool
	// Searches says that they end in the search of a resident table, or in a pick for one.
	Searches bool
	// Hashings lists those that the forwarder would do if their tables were resident.
	Hashings []Hashing

	// The result holds until one of these changes.
	Lookups []Lookup
	Tags    []Tag
	// States must be held for as long as Actions are in use.
	States []*State

	// Effects, and the visits of Lookups, are credited with every packet.
	Effects []Effect
	// Changes are what a real packet teaches the pipeline.
	Changes []Change

	terms []flow.Term // backs those of Lookups
}

// Lookup is a search of a table. Only a rule that overlaps Terms, and has at
// least priority Floor, can affect it.
type Lookup struct {
	Visit
	Terms []flow.Term
	Floor uint16
	// Uncuttable says that the translation would look the table up even if it were resident.
	Uncuttable bool
}

// Hashing is the hash that an action of a table has made of a packet.
type Hashing struct {
	Table *table.Table
	Hash  uint64
}

// Visit is a packet's passage through a table.
type Visit struct {
	Table *table.Table
	Rule  *table.Rule // nil for a miss
	// Uncounted marks a search that was not for the packet, such as a learn action's.
	Uncounted bool
	sizing    sizing
}

// Credit counts packets that made the visit.
func (v *Visit) Credit(packets, bytes uint64, now time.Time) {
	switch {
	case v.Uncounted:
	case v.Rule == nil:
		v.Table.Credit(packets, 0)
	default:
		v.Table.Credit(packets, packets)
		v.Rule.Credit(packets, v.sizing.of(packets, bytes), now)
	}
}

// Effect counts packets, or keeps something alive. Credits come late and out of
// order, so an effect never creates or moves anything. Effects must be comparable.
type Effect interface {
	Credit(packets, bytes uint64, now time.Time)
}

// Change is applied for a packet that has just arrived, after its translation.
// A megaflow whose revalidation asks for a change is removed instead, so that its
// next packet misses. Apply must not translate.
type Change interface {
	Apply(now time.Time)
}

// Credit counts packets that took this translation without a megaflow.
func (r *Result) Credit(packets, bytes uint64, now time.Time) {
	for i := range r.Lookups {
		r.Lookups[i].Credit(packets, bytes, now)
	}
	for _, effect := range r.Effects {
		effect.Credit(packets, bytes, now)
	}
}

// Clone returns a copy that can be executed after later translations.
func (r *Result) Clone() *Result {
	key := *r.Key
	c := &Result{Key: &key, Mask: r.Mask, Uncacheable: r.Uncacheable}
	c.Actions, c.Lookups, c.Tags = slices.Clone(r.Actions), slices.Clone(r.Lookups), slices.Clone(r.Tags)
	c.States, c.Effects, c.Changes = slices.Clone(r.States), slices.Clone(r.Effects), slices.Clone(r.Changes)
	for i := range c.Lookups {
		c.Lookups[i].Terms = slices.Clone(c.Lookups[i].Terms)
	}
	return c
}

func (r *Result) reset(key *flow.Key) {
	r.Key, r.Mask, r.Uncacheable, r.Withheld, r.Searches = key, flow.Key{}, false, false, false
	r.Actions, r.Lookups, r.Tags, r.States = r.Actions[:0], r.Lookups[:0], r.Tags[:0], r.States[:0]
	r.Effects, r.Changes, r.Hashings, r.terms = r.Effects[:0], r.Changes[:0], r.Hashings[:0], r.terms[:0]
}

// depend notes that the result holds only until a tag is invalidated.
func (x *translation) depend(tag Tag) {
	const recent = 16 // a repeated tag is harmless, so the search for one is short
	if tags := x.result.Tags; !slices.Contains(tags[max(0, len(tags)-recent):], tag) {
		x.result.Tags = append(x.result.Tags, tag)
	}
}

func (x *translation) effect(e Effect) {
	if x.sizing != (sizing{}) {
		e = resized{e, x.sizing}
	}
	x.result.Effects = append(x.result.Effects, e)
}

func (x *translation) change(c Change) { x.result.Changes = append(x.result.Changes, c) }

// counter is the Effect of counting in some Counters.
type counter datapath.Counters

func (c *counter) Credit(packets, bytes uint64, _ time.Time) {
	c.Packets += packets
	c.Bytes += bytes
}
