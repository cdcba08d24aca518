package xlate

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bfd"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lldp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/stp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/tunnel"
)

// Link is what a port has to do with protocols other than OpenFlow.
type Link struct {
	// Serial names the port in the cookies of traps, and to the forwarder's link part. It never changes.
	Serial datapath.LinkID
	MAC    flow.MAC
	// Host says that the host's IP stack is behind the port, as a device of the same name.
	Host bool
	// Watched shows captures what crosses a port that has no device.
	Watched    bool
	LACP, LLDP bool
	BFD        *bfd.Config
	Tree       TreeState
	// Tunnel makes it a tunnel port. It must be in Datapath.Tunnels too.
	Tunnel *tunnel.Config
}

// TreeState is what spanning tree lets a port do.
type TreeState uint8

// The values of TreeState.
const (
	NoTree TreeState = iota
	TreeDiscarding
	TreeLearning
	TreeForwarding
)

// Trap says why the switch itself wants a packet.
type Trap uint8

// The traps. The argument of TrapSnoop is the VLAN, and that of TrapHold is
// nonzero if the route was looked up by source address too.
const (
	NoTrap       Trap = iota
	TrapSnoop         // IGMP or MLD
	TrapNeighbor      // ARP or neighbour discovery, on its way to the host
	TrapHold          // a tunnel's packet whose next hop is not resolved
)

// SplitCookie takes the cookie of an upcall apart.
func SplitCookie(cookie uint64) (kind Trap, serial datapath.LinkID, argument uint16) {
	return Trap(cookie >> 56), datapath.LinkID(cookie), uint16(cookie >> 32)
}

func (x *translation) trap(kind Trap, port *Port, argument uint16) {
	if port != nil {
		x.emit(datapath.Upcall{Cookie: uint64(kind)<<56 | uint64(argument)<<32 | uint64(port.Serial)})
	}
}

// Place returns what captures know a port without a device by.
func (p *Port) Place() datapath.Place { return datapath.FirstVirtualPlace | datapath.Place(p.Serial) }

func (x *translation) capture(port *Port, event datapath.Event) {
	if port.Watched {
		x.emit(datapath.Capture{Place: port.Place(), Event: event})
	}
}

// intercept takes the packets of the protocols that run on a port, and reports whether this is one.
func (x *translation) intercept(port *Port) bool {
	switch {
	case port.LACP && x.read16(&x.key.EthType) == packet.EthSlow:
		x.note("taken by LACP")
	case port.LLDP && x.read16(&x.key.EthType) == lldp.EthType:
		x.note("taken by LLDP")
	case port.Tree != NoTree && x.isBPDU():
		x.note("taken by spanning tree")
		if port.Config&openflow.PortNoRecvSTP != 0 {
			return true
		}
	case port.BFD != nil && x.isBFD(port.BFD):
		x.note("taken by BFD")
	default:
		if port.BFD != nil && port.BFD.WatchesData() {
			x.effect((*sign)(&port.SawData))
		}
		return false
	}
	x.tellMembersApart()
	x.emit(datapath.Upcall{Cookie: port.Serial.Cookie()})
	return true
}

// sign is the Effect of noting that packets have come.
type sign bool

func (s *sign) Credit(_, _ uint64, _ time.Time) { *s = true }

// isBPDU reads no more of a unicast address than that it is one.
func (x *translation) isBPDU() bool {
	return x.readBits(&x.key.EthDst[0], 1) != 0 && read(x, &x.key.EthDst) == stp.Address
}

func (x *translation) isBFD(c *bfd.Config) bool {
	k := &x.key
	if c.CheckTunnelKey && k.TunID.Get() != 0 || c.RemoteDstMAC != (flow.MAC{}) && read(x, &k.EthDst) != c.RemoteDstMAC {
		return false
	}
	if !x.has(flow.NeedsIPv4) || !x.has(flow.NeedsUDP) || !x.equals16(&k.L4Dst, bfd.UDPPort) {
		return false
	}
	// A session with an address of its own leaves other hosts' sessions alone.
	return c.Src == bfd.DefaultConfig().Src || read(x, &k.IPv4Dst) == c.Src.As4()
}

// equals16 compares a member of x.key with a value. It reads only as far as the
// first bit that differs, so that all other values share a few megaflows.
func (x *translation) equals16(member *flow.U16, value uint16) bool {
	prefix := uint16(0x8000)
	for prefix != 0xffff && (member.Get()^value)&prefix == 0 {
		prefix |= prefix >> 1
	}
	return x.readBits16(member, prefix) == value && prefix == 0xffff
}

func (b *Bridge) beginSending(key *flow.Key, now time.Time) *translation {
	x := b.dp.beginOwn(b, key, now, nil)
	x.key.InPort.Set(uint32(openflow.PortAny))
	return x
}

// leaveLinkPart sends a frame of the forwarder's link part out of its port, past the flow tables.
func (x *translation) leaveLinkPart() {
	id := datapath.LinkID(x.hashBits(^uint32(0)))
	x.fixWords(flow.WordPktMark, flow.WordPktMark+1)
	x.depend(linkTag(id))
	if x.sending = x.dp.links[id]; x.sending == nil {
		x.note("no bridge has link %#x", id)
		return
	}
	x.bridge = x.sending.bridge
	x.key.InPort.Set(uint32(openflow.PortAny))
	if c := x.sending.BFD; c != nil && c.OAM {
		x.key.TunFlags.Set(flow.TunOAM)
	}
	x.output(x.sending)
}

// Inject translates one of the switch's own frames as if it had arrived on a port.
func (p *Port) Inject(key *flow.Key, now time.Time) *Result {
	x := p.bridge.dp.beginOwn(p.bridge, key, now, nil)
	x.receive(p)
	return x.end()
}
