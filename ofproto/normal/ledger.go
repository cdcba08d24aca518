package normal

import (
	"container/heap"
	"iter"
	"time"
)

// ledger records which port each learnt item belongs to and when it was last
// seen. It finds in O(log ports) the stalest item of the port that has the most,
// so that a port which floods a table only displaces its own items.
type ledger[T any] struct {
	byPort  map[*Port]*account[T]
	largest accountHeap[T]
}

// account holds one port's items in a ring, from the stalest to the freshest.
type account[T any] struct {
	port        *Port
	ring        item[T]
	size, index int
}

type item[T any] struct {
	value      T
	seen       time.Time
	account    *account[T]
	prev, next *item[T]
}

func (it *item[T]) port() *Port { return it.account.port }

func (it *item[T]) unlink() { it.prev.next, it.next.prev = it.next, it.prev }

func (it *item[T]) link() {
	ring := &it.account.ring
	it.prev, it.next = ring.prev, ring
	ring.prev.next, ring.prev = it, it
}

// touch marks the item as seen.
func (it *item[T]) touch(now time.Time) {
	it.seen = now
	it.unlink()
	it.link()
}

func (l *ledger[T]) add(it *item[T], port *Port, now time.Time) {
	a := l.byPort[port]
	if a == nil {
		a = &account[T]{port: port}
		a.ring.prev, a.ring.next = &a.ring, &a.ring
		if l.byPort == nil {
			l.byPort = map[*Port]*account[T]{}
		}
		l.byPort[port] = a
		heap.Push(&l.largest, a)
	}
	it.account, it.seen = a, now
	it.link()
	a.size++
	heap.Fix(&l.largest, a.index)
}

func (l *ledger[T]) remove(it *item[T]) {
	a := it.account
	it.unlink()
	if a.size--; a.size > 0 {
		heap.Fix(&l.largest, a.index)
		return
	}
	heap.Remove(&l.largest, a.index)
	delete(l.byPort, a.port)
}

// victim returns the item to give up for a new one. The ledger must not be empty.
func (l *ledger[T]) victim() *item[T] { return l.largest[0].ring.next }

// of yields a port's items, the stalest first. The loop may remove the item that it is given.
func (l *ledger[T]) of(port *Port) iter.Seq[*item[T]] {
	return func(yield func(*item[T]) bool) {
		if a := l.byPort[port]; a != nil {
			for it := a.ring.next; it != &a.ring && yield(it); it = it.next {
			}
		}
	}
}

// expire hands drop each item that was last seen no later than limit.
func (l *ledger[T]) expire(limit time.Time, drop func(*item[T])) {
	for port := range l.byPort {
		for it := range l.of(port) {
			if it.seen.After(limit) {
				break
			}
			drop(it)
		}
	}
}

type accountHeap[T any] []*account[T]

func (h accountHeap[T]) Len() int           { return len(h) }
func (h accountHeap[T]) Less(i, j int) bool { return h[i].size > h[j].size }

func (h accountHeap[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *accountHeap[T]) Push(x any) {
	a := x.(*account[T])
	a.index = len(*h)
	*h = append(*h, a)
}

func (h *accountHeap[T]) Pop() any {
	last := len(*h) - 1
	a := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return a
}
