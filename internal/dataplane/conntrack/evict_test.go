package conntrack

import (
	"testing"
	"time"
)

// flood begins so many connections, and returns how many were refused.
func (r *rig) flood(c *crowd, first, count int) (refused int) {
	for n := first; n < first+count; n += len(c.packets) {
		for verdicts := r.worker.Track(&commit, c.burst(n)).Full; verdicts != 0; verdicts &= verdicts - 1 {
			refused++
		}
	}
	return refused
}

func TestOnlyConnectionsThatNeverGotGoingGiveWay(t *testing.T) {
	const limit = LeastEvictingLimit
	r, scan := newRig(t), newCrowd(between("10.0.0.1:1000", "192.0.2.1:53").udp(filler), true)
	r.change(func(s *Settings) { s.MaxConnections = limit })
	open, halfOpen := between("10.9.0.1:1", "192.0.2.2:80"), between("10.9.0.1:2", "192.0.2.2:80")
	answered, oneWay := between("10.9.0.1:3", "192.0.2.2:53"), between("10.9.0.1:4", "192.0.2.2:514")
	r.handshake(commit, open)
	r.expect(commit, halfOpen.tcp("S", 100, 0, ""), "new")
	r.expect(look, halfOpen.back().tcp("SA", 500, 101, ""), "est|rpl")
	r.expect(commit, answered.udp(filler), "new")
	r.expect(look, answered.back().udp(filler), "est|rpl")
	r.expect(commit, oneWay.udp(filler), "new")
	if refused := r.flood(scan, 0, limit); refused != 4 {
		t.Fatalf("%d were refused while all awaited their answers, want 4", refused)
	}
	for round := 1; round <= 3; round++ {
		r.wait(time.Second)
		r.expect(look, oneWay.udp(filler), "new")
		if refused := r.flood(scan, round*limit, limit/2); refused != 0 {
			t.Fatalf("round %d: %d were refused", round, refused)
		}
	}
	r.expect(look, open.back().tcp("A", 501, 101, ""), "est|rpl")
	r.expect(look, answered.back().udp(filler), "est|rpl")
	r.expect(look, oneWay.back().udp(filler), "est|rpl")
	r.expect(look, halfOpen.back().tcp("SA", 500, 101, ""), "inv")
	if s, listed := r.Status(), uint64(len(r.entries(Filter{}))); listed > limit || s.Created-s.Evicted != listed {
		t.Errorf("%d are listed, with the status %+v", listed, s)
	}
}

func TestAFullTableOfAnsweredConnectionsRefusesMore(t *testing.T) {
	const limit = LeastEvictingLimit
	r, p := newRig(t), between("10.0.0.1:1000", "192.0.2.1:53")
	r.change(func(s *Settings) { s.MaxConnections = limit })
	out := newCrowd(p.udp(filler), true)
	r.flood(out, 0, limit)
	r.flood(newCrowd(p.back().udp(filler), false), 0, limit)
	r.wait(time.Second)
	if refused, s := r.flood(out, limit, limit), r.Status(); refused != limit || s.Evicted != 0 || r.hasRoom(tick(r.now.Load())) {
		t.Errorf("%d of %d were refused, with the status %+v", refused, limit, s)
	}
}
