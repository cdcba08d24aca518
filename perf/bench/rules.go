package bench

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/perf/pktgen"
)

// Where the generator's frames have their fields.
const (
	sourceAt      = 26
	destinationAt = 30
	udpAt         = 34
)

func traffic(flows int, sizes ...int) pktgen.Traffic {
	t := pktgen.DefaultTraffic()
	if t.Flows = flows; len(sizes) > 0 {
		t.Sizes = sizes
	}
	return t
}

// eachOnce returns one frame of each flow.
func eachOnce(flows int, sizes ...int) [][]byte { return traffic(flows, sizes...).Frames(flows) }

func numbered(count int, format func(int) string) []string {
	lines := make([]string, count)
	for i := range lines {
		lines[i] = format(i)
	}
	return lines
}

const nextHops = 16

func rewriteMACs(hop int) string {
	return fmt.Sprintf("set_field:02:00:00:00:01:00->eth_src,set_field:02:00:00:00:02:%02x->eth_dst", hop%nextHops)
}

func nextHop(n int) string { return fmt.Sprintf("dec_ttl,%s,output:%d", rewriteMACs(n), firstSink+n%2) }

// routeTable is networks of one family, the first of which is the default. Each leads to the next hop of its index.
type routeTable []netip.Prefix

// rules begin with head, which may name a table or match more.
func (t routeTable) rules(head string, actions func(int) string) []string {
	match := "ip,nw_dst"
	if t[0].Addr().Is6() {
		match = "ipv6,ipv6_dst"
	}
	return numbered(len(t), func(n int) string {
		return fmt.Sprintf("%spriority=%d,%s=%v,actions=%s", head, t[n].Bits(), match, t[n], actions(n))
	})
}

// routes are prefixes of nine lengths among the generator's destinations, and a default.
func routes(count int, actions func(int) string) []string {
	return routesFor(eachOnce(count)).rules("", actions)
}

// routesFor has a route for each frame, which is of IPv4 or made by overIPv6.
func routesFor(frames [][]byte) routeTable {
	t := make(routeTable, 1, 1+len(frames))
	for n, frame := range frames {
		address, bits := addressAt(frame, destinationAt), 20
		if frame[packet.EthernetLen]>>4 == 6 {
			address, bits = netip.AddrFrom16(*(*packet.IPv6)(frame[packet.EthernetLen:]).Dst()), 52
		}
		t[0], t = netip.PrefixFrom(address, 0).Masked(), append(t, netip.PrefixFrom(address, bits+n%9).Masked())
	}
	return t
}

func addressAt(frame []byte, at int) netip.Addr { return netip.AddrFrom4([4]byte(frame[at:])) }

// scattered is eachOnce, with so many destinations that 10,000 routes to them differ.
func scattered(flows int) [][]byte {
	t := traffic(flows)
	t.Destinations = netip.MustParsePrefix("100.64.0.0/10")
	return t.Frames(flows)
}

// overIPv6 returns frames whose addresses have those of IPv4 behind 2001:db8::/32.
func overIPv6(frames [][]byte) (converted [][]byte) {
	for _, f := range frames {
		widen := func(at int) netip.Addr {
			return netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, f[at], f[at+1], f[at+2], f[at+3], 15: 1})
		}
		h := packet.IPHeaders{DstMAC: [6]byte(f), SrcMAC: [6]byte(f[6:]), Src: widen(sourceAt), Dst: widen(destinationAt), Proto: packet.ProtoUDP, TTL: 64}
		converted = append(converted, h.Frame(f[udpAt:]))
	}
	return converted
}

// shuffled puts the frames into an order of chance.
func shuffled(frames [][]byte) [][]byte {
	newDice().Shuffle(len(frames), func(i, j int) { frames[i], frames[j] = frames[j], frames[i] })
	return frames
}

// withOption returns the frames with a router alert in their IPv4 header.
func withOption(frames [][]byte) (longer [][]byte) {
	routerAlert := []byte{148, 4, 0, 0}
	for _, f := range frames {
		f = slices.Concat(f[:udpAt], routerAlert, f[udpAt:])
		ip := (*packet.IPv4)(f[packet.EthernetLen:])
		ip[0]++ // the header's length, in words
		ip.SetTotalLen(ip.TotalLen() + len(routerAlert))
		*ip.Checksum() = packet.Checksum{}
		ip.Checksum().Set(packet.Sum(0).AddBytes(f[packet.EthernetLen:][:ip.HeaderLen()]))
		longer = append(longer, f)
	}
	return longer
}

// inVLAN returns the frames with a tag.
func inVLAN(frames [][]byte) (tagged [][]byte) {
	for _, f := range frames {
		tagged = append(tagged, slices.Concat(f[:12], []byte{0x81, 0, 0, 5}, f[12:]))
	}
	return tagged
}

// accessList has a filter that permits each frame.
func accessList(frames [][]byte) (filters []filter) {
	for n, f := range frames {
		from, to := netip.PrefixFrom(addressAt(f, sourceAt), 20+4*(n%4)), netip.PrefixFrom(addressAt(f, destinationAt), 16+8*(n%3))
		port := int(binary.BigEndian.Uint16(f[udpAt+2:]))
		filters = append(filters, filter{from: from.Masked(), to: to.Masked(), sourcePorts: ports{1 << 15, 1 << 16}, ports: ports{port, port + 1}})
	}
	return filters
}

// filters are rules of four shapes, one for each flow.
func filters(count int) []string {
	shapes := []string{"ip", "udp", "ip,nw_dst=198.18.0.0/15", "udp,tp_dst=0x8000/0x8000"}
	return numbered(count, func(n int) string {
		return fmt.Sprintf("priority=%d,%s,nw_src=%v,actions=%s", 1+n%len(shapes), shapes[n%len(shapes)], pktgen.Source(n), nextHop(n))
	})
}

var (
	toSink   = fmt.Sprint("output:", firstSink)
	firewall = []string{
		"ip,actions=ct(table=1)",
		"table=1,ip,ct_state=+trk+new,actions=ct(commit)," + toSink,
		"table=1,ip,ct_state=+trk+est,actions=" + toSink,
	}
)

// answers returns the frames with their addresses and ports exchanged.
func answers(frames [][]byte) (replies [][]byte) {
	for _, f := range frames {
		replies = append(replies, slices.Concat(f[6:12], f[:6], f[12:26], f[30:34], f[26:30], f[36:38], f[34:36], f[38:]))
	}
	return replies
}
