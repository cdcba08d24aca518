package pktgen

import "errors"

// Search is the outcome of ZeroLoss.
type Search struct {
	// Best is the trial at the highest rate that lost nothing.
	Best Report `json:"best"`
	// HalfLoad is a trial at half that rate, for its latency.
	HalfLoad Report `json:"half_load"`
	// Saturated says that the first trial lost nothing: the limit is the
	// generator's, or the rate that was asked for.
	Saturated bool `json:"saturated"`
}

// ZeroLoss finds the throughput of RFC 2544, section 26.1, to within 2%: the
// highest rate, up to ceiling unless that is zero, at which run loses no frame.
func ZeroLoss(ceiling float64, run func(rate float64) (Report, error)) (s Search, err error) {
	if s.Best, err = run(ceiling); err != nil {
		return s, err
	}
	if s.Best.Received == 0 {
		return s, errors.New("no frame came back; check the switch's flows, and which device receives")
	}
	if s.Saturated = s.Best.Lost() == 0; !s.Saturated {
		if s.Best, err = bisect(s.Best, run); err != nil {
			return s, err
		}
	}
	s.HalfLoad, err = run(s.Best.Rate(s.Best.Offered) / 2)
	return s, err
}

func bisect(overload Report, run func(rate float64) (Report, error)) (best Report, err error) {
	const resolution, leastRate = 0.02, 100
	// What got through under overload is a good first guess, though no bound.
	passed, failed := 0.0, overload.Rate(overload.Offered)
	for rate := overload.Rate(overload.Received); failed-passed > resolution*failed; rate = (passed + failed) / 2 {
		if failed < leastRate {
			return best, errors.New("frames are lost at any rate; check that the switch's flows return every frame")
		}
		report, err := run(rate)
		if err != nil {
			return best, err
		}
		if report.Lost() > 0 {
			failed = rate
		} else if passed = rate; report.Offered >= best.Offered { // the generator may have fallen short of the rate
			best = report
		}
	}
	return best, nil
}
