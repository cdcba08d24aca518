package xlate

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/route"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/tunnel"
)

// A tunnel whose route leaves by a device that is on no bridge goes through the host's IP stack.

// sendByKernel encapsulates the packet, and gives it to a socket.
func (x *translation) sendByKernel(port *Port, h *tunnel.Header, q route.Query, u *Underlay, maxLen uint32) {
	endpoint := h.Endpoint(q.Dst.Is6())
	x.depend(x.dp.Sockets.Tag())
	socket := x.dp.Sockets.Get(endpoint)
	if socket.Device == datapath.NoPort || !x.needed(endpoint, q) {
		x.note("the route to %v leaves by %s, which is on no bridge, and port %s has no socket for %v", q.Dst, u.Device, port.Name, endpoint)
		x.drop(datapath.DropNoRoute)
		return
	}
	// The kernel makes the IP and UDP headers anew, so these get no ID and no checksum.
	envelope := datapath.Envelope{Mark: q.Mark, MayFragment: !h.DontFragment, Checksum: h.Checksum}
	h.DstMAC, h.SrcMAC = envelope.Addresses()
	h.DontFragment, h.Checksum = true, h.Checksum && !h.Type.OverUDP()
	x.wrap(port, h, u, maxLen)
	x.put(datapath.Output{Port: socket.Device})
}

// needed reports whether the socket is there for a far end, and not only for others.
func (x *translation) needed(e datapath.Endpoint, q route.Query) bool {
	return x.dp.Sockets.Has(tunnel.Need{Endpoint: e, Peer: q.Dst}, x.depend) || x.dp.Sockets.Has(tunnel.Need{Endpoint: e}, x.depend)
}

// arriveBySocket takes a packet out of its tunnel. A socket hears all of the host's devices and programs,
// so only a far end whose tunnel goes through the kernel is listened to.
func (x *translation) arriveBySocket(e datapath.Endpoint) {
	if !x.has(flow.NeedsIP) {
		x.drop(datapath.DropBadTunnelHeader)
		return
	}
	sockets, routes, peer, local := x.dp.Sockets, x.dp.Routes, x.ipSource(), x.ipDestination()
	x.depend(routes.OwnerTag(peer))
	x.depend(routes.OwnerTag(local))
	expected := routes.Owner(local) != "" && routes.Owner(peer) == "" && !peer.IsLoopback()
	if expected && !sockets.Has(tunnel.Need{Endpoint: e, Peer: peer}, x.depend) {
		if expected = sockets.Has(tunnel.Need{Endpoint: e}, x.depend); expected {
			back, _ := x.route(route.Query{Src: local, Dst: peer}) // a far end may have a route only for some mark
			expected = back.Port == nil
		}
	}
	if !expected {
		x.note("no tunnel through the kernel leads from %v to %v", peer, local)
		x.drop(datapath.DropNoTunnelPort)
		return
	}
	if envelope := datapath.EnvelopeOf(flow.MAC{}, read(x, &x.key.EthSrc)); envelope.Mark != 0 {
		var mark flow.U32
		mark.Set(envelope.Mark)
		write(x, &x.key.PktMark, mark)
	}
	x.emit(datapath.TunnelPop{Type: e.Type})
}
