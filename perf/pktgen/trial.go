package pktgen

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"
)

// Trial is one stretch of traffic. Its rates and counts are those of each direction that has streams.
type Trial struct {
	Duration time.Duration
	Rate     float64 // frames a second; zero for as many as possible
	// NewFlows is how many of a second's frames each begin a flow that is never seen again.
	NewFlows float64
	Frames   uint64 // after which it ends early; zero for no limit
	Size     int    // takes the place of the streams' own, if it is not zero
	// OwnTiming sends the Frames of a capture at the times that it gives.
	OwnTiming bool
	// SendOnly expects nothing back.
	SendOnly bool
}

// Directions counts those that have streams.
func (g *Generator) Directions() int {
	if i := slices.IndexFunc(g.Streams, func(t Traffic) bool { return t.Reverse != g.Streams[0].Reverse }); i >= 0 {
		return 2
	}
	return 1
}

// LeastSize is the shortest that every stream can have.
func (g *Generator) LeastSize() (least int) {
	for _, t := range g.Streams {
		least = max(least, t.leastSize())
	}
	return least
}

// part returns a stream's part of its direction's frames.
func (g *Generator) part(t Traffic) float64 {
	var all float64
	for _, other := range g.Streams {
		if other.Reverse == t.Reverse {
			all += other.Share
		}
	}
	return t.Share / all
}

// Frames returns the frames a second that a rate means, for the trial of a size or else for the streams' own.
func (g *Generator) Frames(rate Rate, size int) (float64, error) {
	bits, mean := rate.Value, float64(size)
	switch {
	case rate.Unit == FramesPerSecond:
		return rate.Value, nil
	case rate.Unit == PercentOfLine && g.LineRate == 0:
		return 0, errors.New("the devices do not tell their speed; give it, as in --line-rate 10G")
	case rate.Unit == PercentOfLine:
		bits *= g.LineRate / 100
	}
	for _, frame := range g.Replay {
		mean += float64(len(frame.Bytes)+crcLen) / float64(len(g.Replay))
	}
	var means [2]float64 // the direction with the longer frames must keep to the rate too
	for _, t := range g.Streams {
		for _, own := range t.Sizes {
			if t.Reverse {
				means[1] += g.part(t) * float64(own) / float64(len(t.Sizes))
			} else {
				means[0] += g.part(t) * float64(own) / float64(len(t.Sizes))
			}
		}
	}
	if mean == 0 {
		mean = max(means[0], means[1])
	}
	return bits / (8 * (mean + gapLen)), nil
}

func (g *Generator) prepare(t *Trial) {
	g.trial = max(g.trial+1, 1) // zero is too common in other frames
	g.interrupted.Store(false)
	g.drained.Store(false)
	if g.longestNow = g.longest; t.Size != 0 {
		g.longestNow = t.Size - crcLen
	}
	if g.replayTally != nil {
		clear(g.replayTally.pending)
	}
	cores := float64(len(g.workers))
	for _, w := range g.workers {
		w.tally.begin(g.trial)
		w.live = standing{sending: true}
		for i, s := range w.senders {
			if s.part, s.replayed = 1, 0; s.composer != nil {
				s.part = g.part(g.Streams[i])
				if s.setSizes(g.Streams[i].Sizes); t.Size != 0 {
					s.setSizes([]int{t.Size})
				}
			}
			s.frames, s.fresh = pacer{perNanosecond: t.Rate * s.part / cores / 1e9}, pacer{perNanosecond: t.NewFlows * s.part / cores / 1e9}
			if s.left = math.MaxUint64; t.Frames > 0 {
				s.left = uint64(math.Ceil(float64(t.Frames) * s.part / cores))
			}
		}
	}
}

func (g *Generator) standing() (all standing) {
	all.listened = math.MaxInt64
	for _, w := range g.workers {
		w.mu.Lock()
		all.add(&w.live.Counts)
		all.sending, all.seconds = all.sending || w.live.sending, max(all.seconds, w.live.seconds)
		all.listened = min(all.listened, w.live.listened)
		w.mu.Unlock()
	}
	return all
}

// Run makes one trial. If ctx ends, so does the trial, with what it has measured.
func (g *Generator) Run(ctx context.Context, t Trial) Report {
	// Frames are waited for until there is a silence after the first. When none is missing, a short one shows any duplicates.
	const liveGap, glance, shortSilence, silence, longestDrain = 250 * time.Millisecond, 5 * time.Millisecond, 10 * time.Millisecond, 250 * time.Millisecond, 2 * time.Second
	g.prepare(&t)
	wait, lines := g.onEachCore(func(w *worker) { w.run(&t) }), g.LineRate*float64(g.Directions())
	defer context.AfterFunc(ctx, func() { g.interrupted.Store(true) })()
	now, shown := g.standing(), time.Now()
	for ; now.sending; now = g.standing() {
		// Each waking may take a core from a worker, so there are few.
		if left := t.Duration - time.Duration(now.seconds*float64(time.Second)); t.Frames == 0 && ctx.Err() == nil {
			time.Sleep(max(min(left, liveGap), glance))
		} else {
			time.Sleep(10 * glance)
		}
		if live := g.standing(); g.Live != nil && live.sending && live.seconds > 0 && time.Since(shown) >= liveGap {
			g.Live(newReport("", live.Counts, live.seconds, lines))
			shown = time.Now()
		}
	}
	for heard := now; !t.SendOnly && now.listened < longestDrain; time.Sleep(glance) {
		if now = g.standing(); now.Counts != heard.Counts {
			heard = now
		}
		if quiet := now.listened - heard.listened; quiet >= silence && now.Received > 0 || quiet >= shortSilence && now.Received+now.Refused >= now.Offered {
			break
		}
	}
	g.drained.Store(true)
	wait()
	return g.report(now.seconds)
}

func (g *Generator) report(seconds float64) Report {
	var all figures
	var streams []Report
	for i := range max(len(g.Streams), 1) {
		var one figures
		for _, w := range g.workers {
			one.add(&w.tally.streams[i].Counts)
			one.latencies.merge(&w.tally.streams[i].latencies)
		}
		all.add(&one.Counts)
		all.latencies.merge(&one.latencies)
		if len(g.Streams) > 1 {
			streams = append(streams, newReport(g.Streams[i].Name, one.Counts, seconds, g.LineRate))
			streams[i].Latency = one.latencies.latency()
		}
	}
	for _, w := range g.workers {
		all.Foreign += w.tally.foreign
	}
	r := newReport("", all.Counts, seconds, g.LineRate*float64(g.Directions()))
	r.Latency, r.Streams = all.latencies.latency(), streams
	return r
}
