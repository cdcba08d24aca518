package pktgen

import (
	"errors"
	"math"
)

// Search is the outcome of Throughput.
type Search struct {
	// Best is the trial at the highest rate that lost no more than was tolerated.
	Best Report `json:"best"`
	// HalfLoad is a trial at half that rate, for its latency.
	HalfLoad Report `json:"half_load,omitzero"`
	// Saturated says that the limit is the generator's, or the rate that was asked for.
	Saturated bool `json:"saturated"`
	// HeldUp says that the generator kept falling short of a higher rate, which the switch may well carry.
	HeldUp bool `json:"held_up"`

	fastest Report // the first trial
}

// Runner makes a trial at a rate that counts the frames of all directions. Zero is as fast as possible.
type Runner func(rate float64) (Report, error)

// ErrNothingBack is the failure of a trial that lost every frame.
var ErrNothingBack = errors.New("no frame came back; check the switch's flows, and which device receives")

// Throughput finds that of RFC 2544, section 26.1, to within about 1%: the highest rate,
// up to ceiling unless that is zero, at which run loses at most so many percent.
func Throughput(ceiling, tolerance float64, run Runner) (s Search, err error) {
	const resolution, leastRate, mostTries = 0.01, 100, 5
	if s.fastest, err = run(ceiling); err != nil {
		return s, err
	} else if s.fastest.Received == 0 {
		return s, ErrNothingBack
	}
	if s.Saturated = s.fastest.LossPercent() <= tolerance; s.Saturated {
		s.Best = s.fastest
		return s, nil
	}
	// What got through under overload is a good first guess, though no bound. It is often close, so the steps from it start small.
	passed, failed, step := 0.0, max(ceiling, s.fastest.Out.Frames), 4*resolution
	for rate := min(s.fastest.In.Frames, (1-resolution)*failed); failed-passed > resolution*failed; step = min(2*step, 1) {
		if failed < leastRate {
			return s, errors.New("frames are lost at any rate; check that the switch's flows return every frame")
		}
		// A trial in which the generator was held up does not show that the switch carries its rate.
		lost := false
		for try := 0; try < mostTries && !lost && s.Best.Out.Frames < (1-resolution/2)*rate; try++ {
			report, err := run(rate)
			if err != nil {
				return s, err
			}
			if lost = report.LossPercent() > tolerance || report.Received == 0; !lost && report.Out.Frames > s.Best.Out.Frames {
				s.Best = report
			}
		}
		if lost {
			failed, rate = rate, max((passed+rate)/2, rate/(1+step))
			continue
		}
		s.HeldUp = s.Best.Out.Frames < (1-resolution)*rate
		passed, rate = rate, min((rate+failed)/2, rate*(1+step))
	}
	return s, nil
}

// LossCurve makes the trials of section 26.3: from the highest rate down in tenths, until two in a row lose nothing.
func LossCurve(highest float64, run Runner) (points []Report, err error) {
	for tenths, clean := 10.0, 0; tenths > 0 && clean < 2; tenths-- {
		report, err := run(highest * tenths / 10)
		if err != nil {
			return points, err
		}
		if points, clean = append(points, report), clean+1; report.Lost() > 0 {
			clean = 0
		}
	}
	return points, nil
}

// Bursts is the outcome of BackToBack.
type Bursts struct {
	Mean      float64  `json:"mean_frames"`
	Deviation float64  `json:"deviation_frames"`
	Longest   []uint64 `json:"longest_frames"` // of each repetition
	// Saturated says that the longest burst that was tried lost nothing.
	Saturated bool `json:"saturated"`
}

// BackToBack finds, so many times, the longest burst that loses nothing (section 26.4), to within 1% and up to most.
func BackToBack(most uint64, repetitions int, run func(frames uint64) (Report, error)) (b Bursts, err error) {
	var squares float64
	for range repetitions {
		// Short bursts are quick, so the search comes from below.
		passed, failed := uint64(0), most+1
		for frames := min(most, 1024); failed-passed > max(passed/100, 1) && passed < most; frames = min(max(4*passed, 1024), (passed+failed+1)/2, most) {
			if failed > most && 4*passed >= most {
				frames = most
			}
			report, err := run(frames)
			if err != nil {
				return b, err
			}
			if report.Lost() > 0 {
				failed = frames
			} else {
				passed = frames
			}
		}
		b.Longest, b.Saturated = append(b.Longest, passed), b.Saturated || passed == most
		b.Mean += float64(passed) / float64(repetitions)
		squares += float64(passed) * float64(passed) / float64(repetitions)
	}
	b.Deviation = math.Sqrt(max(squares-b.Mean*b.Mean, 0))
	return b, nil
}
