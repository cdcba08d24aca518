package conntrack

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"
)

func (site) ftpCommand(host netip.Addr, port uint16) string {
	if host.Is6() {
		return fmt.Sprintf("EPRT |2|%s|%d|\r\n", host, port)
	}
	return fmt.Sprintf("PORT %s,%d,%d\r\n", strings.ReplaceAll(host.String(), ".", ","), port>>8, port&0xff)
}

func TestActiveFTPThroughSourceNAT(t *testing.T) {
	inBothFamilies(t, func(r *rig, s site) {
		inner, outer := s.path(s.client, 1000, s.server, 21), s.path(s.public, 1000, s.server, 21)
		request := s.toPublic(NATSource, 0, 0)
		request.Helper, request.Mark, request.MarkMask = FTP, 7, 7
		r.expect(request, inner.tcp("S", 100, 0, ""), "new|snat")
		r.expect(look, outer.back().tcp("SA", 500, 101, ""), "est|rpl|dnat")
		sent, seen := uint32(101), uint32(101)
		for port := uint16(5000); port < 5003; port++ {
			private, public := s.ftpCommand(s.client, port), s.ftpCommand(s.public, port)
			for range 2 { // and its retransmission
				r.translates(look, inner.tcp("A", sent, 501, private), "est|snat", outer.tcp("A", seen, 501, public))
			}
			sent, seen = sent+uint32(len(private)), seen+uint32(len(public))
			r.translates(look, outer.back().tcp("A", 501, seen, ""), "est|rpl|dnat", inner.back().tcp("A", 501, sent, ""))
		}
		r.expect(look, s.path(s.server, 20, s.public, 5001).tcp("S", 1, 0, ""), "new")

		data, delivered := s.path(s.server, 20, s.public, 5002), s.path(s.server, 20, s.client, 5002)
		r.expect(look, data.tcp("S", 1, 0, ""), "new|rel")
		r.translates(Request{Commit: true, NAT: look.NAT}, data.tcp("S", 1, 0, ""), "new|rel|dnat", delivered.tcp("S", 1, 0, ""))
		r.Flush(&Filter{Proto: 6, Original: TupleFilter{DstPort: 21}})
		k := r.translates(look, delivered.back().tcp("SA", 9, 2, ""), "est|rel|rpl|snat", data.back().tcp("SA", 9, 2, ""))
		if k.CTMark.Get() != 7 || k.CTL4Dst.Get() != 21 {
			r.Fatalf("the data connection shows mark %d and original port %d", k.CTMark.Get(), k.CTL4Dst.Get())
		}
		r.expect(look, s.path(s.server, 99, s.public, 5002).tcp("S", 1, 0, ""), "new")
	})
}

func TestPassiveFTP(t *testing.T) {
	p, data := between("10.0.0.1:1000", "10.0.0.2:21"), between("10.0.0.1:1001", "10.0.0.2:1025").tcp("S", 1, 0, "")
	for text, want := range map[string]string{
		"227 Entering Passive Mode (10,0,0,2,4,1).\r\n": "new|rel",
		"200 ok\r\n227 =10,0,0,2,4,1\n":                 "new|rel",
		"229 Extended (|||1025|)\r\n":                   "new|rel",
		"227 Another host (10,0,0,3,4,1)\r\n":           "new",
		"227 Too large (10,0,0,2,3,257)\r\n":            "new",
		"227 Unfinished (10,0,0,2,4,1":                  "new",
		"257 \"227 (10,0,0,2,4,1)\"\r\n":                "new",
	} {
		r := newRig(t)
		r.handshake(Request{Commit: true, Helper: FTP}, p)
		r.expect(look, p.back().tcp("A", 501, 101, text), "est|rpl")
		if got := r.pass(look, parsed(data)); got != want {
			t.Errorf("after %q the data connection is %q, want %q", text, got, want)
		}
		r.wait(31 * time.Second)
		r.expect(look, data, "new")
	}
}

func TestClientsBehindOneAddressAnnounceOnePort(t *testing.T) {
	inBothFamilies(t, func(r *rig, s site) {
		request := s.toPublic(NATSource, 0, 0)
		request.Helper = FTP
		for i, host := range []netip.Addr{s.client, s.neighbor} {
			port := 1000 + uint16(i)
			r.translates(request, s.path(host, port, s.server, 21).tcp("A", 1, 1, s.ftpCommand(host, 5000)), "new|snat",
				s.path(s.public, port, s.server, 21).tcp("A", 1, 1, s.ftpCommand(s.public, 5000+uint16(i))))
		}
		r.translates(request, s.path(s.server, 20, s.public, 5001).tcp("S", 1, 0, ""), "new|rel|dnat", s.path(s.server, 20, s.neighbor, 5000).tcp("S", 1, 0, ""))
	})
}

func TestTFTPThroughSourceNAT(t *testing.T) {
	inBothFamilies(t, func(r *rig, s site) {
		request := s.toPublic(NATSource, 4000, 0)
		request.Helper = TFTP
		r.expect(request, s.path(s.client, 1000, s.server, 69).udp("\x00\x01a long file name\x00octet\x00"), "new|snat")
		data, delivered := s.path(s.server, 7777, s.public, 4000), s.path(s.server, 7777, s.client, 1000)
		r.translates(Request{Commit: true, NAT: look.NAT}, data.udp(filler), "new|rel|dnat", delivered.udp(filler))
		for range 2 {
			if k := r.translates(look, delivered.back().udp(filler), "est|rel|rpl|snat", data.back().udp(filler)); k.CTL4Dst.Get() != 69 {
				r.Fatalf("the original port is %d", k.CTL4Dst.Get())
			}
		}
	})
}

func FuzzAddressesAgreeWithNetip(f *testing.F) {
	for _, seed := range []string{"::", "::1", "1::", "1:2:3:4:5:6:7:8", "1::2::3", "fc00::A:b", "1:2:3:4:5:6:7::", ":1", "1:2", "1:::2", "12345::"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		a, found := findAnnouncement([]byte("EPRT |2|"+text+"|9|\r\n"), original)
		if want, err := netip.ParseAddr(text); err == nil && !strings.ContainsAny(text, ".%") && (!found || a.addr != want.As16()) {
			t.Fatalf("%q is read as %x, %v", text, a.addr, found)
		}
		if found {
			again, _ := findAnnouncement(fmt.Appendf(nil, "EPRT %s\n", a.appendTo(nil)), original)
			if a.form == formExtended && again.addr != a.addr && !netip.AddrFrom16(a.addr).Is4In6() {
				t.Fatalf("%q does not survive being written", text)
			}
		}
	})
}
