package session

import (
	"bytes"
	"testing"
	"time"
)

func TestLimiterIsFairAmongPorts(t *testing.T) {
	l, now := newLimiter(100, 25), time.Now()
	bypassed := 0
	for range 1000 {
		if l.admit(1, []byte{1}, now) {
			bypassed++
		}
	}
	for range 3 {
		l.admit(2, []byte{2}, now)
	}
	var sent []byte
	l.release(now.Add(60*time.Millisecond), func(m []byte) { sent = append(sent, m...) })
	if bypassed != 25 || len(sent) != 6 || bytes.Count(sent, []byte{2}) != 3 {
		t.Errorf("%d passed at once, then %v; want a burst of 25, then turns", bypassed, sent)
	}
	if l.queued != l.dropped+l.backlog+len(sent) || l.backlog != 25-len(sent) {
		t.Errorf("the counters do not add up: %+v", l)
	}
}
