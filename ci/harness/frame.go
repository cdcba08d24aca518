package harness

import (
	"cmp"
	"encoding/binary"
	"net"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

// UDP describes a datagram over IPv4 or IPv6. Every field has a default.
type UDP struct {
	SrcMAC, DstMAC   string // 02:00:00:00:00:01 and :02
	Src, Dst         string // 10.0.0.1 and 10.0.0.2
	SrcPort, DstPort int    // 1000 and 2000
	TTL              uint8  // 64
	Payload          []byte
}

// Frame returns the datagram with its lengths and checksums, padded to 60 bytes.
func (u UDP) Frame() []byte {
	return u.around(layers.IPProtocolUDP, &layers.UDP{SrcPort: layers.UDPPort(cmp.Or(u.SrcPort, 1000)), DstPort: layers.UDPPort(cmp.Or(u.DstPort, 2000))})
}

// TCP describes a segment of an established connection, with the defaults of UDP.
type TCP UDP

// Frame is like that of UDP.
func (t TCP) Frame() []byte {
	return UDP(t).around(layers.IPProtocolTCP, &layers.TCP{SrcPort: layers.TCPPort(cmp.Or(t.SrcPort, 1000)), DstPort: layers.TCPPort(cmp.Or(t.DstPort, 2000)), ACK: true})
}

func (u UDP) around(protocol layers.IPProtocol, transport gopacket.SerializableLayer) []byte {
	ethernet := &layers.Ethernet{
		SrcMAC:       MAC(cmp.Or(u.SrcMAC, "02:00:00:00:00:01")),
		DstMAC:       MAC(cmp.Or(u.DstMAC, "02:00:00:00:00:02")),
		EthernetType: layers.EthernetTypeIPv4,
	}
	src, dst, ttl := net.ParseIP(cmp.Or(u.Src, "10.0.0.1")), net.ParseIP(cmp.Or(u.Dst, "10.0.0.2")), cmp.Or(u.TTL, 64)
	var ip gopacket.SerializableLayer = &layers.IPv4{Version: 4, TTL: ttl, Protocol: protocol, SrcIP: src, DstIP: dst}
	if src.To4() == nil {
		ethernet.EthernetType = layers.EthernetTypeIPv6
		ip = &layers.IPv6{Version: 6, HopLimit: ttl, NextHeader: protocol, SrcIP: src, DstIP: dst}
	}
	return Frame(ethernet, ip, transport, gopacket.Payload(u.Payload))
}

// Frame serialises layers, filling in lengths and checksums. It panics if they
// do not make a frame, which is a mistake in the test.
func Frame(stack ...gopacket.SerializableLayer) []byte {
	var network gopacket.NetworkLayer
	for _, layer := range stack {
		switch layer := layer.(type) {
		case gopacket.NetworkLayer:
			network = layer
		case interface {
			SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
		}:
			if err := layer.SetNetworkLayerForChecksum(network); err != nil {
				panic(err)
			}
		}
	}
	out := gopacket.NewSerializeBuffer()
	if err := gopacket.SerializeLayers(out, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, stack...); err != nil {
		panic(err)
	}
	return out.Bytes()
}

// MAC parses an Ethernet address, and panics if it is none.
func MAC(text string) net.HardwareAddr {
	address, err := net.ParseMAC(text)
	if err != nil {
		panic(err)
	}
	return address
}

// Tagged returns a copy of frame with one more outer VLAN tag.
func Tagged(frame []byte, tpid, tci uint16) []byte {
	return slices.Concat(frame[:12], binary.BigEndian.AppendUint32(nil, uint32(tpid)<<16|uint32(tci)), frame[12:])
}
