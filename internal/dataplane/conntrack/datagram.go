package conntrack

import (
	"encoding/binary"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// datagram views an IP packet: a whole one, or the start of one that an ICMP error quotes.
type datagram struct {
	header  []byte // with options or extension headers
	segment []byte
	class   class
}

// addresses returns the source and the destination, as a pseudo-header has them.
func (d *datagram) addresses() []byte {
	if d.class.ipv6() {
		return (*packet.IPv6)(d.header).Addresses()
	}
	return (*packet.IPv4)(d.header).Addresses()
}

// parse views the packet that begins ip, which may be cut short or padded. It
// reports false if the packet shows no L4 header, as a later fragment does.
func (d *datagram) parse(ip []byte, zone uint16, ipv6 bool) bool {
	var at, end int
	var proto uint8
	switch {
	case !ipv6 && len(ip) >= packet.IPv4Len && ip[0]>>4 == 4:
		h := (*packet.IPv4)(ip)
		at, end, proto = h.HeaderLen(), min(h.TotalLen(), len(ip)), h.Proto()
		if at < packet.IPv4Len || h.FragmentOffset() != 0 {
			return false
		}
	case ipv6 && len(ip) >= packet.IPv6Len && ip[0]>>4 == 6:
		end = min(packet.IPv6Len+(*packet.IPv6)(ip).PayloadLen(), len(ip))
		var typeAt int
		if at, typeAt = skipExtensions(ip[:end], false); at == 0 {
			return false
		}
		proto = ip[typeAt]
	default:
		return false
	}
	if at > end {
		return false
	}
	d.header, d.segment, d.class = ip[:at], ip[at:end], classOf(zone, proto, ipv6)
	return true
}

// skipExtensions returns the offset of the L4 header of an IPv6 packet, or of
// the fragment header if that is wanted, and of the byte that gives its type.
// The offset is zero if the header is out of reach.
func skipExtensions(ip []byte, toFragment bool) (at, typeAt int) {
	const nextHeaderAt = 6
	at, typeAt = packet.IPv6Len, nextHeaderAt
	for packet.ExtensionLen(ip[typeAt], 0) != 0 {
		if at+8 > len(ip) {
			return 0, 0
		}
		if ip[typeAt] == packet.ProtoFragment {
			switch place := binary.BigEndian.Uint16(ip[at+2:]); {
			case toFragment && place&^6 != 0:
				return at, typeAt
			case place&^7 != 0:
				return 0, 0
			}
		}
		at, typeAt = at+packet.ExtensionLen(ip[typeAt], ip[at+1]), at
	}
	if toFragment {
		return 0, 0
	}
	return at, typeAt
}

// role is the part that a packet can play in a connection.
type role uint8

const (
	untrackable role = iota
	either           // it may run in either direction
	query            // an ICMP request
	answer           // or its reply
	complaint        // an ICMP error, which quotes a packet of the connection
)

// readTuple fills in the tuple of a packet. That of a complaint has no ports.
func (d *datagram) readTuple(t *tuple) role {
	*t = tuple{class: d.class}
	if addresses := d.addresses(); d.class.ipv6() {
		t.addr = [2]address{address(addresses), address(addresses[16:])}
	} else {
		*(*[4]byte)(t.addr[src][:]), *(*[4]byte)(t.addr[dst][:]) = [4]byte(addresses), [4]byte(addresses[4:])
	}
	switch {
	case d.class.hasPorts():
		if len(d.segment) < 4 {
			return untrackable
		}
		t.setWirePorts(binary.LittleEndian.Uint32(d.segment))
	case d.class.isICMP():
		if len(d.segment) < packet.ICMPLen {
			return untrackable
		}
		r, request := icmpRole(d.segment[0], d.class.ipv6())
		id, kind := binary.BigEndian.Uint16(d.segment[4:]), uint16(request)<<8|uint16(d.segment[1])
		switch r {
		case query:
			t.port = [2]uint16{id, kind}
		case answer:
			t.port = [2]uint16{kind, id}
		}
		return r
	}
	return either
}

// icmpRole classifies an ICMP type, and returns the request that it is or answers.
func icmpRole(icmpType uint8, ipv6 bool) (role, uint8) {
	const echo, echoReply, timestamp, information, echo6 = 8, 0, 13, 15, 128
	if ipv6 {
		switch icmpType {
		case echo6:
			return query, echo6
		case echo6 + 1:
			return answer, echo6
		case 1, 2, 3, 4: // unreachable, too big, time exceeded, parameter problem
			return complaint, 0
		}
		return untrackable, 0
	}
	switch icmpType {
	case echo, timestamp, information:
		return query, icmpType
	case echoReply:
		return answer, echo
	case timestamp + 1, information + 1:
		return answer, icmpType - 1
	case 3, 4, 5, 11, 12: // unreachable, source quench, redirect, time exceeded, parameter problem
		return complaint, 0
	}
	return untrackable, 0
}

// answerType returns the ICMP type that answers a request.
func answerType(request uint8) uint8 {
	if request == 8 {
		return 0
	}
	return request + 1
}

// wellFormed reports whether the L4 header of a whole packet fits it.
func (d *datagram) wellFormed() bool {
	switch length := len(d.segment); d.class.proto() {
	case packet.ProtoTCP:
		return length >= packet.TCPLen && tcpSegment(d.segment).headerFits()
	case packet.ProtoUDP:
		return length >= packet.UDPLen && udpLength(d.segment) >= packet.UDPLen && udpLength(d.segment) <= length
	case packet.ProtoSCTP:
		return length >= packet.SCTPLen
	}
	return true
}

func udpLength(segment []byte) int { return int(binary.BigEndian.Uint16(segment[4:])) }

// intact verifies the checksums of a well-formed packet.
func (d *datagram) intact() bool {
	if !d.class.ipv6() && !packet.Sum(0).AddBytes(d.header).Valid() {
		return false
	}
	switch proto := d.class.proto(); {
	case proto == packet.ProtoUDP:
		if binary.BigEndian.Uint16(d.segment[6:]) == 0 {
			return !d.class.ipv6()
		}
		// Where bytes follow the datagram, Open vSwitch has the checksum cover them too.
		return d.sum(d.segment).Valid() || d.sum(d.segment[:udpLength(d.segment)]).Valid()
	case proto == packet.ProtoSCTP:
		return packet.SCTPChecksum(d.segment) == binary.LittleEndian.Uint32(d.segment[8:])
	case proto == packet.ProtoTCP || d.class.isICMP():
		return d.sum(d.segment).Valid()
	}
	return true
}

// sum adds up what the L4 checksum covers.
func (d *datagram) sum(segment []byte) packet.Sum {
	if d.class.proto() == packet.ProtoICMP {
		return packet.Sum(0).AddBytes(segment)
	}
	return packet.PseudoHeader(d.addresses(), d.class.proto(), len(segment)).AddBytes(segment)
}

// seal computes the checksum, at that offset, of a whole TCP or ICMP segment.
func (d *datagram) seal(at int) {
	checksum := (*packet.Checksum)(d.segment[at:])
	*checksum = packet.Checksum{}
	checksum.Set(d.sum(d.segment))
}

// setAddresses stores both addresses, and returns the change to a pseudo-header.
func (d *datagram) setAddresses(to *[2]address) packet.Sum {
	addresses, n := d.addresses(), d.class.addressLen()
	change := packet.Replace(addresses[:n], to[src][:n]).Add(uint64(packet.Replace(addresses[n:], to[dst][:n])))
	if !d.class.ipv6() {
		(*packet.IPv4)(d.header).Checksum().Update(change)
	}
	return change
}

// rewrite gives the packet another tuple, and mends the checksums that it holds.
func (d *datagram) rewrite(to *tuple, r role) {
	change, proto := d.setAddresses(&to.addr), d.class.proto()
	var field [4]byte
	switch {
	case d.class.hasPorts():
		binary.LittleEndian.PutUint32(field[:], to.wirePorts())
		change = change.Add(uint64(packet.Replace(d.segment[:4], field[:])))
	case d.class.isICMP():
		if proto == packet.ProtoICMP {
			change = 0
		}
		id := to.port[src]
		if r == answer {
			id = to.port[dst]
		}
		binary.BigEndian.PutUint16(field[:], id)
		change = change.Add(uint64(packet.Replace(d.segment[4:6], field[:2])))
	default:
		return
	}
	packet.UpdateL4Checksum(proto, d.segment, change)
}
