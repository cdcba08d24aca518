package xlate

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/normal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// nowhere stands in for the input port of a packet that a controller made.
var nowhere = &normal.Port{PortConfig: normal.PortConfig{VLANConfig: normal.VLANConfig{Allowed: normal.VLANsOrAll()}}}

// switched is a frame that a port has admitted to a VLAN.
type switched struct {
	normal.Membership
	in     *normal.Port
	maxLen uint32 // of the copies that leave; zero for all of it
}

// switchPort returns the port of the learning switch that an interface belongs to, or nil.
func (x *translation) switchPort(number openflow.Port) *normal.Port {
	if number == openflow.PortController || number == openflow.PortAny {
		return nowhere
	}
	x.depend(x.bridge.Normal.MemberTag(uint16(number)))
	return x.bridge.Normal.PortOf(uint16(number))
}

func (x *translation) classify(in *normal.Port) (f switched, admitted bool) {
	f.in = in
	f.Membership, admitted = in.Classify(x.readBits16(&x.key.VLANTCI, vidMask))
	return f, admitted
}

// normal switches the packet as a learning bridge does.
func (x *translation) normal() {
	sw := x.bridge.Normal
	x.depend(sw.Tag())
	in := x.switchPort(x.inPort())
	if in == nil || in.Reserved {
		x.note("its input port does not exist, or is a mirror's output")
		return
	}
	f, admitted := x.classify(in)
	if !admitted {
		x.note("port %s does not admit its VLAN", in.Name)
		return
	}
	dst := read(x, &x.key.EthDst)
	if normal.IsReserved(dst) && !sw.ForwardBPDU {
		x.note("its destination is reserved for control protocols")
		return
	}
	if in.Bond != nil && !x.bondAdmits(f, dst) {
		x.note("bond %s does not admit it on this member", in.Name)
		return
	}
	learns := !sw.FloodVLANs.Has(f.VLAN)
	// As in Open vSwitch, a frame's source is learnt before the lookup, but a packet-out's after it.
	if learns && in != nowhere && x.learnSource(f) == dst && !normal.IsMulticast(dst) && !x.injected {
		x.note("it is addressed to its own source")
		return
	}
	switch {
	case !normal.IsMulticast(dst) && learns:
		x.switchUnicast(f, normal.Station{MAC: dst, VLAN: f.VLAN})
	case normal.IsMulticast(dst) && sw.Snoop && dst != packet.Broadcast && x.has(flow.NeedsIP):
		x.switchMulticast(f)
	default:
		x.floodVLAN(f, nil)
	}
}

// onlyLearn learns the source of a frame that goes nowhere.
func (x *translation) onlyLearn() {
	x.depend(x.bridge.Normal.Tag())
	if in := x.switchPort(x.inPort()); in != nil {
		if f, admitted := x.classify(in); admitted && !x.bridge.Normal.FloodVLANs.Has(f.VLAN) {
			x.learnSource(f)
		}
	}
}

// sighting is a frame from a station on a port.
type sighting struct {
	table   *normal.MACTable
	port    *normal.Port
	station normal.Station
	lock    bool
}

func (s sighting) Credit(_, _ uint64, now time.Time) { s.table.Refresh(s.station, s.port, now) }

func (s sighting) Apply(now time.Time) {
	if s.table.Learn(s.station, s.port, now); s.lock {
		s.table.Lock(s.station, now)
	}
}

func (x *translation) source(f switched) normal.Station {
	station := normal.Station{MAC: read(x, &x.key.EthSrc), VLAN: f.VLAN}
	x.depend(x.bridge.Normal.MACs.SourceTag(station))
	return station
}

// learnSource returns the address that it learns.
func (x *translation) learnSource(f switched) flow.MAC {
	s := sighting{table: x.bridge.Normal.MACs, port: f.in, station: x.source(f)}
	if !normal.IsMulticast(s.station.MAC) {
		s.lock = f.in.Bond == nil && x.isGratuitousARP()
		if x.effect(s); s.lock || !s.table.Settled(s.station, f.in) {
			x.change(s)
		}
	}
	return s.station.MAC
}

func (x *translation) switchUnicast(f switched, dst normal.Station) {
	sw := x.bridge.Normal
	x.depend(sw.MACs.DestinationTag(dst))
	switch out := sw.MACs.Lookup(dst); out {
	case nil:
		x.note("its destination is not learnt")
		x.floodVLAN(f, nil)
	case f.in:
		x.note("its destination is behind its input port")
	default:
		x.depend(sw.MemberTag(out.Members[0]))
		if !out.Reserved && x.carries(out, f) {
			x.note("its destination is behind port %s", out.Name)
			x.switchTo(out, f)
		}
	}
}

// switchMulticast sends IP multicast only where snooping says that it is wanted.
func (x *translation) switchMulticast(f switched) {
	sw := x.bridge.Normal
	message, group := x.groupMessage(), normal.Group{VLAN: f.VLAN}
	if message != normal.NotSnooped && f.in != nowhere {
		x.trap(TrapSnoop, x.port(x.inPort()), f.VLAN)
	}
	routers := group
	x.depend(sw.Groups.Tag(routers))
	if message >= normal.Join {
		x.floodVLAN(f, func(p *normal.Port) bool { return p.FloodReports || sw.Groups.Listens(routers, p) })
		return
	}
	if message == normal.NotSnooped {
		group.Addr = x.ipDestination()
		x.depend(sw.Groups.Tag(group))
	}
	if message == normal.Query || normal.AlwaysFlooded(group.Addr) || !sw.Groups.Registered(group) && !sw.DropUnregistered {
		x.floodVLAN(f, nil)
		return
	}
	x.floodVLAN(f, func(p *normal.Port) bool {
		return p.FloodMulticast || sw.Groups.Listens(group, p) || sw.Groups.Listens(routers, p)
	})
}

func (x *translation) groupMessage() normal.Message {
	proto := read(x, &x.key.IPProto)
	if proto != packet.ProtoIGMP && proto != packet.ProtoICMPv6 {
		return normal.NotSnooped
	}
	return normal.MessageOf(proto, read(x, &x.key.L4Src[1]))
}

// ipDestination returns the destination of a packet that is known to be IP.
func (x *translation) ipDestination() netip.Addr {
	if x.has(flow.NeedsIPv4) {
		return netip.AddrFrom4(read(x, &x.key.IPv4Dst))
	}
	return netip.AddrFrom16(read(x, &x.key.IPv6Dst))
}

// floodVLAN sends a frame to the other ports of its VLAN: to those that wants
// chooses, or else to all that are not configured against floods.
func (x *translation) floodVLAN(f switched, wants func(*normal.Port) bool) {
	x.depend(x.bridge.Normal.FloodTag())
	x.depend(x.bridge.tag(tagPorts, 0))
	if wants == nil {
		wants = x.bridge.floods
	}
	for _, out := range x.bridge.Normal.Ports() {
		if out != f.in && !out.Reserved && x.carries(out, f) && wants(out) && x.step() {
			x.switchOut(out, f)
		}
	}
}

func (b *Bridge) floods(p *normal.Port) bool {
	return !slices.ContainsFunc(p.Members, func(member uint16) bool {
		port := b.ports[openflow.Port16(member)]
		return port == nil || port.Config&openflow.PortNoFlood != 0
	})
}

func (x *translation) carries(out *normal.Port, f switched) bool {
	if !out.Carries(f.VLAN) {
		return false
	}
	if !out.FiltersCustomers() {
		return true
	}
	customer := x.ownTags()[1]
	if f.Stacked {
		customer = x.ownTags()[0]
	}
	return out.Allowed.Has(customer.tci)
}

// switchTo is switchOut for a translation that does not depend on all the bridge's ports.
func (x *translation) switchTo(out *normal.Port, f switched) {
	x.port(openflow.Port16(out.Members[0]))
	x.switchOut(out, f)
}

// switchOut sends a frame out of a port, tagged as that port wants it.
func (x *translation) switchOut(out *normal.Port, f switched) {
	send := func() {
		if out.Bond != nil {
			x.outputToBond(out, f)
		} else if port := x.bridge.ports[openflow.Port16(out.Members[0])]; port != nil {
			x.outputAtMost(port, f.maxLen)
		}
	}
	vid := out.Egress(f.VLAN)
	var own uint16 // the tag that stands for the frame's VLAN, if it has one
	if !f.Stacked {
		own = x.readBits16(&x.key.VLANTCI, flow.VLANPresent|vidMask)
	}
	priorityTags := out.PriorityTags
	if out.Mode == normal.Dot1QTunnel {
		priorityTags = normal.Never
	}
	if vid != 0 && own == flow.VLANPresent|vid || vid == 0 && own == 0 && priorityTags != normal.Always {
		send()
		return
	}

	tags, tag := x.ownTags(), vlanTag{f.TPID, flow.VLANPresent | vid}
	inner := tags[0]
	if own != 0 {
		tag, inner = vlanTag{cmp.Or(tags[0].tpid, f.TPID), tag.tci | tags[0].tci&pcpMask}, tags[1]
	}
	switch {
	case vid == 0 && (priorityTags == normal.Never || priorityTags == normal.IfNonzero && tag.tci&pcpMask == 0):
		x.setTags(tagStack{inner})
	case own == 0 && tags.depth() == len(tags): // the key has no room to undo one more
		x.onCopy(func() {
			x.pushVLAN(tag)
			send()
		})
		return
	default:
		x.setTags(tagStack{tag, inner})
	}
	send()
	x.setTags(tags)
}
