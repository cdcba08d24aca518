// Package qos divides a port's capacity among its egress queues.
//
// A Scheduler takes no lock, and allocates only when it is made. All workers that
// send to a port share one, under a lock of theirs, so its rates hold for them together.
// Kernel does the same job with the kernel's queueing disciplines.
package qos

import (
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Scheduler decides when, and whether, the frames of a port leave. Times are in nanoseconds.
type Scheduler interface {
	// Offer takes at most 64 frames. Bit i of held is set if it has kept a copy of frame i, and
	// bit i of refused if that must be dropped. All others may leave now. The frames stay the caller's.
	Offer(frames []*packet.Buffer, now int64) (held, refused uint64)
	// Release appends the held frames whose time has come, as far as there is room,
	// and counts those that it drops instead: they waited too long, or got no buffer.
	Release(into []*packet.Buffer, alloc func(length int) *packet.Buffer, now int64) (due []*packet.Buffer, dropped uint64)
	// Due returns when Release should next be called, or Never. Any thread may call it.
	Due() int64
	// Counters may be a little behind. Any thread may call it.
	Counters() []datapath.QueueCounters
	// Close returns the number of frames that were still held, which count as dropped.
	Close() uint64
}

// Never is the due time of a scheduler that holds no frames.
const Never = int64(1<<63 - 1)

// New returns the scheduler of a discipline.
func New(config datapath.Queueing, now int64) Scheduler {
	if config.Discipline == datapath.Marking {
		return newMarker(config, now)
	}
	return newShaper(config, now)
}

// QueueSet is some queues of a port, in order.
type QueueSet []datapath.QueueID

// Has reports whether a frame's queue is among them.
func (s QueueSet) Has(b *packet.Buffer) bool {
	_, has := slices.BinarySearch(s, datapath.QueueID(b.Queue))
	return has
}

// SlowQueues returns those that must be given large segments in pieces. They hold
// so few whole ones that TCP, on losing one, would wait for its timer.
func SlowQueues(config datapath.Queueing) (slow QueueSet) {
	const enoughSegments = 16 << 16
	for _, q := range config.Queues {
		if config.Discipline == datapath.Shaping && float64(limitOf(q, config.Port))*MaxDelay.Seconds() < enoughSegments {
			slow = append(slow, q.ID)
		}
	}
	return slow
}

// roster finds queues by their IDs, and counts for them.
type roster struct {
	places   []uint16 // by QueueID
	counters []datapath.QueueCounters
}

func newRoster(queues []datapath.QueueConfig) roster {
	r := roster{make([]uint16, int(queues[len(queues)-1].ID)+1), make([]datapath.QueueCounters, len(queues))}
	for place, q := range queues {
		r.places[q.ID], r.counters[place].ID = uint16(place), q.ID
	}
	return r
}

func (r *roster) placeOf(b *packet.Buffer) int {
	if int(b.Queue) < len(r.places) {
		return int(r.places[b.Queue])
	}
	return 0
}

// Counters reads whole words that have one writer at a time.
//
//go:norace
func (r *roster) Counters() []datapath.QueueCounters {
	counters := make([]datapath.QueueCounters, len(r.counters))
	for i := range counters {
		counters[i] = r.counters[i]
	}
	return counters
}

// bucket is a token bucket of bytes.
type bucket struct{ tokens, perNano, size float64 }

func fullBucket(rate, size float64) bucket { return bucket{size, rate / float64(time.Second), size} }

func (b *bucket) refill(nanos int64) {
	if b.tokens += float64(nanos) * b.perNano; b.tokens > b.size {
		b.tokens = b.size
	}
}

// clock tells how long ago buckets were last refilled. Workers read the time at
// different moments, so it may seem to go back.
type clock int64

func (c *clock) advance(now int64) (elapsed int64) {
	elapsed = max(now-int64(*c), 0)
	*c += clock(elapsed)
	return elapsed
}
