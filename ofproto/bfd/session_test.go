package bfd

import (
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// pair is two sessions on one link. What a muted end sends is lost.
type pair struct {
	now   time.Time
	end   [2]*Session
	muted [2]bool
	sent  [2]int
}

func fast() Config {
	c := DefaultConfig()
	c.MinRx = 100 * time.Millisecond
	return c
}

func upPair(t *testing.T, config Config) *pair {
	t.Helper()
	p := &pair{now: time.Unix(1000, 0)}
	p.end = [2]*Session{New(config, p.now), New(config, p.now)}
	p.run(100 * time.Millisecond)
	p.expect(t, 0, Status{State: Up, RemoteState: Up, Forwarding: true, Flaps: 1})
	return p
}

func (p *pair) run(d time.Duration) {
	for end := p.now.Add(d); p.now.Before(end); p.now = p.now.Add(5 * time.Millisecond) {
		for i, s := range p.end {
			s.Run(p.now, flow.MAC{2}, func(frame []byte) {
				if p.sent[i]++; !p.muted[i] {
					p.end[1-i].Receive(frame, p.now)
				}
			})
		}
	}
}

func (p *pair) expect(t *testing.T, end int, want Status) {
	t.Helper()
	if got := p.end[end].Status(); got != want {
		t.Fatalf("end %d is %+v, want %+v", end, got, want)
	}
}

func TestOneWayFailureIsSeenByBothEnds(t *testing.T) {
	p := upPair(t, fast())
	p.muted[0] = true
	p.run(200 * time.Millisecond)
	p.expect(t, 1, Status{State: Up, RemoteState: Up, Forwarding: true, Flaps: 1})
	p.run(120 * time.Millisecond)
	p.expect(t, 1, Status{State: Down, RemoteState: Down, Diagnostic: detectionExpired, Flaps: 2})
	p.expect(t, 0, Status{State: Down, RemoteState: Down, Diagnostic: neighborDown, RemoteDiagnostic: detectionExpired, Flaps: 2})
	p.muted[0] = false
	p.run(1200 * time.Millisecond)
	p.expect(t, 1, Status{State: Up, RemoteState: Up, Forwarding: true, Flaps: 3})
}

func TestIntervalsChangeWithoutAFlap(t *testing.T) {
	p := upPair(t, fast())
	for _, interval := range []time.Duration{2 * time.Second, 20 * time.Millisecond, 500 * time.Millisecond} {
		c := fast()
		c.MinTx, c.MinRx = interval, interval
		p.end[0].Configure(c, p.now)
		p.run(time.Second)
		before, agreed := p.sent[1], max(interval, 100*time.Millisecond)
		p.run(30 * agreed)
		if sent := p.sent[1] - before; sent < 30 || sent > 41 {
			t.Errorf("%d packets in 30 intervals of %v", sent, agreed)
		}
	}
	p.expect(t, 1, Status{State: Up, RemoteState: Up, Forwarding: true, Flaps: 1})
}

func TestPathDownAndFarewell(t *testing.T) {
	p, c := upPair(t, fast()), fast()
	c.PathDown = true
	p.end[0].Configure(c, p.now)
	p.run(10 * time.Millisecond)
	p.expect(t, 1, Status{State: Up, RemoteState: Up, RemoteDiagnostic: concatenatedPathDown, Flaps: 2})
	p.end[1].Receive(p.end[0].Farewell(flow.MAC{2}), p.now)
	p.expect(t, 1, Status{State: Down, Diagnostic: neighborDown, RemoteDiagnostic: administrativelyDown, Flaps: 2})
}

func TestDataKeepsForwardingAndEndsDecay(t *testing.T) {
	c := fast()
	c.ForwardingIfRx, c.DecayMinRx = true, time.Second
	p := upPair(t, c)
	s := p.end[0]
	if p.run(3 * time.Second); s.rxInterval() != c.DecayMinRx {
		t.Errorf("an idle session expects a packet every %v", s.rxInterval())
	}
	traffic := func(seconds int) {
		for range seconds {
			s.Credit(1, 60, p.now)
			p.run(time.Second)
		}
	}
	if traffic(1); s.rxInterval() != c.MinRx {
		t.Errorf("a busy session expects a packet every %v", s.rxInterval())
	}
	p.muted[1] = true
	traffic(5)
	p.expect(t, 0, Status{State: Down, RemoteState: Down, Diagnostic: detectionExpired, Forwarding: true, Flaps: 1})
	if traffic(6); s.Forwarding() {
		t.Error("data alone keeps the port forwarding for ever")
	}
}

// FuzzReceive checks that no frame which lacks the session's discriminator brings it up.
func FuzzReceive(f *testing.F) {
	f.Add(New(fast(), time.Time{}).frame(poll, flow.MAC{2}))
	f.Fuzz(func(t *testing.T, frame []byte) {
		now := time.Unix(1000, 0)
		s := New(fast(), now)
		for range 2 {
			s.Receive(frame, now)
			if next := s.Run(now, flow.MAC{2}, func([]byte) {}); !next.After(now) || s.Forwarding() {
				t.Errorf("forwarding %t, next run in %v", s.Forwarding(), next.Sub(now))
			}
		}
	})
}
