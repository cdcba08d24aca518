package bench

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
)

// The workloads here have a second bridge, for the network that carries the tunnel.

const (
	underlay                  = "phy"
	tunnelLocal, tunnelRemote = "192.0.2.1", "192.0.2.2"
)

func tunnelWorkloads() []Workload {
	tunnel := func(name, about string, run func(*subject) []float64) Workload {
		return Workload{Name: name, About: about, metrics: rate, run: run, missing: func(m machine) string { return unless(m.root, "needs root") }}
	}
	into := tunnel("into-vxlan", "4,096 flows into a VXLAN tunnel", func(s *subject) []float64 { return s.intoTunnel("vxlan") })
	into.onVPP = func(v *vpp) []float64 {
		return v.replay(append(vppTunnel("p101"), vppWire("p1", vppTunnelName)...), eachOnce(4096))
	}
	outOf := tunnel("out-of-vxlan", "4,096 flows out of a VXLAN tunnel", outOfVXLAN)
	outOf.onVPP = func(v *vpp) []float64 {
		return v.replay(slices.Concat(vppTunnel("p1"), vppWire(vppTunnelName, "p101"), []string{"set interface ip vxlan-bypass p1"}), toVPP(inVXLAN(eachOnce(4096))))
	}
	return []Workload{
		tunnel("geneve", "4,096 flows into a Geneve tunnel", func(s *subject) []float64 { return s.intoTunnel("geneve") }),
		into,
		outOf,
		tunnel("tenant-tunnels", "8,192 flows of 1,024 tenants, each with its own VNI, into VXLAN tunnels to 64 hosts", tenantTunnels),
	}
}

// addTunnel makes both bridges. The tunnel is port 50.
func (s *subject) addTunnel(kind string) {
	s.addBridge(underlay)
	s.apply(client.Update("Bridge", client.Row{"other_config": client.Map(options{"hwaddr": "02:00:00:00:00:08"})}, named(underlay)))
	s.addAddress(underlay, tunnelLocal+"/24")
	s.addBridge(bridge)
	s.addPorts(bridge, iface{name: "tunnel", kind: kind, number: 50, options: options{"remote_ip": tunnelRemote, "key": "flow"}})
	s.appctl("tnl/neigh/set", underlay, tunnelRemote, "02:00:00:00:00:09")
}

func (s *subject) intoTunnel(kind string) []float64 {
	s.addTunnel(kind)
	s.addPorts(underlay, sink(firstSink))
	s.program(underlay, "in_port=LOCAL,udp,actions="+toSink)
	s.program(bridge, "in_port=1,actions=set_field:7->tun_id,output:50")
	s.addPorts(bridge, s.source(1, eachOnce(4096)))
	return []float64{s.steadyRate(underlay)}
}

func tenantTunnels(s *subject) []float64 {
	const tenants, hosts, port = 1024, 64, 51
	host := func(n int) string { return fmt.Sprint("192.0.2.", 10+n%hosts) }
	s.addTunnel("vxlan")
	s.addPorts(bridge, iface{name: "tunnels", kind: "vxlan", number: port, options: options{"remote_ip": "flow", "key": "flow"}})
	for n := range hosts {
		s.appctl("tnl/neigh/set", underlay, host(n), fmt.Sprintf("02:00:00:00:03:%02x", n))
	}
	s.addPorts(underlay, sink(firstSink))
	s.program(underlay, "in_port=LOCAL,udp,actions="+toSink)
	s.program(bridge, numbered(tenants, func(n int) string {
		return fmt.Sprintf("ip,nw_src=%s,actions=set_field:%d->tun_id,set_field:%s->tun_dst,output:%d", tenant(n), 1+n, host(n), port)
	})...)
	s.addPorts(bridge, s.source(1, shuffled(eachOnce(tenants*hostsOfTenant))))
	return []float64{s.steadyRate(underlay)}
}

// inVXLAN returns the frames as the tunnel's far end sends them.
func inVXLAN(frames [][]byte) [][]byte {
	const vxlanPort, firstSourcePort = 4789, 49152
	outer := packet.IPHeaders{
		DstMAC: [6]byte{0: 2, 5: 8}, SrcMAC: [6]byte{0: 2, 5: 9},
		Src: netip.MustParseAddr(tunnelRemote), Dst: netip.MustParseAddr(tunnelLocal), Proto: packet.ProtoUDP, TTL: 64,
	}
	vxlan := []byte{8, 0, 0, 0, 0, 0, 7, 0}
	for i, inner := range frames {
		var udp []byte
		for _, field := range []int{firstSourcePort + i, vxlanPort, packet.UDPLen + len(vxlan) + len(inner), 0} {
			udp = binary.BigEndian.AppendUint16(udp, uint16(field))
		}
		frames[i] = outer.Frame(slices.Concat(udp, vxlan, inner))
	}
	return frames
}

func outOfVXLAN(s *subject) []float64 {
	s.addTunnel("vxlan")
	s.addPorts(bridge, sink(firstSink))
	s.program(bridge, "in_port=50,tun_id=7,actions="+toSink)
	s.program(underlay, "in_port=1,actions=LOCAL")
	s.addPorts(underlay, s.source(1, inVXLAN(eachOnce(4096))))
	return []float64{s.steadyRate(bridge)}
}
