package normal

import (
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Message is a kind of IGMP or MLD message.
type Message uint8

// The kinds of message. Those from Join on are reports, which go to routers only.
const (
	NotSnooped Message = iota
	Query
	Join
	Leave
	Records // an IGMPv3 or MLDv2 report
)

var messages = map[[2]uint8]Message{
	{packet.ProtoIGMP, 0x11}: Query, {packet.ProtoICMPv6, 130}: Query,
	{packet.ProtoIGMP, 0x12}: Join, {packet.ProtoIGMP, 0x16}: Join, {packet.ProtoICMPv6, 131}: Join,
	{packet.ProtoIGMP, 0x17}: Leave, {packet.ProtoICMPv6, 132}: Leave,
	{packet.ProtoIGMP, 0x22}: Records, {packet.ProtoICMPv6, 143}: Records,
}

// MessageOf returns the kind of a message from its IP protocol and its type.
func MessageOf(proto, messageType uint8) Message { return messages[[2]uint8{proto, messageType}] }

// AlwaysFlooded reports whether hosts listen to a group without saying so (RFC 4541).
func AlwaysFlooded(group netip.Addr) bool {
	return !group.IsMulticast() || group.Is4() && group.IsLinkLocalMulticast() || group == netip.IPv6LinkLocalAllNodes()
}

// Types of group record (RFC 3376).
const (
	modeIsInclude   = 1
	changeToInclude = 3
	allowSources    = 5
)

// Snoop learns from an IGMP or MLD frame that arrived on a port. It ignores any
// other frame, and one with a wrong checksum.
func (t *GroupTable) Snoop(frame []byte, p *Port, vlan uint16, now time.Time) {
	var key flow.Key
	b := packet.NewBuffer(frame)
	if b.Layers = key.Extract(frame, flow.MaxVLANs); b.Layers.L4 == 0 || key.IsFragment() || p.removed {
		return
	}
	kind, message := MessageOf(key.IPProto, key.L4Src[1]), b.Segment()
	source, sum, groupAt := netip.AddrFrom4(key.IPv4Src), packet.Sum(0), 4
	if key.IPProto == packet.ProtoICMPv6 {
		source, groupAt = netip.AddrFrom16(key.IPv6Src), 8
		sum = packet.PseudoHeader(b.IPv6().Addresses(), key.IPProto, len(message))
	}
	size := source.BitLen() / 8
	if len(message) < 8 || !sum.AddBytes(message).Valid() {
		return
	}
	switch {
	case kind == Query && !source.IsUnspecified(): // a proxy, which is no router, has no address
		t.join(Group{VLAN: vlan}, p, now)
	case (kind == Join || kind == Leave) && len(message) >= groupAt+size:
		t.report(message[groupAt:][:size], kind == Join, p, vlan, now)
	case kind == Records:
		t.records(message, size, p, vlan, now)
	}
}

// records treats a wish for any source of a group as a wish for all of them.
func (t *GroupTable) records(message []byte, size int, p *Port, vlan uint16, now time.Time) {
	rest := message[8:]
	for range binary.BigEndian.Uint16(message[6:]) {
		if len(rest) < 4+size {
			return
		}
		kind, sources := rest[0], int(binary.BigEndian.Uint16(rest[2:]))
		length := 4 + size*(1+sources) + 4*int(rest[1])
		if length > len(rest) {
			return
		}
		if kind >= modeIsInclude && kind < allowSources || kind == allowSources && sources > 0 {
			none := sources == 0 && (kind == modeIsInclude || kind == changeToInclude)
			t.report(rest[4:][:size], !none, p, vlan, now)
		}
		rest = rest[length:]
	}
}

func (t *GroupTable) report(address []byte, listening bool, p *Port, vlan uint16, now time.Time) {
	switch addr, _ := netip.AddrFromSlice(address); {
	case AlwaysFlooded(addr):
	case listening:
		t.join(Group{addr, vlan}, p, now)
	case !p.FloodReports: // such a port leads to a switch, behind which others may still listen
		t.leave(Group{addr, vlan}, p)
	}
}
