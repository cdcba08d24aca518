package bfd

import "time"

// Saved is what a session needs in order to go on in another process.
type Saved struct {
	Override   Override      `journal:"1"`
	Local      control       `journal:"2"`
	Remote     control       `journal:"3"`
	MinTx      time.Duration `journal:"4"`
	MinRx      time.Duration `journal:"5"`
	SourcePort uint16        `journal:"6"`
	Forwarding bool          `journal:"7"`
	Flaps      uint64        `journal:"8"`
}

// Save returns the session's state, without its timers.
func (s *Session) Save() Saved {
	return Saved{s.Override, s.local, s.remote, s.minTx, s.minRx, s.sourcePort, s.forwarding, s.flaps}
}

// Restore goes on with a saved session. Nobody listened meanwhile, so the far end
// has a whole detection time from now. Call Run next.
func (s *Session) Restore(saved Saved, now time.Time) {
	s.Override, s.local, s.remote, s.minTx, s.minRx = saved.Override, saved.Local, saved.Remote, saved.MinTx, saved.MinRx
	s.sourcePort, s.forwarding, s.flaps = saved.SourcePort, saved.Forwarding, saved.Flaps
	s.lastRx, s.urgent = now, true
}
