package bench

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// These are VPP's commands for the jobs that the other switches do by rules.

// toVPP addresses frames to the first source. VPP routes no others, and net_pcap's address cannot be set.
func toVPP(frames [][]byte) [][]byte {
	for _, frame := range frames {
		copy(frame, "\x02pcap\x00")
	}
	return frames
}

// vppWire passes all that a source receives to a sink.
func vppWire(from, to string) []string {
	return []string{"set interface l2 xconnect " + from + " " + to, "set interface l2 xconnect " + to + " " + from}
}

// vppRouter forwards as nextHop does.
func vppRouter(t routeTable) (commands []string) {
	via := func(hop int, is6 bool) (address, port string) {
		if address = fmt.Sprintf("169.254.%d.%d", firstSink+hop%2, 10+hop%nextHops); is6 {
			address = fmt.Sprint("fe80::", 10+hop%nextHops)
		}
		return address, sink(firstSink + hop%2).name
	}
	for _, number := range []int{1, firstSink, firstSink + 1} {
		commands = append(commands, fmt.Sprintf("set interface ip address p%d 169.254.%[1]d.1/24", number), fmt.Sprint("enable ip6 interface p", number))
	}
	for hop := range nextHops {
		address, port := via(hop, t[0].Addr().Is6())
		commands = append(commands, fmt.Sprintf("set ip neighbor %s %s 02:00:00:00:02:%02x static no-fib-entry", port, address, hop))
	}
	seen := make(map[netip.Prefix]bool, len(t)) // a later rule replaces its like, where VPP would take both paths
	for hop, network := range slices.Backward(t) {
		if address, port := via(hop, network.Addr().Is6()); !seen[network] {
			seen[network], commands = true, append(commands, fmt.Sprintf("ip route add %v via %s %s", network, address, port))
		}
	}
	return commands
}

// vppFilters apply to port 1.
func vppFilters(filters []filter) []string {
	var entries []string
	for _, f := range slices.Backward(filters) {
		verdict := "permit"
		if f.denies {
			verdict = "deny"
		}
		entries = append(entries, fmt.Sprintf("%s src %v dst %v proto 17 sport %d-%d dport %d-%d",
			verdict, f.from, f.to, f.sourcePorts.first, f.sourcePorts.end-1, f.ports.first, f.ports.end-1))
	}
	return []string{"set acl-plugin acl " + strings.Join(append(entries, "permit"), " , "), "set acl-plugin interface p1 input acl 0"}
}

// vppFirewall tracks what arrives on ports 1 and 2. A session belongs to one port, so each direction has its own.
func vppFirewall() []string {
	return slices.Concat(vppWire("p1", "p101"), vppWire("p2", "p102"),
		[]string{"set acl-plugin acl permit+reflect", "set acl-plugin interface p1 input acl 0", "set acl-plugin interface p2 input acl 0"})
}

// vppNAT translates the frames' destinations, each to an address of its own, as VPP has no rule for a whole network.
func vppNAT(frames [][]byte) []string {
	commands := append(vppRouter(routeTable{everywhere}), "nat44 plugin enable sessions 65536", "set interface nat44 in p101 out p1")
	seen, inside := map[netip.Addr]bool{}, netip.MustParseAddr("172.16.0.0")
	for _, frame := range frames {
		if outside := addressAt(frame, destinationAt); !seen[outside] {
			seen[outside], inside = true, inside.Next()
			commands = append(commands, fmt.Sprintf("nat44 add static mapping local %v external %v", inside, outside))
		}
	}
	return commands
}

const vppTunnelName = "vxlan_tunnel0"

// vppTunnel is VXLAN 7, over a port.
func vppTunnel(port string) []string {
	return []string{
		fmt.Sprintf("set interface ip address %s %s/24", port, tunnelLocal),
		fmt.Sprintf("set ip neighbor %s %s 02:00:00:00:00:09 static", port, tunnelRemote),
		fmt.Sprintf("create vxlan tunnel src %s dst %s vni 7", tunnelLocal, tunnelRemote),
	}
}
