package session

import (
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// keptBuffer is the largest buffer that is held on to for reuse.
	keptBuffer = 1 << 20
	// writeSlice is the step in which a peer's progress is seen.
	writeSlice = 128 << 10
)

// outbox queues the bytes bound for one peer, so that whoever produces them
// never waits for the socket. It is safe for concurrent use.
type outbox struct {
	put, written atomic.Uint64 // bytes, ever; written under mu

	mu      sync.Mutex
	changed sync.Cond
	queued  []byte
	closed  bool
}

func newOutbox() *outbox {
	o := new(outbox)
	o.changed.L = &o.mu
	return o
}

// send queues messages, and returns the position of their end in the stream.
func (o *outbox) send(messages []byte) uint64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return 0
	}
	o.queued = append(o.queued, messages...)
	o.changed.Broadcast()
	return o.put.Add(uint64(len(messages)))
}

// backlog counts the bytes that the peer has not taken.
func (o *outbox) backlog() int {
	written := o.written.Load()
	return int(o.put.Load() - written)
}

// waitBelow blocks until the backlog is at most limit. It reports false if the
// outbox is closed first, which it is when the peer takes nothing for as long as
// a positive patience.
func (o *outbox) waitBelow(limit int, patience time.Duration) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.closed && o.backlog() > limit {
		o.waitForWrite(patience)
	}
	return !o.closed
}

func (o *outbox) waitForWrite(patience time.Duration) {
	if patience > 0 {
		defer time.AfterFunc(patience, o.close).Stop()
	}
	for before := o.written.Load(); !o.closed && o.written.Load() == before; {
		o.changed.Wait()
	}
}

func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed, o.queued = true, nil
	o.changed.Broadcast()
}

// Drain writes to w until the outbox is closed or a write fails, which closes it.
func (o *outbox) Drain(w io.Writer) error {
	defer o.close()
	for batch := o.take(nil); len(batch) > 0; batch = o.take(batch) {
		for slice := range slices.Chunk(batch, writeSlice) {
			if _, err := w.Write(slice); err != nil {
				return err
			}
			o.mu.Lock()
			o.written.Add(uint64(len(slice)))
			o.changed.Broadcast()
			o.mu.Unlock()
		}
	}
	return nil
}

// take waits for bytes, and swaps a spent buffer for them. It returns none once closed.
func (o *outbox) take(spent []byte) []byte {
	if cap(spent) > keptBuffer {
		spent = nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.queued) == 0 && !o.closed {
		o.changed.Wait()
	}
	batch := o.queued
	o.queued = spent[:0]
	return batch
}
