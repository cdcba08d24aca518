package trace

import (
	"bytes"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

// Blame names the lookup at which the flow tables drop a frame from a device, as they now are. It
// returns "" unless they drop that very frame: one that was captured after a rewrite would tell another's story.
func (s *Switch) Blame(in datapath.PortID, frame []byte) string {
	port := s.Pipeline.Device(in)
	if port == nil {
		return ""
	}
	r := &request{bridge: s.Bridges[port.Bridge().Name], frame: bytes.Clone(frame)}
	r.key.Extract(r.frame, s.VLANs)
	r.key.InPort.Set(uint32(port.Number))
	t, err := s.follow(r)
	if err != nil {
		return ""
	}
	if i := slices.IndexFunc(t.drops, func(d ruleDrop) bool { return bytes.Equal(d.frame, frame) }); i >= 0 {
		return t.drops[i].where
	}
	return ""
}

// ruleDrop is a copy of a packet that the flow tables sent nowhere.
type ruleDrop struct {
	frame []byte
	where string
}
