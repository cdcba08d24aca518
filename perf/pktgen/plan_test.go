package pktgen

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"strings"
	"testing"
	"time"
)

func TestThroughputFindsTheLimit(t *testing.T) {
	const generator = 50e6
	for _, limit := range []float64{0, 3e3, 1e6, 49.9e6, 80e6} {
		for _, overloaded := range []float64{0.1, 1, 1.5} { // more or less gets through than without loss
			trials := 0
			s, err := Throughput(0, 0, func(rate float64) (Report, error) {
				if trials++; rate == 0 {
					rate = generator
				}
				c := Counts{Offered: uint64(rate)}
				if trials%2 == 0 { // the generator is held up
					c.Offered = uint64(0.9 * rate)
				}
				if c.Received = c.Offered; rate > limit {
					c.Received = min(uint64(overloaded*limit), c.Offered-1)
				}
				return newReport("", c, 1, 0), nil
			})
			want := min(limit, generator)
			if got := s.Best.Out.Frames; (err != nil) != (limit == 0) || limit > 0 && (got > want || got < 0.985*want || s.Saturated != (limit > generator)) || trials > 40 {
				t.Errorf("with a limit of %v, %d trials gave %+v, %v", limit, trials, s, err)
			}
		}
	}
}

// bucket is a switch that passes so many bytes a second, after a burst. Its generator makes 10 Mpps each way.
type bucket struct{ bytesPerSecond, burst float64 }

func (bucket) Directions() int                       { return 2 }
func (bucket) Frames(r Rate, _ int) (float64, error) { return r.Value, nil }
func (bucket) Begin(string, time.Duration)           {}
func (bucket) End(Step)                              {}

func (b bucket) Run(_ context.Context, t Trial) Report {
	if t.Rate == 0 {
		t.Rate = 10e6
	}
	seconds := t.Duration.Seconds()
	if t.Frames > 0 {
		seconds = float64(t.Frames) / t.Rate
	}
	offered := math.Round(2 * t.Rate * seconds)
	r := newReport("", Counts{Offered: uint64(offered), Received: uint64(min(offered, b.burst+seconds*b.bytesPerSecond/float64(t.Size)))}, seconds, 0)
	var h histogram
	h.add(5000)
	r.Latency = h.latency()
	return r
}

func TestRFC2544OfAKnownSwitch(t *testing.T) {
	device := bucket{640e6, 5000}
	plan := Plan{Trial: Trial{Duration: time.Minute}, Tests: AllTests, Sizes: []int{64, 1280}, Repetitions: 2, Tolerance: 5}
	result, err := plan.Execute(t.Context(), device, device)
	if err != nil || len(result.Sizes) != 2 {
		t.Fatal(result, err)
	}
	for _, s := range result.Sizes {
		limit := device.bytesPerSecond / float64(s.Size)
		near := func(got, want float64) bool { return got <= want*1.001 && got >= want*0.985 }
		last := s.LossCurve[len(s.LossCurve)-1]
		if !near(s.Throughput.Best.Out.Frames, limit/0.95) || !near(s.BackToBack.Mean, device.burst/(1-limit/20e6)) || s.BackToBack.Deviation > 1 ||
			s.Latency == nil || !near(s.LossCurve[0].LossPercent(), 100*(1-limit/20e6)) || (last.Lost() == 0) != (limit > 4e6) {
			t.Errorf("%d bytes: got %+v and bursts of %+v", s.Size, s.Throughput.Best, s.BackToBack)
		}
	}

	result.Settings.Devices.Tx, result.Settings.Plan = "<script>", plan
	var page strings.Builder
	text, err := json.Marshal(result)
	if err = errors.Join(err, result.WriteHTML(&page)); err != nil || strings.Contains(page.String(), "<script>") || strings.Contains(page.String(), "NaN") ||
		strings.Count(page.String(), "<svg") != 3 || strings.Count(page.String(), "<td>back-to-back") != strings.Count(string(text), `"test":"back-to-back"`) {
		t.Errorf("got %v, and the page:\n%s", err, &page)
	}
}
