package table

import "container/heap"

// heapItem is a member of an indexedHeap.
type heapItem[T any] interface {
	before(other T) bool
	place() *int
}

// indexedHeap is a priority queue whose members know their place, so that any
// of them can be moved or removed in logarithmic time.
type indexedHeap[T heapItem[T]] []T

func (h indexedHeap[T]) Len() int           { return len(h) }
func (h indexedHeap[T]) Less(i, j int) bool { return h[i].before(h[j]) }

func (h indexedHeap[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	*h[i].place(), *h[j].place() = i, j
}

func (h *indexedHeap[T]) Push(item any) {
	*item.(T).place() = len(*h)
	*h = append(*h, item.(T))
}

func (h *indexedHeap[T]) Pop() any {
	last := len(*h) - 1
	clear((*h)[last:])
	*h = (*h)[:last]
	return nil
}

func (h *indexedHeap[T]) add(item T)    { heap.Push(h, item) }
func (h *indexedHeap[T]) remove(item T) { heap.Remove(h, *item.place()) }
func (h *indexedHeap[T]) fix(item T)    { heap.Fix(h, *item.place()) }
