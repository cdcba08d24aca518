package logging

import (
	"strings"
	"testing"
)

func TestRateLimitCanBeLifted(t *testing.T) {
	var out strings.Builder
	root, _ := New(&out)
	log := RateLimited(root)
	lines := func() int {
		out.Reset()
		for range 1000 {
			log.Info("again")
		}
		return strings.Count(out.String(), "\n")
	}
	if n := lines(); n < rateBurst || n == 1000 {
		t.Errorf("%d lines of 1000 pass the limit", n)
	}
	LimitRates(false)
	defer LimitRates(true)
	if n := lines(); n != 1000 {
		t.Errorf("%d lines of 1000 pass without it", n)
	}
}
