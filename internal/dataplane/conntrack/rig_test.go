package conntrack

import (
	"bytes"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// path is the two ends of a packet. Frames are built by gopacket, so that their
// checksums owe nothing to the code under test.
type path struct{ from, to netip.AddrPort }

func between(from, to string) path {
	return path{netip.MustParseAddrPort(from), netip.MustParseAddrPort(to)}
}

func (p path) back() path { return path{p.to, p.from} }

func (p path) frame(proto layers.IPProtocol, rest ...gopacket.SerializableLayer) []byte {
	ethernet := &layers.Ethernet{SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, DstMAC: net.HardwareAddr{2, 0, 0, 0, 0, 2}, EthernetType: layers.EthernetTypeIPv4}
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &layers.IPv4{Version: 4, TTL: 64, Id: 7, Protocol: proto, SrcIP: p.from.Addr().AsSlice(), DstIP: p.to.Addr().AsSlice()}
	if p.from.Addr().Is6() {
		ethernet.EthernetType = layers.EthernetTypeIPv6
		ip = &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: proto, SrcIP: p.from.Addr().AsSlice(), DstIP: p.to.Addr().AsSlice()}
	}
	if summed, ok := rest[0].(interface {
		SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
	}); ok {
		_ = summed.SetNetworkLayerForChecksum(ip)
	}
	out := gopacket.NewSerializeBuffer()
	all := append([]gopacket.SerializableLayer{ethernet, ip}, rest...)
	if err := gopacket.SerializeLayers(out, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, all...); err != nil {
		panic(err)
	}
	return out.Bytes()
}

const filler = "twenty-two bytes long."

func (p path) udp(payload string) []byte {
	return p.frame(layers.IPProtocolUDP, &layers.UDP{SrcPort: layers.UDPPort(p.from.Port()), DstPort: layers.UDPPort(p.to.Port())}, gopacket.Payload(payload))
}

// tcp takes flags as letters; W offers a window scale of 7.
func (p path) tcp(flags string, seq, ack uint32, payload string) []byte {
	has := func(flag string) bool { return strings.Contains(flags, flag) }
	header := &layers.TCP{
		SrcPort: layers.TCPPort(p.from.Port()), DstPort: layers.TCPPort(p.to.Port()), Seq: seq, Ack: ack, Window: 1000,
		SYN: has("S"), ACK: has("A"), FIN: has("F"), RST: has("R"),
	}
	if has("W") {
		header.Options = []layers.TCPOption{{OptionType: layers.TCPOptionKindWindowScale, OptionLength: 3, OptionData: []byte{7}}}
	}
	return p.frame(layers.IPProtocolTCP, header, gopacket.Payload(payload))
}

func (p path) sctp(chunk byte) []byte {
	header := &layers.SCTP{SrcPort: layers.SCTPPort(p.from.Port()), DstPort: layers.SCTPPort(p.to.Port())}
	return p.frame(layers.IPProtocolSCTP, header, gopacket.Payload([]byte{chunk, 0, 0, 16, 15: 0}))
}

func (p path) icmp(type4, type6 uint8, id uint16, payload []byte) []byte {
	if p.from.Addr().Is6() {
		header := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(type6, 0)}
		return p.frame(layers.IPProtocolICMPv6, header, &layers.ICMPv6Echo{Identifier: id}, gopacket.Payload(payload))
	}
	return p.frame(layers.IPProtocolICMPv4, &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(type4, 0), Id: id}, gopacket.Payload(payload))
}

func (p path) ping(id uint16) []byte { return p.icmp(8, 128, id, []byte(filler)) }
func (p path) pong(id uint16) []byte { return p.icmp(0, 129, id, []byte(filler)) }

func (p path) unreachable(about []byte) []byte { return p.icmp(3, 1, 0, about[packet.EthernetLen:]) }

func parsed(frame []byte) *flow.Packet {
	p := &flow.Packet{Buf: packet.NewBuffer(frame)}
	flow.Parse([]*flow.Packet{p}, 1)
	return p
}

func stateOf(p *flow.Packet) string {
	var names []string
	for bit, name := range []string{"new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat"} {
		if p.CTState.Get()>>bit&1 != 0 && name != "trk" {
			names = append(names, name)
		}
	}
	return strings.Join(names, "|")
}

// rig is a table with one worker and a clock.
type rig struct {
	*Table
	testing.TB
	worker  *Worker
	elapsed time.Duration
}

func newRig(t testing.TB) *rig {
	table := New()
	t.Cleanup(table.Close)
	return &rig{Table: table, TB: t, worker: table.NewWorker()}
}

var (
	look   = Request{NAT: NAT{Mode: NATExisting}}
	commit = Request{Commit: true}
)

func commitNAT(mode NATMode, low, high string, portMin, portMax uint16) Request {
	r := Request{Commit: true, NAT: NAT{Mode: mode, PortMin: portMin, PortMax: portMax, IPv6: strings.Contains(low, ":")}}
	copy(r.NAT.AddrMin[:], netip.MustParseAddr(low).AsSlice())
	copy(r.NAT.AddrMax[:], netip.MustParseAddr(high).AsSlice())
	return r
}

// pass returns the state of a packet after the tracker, or why it is dropped.
func (r *rig) pass(request Request, p *flow.Packet) string {
	switch verdicts := r.worker.Track(&request, []*flow.Packet{p}); {
	case verdicts.Full != 0:
		return "refused"
	case verdicts.Clashed != 0:
		return "clashed"
	}
	return stateOf(p)
}

func (r *rig) expect(request Request, frame []byte, want string) *flow.Packet {
	r.Helper()
	p := parsed(frame)
	if got := r.pass(request, p); got != want {
		r.Fatalf("state is %q, want %q", got, want)
	}
	return p
}

// translates also checks the frame that comes out, and that the key agrees with it.
func (r *rig) translates(request Request, frame []byte, state string, want []byte) *flow.Packet {
	r.Helper()
	p := r.expect(request, frame, state)
	if !bytes.Equal(p.Buf.Bytes(), want) {
		r.Fatalf("frame is\n%x, want\n%x", p.Buf.Bytes(), want)
	}
	if fresh := parsed(want); fresh.IPv4Src != p.IPv4Src || fresh.IPv4Dst != p.IPv4Dst || fresh.IPv6Src != p.IPv6Src ||
		fresh.IPv6Dst != p.IPv6Dst || fresh.L4Src != p.L4Src || fresh.L4Dst != p.L4Dst {
		r.Fatalf("the key disagrees with the frame")
	}
	return p
}

func (r *rig) wait(d time.Duration) {
	r.elapsed += d
	if err := r.Tend(r.elapsed); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) change(edit func(*Settings)) {
	r.Helper()
	settings := r.Settings()
	edit(&settings)
	if err := r.Configure(settings); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) entries(f Filter) (all []Entry) {
	for next := Cursor(0); ; {
		var page []Entry
		page, next = r.Dump(&f, next, make([]Entry, 100))
		if all = append(all, page...); next == 0 {
			return all
		}
	}
}

// site names some hosts of one address family.
type site struct{ client, neighbor, server, public, router netip.Addr }

func (site) path(from netip.Addr, fromPort uint16, to netip.Addr, toPort uint16) path {
	return path{netip.AddrPortFrom(from, fromPort), netip.AddrPortFrom(to, toPort)}
}

var siteIPv4, siteIPv6 = siteOf("10.0.0.1", "10.0.0.2", "192.0.2.1", "198.51.100.200", "203.0.113.1"),
	siteOf("fc00::1", "fc00::2", "2001:db8::1", "2001:db8:aaaa::200", "2001:db8:b::1")

func siteOf(client, neighbor, server, public, router string) site {
	a := netip.MustParseAddr
	return site{a(client), a(neighbor), a(server), a(public), a(router)}
}

func inBothFamilies(t *testing.T, test func(r *rig, s site)) {
	for name, s := range map[string]site{"IPv4": siteIPv4, "IPv6": siteIPv6} {
		t.Run(name, func(t *testing.T) { test(newRig(t), s) })
	}
}

func (s site) toPublic(mode NATMode, portMin, portMax uint16) Request {
	return commitNAT(mode, s.public.String(), s.public.String(), portMin, portMax)
}
