package bfd

import "time"

// Saved is what a session needs in order to go on in another process.
type Saved struct {
	override   Override      `journal:"1"`
	local      control       `journal:"2"`
	remote     control       `journal:"3"`
	minTx      time.Duration `journal:"4"`
	minRx      time.Duration `journal:"5"`
	sourcePort uint16        `journal:"6"`
	forwarding bool          `journal:"7"`
	flaps      uint64        `journal:"8"`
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
