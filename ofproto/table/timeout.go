package table

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// timer stands for a rule that has a timeout. Traffic postpones a rule's end
// without moving its timer, so a deadline may be early but is never late.
type timer struct {
	rule      *Rule
	deadline  instant
	index     int
	candidate *candidate // while the table evicts
}

func (t *timer) before(other *timer) bool { return t.deadline < other.deadline }
func (t *timer) place() *int              { return &t.index }

func (r *Rule) deadline() instant {
	return min(r.used.after(r.IdleTimeout), r.modified.after(r.HardTimeout))
}

// HardEnd returns when the rule's hard timeout ends, if it has one. The rule may be nil.
func (r *Rule) HardEnd() (end time.Time, ends bool) {
	if r == nil || r.HardTimeout == 0 {
		return end, false
	}
	return time.Unix(0, int64(r.modified.after(r.HardTimeout))), true
}

func (r *Rule) restartTimeouts(now instant) {
	if r.IdleTimeout != 0 {
		r.used = now
	}
	if r.HardTimeout != 0 {
		r.modified = now
	}
}

func (s *Set) startTimer(r *Rule) {
	if r.IdleTimeout|r.HardTimeout == 0 {
		return
	}
	r.timer = &timer{rule: r, deadline: r.deadline()}
	s.timers.add(r.timer)
	if e := s.Tables[r.table].evictor; e != nil {
		e.add(r)
	}
}

func (s *Set) stopTimer(r *Rule) {
	if r.timer == nil {
		return
	}
	if e := s.Tables[r.table].evictor; e != nil {
		e.remove(r)
	}
	s.timers.remove(r.timer)
	r.timer = nil
}

// ReduceTimeouts shortens a rule's timeouts, as fin_timeout does. Zero leaves one alone.
func (s *Set) ReduceTimeouts(r *Rule, idle, hard uint16) {
	idle, hard = shorter(r.IdleTimeout, idle), shorter(r.HardTimeout, hard)
	if r.Inserted() && (idle != r.IdleTimeout || hard != r.HardTimeout) {
		s.stopTimer(r)
		r.IdleTimeout, r.HardTimeout = idle, hard
		s.startTimer(r)
	}
}

func shorter(a, b uint16) uint16 {
	if a == 0 || b == 0 {
		return a | b
	}
	return min(a, b)
}

// Due reports whether a flow has timed out, as far as its credits tell.
func (s *Set) Due(now time.Time) bool { return s.due(instantOf(now)) != nil }

func (s *Set) due(now instant) *Rule {
	for len(s.timers) > 0 && s.timers[0].deadline <= now {
		first := s.timers[0]
		if first.deadline = first.rule.deadline(); first.deadline <= now {
			return first.rule
		}
		s.timers.fix(first)
	}
	return nil
}

// Expire removes the flows that have timed out.
func (t *Txn) Expire() {
	for r := t.set.due(t.now); r != nil; r = t.set.due(t.now) {
		if r.modified.after(r.HardTimeout) <= t.now {
			t.remove(r, openflow.RemovedHardTimeout)
		} else {
			t.remove(r, openflow.RemovedIdleTimeout)
		}
		t.set.Pace()
	}
}
