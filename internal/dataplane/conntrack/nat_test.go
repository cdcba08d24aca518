package conntrack

import (
	"bytes"
	"fmt"
	"net/netip"
	"testing"
)

func TestTranslationBothWays(t *testing.T) {
	kinds := map[string]func(p path, reply bool) []byte{
		"UDP":  func(p path, _ bool) []byte { return p.udp(filler) },
		"SCTP": func(p path, _ bool) []byte { return p.sctp(0) },
		"TCP":  func(p path, _ bool) []byte { return p.tcp("A", 1, 1, "") },
		"ICMP": func(p path, reply bool) []byte {
			if reply {
				return p.pong(5)
			}
			return p.ping(5)
		},
	}
	for name, build := range kinds {
		t.Run(name, func(t *testing.T) {
			inBothFamilies(t, func(r *rig, s site) {
				inner := s.path(s.client, 1000, s.server, 80)
				for _, test := range []struct {
					request    Request
					outer      path
					there, and string
				}{
					{s.toPublic(NATSource, 4000, 4000), s.path(s.public, 4000, s.server, 80), "snat", "dnat"},
					{s.toPublic(NATDestination, 8080, 0), s.path(s.client, 1000, s.public, 8080), "dnat", "snat"},
				} {
					r.Flush(&Filter{})
					r.translates(test.request, build(inner, false), "new|"+test.there, build(test.outer, false))
					for range 3 {
						r.translates(look, build(test.outer.back(), true), "est|rpl|"+test.and, build(inner.back(), true))
						p := r.translates(look, build(inner, false), "est|"+test.there, build(test.outer, false))
						if got := r.pass(test.request, p); got != "est|"+test.there || !bytes.Equal(p.Buf.Bytes(), build(test.outer, false)) {
							r.Fatalf("a second pass gives %q and %x", got, p.Buf.Bytes())
						}
						r.translates(Request{}, build(inner, false), "est", build(inner, false))
					}
				}
			})
		})
	}
}

func TestUDPWithoutChecksumKeepsNone(t *testing.T) {
	bare := func(p path) []byte {
		frame := p.udp(filler)
		frame[40], frame[41] = 0, 0
		return frame
	}
	r, inner, outer := newRig(t), between("10.0.0.1:1", "10.0.0.2:2"), between("10.9.9.9:1", "10.0.0.2:2")
	r.translates(commitNAT(NATSource, "10.9.9.9", "10.9.9.9", 0, 0), bare(inner), "new|snat", bare(outer))
	for range 2 {
		r.translates(look, bare(outer.back()), "est|rpl|dnat", bare(inner.back()))
	}
}

func TestErrorsAreTranslated(t *testing.T) {
	inBothFamilies(t, func(r *rig, s site) {
		inner, outer := s.path(s.client, 1000, s.server, 80), s.path(s.public, 4000, s.server, 80)
		for _, build := range []func(path) []byte{
			func(p path) []byte { return p.udp(filler) },
			func(p path) []byte { return p.tcp("S", 1, 0, filler) },
			func(p path) []byte { return p.ping(3) },
		} {
			r.translates(s.toPublic(NATSource, 4000, 0), build(inner), "new|snat", build(outer))
			r.translates(look, s.path(s.router, 0, s.public, 0).unreachable(build(outer)), "rel|rpl|dnat",
				s.path(s.router, 0, s.client, 0).unreachable(build(inner)))
			r.expect(look, s.path(s.router, 0, s.neighbor, 0).unreachable(build(outer)), "inv")
		}
		r.translates(look, inner.unreachable(inner.back().udp(filler)), "rel|snat", outer.unreachable(outer.back().udp(filler)))
	})
}

func TestRangeIsUsedUpBeforeRefusal(t *testing.T) {
	for _, flags := range []NATFlags{0, NATHash, NATRandom} {
		r, request := newRig(t), commitNAT(NATSource, "192.0.2.254", "192.0.3.1", 100, 119)
		request.NAT.Flags = flags
		used := map[netip.AddrPort]bool{}
		for n := range 80 {
			p := r.expect(request, between(fmt.Sprintf("10.0.0.%d:5000", n), "10.1.0.1:53").udp(filler), "new|snat")
			end := netip.AddrPortFrom(netip.AddrFrom4(p.IPv4Src), p.L4Src.Get())
			if used[end] || end.Port() < 100 || end.Port() > 119 ||
				end.Addr().Less(netip.MustParseAddr("192.0.2.254")) || netip.MustParseAddr("192.0.3.1").Less(end.Addr()) {
				t.Fatalf("flags %d: connection %d got %v", flags, n, end)
			}
			used[end] = true
		}
		r.expect(request, between("10.0.1.0:5000", "10.1.0.1:53").udp(filler), "refused")
	}
}

func TestPersistentAddressOutlastsTheTable(t *testing.T) {
	request := commitNAT(NATSource, "2001:db8::", "2001:db9::", 0, 0)
	request.NAT.Flags = NATPersistent
	address := func(from, to string) [16]byte {
		return newRig(t).expect(request, between(from, to).udp(filler), "new|snat").IPv6Src
	}
	first := address("[fc00::1]:1", "[fc01::1]:2")
	if address("[fc00::1]:7", "[fc02::2]:8") != first || address("[fc00::2]:1", "[fc01::1]:2") == first {
		t.Fatal("the address does not depend on the client alone")
	}
}

func TestCollisionsChangeTheSourcePort(t *testing.T) {
	inBothFamilies(t, func(r *rig, s site) {
		direct, balanced := s.path(s.client, 2000, s.public, 80), s.path(s.client, 2000, s.server, 80)
		zero := Request{Commit: true, NAT: NAT{Mode: NATSource}}
		r.translates(zero, direct.udp(filler), "new", direct.udp(filler))
		port := r.expect(s.toPublic(NATDestination, 0, 0), balanced.udp(filler), "new|snat|dnat").L4Src.Get()
		r.translates(look, s.path(s.public, 80, s.client, port).udp(filler), "est|rpl|snat|dnat", balanced.back().udp(filler))

		r.Flush(&Filter{})
		r.expect(s.toPublic(NATDestination, 0, 0), balanced.udp(filler), "new|dnat")
		r.expect(commit, s.path(s.neighbor, 1, s.server, 1).udp(filler), "new")
		if r.expect(zero, s.path(s.client, 2000, s.public, 80).udp(filler), "new|snat").L4Src.Get() == 2000 {
			r.Fatal("the port was kept")
		}

		r.expect(s.toPublic(NATSource, 0, 0), balanced.ping(5), "new|snat")
		r.expect(s.toPublic(NATSource, 0, 0), s.path(s.neighbor, 0, s.server, 0).ping(5), "new|snat")
		id := r.entries(Filter{Original: TupleFilter{Src: s.neighbor, HasID: true, ICMPID: 5}})[0].Reply.ICMPID
		r.translates(look, s.path(s.server, 0, s.public, 0).pong(id), "est|rpl|dnat", s.path(s.server, 0, s.neighbor, 0).pong(5))
	})
}

func TestRangeOfTheOtherFamilyIsInvalid(t *testing.T) {
	newRig(t).expect(commitNAT(NATSource, "fc00::1", "fc00::1", 0, 0), between("10.0.0.1:1", "10.0.0.2:2").udp(filler), "inv")
}

func TestACommitThatWouldTakeAnothersRepliesIsDropped(t *testing.T) {
	inBothFamilies(t, func(r *rig, s site) {
		hidden, owner := s.path(s.client, 1000, s.server, 80), s.path(s.public, 1000, s.server, 80)
		for _, build := range []func(path) []byte{
			func(p path) []byte { return p.udp(long) },
			func(p path) []byte { return p.tcp("S", 1, 0, "") },
			func(p path) []byte { return p.ping(3) },
		} {
			r.expect(s.toPublic(NATSource, 0, 0), build(hidden), "new|snat")
			r.expect(commit, build(owner), "clashed")
			r.expect(Request{Commit: true, NAT: look.NAT}, build(owner), "clashed")
		}
		r.reassemble(commit, piece(owner.udp(long), 0, 1600), Held)
		r.reassemble(commit, piece(owner.udp(long), 1600, 9999), Clashed)
		if got := r.Status(); got.Connections != 3 || got.Clashes != 7 {
			r.Fatalf("status is %+v", got)
		}
	})
}
