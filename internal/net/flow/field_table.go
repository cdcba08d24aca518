package flow

import (
	"strconv"
	"strings"
	"unsafe"
)

var fields = fieldTable()

func nxmOF(name string, n uint8) Code {
	return Code{Name: "NXM_OF_" + name, Class: classNXM0, Number: n}
}
func nxmNX(name string, n uint8) Code {
	return Code{Name: "NXM_NX_" + name, Class: classNXM1, Number: n}
}
func oxm12(name string, n uint8) Code { return Code{"OXM_OF_" + name, classBasic, n, 3, 0} }
func oxm13(name string, n uint8) Code { return Code{"OXM_OF_" + name, classBasic, n, 4, 0} }
func oxm15(name string, n uint8) Code { return Code{"OXM_OF_" + name, classBasic, n, 6, 0} }
func onf13(name string, n uint8) Code {
	return Code{"ONFOXM_ET_" + name, ClassExperimenter, n, 4, experimenterONF}
}

func nxET(name string, n uint8) Code {
	return Code{"NXOXM_ET_" + name, ClassExperimenter, n, 3, experimenterNicira}
}

// layout is a key whose members' addresses give their offsets.
var layout Key

// in places a field in all of a member of layout.
func in[T any](member *T) place {
	size := int(unsafe.Sizeof(*member))
	return place{end: int(uintptr(unsafe.Pointer(member))-uintptr(unsafe.Pointer(&layout))) + size, bits: 8 * size}
}

// part narrows a place to some of its bits.
func (p place) part(shift, bits int) place { return place{end: p.end, shift: shift, bits: bits} }

// fieldTable is the one definition of the fields.
func fieldTable() (t [NumFields]Field) {
	const (
		m, w, p, v      = Maskable, Writable, Pipeline, View
		mac, ip4, ip6   = EthernetAddress, IPv4Address, IPv6Address
		dec, port, none = Decimal, PortNumber, NeedsNothing
	)
	k := &layout
	row := func(id FieldID, name, alias string, bytes, bits int, at place, n Notation, needs Prereq, traits Traits, codes ...Code) {
		t[id] = Field{id, name, alias, bytes, bits, n, needs, traits, codes, at, nil}
	}

	row(FieldPktMark, "pkt_mark", "", 4, 32, in(&k.PktMark), Hex, none, m|w|p, nxmNX("PKT_MARK", 33))
	row(FieldRecircID, "recirc_id", "", 4, 32, in(&k.RecircID), Hex, none, p)
	row(FieldDPHash, "dp_hash", "", 4, 32, in(&k.DPHash), Hex, none, m|p)
	row(FieldConjID, "conj_id", "", 4, 32, in(&k.ConjID), dec, none, p, nxmNX("CONJ_ID", 37))
	row(FieldPriority, "skb_priority", "", 4, 32, in(&k.Priority), Hex, none, p)
	row(FieldActsetOutput, "actset_output", "", 4, 32, in(&k.ActsetOutput), port, none, p, onf13("ACTSET_OUTPUT", 43), oxm15("ACTSET_OUTPUT", 43))
	// Every packet is Ethernet, whose type is 0, so this field takes no room.
	row(FieldPacketType, "packet_type", "", 4, 32, place{}, PacketTypePair, none, p, oxm15("PACKET_TYPE", 44))
	row(FieldMetadata, "metadata", "", 8, 64, in(&k.Metadata), Hex, none, m|w|p, oxm12("METADATA", 2))
	row(FieldInPort, "in_port", "", 2, 16, in(&k.InPort).part(0, 16), port, none, w|p, nxmOF("IN_PORT", 0))
	row(FieldInPortOXM, "in_port_oxm", "", 4, 32, in(&k.InPort), port, none, w|p|v, oxm12("IN_PORT", 0))

	row(FieldCTState, "ct_state", "", 4, 32, in(&k.CTState).part(0, 8), CTStateFlags, none, m|p, nxmNX("CT_STATE", 105))
	row(FieldCTZone, "ct_zone", "", 2, 16, in(&k.CTZone), dec, none, p, nxmNX("CT_ZONE", 106))
	row(FieldCTMark, "ct_mark", "", 4, 32, in(&k.CTMark), Hex, none, m|w|p, nxmNX("CT_MARK", 107))
	row(FieldCTLabel, "ct_label", "", 16, 128, in(&k.CTLabel), Hex, none, m|w|p, nxmNX("CT_LABEL", 108))
	row(FieldCTIPv4Src, "ct_nw_src", "", 4, 32, in(&k.CTIPv4Src), ip4, NeedsCTIPv4, m|p, nxmNX("CT_NW_SRC", 120))
	row(FieldCTIPv4Dst, "ct_nw_dst", "", 4, 32, in(&k.CTIPv4Dst), ip4, NeedsCTIPv4, m|p, nxmNX("CT_NW_DST", 121))
	row(FieldCTIPv6Src, "ct_ipv6_src", "", 16, 128, in(&k.CTIPv6Src), ip6, NeedsCTIPv6, m|p, nxmNX("CT_IPV6_SRC", 122))
	row(FieldCTIPv6Dst, "ct_ipv6_dst", "", 16, 128, in(&k.CTIPv6Dst), ip6, NeedsCTIPv6, m|p, nxmNX("CT_IPV6_DST", 123))
	row(FieldCTProto, "ct_nw_proto", "", 1, 8, in(&k.CTProto), dec, NeedsCT, p, nxmNX("CT_NW_PROTO", 119))
	row(FieldCTL4Src, "ct_tp_src", "", 2, 16, in(&k.CTL4Src), dec, NeedsCT, m|p, nxmNX("CT_TP_SRC", 124))
	row(FieldCTL4Dst, "ct_tp_dst", "", 2, 16, in(&k.CTL4Dst), dec, NeedsCT, m|p, nxmNX("CT_TP_DST", 125))

	for i := range uint8(NumRegs) {
		n := strconv.Itoa(int(i))
		reg, xxreg := nxmNX("REG"+n, i), nxmNX("XXREG"+n, 111+i)
		if i >= NumRegs/2 { // NXM had no numbers left for the upper half
			reg = nxET("REG"+n, 1+i)
		}
		if i >= NumXXRegs/2 {
			xxreg = nxET("XXREG"+n, 29+i)
		}
		row(FieldReg0+FieldID(i), "reg"+n, "", 4, 32, in(&k.Regs[i]), Hex, none, m|w|p, reg)
		if i < NumXRegs {
			row(FieldXReg0+FieldID(i), "xreg"+n, "", 8, 64, in((*[2]U32)(k.Regs[2*i:])), Hex, none, m|w|p|v,
				Code{"OXM_OF_PKT_REG" + n, classPacketRegs, i, 4, 0})
		}
		if i < NumXXRegs {
			row(FieldXXReg0+FieldID(i), "xxreg"+n, "", 16, 128, in((*[4]U32)(k.Regs[4*i:])), Hex, none, m|w|p|v, xxreg)
		}
	}

	row(FieldTunID, "tun_id", "tunnel_id", 8, 64, in(&k.TunID), Hex, none, m|w|p, nxmNX("TUN_ID", 16), oxm13("TUNNEL_ID", 38))
	row(FieldTunSrc, "tun_src", "", 4, 32, in(&k.TunIPv4Src), ip4, none, m|w|p, nxmNX("TUN_IPV4_SRC", 31))
	row(FieldTunDst, "tun_dst", "", 4, 32, in(&k.TunIPv4Dst), ip4, none, m|w|p, nxmNX("TUN_IPV4_DST", 32))
	row(FieldTunIPv6Src, "tun_ipv6_src", "", 16, 128, in(&k.TunIPv6Src), ip6, none, m|w|p, nxmNX("TUN_IPV6_SRC", 109))
	row(FieldTunIPv6Dst, "tun_ipv6_dst", "", 16, 128, in(&k.TunIPv6Dst), ip6, none, m|w|p, nxmNX("TUN_IPV6_DST", 110))
	row(FieldTunTOS, "tun_tos", "", 1, 8, in(&k.TunTOS), dec, none, p)
	row(FieldTunTTL, "tun_ttl", "", 1, 8, in(&k.TunTTL), dec, none, p)
	erspan := func(id FieldID, name string, bytes int, part ERSPANPart, n Notation, number uint8) {
		code := Code{"NXOXM_ET_ERSPAN_" + strings.ToUpper(name), ClassExperimenter, number, 0, experimenterNicira}
		row(id, "tun_erspan_"+name, "", bytes, part.Bits, in(&k.TunERSPAN).part(part.Shift, part.Bits), n, none, m|w|p, code)
	}
	erspan(FieldTunERSPANIndex, "idx", 4, ERSPANIndex, Hex, 11)
	erspan(FieldTunERSPANVersion, "ver", 1, ERSPANVersion, dec, 12)
	erspan(FieldTunERSPANDirection, "dir", 1, ERSPANDirection, dec, 13)
	erspan(FieldTunERSPANHardware, "hwid", 1, ERSPANHardware, Hex, 14)
	row(FieldTunFlags, "tun_flags", "", 2, 1, in(&k.TunFlags).part(0, 1), TunnelFlagNames, none, m|w|p, nxmNX("TUN_FLAGS", 104))
	for i := range uint8(NumTunMetadata) {
		n := strconv.Itoa(int(i))
		row(FieldTunMetadata0+FieldID(i), "tun_metadata"+n, "", MaxFieldBytes, 8*MaxFieldBytes, place{}, Hex, none, m|w|p, nxmNX("TUN_METADATA"+n, 40+i))
	}

	row(FieldEthSrc, "eth_src", "dl_src", 6, 48, in(&k.EthSrc), mac, none, m|w, nxmOF("ETH_SRC", 2), oxm12("ETH_SRC", 4))
	row(FieldEthDst, "eth_dst", "dl_dst", 6, 48, in(&k.EthDst), mac, none, m|w, nxmOF("ETH_DST", 1), oxm12("ETH_DST", 3))
	row(FieldEthType, "eth_type", "dl_type", 2, 16, in(&k.EthType), Hex, none, 0, nxmOF("ETH_TYPE", 3), oxm12("ETH_TYPE", 5))
	tci := in(&k.VLANTCI)
	row(FieldVLANTCI, "vlan_tci", "", 2, 16, tci, Hex, none, m|w, nxmOF("VLAN_TCI", 4))
	row(FieldDLVLAN, "dl_vlan", "", 2, 12, tci.part(0, 12), dec, none, w|v)
	row(FieldVLANVID, "vlan_vid", "", 2, 12, tci.part(0, 13), dec, none, m|w|v, oxm12("VLAN_VID", 6)) // and VLANPresent
	row(FieldDLVLANPCP, "dl_vlan_pcp", "", 1, 3, tci.part(13, 3), dec, none, w|v)
	row(FieldVLANPCP, "vlan_pcp", "", 1, 3, tci.part(13, 3), dec, NeedsVLAN, w|v, oxm12("VLAN_PCP", 7))

	label := in(&k.MPLS[0])
	row(FieldMPLSLabel, "mpls_label", "", 4, 20, label.part(12, 20), dec, NeedsMPLS, w, oxm12("MPLS_LABEL", 34))
	row(FieldMPLSTC, "mpls_tc", "", 1, 3, label.part(9, 3), dec, NeedsMPLS, w, oxm12("MPLS_TC", 35))
	row(FieldMPLSBOS, "mpls_bos", "", 1, 1, label.part(8, 1), dec, NeedsMPLS, 0, oxm13("MPLS_BOS", 36))
	row(FieldMPLSTTL, "mpls_ttl", "", 1, 8, label.part(0, 8), dec, NeedsMPLS, w, nxmNX("MPLS_TTL", 30))

	nsh := func(id FieldID, name, alias string, bytes int, at place, n Notation, traits Traits, number uint8) {
		code := Code{"NXOXM_NSH_" + strings.ToUpper(name), ClassExperimenter, number, 0, experimenterNSH}
		row(id, "nsh_"+name, alias, bytes, at.bits, at, n, NeedsNSH, traits, code)
	}
	base, path := in((*U32)(k.NSH()[:])), in((*U32)(k.NSH()[4:]))
	nsh(FieldNSHFlags, "flags", "", 1, base.part(28, 2), dec, m|w, 1)
	nsh(FieldNSHTTL, "ttl", "", 1, base.part(22, 6), dec, w, 10)
	nsh(FieldNSHMetadataType, "mdtype", "", 1, base.part(8, 4), dec, 0, 2)
	nsh(FieldNSHNext, "np", "", 1, base.part(0, 8), dec, 0, 3)
	nsh(FieldNSHPath, "spi", "nsp", 4, path.part(8, 24), Hex, w, 4)
	nsh(FieldNSHIndex, "si", "nsi", 1, path.part(0, 8), dec, w, 5)
	for i := range uint8(4) {
		n := "c" + strconv.Itoa(int(1+i))
		nsh(FieldNSHC1+FieldID(i), n, "nsh"+n, 4, in((*U32)(k.NSHContext()[4*i:])), Hex, m|w, 6+i)
	}

	row(FieldIPv4Src, "ip_src", "nw_src", 4, 32, in(&k.IPv4Src), ip4, NeedsIPv4, m|w, nxmOF("IP_SRC", 7), oxm12("IPV4_SRC", 11))
	row(FieldIPv4Dst, "ip_dst", "nw_dst", 4, 32, in(&k.IPv4Dst), ip4, NeedsIPv4, m|w, nxmOF("IP_DST", 8), oxm12("IPV4_DST", 12))
	row(FieldIPv6Src, "ipv6_src", "", 16, 128, in(&k.IPv6Src), ip6, NeedsIPv6, m|w, nxmNX("IPV6_SRC", 19), oxm12("IPV6_SRC", 26))
	row(FieldIPv6Dst, "ipv6_dst", "", 16, 128, in(&k.IPv6Dst), ip6, NeedsIPv6, m|w, nxmNX("IPV6_DST", 20), oxm12("IPV6_DST", 27))
	row(FieldIPv6Label, "ipv6_label", "", 4, 20, in(&k.IPv6Label).part(0, 20), Hex, NeedsIPv6, m|w, nxmNX("IPV6_LABEL", 27), oxm12("IPV6_FLABEL", 28))
	row(FieldIPProto, "nw_proto", "ip_proto", 1, 8, in(&k.IPProto), dec, NeedsIP, 0, nxmOF("IP_PROTO", 6), oxm12("IP_PROTO", 10))
	tos := in(&k.IPTOS)
	row(FieldIPTOS, "nw_tos", "", 1, 8, place{tos.end, 2, 2, 6}, dec, NeedsIP, w, nxmOF("IP_TOS", 5))
	row(FieldIPDSCP, "ip_dscp", "", 1, 6, tos.part(2, 6), dec, NeedsIP, w|v, oxm12("IP_DSCP", 8))
	row(FieldIPECN, "nw_ecn", "ip_ecn", 1, 2, tos.part(0, 2), dec, NeedsIP, w, nxmNX("IP_ECN", 28), oxm12("IP_ECN", 9))
	row(FieldIPTTL, "nw_ttl", "", 1, 8, in(&k.IPTTL), dec, NeedsIP, w, nxmNX("IP_TTL", 29))
	row(FieldIPFrag, "ip_frag", "nw_frag", 1, 2, in(&k.IPFrag).part(0, 2), FragmentName, NeedsIP, m, nxmNX("IP_FRAG", 26))

	row(FieldARPOp, "arp_op", "", 2, 16, in(&k.IPProto), dec, NeedsARP, w, nxmOF("ARP_OP", 15), oxm12("ARP_OP", 21))
	row(FieldARPSPA, "arp_spa", "", 4, 32, in(&k.IPv4Src), ip4, NeedsARP, m|w, nxmOF("ARP_SPA", 16), oxm12("ARP_SPA", 22))
	row(FieldARPTPA, "arp_tpa", "", 4, 32, in(&k.IPv4Dst), ip4, NeedsARP, m|w, nxmOF("ARP_TPA", 17), oxm12("ARP_TPA", 23))
	row(FieldARPSHA, "arp_sha", "", 6, 48, in(&k.ARPSHA), mac, NeedsARP, m|w, nxmNX("ARP_SHA", 17), oxm12("ARP_SHA", 24))
	row(FieldARPTHA, "arp_tha", "", 6, 48, in(&k.ARPTHA), mac, NeedsARP, m|w, nxmNX("ARP_THA", 18), oxm12("ARP_THA", 25))

	src, dst := in(&k.L4Src), in(&k.L4Dst)
	row(FieldTCPSrc, "tcp_src", "tp_src", 2, 16, src, dec, NeedsTCP, m|w, nxmOF("TCP_SRC", 9), oxm12("TCP_SRC", 13))
	row(FieldTCPDst, "tcp_dst", "tp_dst", 2, 16, dst, dec, NeedsTCP, m|w, nxmOF("TCP_DST", 10), oxm12("TCP_DST", 14))
	row(FieldTCPFlags, "tcp_flags", "", 2, 12, in(&k.TCPFlags).part(0, 12), TCPFlagNames, NeedsTCP, m, nxmNX("TCP_FLAGS", 34), onf13("TCP_FLAGS", 42), oxm15("TCP_FLAGS", 42))
	row(FieldUDPSrc, "udp_src", "", 2, 16, src, dec, NeedsUDP, m|w, nxmOF("UDP_SRC", 11), oxm12("UDP_SRC", 15))
	row(FieldUDPDst, "udp_dst", "", 2, 16, dst, dec, NeedsUDP, m|w, nxmOF("UDP_DST", 12), oxm12("UDP_DST", 16))
	row(FieldSCTPSrc, "sctp_src", "", 2, 16, src, dec, NeedsSCTP, m|w, oxm12("SCTP_SRC", 17))
	row(FieldSCTPDst, "sctp_dst", "", 2, 16, dst, dec, NeedsSCTP, m|w, oxm12("SCTP_DST", 18))
	row(FieldL4Src, "tp_src", "", 2, 16, src, dec, NeedsPorts, m|w|v)
	row(FieldL4Dst, "tp_dst", "", 2, 16, dst, dec, NeedsPorts, m|w|v)
	row(FieldICMPType, "icmp_type", "", 1, 8, src.part(0, 8), dec, NeedsICMP, w, nxmOF("ICMP_TYPE", 13), oxm12("ICMPV4_TYPE", 19))
	row(FieldICMPCode, "icmp_code", "", 1, 8, dst.part(0, 8), dec, NeedsICMP, w, nxmOF("ICMP_CODE", 14), oxm12("ICMPV4_CODE", 20))
	row(FieldICMPv6Type, "icmpv6_type", "", 1, 8, src.part(0, 8), dec, NeedsICMPv6, w, nxmNX("ICMPV6_TYPE", 21), oxm12("ICMPV6_TYPE", 29))
	row(FieldICMPv6Code, "icmpv6_code", "", 1, 8, dst.part(0, 8), dec, NeedsICMPv6, w, nxmNX("ICMPV6_CODE", 22), oxm12("ICMPV6_CODE", 30))
	row(FieldNDTarget, "nd_target", "", 16, 128, in(&k.NDTarget), ip6, NeedsND, m|w, nxmNX("ND_TARGET", 23), oxm12("IPV6_ND_TARGET", 31))
	row(FieldNDSLL, "nd_sll", "", 6, 48, in(&k.ARPSHA), mac, NeedsNDSolicit, m|w, nxmNX("ND_SLL", 24), oxm12("IPV6_ND_SLL", 32))
	row(FieldNDTLL, "nd_tll", "", 6, 48, in(&k.ARPTHA), mac, NeedsNDAdvert, m|w, nxmNX("ND_TLL", 25), oxm12("IPV6_ND_TLL", 33))

	// A field that TCP or UDP frames have, and that is not listed here, is always left to the parser.
	for id, spots := range map[FieldID][]spot{
		FieldEthDst: {{inEthernet, 0}}, FieldEthSrc: {{inEthernet, 48}}, FieldEthType: {{inEthernet, 96}},
		FieldVLANTCI: {{nowhere, 0}}, FieldIPFrag: {{nowhere, 0}},
		FieldIPTOS: {{inIPv4, 8}, {inIPv6, 4}}, FieldIPECN: {{inIPv4, 14}, {inIPv6, 10}},
		FieldIPTTL: {{inIPv4, 64}, {inIPv6, 56}}, FieldIPProto: {{inIPv4, 72}, {inIPv6, 48}},
		FieldIPv4Src: {{inIPv4, 96}}, FieldIPv4Dst: {{inIPv4, 128}},
		FieldIPv6Label: {{inIPv6, 12}}, FieldIPv6Src: {{inIPv6, 64}}, FieldIPv6Dst: {{inIPv6, 192}},
		FieldTCPSrc: {{inL4, 0}}, FieldTCPDst: {{inL4, 16}}, FieldTCPFlags: {{inL4, 100}},
		FieldUDPSrc: {{inL4, 0}}, FieldUDPDst: {{inL4, 16}},
	} {
		t[id].spots = spots
	}
	return t
}
