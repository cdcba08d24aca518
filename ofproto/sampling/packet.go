package sampling

import (
	"encoding/binary"
	"net/netip"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// sampled is a sampled packet.
type sampled struct {
	*datapath.SampleMessage
	header  []byte
	key     flow.Key
	in, out Port
}

// parser parses one packet after another, in the same memory.
type parser struct {
	sampled
	// whole has the header and then zeros, as the parser holds a packet to the lengths in its headers.
	whole []byte
}

func (p *parser) parse(m *datapath.SampleMessage, header []byte, ports map[uint32]Port) *sampled {
	if len(p.whole) < int(m.Length) {
		p.whole = make([]byte, m.Length)
	}
	p.sampled = sampled{SampleMessage: m, header: header, in: ports[m.InPort], out: ports[m.OutPort]}
	copy(p.whole, header)
	p.key.Extract(p.whole[:m.Length], flow.MaxVLANs)
	clear(p.whole[:len(header)])
	return &p.sampled
}

func (s *sampled) tagged() bool { return flow.NeedsVLAN.Holds(&s.key, nil) }

func (s *sampled) vlan() (id uint16, priority uint8) {
	return s.key.VLANTCI.Get() & 0xfff, s.key.VLANTCI[0] >> 5
}

func (s *sampled) linkHeaderLen() int {
	const tagLen = 4
	switch {
	case s.key.InnerVLANTCI != flow.U16{}:
		return packet.EthernetLen + 2*tagLen
	case s.tagged():
		return packet.EthernetLen + tagLen
	}
	return packet.EthernetLen
}

// ipBytes counts an IP packet's bytes on the wire, without Ethernet's headers and padding.
func (s *sampled) ipBytes() uint64 {
	l3 := s.header[min(len(s.header), s.linkHeaderLen()):]
	all := uint64(max(int(s.WireBytes)-int(s.WireFrames)*s.linkHeaderLen(), 0))
	switch {
	case s.WireFrames > 1 || len(l3) < packet.IPv4Len:
		return all
	case s.key.EthType.Get() == packet.EthIPv4:
		return min(all, uint64(binary.BigEndian.Uint16(l3[2:])))
	}
	return min(all, packet.IPv6Len+uint64(binary.BigEndian.Uint16(l3[4:])))
}

func overIPv4(t *datapath.SampleTunnel) bool { return netip.AddrFrom16(t.Dst).Is4In6() }

func tunnelProto(t *datapath.SampleTunnel) uint8 {
	if t.Type == flow.VXLAN || t.Type == flow.Geneve {
		return packet.ProtoUDP
	}
	return packet.ProtoGRE
}
