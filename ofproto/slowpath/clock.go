package slowpath

import (
	"context"
	"time"
)

// clock is the time by which flows, bundles and caches age. It never follows a
// step of the system's clock, and tests may stop it or push it forward.
type clock struct {
	start   time.Time
	warp    time.Duration
	stopped bool
	pushed  time.Duration // by Warp alone
}

func (c *clock) at(real time.Time) time.Time {
	if c.stopped {
		return c.start.Add(c.warp)
	}
	return c.start.Add(real.Sub(c.start) + c.warp)
}

func (p *Path) readClock() {
	p.lockedAt = time.Now()
	p.now = p.clock.at(p.lockedAt)
}

// Now returns the time at which the lock was last taken.
func (p *Path) Now() time.Time { return p.now }

// ClockStopped reports whether StopClock is in force.
func (p *Path) ClockStopped() bool { return p.clock.stopped }

// Warped returns how far Warp has pushed the clock in all.
func (p *Path) Warped() time.Duration { return p.clock.pushed }

// StopClock keeps the time as it is, but for Warp.
func (p *Path) StopClock() { p.clock.warp, p.clock.stopped = p.now.Sub(p.clock.start), true }

// ResumeClock lets a stopped clock go on from the time that it shows.
func (p *Path) ResumeClock() { p.clock.warp, p.clock.stopped = p.now.Sub(p.lockedAt), false }

// Warp pushes the clock forward in steps, and at each does all that time causes.
func (p *Path) Warp(total, step time.Duration) {
	p.Drain()
	p.Credit() // what has happened so far happened before the jump
	for ; total > 0; total -= step {
		p.clock.warp += min(step, total)
		p.clock.pushed += min(step, total)
		p.readClock()
		for _, tick := range p.ticks {
			p.runTick(tick)
		}
		p.settle()
	}
}

// EveryTick has a goroutine of its own call tick, with the lock, at each TickInterval.
func (p *Path) EveryTick(tick func()) {
	p.ticks = append(p.ticks, tick)
	p.Go(func(ctx context.Context) {
		ticker := time.NewTicker(TickInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				p.Lock()
				p.runTick(tick)
				p.Unlock()
			}
		}
	})
}

func (p *Path) runTick(tick func()) {
	if !p.Recovering {
		tick()
	}
}
