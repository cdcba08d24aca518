package pktgen

import (
	"fmt"
	"math"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
)

var epoch = time.Now()

func monotonic() int64 { return int64(time.Since(epoch)) }

// pacer earns credit at a rate. What it could not spend in time is forgotten,
// so that a pause is not followed by a burst that no wire could carry.
type pacer struct {
	perNanosecond, credit float64
}

func (p *pacer) take(elapsed int64, most int) int {
	p.credit = min(p.credit+p.perNanosecond*float64(elapsed), 2*packet.MaxBurst)
	taken := min(int(p.credit), most)
	p.credit -= float64(taken)
	return taken
}

// sender is one core's part of a stream, or the replay of a capture.
type sender struct {
	*composer // nil for a capture
	lane      *lane
	number    uint16 // of the lane
	from      *port
	counts    *Counts

	frames, fresh pacer
	part          float64 // of each turn's burst that is its own, when no rate holds it back
	left          uint64  // frames to send
	nextNewFlow   uint32
	newFlowStep   uint32
	replayed      int
}

// worker is one core. It both sends and receives, on queues of its own.
type worker struct {
	*Generator
	queue   int
	thread  device.PMDThread
	jobs    chan func()
	senders []*sender
	tally   tally
	burst   [packet.MaxBurst]*packet.Buffer
	polls   uint

	mu   sync.Mutex
	live standing
}

// standing is what a worker last said of a trial under way.
type standing struct {
	Counts
	sending bool
	seconds float64 // for which it sent
	// listened is for how long it has received since, apart from the times that it was held up.
	listened time.Duration
}

func (w *worker) serve(core int, started chan<- error) {
	runtime.LockOSThread() // for good, so that the thread ends with it
	var err error
	if core >= 0 {
		var set unix.CPUSet
		if set.Set(core); unix.SchedSetaffinity(0, &set) != nil {
			err = fmt.Errorf("cannot run on core %d; choose one that \"taskset -cp $$\" lists", core)
		}
	}
	if err == nil {
		w.thread, err = device.NewPMDThread()
	}
	if started <- err; err != nil {
		return
	}
	defer w.thread.Close()
	for job := range w.jobs {
		job()
	}
}

func (w *worker) publish(now standing) {
	for i := range w.tally.streams {
		now.add(&w.tally.streams[i].Counts)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.live = now
}

// run sends until the trial's time or frames are used up, and receives until it is told to stop.
func (w *worker) run(t *Trial) {
	const attention = int64(time.Millisecond)
	w.receive() // a memif has no room for frames until it has been polled
	start := monotonic()
	now, before, end, busy := start, start, start+min(int64(t.Duration), math.MaxInt64/2), true
	for busy && now < end && !w.interrupted.Load() {
		for pause := min(end, now+attention); busy && now < pause; before, now = now, monotonic() {
			busy = false
			for _, s := range w.senders {
				w.send(s, t, now-start, now-before, now)
				busy = busy || s.left > 0
			}
			// Receiving has precedence, so that frames do not wait here and seem late.
			for range 4 * len(w.senders) {
				if w.receive() < packet.MaxBurst {
					break
				}
			}
		}
		w.publish(standing{sending: true, seconds: time.Duration(now - start).Seconds()})
	}
	for after := (standing{seconds: time.Duration(max(now-start, 1)).Seconds()}); !w.drained.Load(); w.publish(after) {
		after.listened += time.Duration(attention)
		for pause := monotonic() + attention; monotonic() < pause; {
			w.receive()
		}
	}
}

func (w *worker) send(s *sender, t *Trial, sinceStart, elapsed, now int64) {
	count := int(min(packet.MaxBurst, s.left))
	switch {
	case t.OwnTiming:
		count = w.due(s, sinceStart, count)
	case t.Rate > 0:
		count = s.frames.take(elapsed, count)
	case s.part < 1:
		s.frames.perNanosecond = s.part * packet.MaxBurst
		count = s.frames.take(1, count)
	}
	burst, fresh := w.burst[:count], s.fresh.take(elapsed, count)
	if count == 0 || !w.alloc(burst) {
		return
	}
	if s.composer == nil {
		w.fillReplay(s, burst)
	} else {
		w.fill(s, burst, fresh, now)
	}
	s.left -= uint64(count)
	s.counts.Offered += uint64(count)
	s.counts.Refused += uint64(w.transmit(s.from, burst))
}

// transmit returns how many frames the device refused.
func (w *worker) transmit(p *port, burst []*packet.Buffer) int {
	refused := burst[p.Send(w.thread, w.queue, burst):]
	if len(refused) > 0 {
		w.thread.Free(refused)
	}
	return len(refused)
}

func (w *worker) transmitOne(p *port, frame []byte) {
	if b := w.thread.Alloc(len(frame)); b != nil {
		copy(b.Bytes(), frame)
		w.transmit(p, []*packet.Buffer{b})
	}
}

func (w *worker) alloc(burst []*packet.Buffer) bool {
	if w.longestNow <= device.StandardFrame {
		return w.thread.AllocBurst(burst)
	}
	for i := range burst {
		if burst[i] = w.thread.Alloc(w.longestNow); burst[i] == nil {
			w.thread.Free(burst[:i])
			return false
		}
	}
	return true
}

// fill composes a burst, of which so many frames begin new flows.
func (w *worker) fill(s *sender, burst []*packet.Buffer, fresh int, now int64) {
	c, m := s.composer, mark{w.tally.trial, s.number, s.lane.issue(uint32(len(burst))), now}
	// The frames of new flows must not always be the ones that a full queue refuses.
	firstFresh, bytes := int(m.serial/packet.MaxBurst)%(len(burst)-fresh+1), 0
	for i, b := range burst {
		flow := s.nextNewFlow
		if uint(i-firstFresh) < uint(fresh) {
			s.nextNewFlow = max(flow+s.newFlowStep, s.lane.flows)
		} else {
			flow = c.nextFlow()
		}
		length := c.nextLength()
		b.SetLen(length)
		if frame := b.Bytes(); c.plain {
			c.writePlain(frame, flow)
			stampOf(frame).set(m, flow)
		} else {
			c.write(frame, flow, m)
		}
		m.serial++
		bytes += length + crcLen
	}
	s.counts.NewOffered += uint64(fresh)
	s.counts.OfferedBytes += uint64(bytes)
}

// due counts the frames of a capture whose time has come.
func (w *worker) due(s *sender, sinceStart int64, most int) (count int) {
	for count < most && int64(w.Replay[s.replayed+count].At) <= sinceStart {
		count++
	}
	return count
}

func (w *worker) fillReplay(s *sender, burst []*packet.Buffer) {
	for _, b := range burst {
		frame := w.Replay[s.replayed].Bytes
		b.SetLen(len(frame))
		copy(b.Bytes(), frame)
		w.replayTally.pending[w.replayTally.kindOf[s.replayed]]++
		s.counts.OfferedBytes += uint64(len(frame) + crcLen)
		s.replayed = (s.replayed + 1) % len(w.Replay)
	}
}

// receive polls the worker's queues once, and returns the longest burst.
func (w *worker) receive() (longest int) {
	const idlePollGap = 16
	w.polls++
	for _, p := range w.ports {
		for queue := w.queue; queue < p.rxQueues && (p.busy || w.polls%idlePollGap == 0); queue += len(w.workers) {
			longest = max(longest, w.receiveFrom(p, queue))
		}
	}
	return longest
}

func (w *worker) receiveFrom(p *port, queue int) int {
	frames := w.burst[:p.Receive(w.thread, queue, w.burst[:])]
	if len(frames) == 0 {
		return 0
	}
	now := monotonic()
	for _, b := range frames {
		switch frame := b.Bytes(); {
		case w.replayTally != nil && p.busy:
			w.replayTally.count(frame, &w.tally.streams[0].Counts)
		case !w.tally.count(frame, p, now) && !w.converse(p, frame):
			w.tally.foreign++
		}
	}
	w.thread.Free(frames)
	return len(frames)
}

// converse reports whether a frame is of ARP or neighbour discovery.
func (w *worker) converse(p *port, frame []byte) bool {
	if len(frame) >= MinSize-crcLen && w.tally.trial-stampOf(frame).trial() == 1 {
		return false // many may be left from the trial before, and parsing is slow
	}
	m, ok := parseMessage(frame)
	for i := 0; ok && i < len(w.stations); i++ {
		if s := w.stations[i]; s.port == p {
			if answer := s.hear(m); answer != nil {
				w.transmitOne(p, answer)
				break
			}
		}
	}
	return ok
}
