package ofproto

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/trace"
)

// Blame names the bridge, table and rule that drop a frame from a device, or returns "". It changes nothing.
func (s *Switch) Blame(in datapath.PortID, frame []byte) string {
	defer s.lock()()
	return (&trace.Switch{Switch: s.core, Rehearse: s.options.Rehearse}).Blame(in, frame)
}
