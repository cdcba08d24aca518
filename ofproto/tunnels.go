package ofproto

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/tunnel"
)

// KernelUnderlay says when tunnels may go through the host's IP stack.
type KernelUnderlay = bridge.KernelUnderlay

// Its values, and the fault of a tunnel whose socket would not open.
const (
	KernelIfUnbridged = bridge.KernelIfUnbridged
	KernelAlways      = bridge.KernelAlways
	KernelNever       = bridge.KernelNever
	NoSocket          = bridge.NoSocket
)

// SetKernelUnderlay changes that.
func (s *Switch) SetKernelUnderlay(when KernelUnderlay) {
	defer s.lock()()
	s.core.SetKernelUnderlay(when)
}

// NeededSockets returns those that tunnels need by the host's present routes. The caller opens them, and calls SetSocket.
func (s *Switch) NeededSockets() []datapath.Endpoint {
	defer s.lock()()
	return s.core.NeededSockets()
}

// SetSocket notes what has come of opening a socket, or with the zero Socket that it is to be closed.
func (s *Switch) SetSocket(e datapath.Endpoint, socket tunnel.Socket) {
	defer s.lock()()
	s.core.SetSocket(e, socket)
}
