package ci

import (
	"encoding/binary"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// stream is one flow of numbered frames, at up to 10,000 a second, from one wire to another.
type stream struct {
	t        testing.TB
	name     string
	sent     atomic.Int64
	latest   atomic.Int64 // the number of the last frame that came
	lost     atomic.Int64
	longest  atomic.Int64 // silence, in nanoseconds
	stopping atomic.Bool
	sending  sync.WaitGroup
}

// A stream of a test lets only so many frames be under way, which any ring holds. So it loses none to a slow machine.
const streamWindow, noWindow = 100, 1 << 60

func startStream(t testing.TB, name string, in, out *harness.Wire, window int64) *stream {
	const gap, portAt, numberAt = 100 * time.Microsecond, 36, 42
	s := &stream{t: t, name: name}
	s.sending.Go(func() {
		for due := time.Now(); !s.stopping.Load(); time.Sleep(gap) {
			for due = later(due, time.Now().Add(-streamWindow*gap)); time.Since(due) > 0 && s.sent.Load()-s.latest.Load() < window; due = due.Add(gap) {
				if err := in.TrySend(serialFrame(0, int(s.sent.Add(1)))); err != nil {
					t.Errorf("%s: %v", name, err)
					return
				}
			}
		}
	})
	var receiving sync.WaitGroup
	var ended atomic.Bool
	receiving.Go(func() {
		for last := time.Now(); !ended.Load(); {
			frame, err := out.TryReceive(100 * time.Millisecond)
			if err != nil || binary.BigEndian.Uint16(frame[portAt:]) != 1 { // one that tried the way may come late
				continue
			}
			n, before := int64(binary.BigEndian.Uint32(frame[numberAt:])), s.latest.Load()
			if n <= before {
				t.Errorf("%s: frame %d came after frame %d", name, n, before)
				return
			}
			s.longest.Store(max(s.longest.Load(), int64(time.Since(last))))
			s.lost.Add(n - before - 1)
			s.latest.Store(n)
			last = time.Now()
		}
	})
	t.Cleanup(func() {
		s.stopping.Store(true)
		ended.Store(true)
		s.sending.Wait()
		receiving.Wait()
	})
	return s
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// flows returns once a frame that was sent after the call has come.
func (s *stream) flows() {
	s.t.Helper()
	before := s.sent.Load()
	harness.Eventually(s.t, "frames through "+s.name, func() bool { return s.latest.Load() > before || s.t.Failed() })
}

// takeSilence returns the longest time between two frames since the last call.
func (s *stream) takeSilence() time.Duration { return time.Duration(s.longest.Swap(0)) }

// end returns the number of frames, all of which must have come.
func (s *stream) end() int {
	s.t.Helper()
	s.stopping.Store(true)
	s.sending.Wait()
	harness.Eventually(s.t, "the last frame through "+s.name, func() bool { return s.latest.Load() == s.sent.Load() || s.t.Failed() })
	if lost := s.lost.Load(); lost != 0 {
		s.t.Errorf("%s: %d of %d frames were lost", s.name, lost, s.sent.Load())
	}
	return int(s.sent.Load())
}
