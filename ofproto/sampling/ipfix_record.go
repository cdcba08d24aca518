package sampling

import (
	"encoding/binary"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// element is an information element: IANA's, or with the top bit set VMware's, which collectors know from Open vSwitch.
type element uint16

const (
	octetDeltaCount              element = 1
	packetDeltaCount             element = 2
	protocolIdentifier           element = 4
	ipClassOfService             element = 5
	tcpControlBits               element = 6
	sourceTransportPort          element = 7
	sourceIPv4Address            element = 8
	ingressInterface             element = 10
	destinationTransportPort     element = 11
	destinationIPv4Address       element = 12
	egressInterface              element = 14
	sourceIPv6Address            element = 27
	destinationIPv6Address       element = 28
	flowLabelIPv6                element = 31
	icmpTypeCodeIPv4             element = 32
	exportedOctetTotalCount      element = 40
	exportedMessageTotalCount    element = 41
	exportedFlowRecordTotalCount element = 42
	sourceMacAddress             element = 56
	vlanID                       element = 58
	ipVersion                    element = 60
	flowDirection                element = 61
	destinationMacAddress        element = 80
	droppedOctetDeltaCount       element = 132
	droppedPacketDeltaCount      element = 133
	flowEndReason                element = 136
	observationPointID           element = 138
	icmpTypeCodeIPv6             element = 139
	exportingProcessID           element = 144
	observationDomainID          element = 149
	flowStartMilliseconds        element = 152
	flowEndMilliseconds          element = 153
	ipTTL                        element = 192
	ipDiffServCodePoint          element = 195
	ethernetHeaderLength         element = 240
	dot1qVlanID                  element = 243
	dot1qPriority                element = 244
	ethernetType                 element = 256
	layer2OctetDeltaCount        element = 352

	enterpriseBit                  element = 0x8000
	tunnelType                             = enterpriseBit | 891
	tunnelKey                              = enterpriseBit | 892
	tunnelSourceIPv4Address                = enterpriseBit | 893
	tunnelDestinationIPv4Address           = enterpriseBit | 894
	tunnelProtocolIdentifier               = enterpriseBit | 895
	tunnelSourceTransportPort              = enterpriseBit | 896
	tunnelDestinationTransportPort         = enterpriseBit | 897
	virtualObsID                           = enterpriseBit | 898

	vmware = 6876
)

// shape says which groups of elements a record has, and so names its template.
type shape uint16

const (
	hasVLAN shape = 1 << iota
	hasIPv4
	hasIPv6
	hasPorts
	hasTCP
	hasICMP
	hasTunnel
	hasIPv4Tunnel
)

// builder writes a record and its template side by side, so that they cannot disagree.
type builder struct {
	shape    shape
	data     []byte
	elements []byte
	count    uint16
}

func (b *builder) reset(s shape) { *b = builder{shape: s, data: b.data[:0], elements: b.elements[:0]} }

func (b *builder) template() uint16 { return firstFlowTemplate + uint16(b.shape) }

// specifiers returns a template record without its ID.
func (b *builder) specifiers() []byte {
	return slices.Concat(binary.BigEndian.AppendUint16(nil, b.count), b.elements)
}

func (b *builder) declare(e element, length uint16) {
	b.count++
	if b.elements = binary.BigEndian.AppendUint32(b.elements, uint32(e)<<16|uint32(length)); e&enterpriseBit != 0 {
		b.elements = binary.BigEndian.AppendUint32(b.elements, vmware)
	}
}

func (b *builder) bytes(e element, value ...byte) {
	b.declare(e, uint16(len(value)))
	b.data = append(b.data, value...)
}

func (b *builder) number(e element, size int, value uint64) {
	var word flow.U64
	word.Set(value)
	b.bytes(e, word[len(word)-size:]...)
}

// variable writes a value of less than 255 bytes, with its length.
func (b *builder) variable(e element, value []byte) {
	b.declare(e, 0xffff)
	b.data = append(append(b.data, byte(len(value))), value...)
}

// has adds a group to the shape if a packet meets a prerequisite, and reports that.
func (b *builder) has(group shape, k *flow.Key, p flow.Prereq) bool {
	if p.Holds(k, nil) {
		b.shape |= group
		return true
	}
	return false
}

// describe starts a record with the elements that tell flows apart.
func (b *builder) describe(s *sampled, domain, point uint32, config *IPFIX) {
	k, tunnel, direction := &s.key, &s.InTunnel, uint8(0)
	if s.Egress {
		tunnel, direction = &s.OutTunnel, 1
	}
	b.reset(0)
	b.number(observationDomainID, 4, uint64(domain)) // for collectors that store only records
	b.number(observationPointID, 4, uint64(point))
	b.bytes(flowDirection, direction)
	b.number(ingressInterface, 4, uint64(s.in.IfIndex))
	b.number(egressInterface, 4, uint64(s.out.IfIndex))
	b.bytes(sourceMacAddress, k.EthSrc[:]...)
	b.bytes(destinationMacAddress, k.EthDst[:]...)
	b.bytes(ethernetType, k.EthType[:]...)
	b.bytes(ethernetHeaderLength, uint8(s.linkHeaderLen()))
	if id, priority := s.vlan(); b.has(hasVLAN, k, flow.NeedsVLAN) {
		b.number(vlanID, 2, uint64(id))
		b.number(dot1qVlanID, 2, uint64(id))
		b.bytes(dot1qPriority, priority)
	}
	if flow.NeedsIP.Holds(k, nil) {
		b.describeIP(k)
	}
	if config.Tunnels && tunnel.Type != 0 {
		b.describeTunnel(tunnel)
	}
	if config.VirtualID != "" {
		b.variable(virtualObsID, []byte(config.VirtualID))
	}
}

func (b *builder) describeIP(k *flow.Key) {
	if b.has(hasIPv4, k, flow.NeedsIPv4) {
		b.bytes(ipVersion, 4)
		b.bytes(sourceIPv4Address, k.IPv4Src[:]...)
		b.bytes(destinationIPv4Address, k.IPv4Dst[:]...)
	} else {
		b.shape |= hasIPv6
		b.bytes(ipVersion, 6)
		b.bytes(sourceIPv6Address, k.IPv6Src[:]...)
		b.bytes(destinationIPv6Address, k.IPv6Dst[:]...)
		b.bytes(flowLabelIPv6, k.IPv6Label[:]...)
	}
	b.bytes(protocolIdentifier, k.IPProto)
	b.bytes(ipTTL, k.IPTTL)
	b.bytes(ipClassOfService, k.IPTOS)
	b.bytes(ipDiffServCodePoint, k.IPTOS>>2)
	switch {
	case b.has(hasTCP, k, flow.NeedsTCP), b.has(hasPorts, k, flow.NeedsPorts):
		b.bytes(sourceTransportPort, k.L4Src[:]...)
		b.bytes(destinationTransportPort, k.L4Dst[:]...)
	case b.has(hasICMP, k, flow.NeedsICMP):
		b.bytes(icmpTypeCodeIPv4, k.L4Src[1], k.L4Dst[1])
	case b.has(hasICMP, k, flow.NeedsICMPv6):
		b.bytes(icmpTypeCodeIPv6, k.L4Src[1], k.L4Dst[1])
	}
}

func (b *builder) describeTunnel(t *datapath.SampleTunnel) {
	const vxlan, gre, geneve = 1, 2, 7
	kind, key := uint8(gre), binary.BigEndian.AppendUint32(make([]byte, 0, 4), t.Key)
	switch t.Type {
	case flow.VXLAN:
		kind, key = vxlan, key[1:]
	case flow.Geneve:
		kind, key = geneve, key[1:]
	}
	b.shape |= hasTunnel
	b.bytes(tunnelType, kind)
	b.variable(tunnelKey, key)
	b.bytes(tunnelProtocolIdentifier, tunnelProto(t))
	b.number(tunnelSourceTransportPort, 2, 0)
	b.number(tunnelDestinationTransportPort, 2, uint64(t.Port))
	if overIPv4(t) {
		b.shape |= hasIPv4Tunnel
		b.bytes(tunnelSourceIPv4Address, t.Src[12:]...)
		b.bytes(tunnelDestinationIPv4Address, t.Dst[12:]...)
	}
}

// counters ends a record.
func (b *builder) counters(r *flowRecord, reason uint8) {
	b.number(flowStartMilliseconds, 8, uint64(r.first.UnixMilli()))
	b.number(flowEndMilliseconds, 8, uint64(r.last.UnixMilli()))
	b.number(packetDeltaCount, 8, r.packets)
	b.number(layer2OctetDeltaCount, 8, r.frameBytes)
	b.number(droppedPacketDeltaCount, 8, r.dropped)
	b.bytes(flowEndReason, reason)
	if b.shape&(hasIPv4|hasIPv6) != 0 {
		b.number(octetDeltaCount, 8, r.ipBytes)
		b.number(droppedOctetDeltaCount, 8, r.droppedBytes)
	}
	if b.shape&hasTCP != 0 {
		b.number(tcpControlBits, 2, r.tcpBits)
	}
}
