package pktgen

import (
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

// End is what a router sees of one of the generator's two ends.
type End struct {
	// Address is a further one to answer for, such as the next hop of the router's routes.
	Address netip.Addr `json:"address,omitzero"`
	// Gateway, if it is given, is asked for the Ethernet address to send to.
	Gateway netip.Addr `json:"gateway,omitzero"`
}

// station answers ARP and neighbour discovery for one end. Any core may use it.
type station struct {
	End
	port   *port
	mac    MAC
	claims []func(netip.Addr) bool

	mu         sync.Mutex
	gatewayMAC *MAC
}

func is(address netip.Addr) func(netip.Addr) bool {
	return func(a netip.Addr) bool { return a == address }
}

// claim makes the stations answer for the addresses that a stream's frames carry.
func claim(t Traffic, near, far *station) {
	if t.VNI != 0 {
		near.claims, far.claims = append(near.claims, is(t.OuterSrc)), append(far.claims, is(t.OuterDst))
		return
	}
	far.claims = append(far.claims, t.Destinations.Contains)
	if t.Sources.IsValid() {
		near.claims = append(near.claims, t.Sources.Contains)
		return
	}
	near.claims = append(near.claims, func(a netip.Addr) bool {
		flow := low(a) - low(t.FirstSource)
		return flow < uint32(t.Flows) && plus(t.FirstSource, flow) == a
	})
}

func (s *station) owns(address netip.Addr) bool {
	return address == s.Address || address != s.Gateway && slices.ContainsFunc(s.claims, func(has func(netip.Addr) bool) bool { return has(address) })
}

func (s *station) gateway() *MAC {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.gatewayMAC
}

// message is a question or an answer, of either protocol.
type message struct {
	asks           bool
	vlan           uint16
	srcMAC, dstMAC MAC
	sender, target netip.Addr // an answer is about its sender
}

func parseMessage(frame []byte) (m message, ok bool) {
	const longest = 200
	if len(frame) > longest {
		return m, false
	}
	address := func(b []byte) netip.Addr {
		a, _ := netip.AddrFromSlice(b)
		return a
	}
	for _, layer := range gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.NoCopy).Layers() {
		switch l := layer.(type) {
		case *layers.Ethernet:
			m.srcMAC = MAC(l.SrcMAC)
		case *layers.Dot1Q:
			m.vlan = l.VLANIdentifier
		case *layers.ARP:
			m.asks, m.sender, m.target = l.Operation == layers.ARPRequest, address(l.SourceProtAddress), address(l.DstProtAddress)
			return m, m.sender.Is4() && m.target.Is4()
		case *layers.IPv6:
			m.sender = address(l.SrcIP)
		case *layers.ICMPv6NeighborSolicitation:
			m.asks, m.target = true, address(l.TargetAddress)
			return m, m.sender.Is6() && m.target.Is6()
		case *layers.ICMPv6NeighborAdvertisement:
			m.sender = address(l.TargetAddress)
			return m, true
		case *layers.IPv4, *layers.UDP, *layers.TCP:
			return m, false
		}
	}
	return m, false
}

func (m message) frame() []byte {
	const solicitedAndOverride, onLink = 0x60, 255
	ethernet := &layers.Ethernet{SrcMAC: m.srcMAC[:], DstMAC: m.dstMAC[:]}
	stack, ethType := []gopacket.SerializableLayer{ethernet}, &ethernet.EthernetType
	if m.vlan != 0 {
		tag := &layers.Dot1Q{VLANIdentifier: m.vlan}
		*ethType = layers.EthernetTypeDot1Q
		stack, ethType = append(stack, tag), &tag.Type
	}
	if m.target.Is4() {
		arp := &layers.ARP{
			AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: layers.ARPReply,
			SourceHwAddress: m.srcMAC[:], SourceProtAddress: m.sender.AsSlice(), DstHwAddress: m.dstMAC[:], DstProtAddress: m.target.AsSlice(),
		}
		if *ethType, stack = layers.EthernetTypeARP, append(stack, arp); m.asks {
			arp.Operation, arp.DstHwAddress, ethernet.DstMAC = layers.ARPRequest, make([]byte, len(MAC{})), layers.EthernetBroadcast
		}
	} else {
		ip := &layers.IPv6{Version: 6, NextHeader: layers.IPProtocolICMPv6, HopLimit: onLink, SrcIP: m.sender.AsSlice(), DstIP: m.target.AsSlice()}
		icmp := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(layers.ICMPv6TypeNeighborAdvertisement, 0)}
		var body gopacket.SerializableLayer = &layers.ICMPv6NeighborAdvertisement{
			Flags: solicitedAndOverride, TargetAddress: ip.SrcIP, Options: layers.ICMPv6Options{{Type: layers.ICMPv6OptTargetAddress, Data: m.srcMAC[:]}},
		}
		if m.asks {
			icmp.TypeCode = layers.CreateICMPv6TypeCode(layers.ICMPv6TypeNeighborSolicitation, 0)
			body = &layers.ICMPv6NeighborSolicitation{TargetAddress: ip.DstIP, Options: layers.ICMPv6Options{{Type: layers.ICMPv6OptSourceAddress, Data: m.srcMAC[:]}}}
			ip.DstIP = slices.Concat(net.ParseIP("ff02::1:ff00:0")[:13], ip.DstIP[13:])
			ethernet.DstMAC = slices.Concat(net.HardwareAddr{0x33, 0x33}, net.HardwareAddr(ip.DstIP[12:]))
		}
		_ = icmp.SetNetworkLayerForChecksum(ip) // it takes any IP header
		*ethType, stack = layers.EthernetTypeIPv6, append(stack, ip, icmp, body)
	}
	out := gopacket.NewSerializeBuffer()
	_ = gopacket.SerializeLayers(out, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, stack...) // every field has its length
	return out.Bytes()
}

// hear returns the answer to a message, or nil. A host that announces or probes its own address gets none.
func (s *station) hear(m message) []byte {
	if m.sender == s.Gateway {
		s.mu.Lock()
		s.gatewayMAC = &m.srcMAC
		s.mu.Unlock()
	}
	if !m.asks || m.sender == m.target || m.sender.IsUnspecified() || !s.owns(m.target) {
		return nil
	}
	return message{vlan: m.vlan, srcMAC: s.mac, dstMAC: m.srcMAC, sender: m.target, target: m.sender}.frame()
}

// question asks for the gateway. With no address of the right kind, it uses one that needs no setting up.
func (s *station) question(vlan uint16) []byte {
	sender := netip.IPv4Unspecified()
	if s.Gateway.Is6() {
		sender = netip.AddrFrom16([16]byte(slices.Concat(net.ParseIP("fe80::")[:10], s.mac[:])))
	}
	if s.Address.BitLen() == s.Gateway.BitLen() {
		sender = s.Address
	}
	return message{asks: true, vlan: vlan, srcMAC: s.mac, sender: sender, target: s.Gateway}.frame()
}
