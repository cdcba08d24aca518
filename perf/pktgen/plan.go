package pktgen

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// The tests of RFC 2544, in the order in which they are made.
const (
	TestThroughput = "throughput"
	TestLatency    = "latency"
	TestLoss       = "loss"
	TestBackToBack = "back-to-back"
)

// AllTests lists them.
var AllTests = []string{TestThroughput, TestLatency, TestLoss, TestBackToBack}

// RFCSizes are those of its section 9.1.
var RFCSizes = []int{64, 128, 256, 512, 1024, 1280, 1518}

// Plan says what to measure. With neither Tests nor ZeroLoss, that is one trial.
type Plan struct {
	Trial    `json:"-"`
	Limit    Rate          `json:"rate"` // of each direction; zero for as fast as possible
	WarmUp   time.Duration `json:"-"`
	ZeroLoss bool          `json:"zero_loss"`

	Tests       []string `json:"tests,omitempty"`
	Sizes       []int    `json:"sizes,omitempty"` // the Tests are made for each; zero stands for the streams' own
	Tolerance   float64  `json:"loss_tolerance_percent"`
	Repetitions int      `json:"repetitions,omitempty"` // of the back-to-back search
}

// Step is one trial of a plan.
type Step struct {
	Test  string  `json:"test"`
	Size  int     `json:"size,omitempty"`
	Asked float64 `json:"asked_frames_per_second,omitempty"`
	Report
}

// SizeResult is what RFC 2544 found for one size.
type SizeResult struct {
	Size       int      `json:"size"` // zero for the streams' own
	Throughput *Search  `json:"throughput,omitempty"`
	Latency    *Latency `json:"latency,omitempty"`
	LossCurve  []Report `json:"loss_curve,omitempty"`
	BackToBack *Bursts  `json:"back_to_back,omitempty"`
}

// Settings are all that a result depends on.
type Settings struct {
	Date    time.Time `json:"date"`
	Version string    `json:"version"`
	Capture string    `json:"capture,omitempty"`
	Seconds float64   `json:"trial_seconds"`
	Devices Options   `json:"generator"`
	Plan    Plan      `json:"plan"`
}

// Result has a Report, a Search or Sizes, as its plan asked.
type Result struct {
	*Report
	*Search
	Sizes    []SizeResult `json:"rfc2544,omitempty"`
	Trials   []Step       `json:"trials,omitempty"`
	Settings Settings     `json:"settings"`
	// Failure says why the measurement ended early. All else stands.
	Failure string `json:"failure,omitempty"`
}

// Bench is what a plan needs of a Generator.
type Bench interface {
	Run(context.Context, Trial) Report
	Frames(rate Rate, size int) (float64, error)
	Directions() int
}

// Progress hears of each trial before it begins, and when it has ended.
type Progress interface {
	Begin(doing string, length time.Duration)
	End(Step)
}

type execution struct {
	Plan
	bench    Bench
	progress Progress
	result   *Result
	stage    string // how far the plan has come
}

// Execute returns what was measured even if it fails.
func (p Plan) Execute(ctx context.Context, bench Bench, progress Progress) (*Result, error) {
	e := &execution{Plan: p, bench: bench, progress: progress, result: new(Result)}
	var err error
	for i := 0; err == nil && len(p.Tests) > 0 && i < len(p.Sizes); i++ {
		e.Size, e.stage = p.Sizes[i], fmt.Sprintf("%s (%d of %d), ", sizeName(p.Sizes[i]), i+1, len(p.Sizes))
		err = e.rfc2544(ctx)
	}
	if len(p.Tests) == 0 {
		err = e.single(ctx)
	}
	if err != nil {
		e.result.Failure = err.Error()
	}
	return e.result, err
}

func sizeName(size int) string {
	if size == 0 {
		return "mixed sizes"
	}
	return fmt.Sprint(size, " bytes")
}

func (e *execution) run(ctx context.Context, test string, t Trial) (Report, error) {
	directions := float64(e.bench.Directions())
	step := Step{Test: test, Size: t.Size, Asked: t.Rate}
	t.Rate, t.Frames = t.Rate/directions, (t.Frames+uint64(directions)-1)/uint64(directions)
	e.progress.Begin(e.stage+test, t.Duration)
	if step.Report = e.bench.Run(ctx, t); ctx.Err() != nil {
		return step.Report, context.Cause(ctx)
	}
	e.result.Trials = append(e.result.Trials, step)
	e.progress.End(step)
	return step.Report, nil
}

func (e *execution) at(ctx context.Context, test string) Runner {
	return func(rate float64) (Report, error) {
		t := e.Trial
		t.Rate = rate
		return e.run(ctx, test, t)
	}
}

// begin lets the switch learn its addresses and fill its caches, and returns the highest rate of all directions together.
func (e *execution) begin(ctx context.Context, limit Rate) (ceiling float64, err error) {
	if ceiling, err = e.bench.Frames(limit, e.Size); err == nil && e.WarmUp > 0 {
		e.progress.Begin(e.stage+"warming up", e.WarmUp)
		e.bench.Run(ctx, Trial{Duration: e.WarmUp, Rate: ceiling, Size: e.Size, SendOnly: e.SendOnly})
	}
	return ceiling * float64(e.bench.Directions()), err
}

func (e *execution) single(ctx context.Context) error {
	ceiling, err := e.begin(ctx, e.Limit)
	if err != nil {
		return err
	}
	if !e.ZeroLoss {
		report, _ := e.at(ctx, "sending")(ceiling) // an interrupt only cuts it short
		if e.result.Report, e.result.Trials = &report, nil; report.Received == 0 && !e.SendOnly {
			return ErrNothingBack
		}
		return nil
	}
	search, err := Throughput(ceiling, e.Tolerance, e.at(ctx, TestThroughput))
	if err == nil {
		e.result.Search = &search
		search.HalfLoad, err = e.at(ctx, TestLatency)(search.Best.Out.Frames / 2)
	}
	return err
}

func (e *execution) rfc2544(ctx context.Context) error {
	ceiling, err := e.begin(ctx, e.Limit)
	if err != nil {
		return err
	}
	search, err := Throughput(ceiling, e.Tolerance, e.at(ctx, TestThroughput))
	if err != nil {
		return fmt.Errorf("%s: %w", sizeName(e.Size), err)
	}
	e.result.Sizes = append(e.result.Sizes, SizeResult{Size: e.Size, Throughput: &search})
	r := &e.result.Sizes[len(e.result.Sizes)-1]
	if slices.Contains(e.Tests, TestLatency) {
		report, err := e.at(ctx, TestLatency)(search.Best.Out.Frames)
		if err != nil {
			return err
		}
		r.Latency = report.Latency
	}
	if slices.Contains(e.Tests, TestLoss) {
		if r.LossCurve, err = LossCurve(search.fastest.Out.Frames, e.at(ctx, TestLoss)); err != nil {
			return err
		}
	}
	if !slices.Contains(e.Tests, TestBackToBack) {
		return nil
	}
	const longestBurst = 2 * time.Second
	bursts, err := BackToBack(uint64(search.fastest.Out.Frames*min(e.Duration, longestBurst).Seconds()), e.Repetitions, func(frames uint64) (Report, error) {
		return e.run(ctx, TestBackToBack, Trial{Duration: 10 * longestBurst, Rate: ceiling, Frames: frames, Size: e.Size})
	})
	if err == nil {
		r.BackToBack = &bursts
	}
	return err
}
