package packet

import (
	"encoding/binary"
	"net/netip"
)

// leastMTU is the least that IPv4 allows.
const leastMTU = 68

// Fragment emits a finished IPv4 frame, whose header has no options, as fragments that fit an MTU, each in a
// buffer from alloc. It reports false if the frame may not be fragmented, or if alloc returned nil.
func (b *Buffer) Fragment(mtu int, alloc func(length int) *Buffer, emit func(*Buffer)) bool {
	const moreFragments = 0x2000
	frame := b.Bytes()
	d, ok := findDatagram(frame)
	size := (mtu + b.LinkHeaderLen() - d.l4) &^ 7
	if !ok || b.Offloaded() || d.l4-d.l3 != IPv4Len || (*IPv4)(frame[d.l3:]).DontFragment() || size <= 0 {
		return false
	}
	for at := d.l4; at < d.end; at += size {
		piece, place := frame[at:min(at+size, d.end)], uint16((at-d.l4)/8)
		out := alloc(d.l4 + len(piece))
		if out == nil {
			return false
		}
		if at+size < d.end {
			place |= moreFragments
		}
		to := out.Bytes()
		copy(to[copy(to, frame[:d.l4]):], piece)
		ip := (*IPv4)(to[d.l3:])
		ip.SetTotalLen(IPv4Len + len(piece))
		binary.BigEndian.PutUint16(ip[6:], place)
		*ip.Checksum() = Checksum{}
		ip.Checksum().Set(ip.Sum())
		emit(out)
	}
	return true
}

// Oversize is a tunnel's frame that is too long for its way out, and whose inner packet has a sender to tell.
type Oversize struct {
	Tunnel
	frame []byte
	l3    int // of the inner packet
	mtu   int // that is left for it
}

// FindOversize reports false if no ICMP error may answer the packet in a tunnel (RFC 1812 and RFC 4443): it is
// not from one host to another, is a later fragment of IPv4, or is such an error itself. The MTU is the outer packet's.
func (b *Buffer) FindOversize(mtu int) (o Oversize, ok bool) {
	const echoReply, echo, firstInformational6 = 0, 8, 128
	o.frame = b.Bytes()
	if o.Tunnel, ok = FindTunnel(o.frame); !ok {
		return o, false
	}
	inner := o.frame[o.Inner:]
	l3, labelled := findNetwork(inner)
	if l3 < 0 || l3 > EthernetLen+2*VLANLen || labelled || (inner[0]|inner[6])&1 != 0 {
		return o, false
	}
	ip := inner[l3:]
	o.l3, o.mtu = o.Inner+l3, mtu+b.LinkHeaderLen()-o.Inner-l3
	if _, ok = datagramLen(ip); !ok || o.mtu < leastMTU || len(ip) <= o.mtu {
		return o, false
	}
	if v4 := (*IPv4)(ip); ip[0]>>4 == 6 {
		ok = (*IPv6)(ip).NextHeader() != ProtoICMPv6 || ip[IPv6Len] >= firstInformational6
	} else {
		ok = v4.FragmentOffset() == 0 && (v4.Proto() != ProtoICMP || ip[v4.HeaderLen()] == echo || ip[v4.HeaderLen()] == echoReply)
	}
	back := headersBack(ip, 0)
	return o, ok && isHost(back.Src) && isHost(back.Dst)
}

func isHost(a netip.Addr) bool { return a.IsGlobalUnicast() || a.IsLinkLocalUnicast() }

// headersBack returns the headers of an answer to an IP packet.
func headersBack(ip []byte, proto uint8) IPHeaders {
	const ttl = 64
	src, dst := Ends(ip)
	return IPHeaders{Src: dst, Dst: src, Proto: proto, TTL: ttl, DontFragment: true}
}

// Ends returns the addresses of a packet of either version, whose header must be whole.
func Ends(ip []byte) (src, dst netip.Addr) {
	if ip[0]>>4 == 6 {
		return netip.AddrFrom16(*(*IPv6)(ip).Src()), netip.AddrFrom16(*(*IPv6)(ip).Dst())
	}
	return netip.AddrFrom4(*(*IPv4)(ip).Src()), netip.AddrFrom4(*(*IPv4)(ip).Dst())
}

// Parties sums the Ethernet and IP addresses of the inner packet.
func (o *Oversize) Parties() Sum {
	addresses := (*IPv4)(o.frame[o.l3:]).Addresses()
	if o.frame[o.l3]>>4 == 6 {
		addresses = (*IPv6)(o.frame[o.l3:]).Addresses()
	}
	return Sum(0).AddBytes(addresses).AddBytes(o.frame[o.Inner:o.l3])
}

// LongestAnswer bounds the length of what AppendAnswer appends.
const LongestAnswer = EthernetLen + IPv6Len + UDPLen + longestJoinedHeaders + leastPathMTU

// AppendAnswer appends the frame by which the packet's destination would say, through the same tunnel, how much fits.
func (o *Oversize) AppendAnswer(b []byte) []byte {
	const longestError4 = 576
	be, ip := binary.BigEndian, o.frame[o.l3:]
	inner, message, quoted := headersBack(ip, ProtoICMP), [ICMPLen]byte{3, 4}, longestError4-IPv4Len-ICMPLen // fragmentation needed
	ipLen := IPv4Len
	if inner.Dst.Is6() {
		inner.Proto, message, quoted, ipLen = ProtoICMPv6, [ICMPLen]byte{2}, leastPathMTU-IPv6Len-ICMPLen, IPv6Len // packet too big
	}
	be.PutUint16(message[6:], uint16(o.mtu))
	quote, outer := ip[:min(len(ip), quoted)], headersBack(o.frame[o.L3:], ProtoUDP)
	if o.GRE {
		outer.Proto = ProtoGRE
	}
	length := o.l3 - o.L4 + ipLen + ICMPLen + len(quote)
	b = outer.AppendHeaders(b, length)
	tunnelAt := len(b)
	b = append(b, o.frame[o.L4:o.Inner]...)
	b = append(append(append(b, o.frame[o.Inner+6:][:6]...), o.frame[o.Inner:][:6]...), o.frame[o.Inner+12:o.l3]...)
	b = inner.appendIP(b, ICMPLen+len(quote))
	icmpAt, sum := len(b), Sum(0)
	if inner.Dst.Is6() {
		sum = PseudoHeader((*IPv6)(b[icmpAt-IPv6Len:]).Addresses(), ProtoICMPv6, ICMPLen+len(quote))
	}
	b = append(append(b, message[:]...), quote...)
	(*Checksum)(b[icmpAt+2:]).Set(sum.AddBytes(b[icmpAt:]))
	if tunnel := b[tunnelAt:]; !o.GRE {
		be.PutUint32(tunnel[4:], uint32(length)<<16)
	} else if field := (*Checksum)(tunnel[GRELen:]); be.Uint16(tunnel)&GREHasChecksum != 0 {
		*field = Checksum{}
		field.Set(Sum(0).AddBytes(tunnel))
	}
	return b
}
