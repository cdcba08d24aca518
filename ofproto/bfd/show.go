package bfd

import (
	"fmt"
	"io"
	"strconv"
	"time"
)

// Show describes the session as "ovs-appctl bfd/show" does.
func (s *Session) Show(w io.Writer, now time.Time) {
	until := func(t time.Time) int64 {
		if t.IsZero() {
			return 0
		}
		return t.Sub(now).Milliseconds()
	}
	fmt.Fprintf(w, "  Forwarding: %t\n  Detect Multiplier: %d\n  Concatenated Path Down: %t\n",
		s.forwarding, s.config.Multiplier, s.config.PathDown)
	fmt.Fprintf(w, "  TX Interval: Approx %dms\n  RX Interval: Approx %dms\n", s.txInterval().Milliseconds(), s.rxInterval().Milliseconds())
	fmt.Fprintf(w, "  Detect Time: now %+dms\n  Next TX Time: now %+dms\n  Last TX Time: now %+dms\n",
		until(s.detectAt()), until(s.nextTx()), until(s.lastTx))
	local := s.local
	local.Diagnostic = s.diagnostic()
	local.show(w, "Local")
	s.remote.show(w, "Remote")
	fmt.Fprintf(w, "  Remote Detect Multiplier: %d\n", s.remote.Multiplier)
}

func (c *control) show(w io.Writer, end string) {
	fmt.Fprintf(w, "\n  %[1]s Flags: %[2]v\n  %[1]s Session State: %[3]v\n  %[1]s Diagnostic: %[4]v\n  %[1]s Discriminator: %#[5]x\n"+
		"  %[1]s Minimum TX Interval: %[6]dms\n  %[1]s Minimum RX Interval: %[7]dms\n",
		end, c.Flags, c.State, c.Diagnostic, c.Mine, c.MinTx.Milliseconds(), c.MinRx.Milliseconds())
}

// Map returns the status as the column bfd_status holds it.
func (s Status) Map() map[string]string {
	return map[string]string{
		"state": s.State.String(), "remote_state": s.RemoteState.String(),
		"diagnostic": s.Diagnostic.String(), "remote_diagnostic": s.RemoteDiagnostic.String(),
		"forwarding": strconv.FormatBool(s.Forwarding), "flap_count": strconv.FormatUint(s.Flaps, 10),
	}
}
