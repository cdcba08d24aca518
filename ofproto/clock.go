package ofproto

import "time"

// clock is the time by which flows, bundles and caches age. It never follows a
// step of the system's clock, and tests may stop it or push it forward.
type clock struct {
	start   time.Time
	warp    time.Duration
	stopped bool
}

func (c *clock) read() time.Time {
	if c.stopped {
		return c.start.Add(c.warp)
	}
	return c.start.Add(time.Since(c.start) + c.warp)
}

func (c *clock) stop() {
	c.warp, c.stopped = c.read().Sub(c.start), true
}

// resume lets a stopped clock go on from the time that it shows.
func (c *clock) resume() {
	c.warp, c.stopped = c.read().Sub(c.start)-time.Since(c.start), false
}
