package megaflow

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/prefetch"
)

// hashTable is a set of items that know their own hashes. Unlike a map, it holds
// no keys, costs one cache miss to search and add to, and grows without touching
// the items. The zero item is none.
type hashTable[T comparable] struct {
	slots []slot[T] // probed in order, from the hash's home on
	items int
}

type slot[T any] struct {
	hash uint32
	item T
}

func (t *hashTable[T]) wrap(at uint32) uint32 { return at & uint32(len(t.slots)-1) }

// prefetch starts to load what a search for the hash reads first.
func (t *hashTable[T]) prefetch(hash uint32) {
	if t.items > 0 {
		prefetch.Of(&t.slots[t.wrap(hash)])
	}
}

// find returns an item with this hash that is the wanted one, or none.
func (t *hashTable[T]) find(hash uint32, wanted func(T) bool) (none T) {
	if t.items == 0 {
		return none
	}
	for at := t.wrap(hash); t.slots[at].item != none; at = t.wrap(at + 1) {
		if s := t.slots[at]; s.hash == hash && wanted(s.item) {
			return s.item
		}
	}
	return none
}

func (t *hashTable[T]) add(hash uint32, item T) {
	if t.items++; t.items > len(t.slots)/8*5 {
		t.resize(max(8, 2*len(t.slots)))
	}
	t.place(slot[T]{hash, item})
}

func (t *hashTable[T]) resize(size int) {
	var none T
	old := t.slots
	t.slots = make([]slot[T], size)
	clear(t.slots) // a new page that is read before it is written faults twice
	for _, s := range old {
		if s.item != none {
			t.place(s)
		}
	}
}

func (t *hashTable[T]) place(s slot[T]) {
	var none T
	at := t.wrap(s.hash)
	for t.slots[at].item != none {
		at = t.wrap(at + 1)
	}
	t.slots[at] = s
}

// remove takes out an item that is there.
func (t *hashTable[T]) remove(hash uint32, item T) {
	var none T
	gap := t.wrap(hash)
	for t.slots[gap].item != item {
		gap = t.wrap(gap + 1)
	}
	// Each later item moves into the gap, unless its home lies behind that.
	for at := t.wrap(gap + 1); t.slots[at].item != none; at = t.wrap(at + 1) {
		if t.wrap(at-t.slots[at].hash) >= t.wrap(at-gap) {
			t.slots[gap], gap = t.slots[at], at
		}
	}
	t.slots[gap] = slot[T]{}
	if t.items--; t.items == 0 {
		t.slots = nil
	}
}
