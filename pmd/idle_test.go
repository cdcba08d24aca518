package pmd

import (
	"testing"
	"time"
)

func TestAPMDStaysAwakeOnlyForSteadyTraffic(t *testing.T) {
	const limit, round = 100 * time.Microsecond, int64(5 * time.Microsecond)
	for name, c := range map[string]struct {
		idler
		gap    time.Duration
		took   int64
		sleeps bool
	}{
		"steady":          {idler{limit: limit, watchful: true}, time.Millisecond, round, false},
		"sparse":          {idler{limit: limit, watchful: true}, 20 * time.Millisecond, round, true},
		"a shared core":   {idler{limit: limit, watchful: true}, time.Millisecond, 2 * stolen, true},
		"a limit was set": {idler{limit: limit}, time.Millisecond, round, true},
		"no sleep":        {idler{}, 20 * time.Millisecond, round, false},
	} {
		now, longest := int64(time.Second), time.Duration(0)
		for packets := range uint64(5) {
			c.worked(now, 1+packets)
			longest = 0
			for next := now + int64(c.gap); now < next; now += round {
				longest = max(longest, c.rest(now, c.took))
			}
		}
		if longest != map[bool]time.Duration{true: limit}[c.sleeps] {
			t.Errorf("%s: it slept for up to %v", name, longest)
		}
	}
}
