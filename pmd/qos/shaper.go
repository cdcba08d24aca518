package qos

import (
	"cmp"
	"container/heap"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const (
	// A bucket holds at least this long a share of its rate, so that a late worker costs a queue nothing.
	leastCredit = 10 * time.Millisecond
	// unlimited stands for no limit, in bytes per second.
	unlimited = 1e12
	// leastRate is assured to every queue, so that none stalls for good.
	leastRate = 1500
	// Between two releases lie at least leastGap, and gapPerQueue for each queue that waits.
	leastGap, gapPerQueue = 20 * time.Microsecond, 200 * time.Nanosecond
)

// shaper serves first the queues that are within their assured rates. What is left of
// the port's rate goes by priority, and among equals in proportion to those rates.
// A bucket lets a frame of any size pass while it has any tokens, and goes into debt.
type shaper struct {
	roster
	port bucket
	clock
	queues  []queue
	waiting []*queue // those that hold frames
	ready   contenders
	tallies []tally // by queue; zero between bursts
	// turns has, for each level, the turn of the frame that last left at it.
	turns []float64
	due   atomic.Int64
}

type queue struct {
	assured, limit bucket
	clock
	counters *datapath.QueueCounters
	rank     int // of its priority, from one
	// level is zero within the assured rate, and else rank. At each level, the queue with the lowest turn sends.
	level                  int
	assuredTurn, spareTurn float64
	backlog
}

func creditBucket(rate, burst uint64) bucket {
	perSecond := cmp.Or(float64(rate), unlimited)
	return fullBucket(perSecond, max(float64(burst), perSecond*leastCredit.Seconds()))
}

// assuredRate returns what a queue is guaranteed, as far as its limits allow.
func assuredRate(q datapath.QueueConfig, port datapath.Rates) uint64 {
	return min(max(q.Assured, leastRate), limitOf(q, port))
}

// limitOf returns the most that a queue can send. Its own limit is at least what it is assured.
func limitOf(q datapath.QueueConfig, port datapath.Rates) uint64 {
	return min(max(cmp.Or(q.Limit, unlimited), q.Assured), cmp.Or(port.Limit, unlimited))
}

// ranksOf returns the distinct priorities, in order.
func ranksOf(queues []datapath.QueueConfig) (priorities []uint32) {
	for _, q := range queues {
		priorities = append(priorities, q.Priority)
	}
	slices.Sort(priorities)
	return slices.Compact(priorities)
}

func newShaper(config datapath.Queueing, now int64) *shaper {
	n, priorities := len(config.Queues), ranksOf(config.Queues)
	s := &shaper{
		roster: newRoster(config.Queues), port: creditBucket(config.Port.Limit, 0), clock: clock(now),
		queues: make([]queue, n), tallies: make([]tally, n),
		waiting: make([]*queue, 0, n), ready: make(contenders, 0, n), turns: make([]float64, 1+len(priorities)),
	}
	for i, c := range config.Queues {
		q, limit := &s.queues[i], limitOf(c, config.Port)
		rank, _ := slices.BinarySearch(priorities, c.Priority)
		q.assured, q.limit = creditBucket(assuredRate(c, config.Port), c.Burst), creditBucket(limit, c.Burst)
		q.clock, q.counters, q.rank = clock(now), &s.counters[i], 1+rank
		q.init(roomFor(float64(limit), n))
	}
	s.due.Store(Never)
	return s
}

func (q *queue) refill(now int64) {
	elapsed := q.advance(now)
	q.assured.refill(elapsed)
	q.limit.refill(elapsed)
}

// charge counts frames as sent, which have so many bytes on the wire.
func (s *shaper) charge(q *queue, sent datapath.Counters, wire float64) {
	if q.assured.tokens > wire {
		q.assured.tokens -= wire
	} else if q.assured.tokens > 0 { // only one frame is lent
		q.assured.tokens = max(q.assured.tokens-wire, -wire/float64(sent.Packets))
	}
	q.limit.tokens -= wire
	s.port.tokens -= wire
	q.counters.Sent.Add(sent)
}

func (s *shaper) chargeFrame(q *queue, b *packet.Buffer) (wire float64) {
	wire = float64(b.WireBytes())
	s.charge(q, datapath.Counters{Packets: 1, Bytes: uint64(b.Len())}, wire)
	return wire
}

// A tally has frames and bytes in one word.
type tally uint64

const oneFrame tally = 1 << 32

func (t tally) counters() datapath.Counters {
	return datapath.Counters{Packets: uint64(t / oneFrame), Bytes: uint64(t % oneFrame)}
}

// passAll charges a whole burst, queue by queue, if no frame of it would have to wait.
func (s *shaper) passAll(frames []*packet.Buffer, now int64) bool {
	var used [packet.MaxBurst + 1]uint16
	count, tallies, all, large := 0, s.tallies, tally(0), false
	for _, b := range frames {
		place, cost := s.placeOf(b), oneFrame+tally(b.Len())
		before := tallies[place]
		used[count], tallies[place], all = uint16(place), before+cost, all+cost
		count += int(uint64(before-1) >> 63) // if it was zero; traffic mixes queues at random, so a branch would be dear
		if b.IsLargeSegment() {
			large = true
		}
	}
	passes := !large && s.port.tokens > float64(all%oneFrame)
	for _, place := range used[:count] {
		q := &s.queues[place]
		q.refill(now)
		passes = passes && q.limit.tokens > float64(tallies[place]%oneFrame)
	}
	for _, place := range used[:count] {
		if sent := tallies[place].counters(); passes {
			s.charge(&s.queues[place], sent, float64(sent.Bytes))
		}
		tallies[place] = 0
	}
	return passes
}

func (s *shaper) Offer(frames []*packet.Buffer, now int64) (held, refused uint64) {
	if s.port.refill(s.advance(now)); len(s.waiting) == 0 && s.passAll(frames, now) {
		return 0, 0
	}
	// While queues wait for the port, its bucket stays nearly empty, and a newcomer must wait its turn.
	spare := 0.0
	if len(s.waiting) > 0 {
		spare = s.port.size / 2
	}
	for i, b := range frames {
		q := &s.queues[s.placeOf(b)]
		if int64(q.clock) < now {
			q.refill(now)
		}
		switch {
		case q.frames == 0 && q.limit.tokens > 0 && s.port.tokens > spare:
			s.chargeFrame(q, b)
		case !q.push(b, now):
			refused |= 1 << i
			q.counters.Dropped++
		case q.frames == 1:
			s.waiting = append(s.waiting, q)
			s.due.Store(now)
			fallthrough
		default:
			held |= 1 << i
		}
	}
	return held, refused
}

func (s *shaper) Release(into []*packet.Buffer, alloc func(int) *packet.Buffer, now int64) (due []*packet.Buffer, dropped uint64) {
	s.port.refill(s.advance(now))
	s.ready = s.ready[:0]
	for _, q := range s.waiting {
		if q.refill(now); q.limit.tokens > 0 {
			s.place(q)
			s.ready = append(s.ready, q)
		}
	}
	heap.Init(&s.ready)
	for len(s.ready) > 0 && s.port.tokens > 0 && len(into) < cap(into) {
		q := s.ready[0]
		if b := q.pop(alloc, now); b == nil {
			dropped++
			q.counters.Dropped++
		} else {
			into, s.turns[q.level] = append(into, b), *q.turn()
			*q.turn() += s.chargeFrame(q, b) / q.assured.perNano
		}
		if q.frames == 0 || q.limit.tokens <= 0 {
			heap.Pop(&s.ready)
		} else {
			s.place(q)
			heap.Fix(&s.ready, 0)
		}
	}
	s.waiting = slices.DeleteFunc(s.waiting, func(q *queue) bool { return q.frames == 0 })
	s.due.Store(s.nextRelease(now, len(into) == cap(into)))
	return into, dropped
}

// place finds a queue's level. It keeps no credit for turns that it let pass.
func (s *shaper) place(q *queue) {
	if q.level = q.rank; q.assured.tokens > 0 {
		q.level = 0
	}
	*q.turn() = max(*q.turn(), s.turns[q.level])
}

func (q *queue) turn() *float64 {
	if q.level == 0 {
		return &q.assuredTurn
	}
	return &q.spareTurn
}

func (s *shaper) nextRelease(now int64, more bool) int64 {
	switch {
	case len(s.waiting) == 0:
		return Never
	case more:
		return now
	}
	wait := -s.waiting[0].limit.tokens / s.waiting[0].limit.perNano
	for _, q := range s.waiting {
		wait = min(wait, -q.limit.tokens/q.limit.perNano)
	}
	return now + int64(max(wait, -s.port.tokens/s.port.perNano, float64(leastGap+time.Duration(len(s.waiting))*gapPerQueue)))
}

func (s *shaper) Due() int64 { return s.due.Load() }

func (s *shaper) Close() (held uint64) {
	for i := range s.queues {
		q := &s.queues[i]
		held, q.counters.Dropped = held+uint64(q.frames), q.counters.Dropped+uint64(q.frames)
		offheap.Free(q.words)
	}
	return held
}

// contenders is a heap of the queues that may send.
type contenders []*queue

func (c contenders) Len() int      { return len(c) }
func (c contenders) Swap(i, j int) { c[i], c[j] = c[j], c[i] }
func (c *contenders) Push(q any)   { *c = append(*c, q.(*queue)) }

func (c contenders) Less(i, j int) bool {
	return c[i].level < c[j].level || c[i].level == c[j].level && *c[i].turn() < *c[j].turn()
}

func (c *contenders) Pop() any {
	last := (*c)[len(*c)-1]
	*c = (*c)[:len(*c)-1]
	return last
}
