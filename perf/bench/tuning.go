package bench

import (
	"maps"
	"slices"
)

// tuning is a setting of Open vSwitch's caches.
type tuning string

// ovsTunings are those that matter for its speed.
var ovsTunings = map[tuning]options{
	"default": {"emc-insert-inv-prob": "100", "smc-enable": "false"},
	"no EMC":  {"emc-insert-inv-prob": "0", "smc-enable": "false"},
	"SMC":     {"emc-insert-inv-prob": "0", "smc-enable": "true"},
}

// contest finds Open vSwitch's best tuning for a workload. One that falls well behind in a run is left out of the next.
type contest struct {
	entrants []tuning // a switch starts with the first
	close    map[tuning]bool
}

func newContest() *contest {
	return &contest{entrants: []tuning{"default", "no EMC", "SMC"}, close: map[tuning]bool{}}
}

func (c *contest) judge(values map[tuning]float64) (winner tuning) {
	const closeEnough = 0.9
	highest := slices.Max(slices.Collect(maps.Values(values)))
	for t, value := range values {
		if value >= closeEnough*highest {
			c.close[t] = true
		}
		if value == highest {
			winner = t
		}
	}
	return winner
}

func (c *contest) endRun() {
	if len(c.close) > 0 {
		c.entrants = slices.DeleteFunc(c.entrants, func(t tuning) bool { return !c.close[t] })
	}
}

// best measures Open vSwitch with each tuning that may win, and another switch as it is.
func (s *subject) best(measure func() float64) float64 { return s.bestAfter(measure(), measure) }

// bestAfter is best, for a switch that has just reached a value as it is.
func (s *subject) bestAfter(value float64, measure func() float64) float64 {
	if !s.stock {
		return value
	}
	values := map[tuning]float64{s.tuned: value}
	for _, t := range s.contest.entrants {
		if _, done := values[t]; !done {
			s.tuned = t
			s.set(ovsTunings[t])
			s.sleep(s.window / 4)
			values[t] = measure()
		}
	}
	s.tuning = s.contest.judge(values)
	return values[s.tuning]
}

// repeat makes a measurement for each of the runs that the switch serves.
func (s *subject) repeat(measure func() float64) (values []float64) {
	best := s.tuning
	for range s.runs {
		value := measure()
		if values = append(values, value); value == slices.Max(values) {
			best = s.tuning
		}
		if s.runs > 1 {
			s.contest.endRun()
		}
	}
	s.tuning = best
	return values
}
