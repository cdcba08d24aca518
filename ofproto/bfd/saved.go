package bfd

import "time"

// Saved is what a session needs in order to go on in another process.
type Saved struct {
	override      Override
	local, remote control
	minTx, minRx  time.Duration
	sourcePort    uint16
	forwarding    bool
	flaps         uint64
}

// Save returns the session's state, without its timers.
func (s *Session) Save() Saved {
	return Saved{s.Override, s.local, s.remote, s.minTx, s.minRx, s.sourcePort, s.forwarding, s.flaps}
}

// Restore goes on with a saved session. Nobody listened meanwhile, so the far end
// has a whole detection time from now. Call Run next.
func (s *Session) Restore(saved Saved, now time.Time) {
	s.Override, s.local, s.remote, s.minTx, s.minRx = saved.override, saved.local, saved.remote, saved.minTx, saved.minRx
	s.sourcePort, s.forwarding, s.flaps = saved.sourcePort, saved.forwarding, saved.flaps
	s.lastRx, s.urgent = now, true
}
