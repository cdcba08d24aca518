package xlate

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/route"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/tunnel"
)

// Underlay is the way from a tunnel to its far end.
type Underlay struct {
	route.Route
	Hop route.Hop
	// Port is where the packets enter a bridge, as if the host had sent them. It is nil if they go through the kernel.
	Port *Port
}

// FindUnderlay routes a tunnel's packets. Its error tells the operator what to do.
func (dp *Datapath) FindUnderlay(q route.Query) (u Underlay, err error) {
	if u.Route, err = dp.Routes.Lookup(q); err != nil {
		return u, err
	}
	if u.Port, u.Hop = dp.hosts[u.Device], (route.Hop{Device: u.Device, Addr: cmp.Or(u.Gateway, q.Dst)}); u.Port == nil && dp.named[u.Device] != nil {
		err = fmt.Errorf("the route to %v leaves by %s, which is a port of bridge %s; move its address to that bridge, or take it off",
			q.Dst, u.Device, dp.named[u.Device].bridge.Name)
	}
	return u, err
}

// drop ends a copy of the packet with a counted drop.
func (x *translation) drop(reason datapath.DropReason) {
	x.note("dropped, as %s", reason.Meaning())
	x.put(datapath.Drop{Reason: reason})
}

// wrapper is a tunnel that the packet is inside.
type wrapper struct {
	port *Port
	dst  netip.Addr
}

// encapsulate sends the packet through a tunnel, and on through the bridge that has the route.
func (x *translation) encapsulate(port *Port, maxLen uint32) {
	c := port.Tunnel
	x.own(tunnelSpan)
	if c.SetMark {
		var mark flow.U32
		mark.Set(c.Mark)
		write(x, &x.key.PktMark, mark)
	}
	mark := read(x, &x.key.PktMark)
	q := c.Query(&x.key, mark.Get())
	if !q.Dst.IsValid() {
		x.note("the flows did not set tun_dst for port %s", port.Name)
		x.drop(datapath.DropNoRoute)
		return
	}
	// A bridge that has both a tunnel and its route floods the outer packet too.
	if slices.Contains(x.wrappers, wrapper{port, q.Dst}) {
		x.note("not sent through port %s again", port.Name)
		return
	}
	x.wrappers = append(slices.Clip(x.wrappers), wrapper{port, q.Dst})
	x.capture(port, datapath.Leaves)
	u, ok := x.findUnderlay(q)
	if !ok {
		return
	}
	h, ok := x.outerHeader(c, q, &u)
	if !ok {
		x.drop(datapath.DropNoHeadroom)
		return
	}
	if !h.Sendable() {
		x.note("the flows did not set tun_erspan_ver to 1 or 2 for port %s", port.Name)
		x.drop(datapath.DropBadTunnelHeader)
		return
	}
	if u.Port == nil {
		x.sendByKernel(port, &h, q, &u, maxLen)
		return
	}
	h.SrcMAC = u.Port.MAC
	x.depend(x.dp.Neighbors.Tag(u.Hop))
	next := x.dp.Neighbors.Find(u.Hop)
	resolved := next != nil && next.Resolved
	if resolved {
		h.DstMAC = next.MAC
	}
	header := x.wrap(port, &h, &u, maxLen)
	if !resolved {
		x.note("held until %v is resolved", u.Hop.Addr)
		x.trap(TrapHold, u.Port, uint16(q.Src.BitLen()))
		return
	}
	x.effect(next)
	x.becomeOuter(header)
	x.receiveAnew(u.Port)
}

// wrap emits the push of a tunnel's headers, and returns those.
func (x *translation) wrap(port *Port, h *tunnel.Header, u *Underlay, maxLen uint32) []byte {
	push := datapath.TunnelPush{Type: h.Type, Checksum: h.Checksum, MaxLen: maxLen, Header: h.Bytes()}
	x.sizing = x.sizing.cut(maxLen)
	x.effect((*counter)(&port.Tx))
	x.note("tunnelled to %v through %s", h.Dst, u.Device)
	x.emit(push)
	return push.Header
}

func (x *translation) route(q route.Query) (Underlay, error) {
	x.dp.memo.Lock()
	u, err := x.dp.FindUnderlay(q)
	x.dp.memo.Unlock()
	x.depend(x.dp.Routes.Tag())
	x.depend(x.dp.Routes.QueryTag(q))
	x.depend(x.dp.Routes.DeviceTag(u.Device))
	x.depend(nameTag(u.Device))
	return u, err
}

func (x *translation) findUnderlay(q route.Query) (Underlay, bool) {
	u, err := x.route(q)
	if err != nil {
		x.note("%v", err)
		x.drop(datapath.DropNoRoute)
	}
	return u, err == nil
}

// outerHeader reports false if the Geneve options are too long.
func (x *translation) outerHeader(c *tunnel.Config, q route.Query, u *Underlay) (h tunnel.Header, ok bool) {
	k := &x.key
	h = tunnel.Header{
		Listener:  c.Listener,
		IPHeaders: packet.IPHeaders{Src: u.Src, Dst: q.Dst, TOS: c.TOS, TTL: c.TTL, DontFragment: c.DontFragment},
		Key:       c.OutKey.Value, HasKey: c.OutKey.Present, Checksum: c.Checksum, OAM: k.TunFlags.Get()&flow.TunOAM != 0,
		Sequence: c.Sequence, ERSPAN: c.ERSPAN.For(k),
	}
	if c.OutKey.FromFlow {
		h.Key = uint32(k.TunID.Get())
	}
	if q.Dst.Is6() {
		h.Checksum = c.ChecksumIPv6
	}
	if x.has(flow.NeedsIP) {
		if c.InheritTOS {
			h.TOS = x.readBits(&k.IPTOS, ^uint8(tunnel.ECNMask))
		}
		if c.InheritTTL {
			h.TTL = read(x, &k.IPTTL)
		}
		h.TOS |= tunnel.OuterECN(x.readBits(&k.IPTOS, tunnel.ECNMask))
	}
	if c.Type != flow.Geneve {
		return h, true
	}
	h.Options, ok = tunnel.EncodeOptions(k, x.bridge.TLV)
	return h, ok
}

// becomeOuter makes the key that of the headers which were just pushed.
func (x *translation) becomeOuter(header []byte) {
	x.key.Extract(header, 0)
	for w := range x.fixed {
		if flow.Word(w).Stage() != flow.StageMetadata {
			x.fixed[w] = allBits
		}
	}
	x.wire = wire{}
	x.discardWrites()
	x.sizing.extra += int16(len(header))
}

// terminate looks at a packet on its way to the host. It reports true if the packet
// belongs to a tunnel and has been taken out of it, or dropped, instead.
func (x *translation) terminate(port *Port) bool {
	dp, k := x.dp, &x.key
	if x.depend(dp.Tunnels.Tag()); dp.Tunnels.Empty() {
		return false
	}
	if x.depend(dp.Routes.DeviceTag(port.Name)); len(dp.Routes.Addresses(port.Name)) == 0 || x.has(flow.NeedsVLAN) {
		return false
	}
	if x.read16(&k.EthType) == packet.EthARP || x.has(flow.NeedsND) {
		x.trap(TrapNeighbor, port, 0)
		return false
	}
	if !x.has(flow.NeedsIP) || read(x, &k.EthDst) != port.MAC {
		return false
	}
	if x.isFragment() {
		return x.reassemble(port)
	}
	proto := read(x, &k.IPProto)
	i := slices.IndexFunc(dp.Tunnels.Listeners(), func(l tunnel.Listener) bool {
		if !l.Type.OverUDP() {
			return proto == packet.ProtoGRE
		}
		return proto == packet.ProtoUDP && x.equals16(&k.L4Dst, l.Port)
	})
	if i < 0 || !dp.Routes.Owns(port.Name, x.ipDestination()) {
		return false
	}
	x.effect(dp.Neighbors.Witness(route.Hop{Device: port.Name, Addr: x.ipSource()}, read(x, &k.EthSrc)))
	x.note("taken out of its tunnel")
	x.emit(datapath.TunnelPop{Type: dp.Tunnels.Listeners()[i].Type})
	return true
}

// reassemble is terminate for a fragment. Only the whole datagram shows whose it is, so the
// forwarder holds those that could be a tunnel's, and passes the host's on when they are all there.
func (x *translation) reassemble(port *Port) bool {
	var listeners []datapath.Listener
	for _, l := range x.dp.Tunnels.Listeners() {
		if x.has(flow.NeedsIPv6) || read(x, &x.key.IPProto) == l.Proto() {
			listeners = append(listeners, datapath.Listener{Type: l.Type, Port: l.Port})
		}
	}
	if len(listeners) == 0 || !x.dp.Routes.Owns(port.Name, x.ipDestination()) {
		return false
	}
	x.note("held until its datagram is whole, as that may be a tunnel's")
	x.onCopy(func() {
		x.emit(datapath.TunnelReassemble{Listeners: listeners})
		x.send(port, port.output)
	})
	return true
}

// ipSource returns the source of a packet that is known to be IP.
func (x *translation) ipSource() netip.Addr {
	if x.has(flow.NeedsIPv4) {
		return netip.AddrFrom4(read(x, &x.key.IPv4Src))
	}
	return netip.AddrFrom16(read(x, &x.key.IPv6Src))
}

// leaveTunnel starts the pipeline of a packet whose outer headers the forwarder has removed.
func (x *translation) leaveTunnel() {
	k, raw, mask := &x.key, x.result.Key, &x.result.Mask
	// The pipeline takes the tunnel's fields for granted, so the megaflow matches them all.
	end := flow.WordTunERSPAN
	if raw.TunType == flow.ERSPAN {
		end = flow.WordTunOpts
	} else if raw.TunIPv4Dst != (flow.IPv4{}) {
		end = flow.WordTunIPv6
	}
	for w := flow.WordTunID; w < end; w++ {
		k.Words()[w], mask.Words()[w] = raw.Words()[w], allBits
	}
	port, ok := x.findTunnel(raw)
	if !ok {
		x.drop(datapath.DropNoTunnelPort)
		return
	}
	x.depend(port.bridge.tag(tagPort, uint32(port.Number)))
	k.TunOptsLen = 0
	if !tunnel.MapOptions(k, raw, mask, port.bridge.TLV) {
		x.drop(datapath.DropBadTunnelHeader)
		return
	}
	if raw.TunTOS&tunnel.ECNMask == tunnel.CE && x.has(flow.NeedsIP) {
		if x.readBits(&k.IPTOS, tunnel.ECNMask) == tunnel.NotECT {
			x.drop(datapath.DropCongestion)
			return
		}
		write(x, &k.IPTOS, read(x, &k.IPTOS)|tunnel.CE)
	}
	x.effect((*counter)(&port.Rx))
	x.receive(port)
}

// findTunnel returns the port by which a packet arrives. One that the forwarder has returned
// arrives by the port that sent it, as if from the far end.
func (x *translation) findTunnel(raw *flow.Key) (port *Port, ok bool) {
	if raw.TunFlags.Get()&flow.TunReturned == 0 {
		return x.dp.Tunnels.Find(raw, x.depend)
	}
	x.key.TunFlags.Set(raw.TunFlags.Get() &^ flow.TunReturned)
	port, ok = x.dp.Tunnels.FindSender(raw, func(p *Port) *tunnel.Config { return p.Tunnel }, x.depend)
	if ok && !port.Tunnel.InKey.FromFlow {
		x.key.TunID.Set(uint64(port.Tunnel.InKey.Value))
	}
	return port, ok
}

// sizing says how the length of the packet, where the pipeline now is, follows from
// the length that the forwarder counted.
type sizing struct {
	most  uint16 // what was cut from the original is not counted; zero if nothing was
	extra int16  // tunnel headers, and the tags that went before a search less those that came
}

func (s sizing) cut(maxLen uint32) sizing {
	if most := int64(maxLen) - int64(s.extra); maxLen != 0 && most > 0 {
		s.most = uint16(min(most, int64(cmp.Or(s.most, 0xffff))))
	}
	return s
}

func (s sizing) of(packets, bytes uint64) uint64 {
	if s.most != 0 {
		bytes = min(bytes, packets*uint64(s.most))
	}
	return bytes + packets*uint64(s.extra)
}

// resized is an Effect behind a tunnel.
type resized struct {
	Effect
	sizing
}

func (r resized) Credit(packets, bytes uint64, now time.Time) {
	r.Effect.Credit(packets, r.of(packets, bytes), now)
}
