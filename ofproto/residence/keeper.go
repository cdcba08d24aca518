// Package residence decides which flow tables the forwarder holds whole, and keeps
// those in step with their rules.
//
// A resident table always holds one version of its flow table: that of the latest
// round. Its rules count in slots, and lead to classes. A class never changes its
// meaning, so the megaflows behind a table do not depend on it. Memory, slots and
// classes are used again only once no packet can need them.
//
// A Keeper is a part of the megaflow cache, and is bound by the same rules.
package residence

import (
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// Forwarder is what a Keeper needs of the forwarder.
type Forwarder interface {
	datapath.Residents
	Flush()
	Sync()
}

// Cache is what a Keeper needs of the megaflows.
type Cache interface {
	// Occupancy returns how many there are, and may be.
	Occupancy() (flows, limit int)
	// Samples fills keys with those of busy megaflows, and returns how many.
	Samples(keys []flow.Key, now time.Time) int
	// Revisit has those that looked up a table translated again.
	Revisit(*table.Table)
	// DependOn reports whether any depends on a tag.
	DependOn(xlate.Tag) bool
	// Milestone returns a function that reports whether they have caught up with all changes so far.
	Milestone() (reached func() bool)
}

// Keeper is the control process's record of the resident tables.
type Keeper struct {
	// Slice is how many rules one call works on.
	Slice int

	forwarder Forwarder // nil if it cannot hold tables
	pipeline  *xlate.Datapath
	cache     Cache
	journal   *table.Journal // may be nil

	shared *resident.Shared // nil until attach
	store  *resident.Store

	tenants  []*tenant
	byTable  map[*table.Table]*tenant
	excluded map[*table.Table]exclusion
	editions uint32 // ever made
	awaited  uint32 // misses, ever
	next     nextRound

	slots     slots
	classes   classes
	reading   reading
	leftovers leftovers
	watch     watch

	// removed stands for the rules that an earlier process removed. Their packets still count as matches.
	removed table.Rule
	rule    resident.Rule // scratch
}

// tenant is a table that is resident, or about to be.
type tenant struct {
	bridge *xlate.Bridge
	table  *table.Table
	cause  Cause
	miss   resident.Slot
	hits   uint64

	// Workers search current. Next is being built, and lacks only the rules of its backlog.
	current, next *edition
	backlog       []*table.Rule

	// The rules that the next round changes, and those that the running one has yet to.
	waiting, changed []*table.Rule
	hidden           bool // from translations, until those are done

	stay stay
}

// edition is one layout of a table.
type edition struct {
	*resident.Table
	id uint32
}

// nextRound is what the transactions of the next round have done.
type nextRound struct {
	due bool // a resident table has changed
	// table is the only one that has, unless they are mixed.
	table *table.Table
	mixed bool
}

const defaultSlice = 8192

// New returns a keeper with no tables. With no forwarder, it never gets any.
func New(forwarder Forwarder, pipeline *xlate.Datapath, cache Cache) *Keeper {
	k := &Keeper{
		Slice: defaultSlice, forwarder: forwarder, pipeline: pipeline, cache: cache,
		byTable: map[*table.Table]*tenant{}, excluded: map[*table.Table]exclusion{}, classes: newClasses(),
	}
	pipeline.Residents = k
	return k
}

// attach meets the forwarder's memory, and reports whether there is any. What an earlier process left there is a leftover.
func (k *Keeper) attach() bool {
	if k.shared == nil && k.forwarder != nil {
		k.shared = k.forwarder.ResidentMemory()
		k.store = resident.NewStore(k.shared)
		k.inheritSlots()
		k.leftovers.open.inherited = k.shared.Slots() > 0
	}
	return k.shared != nil
}

// Committed notes a transaction. Waits is what xlate.Bridge.Committed has reported.
func (k *Keeper) Committed(b *xlate.Bridge, diff *table.Diff, waits bool) {
	if len(k.tenants) == 0 {
		return
	}
	n, noticed := &k.next, 0
	for i := range diff.Rules {
		change := &diff.Rules[i]
		if !change.Noticed() {
			continue
		}
		changed := &b.Set.Tables[change.Rule.Table()]
		if t := k.byTable[changed]; t != nil {
			t.waiting, n.due = append(t.waiting, change.Rule), true
			k.noteFinal(change)
		}
		if noticed++; waits {
			n.table, n.mixed = changed, n.mixed || noticed > 1 || n.table != nil && n.table != changed
		}
	}
	n.mixed = n.mixed || len(diff.Groups)+len(diff.Meters) > 0
}

// Due reports whether a resident table waits for a round.
func (k *Keeper) Due() bool { return k.next.due }

// BeginRound follows xlate.Datapath.BeginRound.
//
// Where the round holds only single changes to one table, one store shows them to all
// workers. Otherwise they must come together with others, so the table moves to a new
// address, and packets get there when the megaflows that lead to it are replaced.
func (k *Keeper) BeginRound() {
	round := k.next
	k.next = nextRound{}
	for _, t := range slices.Clone(k.tenants) {
		if t.changed, t.waiting = t.waiting, nil; len(t.changed) > k.Slice {
			t.hidden = true
			t.bridge.SetResident(t.table.ID, 0)
		} else if len(t.changed) > 0 {
			k.attend(t, func() error { return k.finishChanges(t, round.mixed) })
		}
	}
	k.startBuilds()
}

// Compile does a slice of the changes that the running round must wait for, and reports whether it had any.
func (k *Keeper) Compile() (busy bool) {
	for _, t := range k.tenants {
		if t.hidden {
			k.attend(t, func() error { return k.compile(t) })
			return true
		}
	}
	return false
}

func (k *Keeper) compile(t *tenant) error {
	if len(t.changed) > 0 {
		return k.reconcileSome(t, &t.changed)
	}
	if t.current != nil {
		if more, err := t.current.Advance(k.Slice); more || err != nil {
			return err
		}
		k.cache.Revisit(t.table)
	}
	t.hidden = false
	return k.finishChanges(t, true)
}

func (k *Keeper) finishChanges(t *tenant, move bool) error {
	if err := k.reconcileSome(t, &t.changed); err != nil || t.current == nil {
		return err
	}
	if err := t.current.Commit(); err != nil {
		return err
	}
	if move {
		if err := k.move(t); err != nil {
			return err
		}
	} else {
		k.forwarder.Flush() // the journal must be ahead
		t.current.Switch()
	}
	k.leftovers.addGarbage(t.current)
	return nil
}

func (k *Keeper) move(t *tenant) error {
	err := t.current.Move()
	if err == nil {
		t.bridge.SetResident(t.table.ID, t.current.Address())
	}
	return err
}

// attend does some work on a table, and gives the table up if that fails.
func (k *Keeper) attend(t *tenant, work func() error) {
	if err := work(); err != nil {
		k.withdraw(t)
		k.excluded[t.table] = exclusion{t.bridge, err, t.table.Len()}
	}
}

// Tick does a bounded amount of what time calls for, and reports whether it should be called again at once.
func (k *Keeper) Tick(now time.Time) (more bool) {
	if !k.attach() {
		return false
	}
	k.observe(now)
	if !k.pipeline.RoundDue() && !k.next.due {
		k.startBuilds()
	}
	building, reading := k.build(), k.readOnTime(now)
	return k.reclaim(now) || building || reading
}

// Reset forgets the tables, but for what they counted, because the forwarder was replaced. They are built again.
func (k *Keeper) Reset(now time.Time) {
	if k.shared == nil {
		return
	}
	k.findTallies()
	for id := range k.slots.end {
		k.credit(id, now)
		k.recordEnd(id)
		if rule := k.slots.at(id).rule; rule != nil {
			rule.Slot = 0
		}
	}
	for _, t := range k.tenants {
		t.bridge.SetResident(t.table.ID, 0)
		*t = tenant{bridge: t.bridge, table: t.table, cause: t.cause, hits: t.hits}
	}
	k.shared, k.store, k.next = nil, nil, nextRound{}
	k.slots, k.classes, k.reading, k.leftovers, k.watch = slots{}, newClasses(), reading{}, leftovers{}, watch{}
}
