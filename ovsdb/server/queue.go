package server

import "sync"

// queue hands items from any goroutines to one that takes all there are. It
// counts their bytes until the taker has done with them; pushing never blocks,
// so a producer that must not run ahead asks first.
type queue[T any] struct {
	limit int

	mu              sync.Mutex
	filled, drained sync.Cond
	items           []T
	queued, taken   int // bytes
	closed          bool
}

func newQueue[T any](limit int) *queue[T] {
	q := &queue[T]{limit: limit}
	q.filled.L, q.drained.L = &q.mu, &q.mu
	return q
}

// push drops its items if the queue is closed.
func (q *queue[T]) push(bytes int, items ...T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.items, q.queued = append(q.items, items...), q.queued+bytes
		q.filled.Signal()
	}
}

// take waits for items. It returns none once the queue is closed and empty.
func (q *queue[T]) take() (items []T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.items) == 0 && !q.closed {
		q.filled.Wait()
	}
	items, q.items = q.items, nil
	q.taken, q.queued = q.queued, 0
	return items
}

// done says that what was taken is dealt with.
func (q *queue[T]) done() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.taken = 0
	q.drained.Broadcast()
}

func (q *queue[T]) full() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.queued+q.taken >= q.limit
}

// waitForRoom returns false if the queue is closed.
func (q *queue[T]) waitForRoom() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.queued+q.taken >= q.limit && !q.closed {
		q.drained.Wait()
	}
	return !q.closed
}

func (q *queue[T]) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.filled.Signal()
	q.drained.Broadcast()
}
