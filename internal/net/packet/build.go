package packet

import (
	"encoding/binary"
	"net/netip"
)

// ARP opcodes.
const (
	ARPRequest        = 1
	ARPReply          = 2
	ARPReverseRequest = 3
)

// Broadcast is the Ethernet address of every station.
var Broadcast = [6]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// AppendEthernet appends an Ethernet header.
func AppendEthernet(b []byte, dst, src [6]byte, ethType uint16) []byte {
	return binary.BigEndian.AppendUint16(append(append(b, dst[:]...), src[:]...), ethType)
}

// IPHeaders describes the Ethernet and IP headers of a frame that the switch makes.
type IPHeaders struct {
	SrcMAC, DstMAC  [6]byte
	Src, Dst        netip.Addr // of one family
	Proto, TOS, TTL uint8
	DontFragment    bool
}

// Frame returns the headers, with their lengths and checksum, followed by payload.
func (h *IPHeaders) Frame(payload []byte) []byte {
	return h.AppendFrame(make([]byte, 0, EthernetLen+IPv6Len+len(payload)), payload)
}

// AppendFrame appends what Frame returns.
func (h *IPHeaders) AppendFrame(b, payload []byte) []byte {
	return append(h.AppendHeaders(b, len(payload)), payload...)
}

// AppendHeaders appends the headers for a payload of that length.
func (h *IPHeaders) AppendHeaders(b []byte, payloadLen int) []byte {
	ethType := uint16(EthIPv4)
	if h.Dst.Is6() {
		ethType = EthIPv6
	}
	return h.appendIP(AppendEthernet(b, h.DstMAC, h.SrcMAC, ethType), payloadLen)
}

func (h *IPHeaders) appendIP(b []byte, payloadLen int) []byte {
	if h.Dst.Is6() {
		ip := IPv6{0: 6<<4 | h.TOS>>4, 1: h.TOS << 4, 6: h.Proto, 7: h.TTL}
		ip.SetPayloadLen(payloadLen)
		*ip.Src(), *ip.Dst() = h.Src.As16(), h.Dst.As16()
		return append(b, ip[:]...)
	}
	ip := IPv4{0: 4<<4 | IPv4Len/4, 1: h.TOS, 8: h.TTL, 9: h.Proto}
	if h.DontFragment {
		ip[6] = 0x40
	}
	ip.SetTotalLen(IPv4Len + payloadLen)
	*ip.Src(), *ip.Dst() = h.Src.As4(), h.Dst.As4()
	ip.Checksum().Set(Sum(0).AddBytes(ip[:]))
	return append(b, ip[:]...)
}

// ARPFrame returns a broadcast ARP or reverse ARP request.
func ARPFrame(op uint8, senderMAC [6]byte, sender, target [4]byte) []byte {
	ethType, targetMAC := uint16(EthARP), [6]byte{}
	if op == ARPReverseRequest {
		ethType, targetMAC = EthRARP, senderMAC
	}
	b := append(AppendEthernet(nil, Broadcast, senderMAC, ethType), 0, 1, EthIPv4>>8, 0, 6, 4, 0, op)
	return append(append(append(append(b, senderMAC[:]...), sender[:]...), targetMAC[:]...), target[:]...)
}
