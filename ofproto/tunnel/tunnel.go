// Package tunnel describes VXLAN, Geneve, GRE and ERSPAN ports: their settings, the outer
// header that each one sends, and which one receives a given packet.
//
// No two ports of a Table accept exactly the same packets. A Table takes no
// locks: it belongs to whoever holds the lock of the switch.
package tunnel

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/route"
)

// The UDP ports that IANA assigned.
const (
	VXLANPort  = 4789
	GenevePort = 6081
)

// DefaultTTL is the TTL of an outer header that is given none.
const DefaultTTL = 64

// Listener is a kind of outer packet that some tunnel port may accept.
type Listener struct {
	Type flow.TunnelType
	Port uint16 // zero for GRE and ERSPAN
}

// String returns the name under which Open vSwitch lists it.
func (l Listener) String() string {
	switch l.Type {
	case flow.VXLAN:
		return fmt.Sprint("vxlan_sys_", l.Port)
	case flow.Geneve:
		return fmt.Sprint("genev_sys_", l.Port)
	case flow.ERSPAN:
		return "erspan_sys"
	}
	return "gre_sys"
}

// Proto returns the outer packets' IP protocol.
func (l Listener) Proto() uint8 {
	if l.Type.OverUDP() {
		return packet.ProtoUDP
	}
	return packet.ProtoGRE
}

// KeyBits returns the width of the encapsulation's key.
func (l Listener) KeyBits() int {
	switch l.Type {
	case flow.GRE:
		return 32
	case flow.ERSPAN:
		return 10
	}
	return 24
}

// Address is an end of a tunnel: fixed, left to the flow tables, or not given.
type Address struct {
	netip.Addr
	FromFlow bool
}

// Key is a tunnel key: fixed, or left to the flow tables.
type Key struct {
	Value    uint32
	FromFlow bool
	// Present tells a GRE key of zero from none.
	Present bool
}

// Config holds the settings of a tunnel port.
type Config struct {
	Listener
	Remote, Local Address
	InKey, OutKey Key

	TOS, TTL               uint8
	InheritTOS, InheritTTL bool
	DontFragment           bool
	// Checksum asks for a UDP or GRE checksum over IPv4, and ChecksumIPv6 over IPv6.
	Checksum, ChecksumIPv6 bool
	// Sequence numbers the packets of a GRE tunnel. Those of ERSPAN always are.
	Sequence bool
	ERSPAN   ERSPAN

	// Mark replaces the packet mark of what is sent, if SetMark.
	Mark    uint32
	SetMark bool
}

// Check reports settings that contradict each other.
func (c *Config) Check() error {
	switch {
	case !c.Remote.IsValid() && !c.Remote.FromFlow:
		return errors.New(`a tunnel needs options:remote_ip, set to an IP address or to "flow"`)
	case c.Remote.IsMulticast() || c.Remote.IsUnspecified():
		return fmt.Errorf("options:remote_ip=%v is not the address of one host", c.Remote.Addr)
	case c.Local.FromFlow && !c.Remote.FromFlow:
		return errors.New("options:local_ip=flow needs options:remote_ip=flow too")
	case c.Local.IsValid() && c.Remote.IsValid() && c.Local.Is4() != c.Remote.Is4():
		return errors.New("options:local_ip and options:remote_ip must both be IPv4 or both be IPv6")
	case uint64(max(c.InKey.Value, c.OutKey.Value))>>c.KeyBits() != 0:
		return fmt.Errorf("the key of this type of tunnel has %d bits; use one below %d", c.KeyBits(), 1<<c.KeyBits())
	}
	return nil
}

// Query returns what to route for a packet with that key and mark. Its Dst is
// not valid if the flows should have set it, and did not.
func (c *Config) Query(k *flow.Key, mark uint32) route.Query {
	q := route.Query{Src: c.Local.Addr, Dst: c.Remote.Addr, Mark: mark}
	src, dst := ends(k)
	if c.Remote.FromFlow {
		q.Dst = dst
	}
	if c.Local.FromFlow && src.BitLen() == q.Dst.BitLen() {
		q.Src = src
	}
	return q
}

// ends returns the outer addresses in a key. One that is not set is not valid.
func ends(k *flow.Key) (src, dst netip.Addr) {
	pick := func(v4 flow.IPv4, v6 flow.IPv6) (addr netip.Addr) {
		if v4 != (flow.IPv4{}) {
			return netip.AddrFrom4(v4)
		}
		if v6 != (flow.IPv6{}) {
			return netip.AddrFrom16(v6)
		}
		return addr
	}
	return pick(k.TunIPv4Src, k.TunIPv6Src), pick(k.TunIPv4Dst, k.TunIPv6Dst)
}
