package bridge

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/tunnel"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// KernelUnderlay says when tunnels may go through the host's IP stack.
type KernelUnderlay uint8

// Unless it is never, a tunnel does if its far end or else its local address says so. These differ for one that fixes neither.
const (
	KernelIfUnbridged KernelUnderlay = iota // it does while no bridge has an address of that family
	KernelAlways
	KernelNever
)

// SetKernelUnderlay changes that.
func (s *Switch) SetKernelUnderlay(when KernelUnderlay) {
	if s.kernelUnderlay != when {
		s.kernelUnderlay = when
		s.ReviewTunnels()
	}
}

// SetSocket notes what has come of opening or closing a socket that tunnels need.
func (s *Switch) SetSocket(e datapath.Endpoint, socket tunnel.Socket) {
	s.Pipeline.Sockets.Set(e, socket)
	s.ReviewTunnels()
}

// NeededSockets returns those that should be open.
func (s *Switch) NeededSockets() []datapath.Endpoint {
	sockets := s.Pipeline.Sockets
	if slices.ContainsFunc(sockets.Needed(), func(e datapath.Endpoint) bool { return sockets.Get(e) == tunnel.Socket{} }) {
		s.ReviewTunnels() // a tunnel may have come before the port that has its route
	}
	return sockets.Needed()
}

// need replaces what a port needs.
func (s *Switch) need(p *Port, needs ...tunnel.Need) {
	if slices.Equal(p.needs, needs) {
		return
	}
	for _, n := range p.needs {
		s.Pipeline.Sockets.Count(n, -1)
	}
	for _, n := range needs {
		s.Pipeline.Sockets.Count(n, +1)
	}
	p.needs = slices.Clone(needs)
}

// reviewKernelRoute is reviewUnderlay for a fixed far end whose route leaves by a device that is on no bridge.
func (s *Switch) reviewKernelRoute(p *Port, u *xlate.Underlay) (status TunnelStatus) {
	status = TunnelStatus{Egress: u.Device, Carrier: !u.NoCarrier}
	switch remote := p.tunnel.Remote.Addr; {
	case s.kernelUnderlay == KernelNever:
		s.need(p)
		status.Fault = NotABridge
		status.Problem = fmt.Sprintf("the route to %v leaves by %s, which is on no bridge, and other_config:kernel-underlay is never; "+
			"make %[2]s a port of a bridge, and move its address to that bridge", remote, u.Device)
	case s.Pipeline.Routes.Owner(u.Src) == "":
		s.need(p)
		status.Fault = ForeignSource
		status.Problem = fmt.Sprintf("nothing can arrive, for %v is not an address of this host; add it, or change options:local_ip", u.Src)
	default:
		s.need(p, tunnel.Need{Endpoint: p.tunnel.Endpoint(remote.Is6()), Peer: remote})
		s.blameSockets(p, &status)
	}
	return status
}

// reviewOpenTunnel is reviewUnderlay for a port that receives from anyone.
func (s *Switch) reviewOpenTunnel(p *Port) (status TunnelStatus) {
	var needs []tunnel.Need
	for _, ipv6 := range []bool{false, true} {
		if s.kernelUnderlay != KernelNever && s.arrivesByKernel(p.tunnel.Local.Addr, ipv6) {
			needs = append(needs, tunnel.Need{Endpoint: p.tunnel.Endpoint(ipv6)})
		}
	}
	s.need(p, needs...)
	s.blameSockets(p, &status)
	return status
}

// arrivesByKernel guesses at the underlay of an open tunnel. A host that has a bridged one must not
// come to accept the tunnel's packets from its other networks too.
func (s *Switch) arrivesByKernel(local netip.Addr, ipv6 bool) bool {
	routes := s.Pipeline.Routes
	if local.IsValid() {
		owner := routes.Owner(local)
		return local.Is6() == ipv6 && owner != "" && s.Pipeline.Host(owner) == nil
	}
	var onKernel, onBridge bool
	for addr, device := range routes.Owners() {
		if addr.Is6() == ipv6 && addr.IsGlobalUnicast() {
			bridged := s.Pipeline.Host(device) != nil
			onKernel, onBridge = onKernel || !bridged, onBridge || bridged
		}
	}
	return onKernel && (!onBridge || s.kernelUnderlay == KernelAlways)
}

func (s *Switch) blameSockets(p *Port, status *TunnelStatus) {
	for _, n := range p.needs {
		if err := s.Pipeline.Sockets.Get(n.Endpoint).Err; err != nil {
			status.Fault, status.Problem = NoSocket, err.Error()
		}
	}
}
