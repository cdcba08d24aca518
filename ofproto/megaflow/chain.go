package megaflow

import "slices"

// link is what a chainTable needs in each of its items.
type link[T any] struct {
	hash uint64
	next *link[T]
	item *T
}

// chainTable is a hash table whose items hold their own links. Unlike a map, it
// takes several items with one hash, and costs one cache miss to search and add to.
type chainTable[T any] struct {
	buckets []*link[T]
	items   int
}

func (t *chainTable[T]) bucket(hash uint64) **link[T] {
	return &t.buckets[hash&uint64(len(t.buckets)-1)]
}

// find returns an item with this hash that is the wanted one, or nil.
func (t *chainTable[T]) find(hash uint64, wanted func(*T) bool) *T {
	if t.items == 0 {
		return nil
	}
	for l := *t.bucket(hash); l != nil; l = l.next {
		if l.hash == hash && wanted(l.item) {
			return l.item
		}
	}
	return nil
}

func (t *chainTable[T]) add(l *link[T], item *T, hash uint64) {
	if t.items++; t.items > len(t.buckets)/2 {
		old := t.buckets
		t.buckets = make([]*link[T], max(8, 4*len(old)))
		for _, moved := range old {
			for moved != nil {
				next := moved.next
				t.push(moved)
				moved = next
			}
		}
	}
	l.item, l.hash = item, hash
	t.push(l)
}

func (t *chainTable[T]) push(l *link[T]) {
	head := t.bucket(l.hash)
	l.next, *head = *head, l
}

func (t *chainTable[T]) remove(l *link[T]) {
	at := t.bucket(l.hash)
	for *at != l {
		at = &(*at).next
	}
	*at, l.next = l.next, nil
	if t.items--; t.items == 0 {
		t.buckets = nil
	}
}

// push is append, but doubles a full slice however long it is, which copies less during a cold start.
func push[T any](s []T, item T) []T {
	if len(s) == cap(s) {
		s = slices.Grow(s, len(s))
	}
	return append(s, item)
}
