package conntrack

import (
	"bytes"
	"encoding/binary"
	"math"
	"net/netip"
	"strconv"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// announcement is where an FTP command or reply says that its sender listens.
type announcement struct {
	start, end int // of the text to replace
	form       ftpForm
	delimiter  byte
	addr       address // zero in formPortOnly
	ipv6       bool
	port       uint16
}

type ftpForm uint8

const (
	formCommas   ftpForm = iota // h,h,h,h,p,p in PORT and 227 (RFC 959)
	formExtended                // |family|address|port| in EPRT (RFC 2428)
	formPortOnly                // |||port| in 229
)

// helpFTP expects the data connection that a segment announces, and translates the announcement.
func (v *visit) helpFTP() bool {
	a, found := findAnnouncement(tcpSegment(v.segment).payload(), v.direction)
	// An address that is not the sender's own would open the way to a third host.
	found = found && (a.form == formPortOnly || a.ipv6 == v.class.ipv6() && a.addr == v.tuple.addr[src])
	var text []byte
	if found {
		var back tuple
		v.loadTuple(&back, v.slot, v.direction.other(), v.class)
		public := a
		public.port = v.expectData(a.port, back.addr[dst] != v.tuple.addr[src])
		if a.form != formPortOnly {
			public.addr = back.addr[dst]
		}
		if public != a {
			text = public.appendTo(v.worker.text[:0])
		}
	}
	growth := len(text) - (a.end - a.start)
	if text != nil && !v.splice(tcpSegment(v.segment).headerLen()+a.start, a.end-a.start, text) {
		return false
	}
	s := &v.streams[v.slot]
	if text != nil && growth != 0 {
		s.shifts[v.direction].grow(tcpSegment(v.segment).seq(), growth)
		v.worker.storeAgain(v.slot, v.class)
	}
	if s.renumber(v.segment, v.direction) || text != nil {
		v.seal(tcpChecksumAt)
	}
	return true
}

// expectData replaces the connection's expectation, and returns the port that the
// peer must dial. Hosts that share a public address may announce the same one.
func (v *visit) expectData(port uint16, shared bool) (public uint16) {
	s := &v.streams[v.slot]
	v.cancelExpectation(s.expectation)
	public = port
	for range portAttempts {
		if s.expectation = v.expect(public, port); s.expectation != 0 || !shared {
			break
		}
		public = max(public+1, 1024)
	}
	return public
}

// splice replaces n bytes of the segment, and reports false if there is no room.
func (v *visit) splice(at, n int, text []byte) bool {
	growth, length := len(text)-n, len(v.header)+len(v.segment)
	if growth != 0 {
		if v.buffer == nil || v.buffer.IsLargeSegment() || length+growth > math.MaxUint16 {
			return false
		}
		l3 := int(v.buffer.Layers.L3)
		if l3+length+growth > v.buffer.Len()+v.buffer.Tailroom() {
			return false
		}
		v.buffer.SetOffload(packet.Offload{}) // which measures from the end; the caller computes the checksum
		tail := v.segment[at+n:]
		v.buffer.SetLen(l3 + length + growth)
		v.segment = v.buffer.Bytes()[l3+len(v.header):]
		copy(v.segment[at+len(text):], tail)
		setLength(v.header, length+growth, v.class.ipv6())
	}
	copy(v.segment[at:], text)
	return true
}

// setLength stores the length of a whole IP packet in its header.
func setLength(header []byte, length int, ipv6 bool) {
	if ipv6 {
		(*packet.IPv6)(header).SetPayloadLen(length - packet.IPv6Len)
		return
	}
	var field [2]byte
	binary.BigEndian.PutUint16(field[:], uint16(length))
	(*packet.IPv4)(header).Checksum().Update(packet.Replace(header[2:4], field[:]))
}

// findAnnouncement reads the whole lines of a payload, and returns the first announcement.
func findAnnouncement(payload []byte, d direction) (announcement, bool) {
	for at := 0; ; {
		length := bytes.IndexByte(payload[at:], '\n')
		if length < 0 {
			return announcement{}, false
		}
		line := scanner{text: payload[:at+length], at: at}
		if a, ok := line.announcement(d); ok && a.port != 0 {
			return a, true
		}
		at += length + 1
	}
}

// scanner reads one line. After a mismatch, failed is set and results mean nothing.
type scanner struct {
	text   []byte
	at     int
	failed bool
}

func (s *scanner) announcement(d direction) (a announcement, ok bool) {
	switch {
	case d == original && s.keyword("PORT "):
		s.commas(&a)
	case d == original && s.keyword("EPRT "):
		s.extended(&a)
	case d == reply && s.keyword("227 "):
		s.skipTo("0123456789")
		s.commas(&a)
	case d == reply && s.keyword("229 "):
		s.skipTo("(")
		s.expect('(')
		a.form, a.start = formPortOnly, s.at
		a.delimiter = s.next()
		s.expect(a.delimiter)
		s.expect(a.delimiter)
		a.port = uint16(s.number(10, math.MaxUint16))
		s.expect(a.delimiter)
	default:
		return a, false
	}
	a.end = s.at
	return a, !s.failed
}

func (s *scanner) commas(a *announcement) {
	a.form, a.start = formCommas, s.at
	s.octets(a.addr[:4], ',')
	s.expect(',')
	var port [2]byte
	s.octets(port[:], ',')
	a.port = binary.BigEndian.Uint16(port[:])
}

func (s *scanner) extended(a *announcement) {
	a.form, a.start = formExtended, s.at
	a.delimiter = s.next()
	family := s.next()
	s.expect(a.delimiter)
	if a.ipv6 = family == '2'; a.ipv6 {
		s.ipv6(&a.addr)
	} else {
		s.failed = s.failed || family != '1'
		s.octets(a.addr[:4], '.')
	}
	s.expect(a.delimiter)
	a.port = uint16(s.number(10, math.MaxUint16))
	s.expect(a.delimiter)
}

// ipv6 reads an address in hexadecimal groups. netip would allocate for an error.
func (s *scanner) ipv6(into *address) {
	n, gap := 0, -1
	for n < len(into) && !s.failed {
		if gap < 0 && s.keyword("::") {
			if gap = n; s.digit(16) < 0 {
				break
			}
		} else if n > 0 && !s.keyword(":") {
			break
		}
		binary.BigEndian.PutUint16(into[n:], uint16(s.number(16, math.MaxUint16)))
		n += 2
	}
	if missing := len(into) - n; gap >= 0 && missing > 0 {
		copy(into[gap+missing:], into[gap:n])
		clear(into[gap : gap+missing])
	} else if gap >= 0 || missing > 0 {
		s.failed = true
	}
}

func (s *scanner) octets(into []byte, separator byte) {
	for i := range into {
		if i > 0 {
			s.expect(separator)
		}
		into[i] = byte(s.number(10, math.MaxUint8))
	}
}

func (s *scanner) number(base, limit int) (n int) {
	s.failed = s.failed || s.digit(base) < 0
	for ; !s.failed && s.digit(base) >= 0; s.at++ {
		n = n*base + s.digit(base)
		s.failed = n > limit
	}
	return n
}

// digit returns the value of the next character, or -1.
func (s *scanner) digit(base int) int {
	if s.at < len(s.text) {
		switch c := s.text[s.at]; {
		case '0' <= c && c <= '9':
			return int(c - '0')
		case base == 16 && 'a' <= c|0x20 && c|0x20 <= 'f':
			return int(c|0x20-'a') + 10
		}
	}
	return -1
}

func (s *scanner) keyword(word string) bool {
	end := s.at + len(word)
	if end > len(s.text) || !bytes.EqualFold(s.text[s.at:end], []byte(word)) {
		return false
	}
	s.at = end
	return true
}

func (s *scanner) skipTo(characters string) {
	s.at += max(bytes.IndexAny(s.text[s.at:], characters), 0)
}

func (s *scanner) next() byte {
	if s.at == len(s.text) {
		s.failed = true
		return 0
	}
	s.at++
	return s.text[s.at-1]
}

func (s *scanner) expect(c byte) { s.failed = s.next() != c || s.failed }

// maxAnnouncement bounds the text of an announcement.
const maxAnnouncement = 64

func (a *announcement) appendTo(text []byte) []byte {
	switch bar := a.delimiter; a.form {
	case formCommas:
		for _, octet := range [...]byte{a.addr[0], a.addr[1], a.addr[2], a.addr[3], byte(a.port >> 8), byte(a.port)} {
			text = append(strconv.AppendUint(text, uint64(octet), 10), ',')
		}
		return text[:len(text)-1]
	case formExtended:
		family := byte('1')
		if a.ipv6 {
			family = '2'
		}
		text = append(addrOf(&a.addr, a.ipv6).AppendTo(append(text, bar, family, bar)), bar)
	case formPortOnly:
		text = append(text, bar, bar, bar)
	}
	return append(strconv.AppendUint(text, uint64(a.port), 10), a.delimiter)
}

func addrOf(a *address, ipv6 bool) netip.Addr {
	if ipv6 {
		return netip.AddrFrom16(*a)
	}
	return netip.AddrFrom4([4]byte(a[:]))
}
