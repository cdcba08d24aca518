package residence

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// linger is how long a class or a slot keeps its meaning for the packets that wait with it for a megaflow.
const linger = 2 * time.Second

// leftover is what the changes of some moment have put out of use. Its memory is free
// once the megaflows have caught up with those, and each worker has then ended a burst.
type leftover struct {
	reached func() bool

	garbage   []garbage
	editions  []*edition
	inherited bool // all that earlier processes made

	// These linger.
	until   time.Time
	slots   []resident.Slot
	classes []*class
	tenants []*tenant
}

type garbage struct {
	of     *edition
	blocks resident.Garbage
}

type leftovers struct {
	open               leftover
	waiting, lingering []*leftover // the oldest first
	inheritedSlots     resident.Slot
}

func (ls *leftovers) addGarbage(e *edition) {
	ls.open.garbage = append(ls.open.garbage, garbage{e, e.TakeGarbage()})
}

func (ls *leftovers) close(editions ...*edition) {
	for _, e := range editions {
		if e != nil {
			ls.open.editions = append(ls.open.editions, e)
		}
	}
}

func (l *leftover) empty() bool {
	return len(l.garbage)+len(l.editions)+len(l.slots)+len(l.classes)+len(l.tenants) == 0 && !l.inherited
}

// reclaim frees some of what no packet can need any more, and reports whether there is more of that.
func (k *Keeper) reclaim(now time.Time) (more bool) {
	ls := &k.leftovers
	if !ls.open.empty() {
		ls.open.reached = k.cache.Milestone()
		ls.waiting, ls.open = append(ls.waiting, new(ls.open)), leftover{}
	}
	if len(ls.waiting) > 0 && ls.waiting[0].reached() {
		k.forwarder.Fence()
		k.forwarder.Sync()
		for ; len(ls.waiting) > 0 && ls.waiting[0].reached(); ls.waiting = ls.waiting[1:] {
			k.freeMemory(ls.waiting[0])
			ls.waiting[0].until, ls.lingering = now.Add(linger), append(ls.lingering, ls.waiting[0])
		}
	}
	for budget := k.Slice; len(ls.lingering) > 0 && !now.Before(ls.lingering[0].until); ls.lingering = ls.lingering[1:] {
		if budget = k.freeNames(ls.lingering[0], budget, now); budget <= 0 {
			return true
		}
	}
	return false
}

// freeMemory also lists the slots that go with the memory.
func (k *Keeper) freeMemory(l *leftover) {
	for _, g := range l.garbage {
		g.of.Free(g.blocks)
	}
	for _, e := range l.editions {
		e.Close()
	}
	if l.inherited {
		k.store.FreeInherited()
		for id := k.leftovers.inheritedSlots - 1; id > 0; id-- {
			if k.slots.at(id).tenant == nil {
				l.slots = append(l.slots, id)
			}
		}
	}
	for _, t := range l.tenants {
		for id := k.slots.end - 1; id > 0; id-- {
			// A rule that had been removed is in some leftover already.
			if s := k.slots.at(id); s.tenant == t && !s.left {
				l.slots = append(l.slots, id)
			}
		}
	}
	l.garbage, l.editions = nil, nil
}

// freeNames frees so many slots and classes, and returns what is left of that.
func (k *Keeper) freeNames(l *leftover, budget int, now time.Time) int {
	k.findTallies()
	for ; budget > 0 && len(l.slots) > 0; budget-- {
		k.freeSlot(l.slots[0], now)
		l.slots = l.slots[1:]
	}
	for ; budget > 0 && len(l.classes) > 0; budget-- {
		k.dropClass(l.classes[0])
		l.classes = l.classes[1:]
	}
	if budget > 0 {
		k.reading.leaving -= len(l.tenants)
	}
	return budget
}
