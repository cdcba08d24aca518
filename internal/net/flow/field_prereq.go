package flow

import "github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"

// Prereq is what a packet must be for a field to exist in it.
type Prereq uint8

// The prerequisites. Those from NeedsTCP on exclude later fragments.
const (
	NeedsNothing Prereq = iota
	NeedsVLAN
	NeedsMPLS
	NeedsNSH
	NeedsARP
	NeedsIPv4
	NeedsIPv6
	NeedsIP
	NeedsCT // a valid connection
	NeedsCTIPv4
	NeedsCTIPv6
	NeedsTCP
	NeedsUDP
	NeedsSCTP
	NeedsPorts // TCP, UDP or SCTP
	NeedsICMP
	NeedsICMPv6
	NeedsND
	NeedsNDSolicit
	NeedsNDAdvert
)

// Holds reports whether the packet meets the prerequisite. If read is not nil,
// it gains the bits that decided.
func (p Prereq) Holds(k, read *Key) bool {
	switch p {
	case NeedsNothing:
		return true
	case NeedsVLAN:
		if read != nil {
			read.VLANTCI[0] |= VLANPresent >> 8
		}
		return k.VLANTCI.Get()&VLANPresent != 0
	}
	if read != nil && p != NeedsCT {
		read.EthType.Set(0xffff)
	}
	if !p.allowsEthType(k.EthType.Get()) {
		return false
	}
	switch {
	case p >= NeedsTCP:
		return p.holdsL4(k, read)
	case p >= NeedsCT:
		const valid = CTNew | CTEstablished | CTRelated | CTReply | CTSrcNAT | CTDstNAT
		if read != nil {
			read.CTState[1] |= valid
		}
		return k.CTState[1]&valid != 0
	}
	return true
}

func (p Prereq) allowsEthType(t uint16) bool {
	switch p {
	case NeedsCT:
		return true
	case NeedsMPLS:
		return t == packet.EthMPLS || t == packet.EthMPLSMulticast
	case NeedsNSH:
		return t == packet.EthNSH
	case NeedsARP:
		return t == packet.EthARP || t == packet.EthRARP
	case NeedsIPv4, NeedsCTIPv4, NeedsICMP:
		return t == packet.EthIPv4
	case NeedsIPv6, NeedsCTIPv6, NeedsICMPv6, NeedsND, NeedsNDSolicit, NeedsNDAdvert:
		return t == packet.EthIPv6
	}
	return t == packet.EthIPv4 || t == packet.EthIPv6
}

func (p Prereq) allowsProto(proto uint8) bool {
	switch proto {
	case packet.ProtoTCP:
		return p == NeedsTCP || p == NeedsPorts
	case packet.ProtoUDP:
		return p == NeedsUDP || p == NeedsPorts
	case packet.ProtoSCTP:
		return p == NeedsSCTP || p == NeedsPorts
	case packet.ProtoICMP:
		return p == NeedsICMP
	}
	return proto == packet.ProtoICMPv6 && p >= NeedsICMPv6
}

func (p Prereq) holdsL4(k, read *Key) bool {
	if read != nil {
		read.IPProto = 0xff
		read.IPFrag |= FragLater
	}
	if !p.allowsProto(k.IPProto) || k.IPFrag&FragLater != 0 {
		return false
	}
	if p < NeedsND {
		return true
	}
	if read != nil {
		read.L4Src[1], read.L4Dst[1] = 0xff, 0xff
	}
	kind := k.L4Src[1]
	return k.L4Dst[1] == 0 &&
		(kind == packet.NeighborSolicitation && p != NeedsNDAdvert || kind == packet.NeighborAdvertisement && p != NeedsNDSolicit)
}
