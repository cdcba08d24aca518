package vswitch

import (
	"strconv"
	"testing"
)

func TestOfportAllocation(t *testing.T) {
	numbers := newOfports()
	for _, step := range []struct {
		why, name               string
		request, previous, want uint16
		evicted                 string
	}{
		{why: "numbers start at 1", name: "a", want: 1},
		{why: "a previous number is kept", name: "b", previous: 2, want: 2},
		{why: "held numbers are skipped", name: "c", want: 3},
		{why: "a request evicts", name: "d", request: 1, want: 1, evicted: "a"},
		{why: "the evicted one moves", name: "a", previous: 1, want: 4},
		{why: "the first request wins", name: "e", request: 1, want: 5},
		{why: "and the second stays put", name: "e", request: 1, previous: 5, want: 5},
		{why: "asking for one's own number", name: "c", request: 3, previous: 3, want: 3},
		{why: "a changed request", name: "d", request: 60000, previous: 1, want: 60000},
		{why: "freed numbers rest", name: "f", want: 6},
		{why: "a freed number can be had", name: "e", request: 1, previous: 5, want: 1},
		{why: "a dropped request keeps the number", name: "c", previous: 3, want: 3},
		{why: "but no longer defends it", name: "g", request: 3, want: 3, evicted: "c"},
	} {
		if got, evicted := numbers.take(step.name, step.request, step.previous); got != step.want || evicted != step.evicted {
			t.Fatalf("%s: got %d evicting %q, want %d evicting %q", step.why, got, evicted, step.want, step.evicted)
		}
	}
}

func TestOfportsRunOutAndWrap(t *testing.T) {
	numbers := newOfports()
	for n := range maxAutomaticOfport {
		numbers.take(strconv.Itoa(n+1), 0, 0)
	}
	if got, _ := numbers.take("late", 0, 0); got != 0 {
		t.Errorf("a full bridge gave %d", got)
	}
	numbers.release("7", 7)
	if got, _ := numbers.take("late", 0, 0); got != 7 {
		t.Errorf("got %d, want the only free number, 7", got)
	}
}
