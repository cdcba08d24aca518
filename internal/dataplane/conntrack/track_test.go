package conntrack

import (
	"bytes"
	"net/netip"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

func TestConnectionIsNewUntilAnswered(t *testing.T) {
	inBothFamilies(t, func(r *rig, s site) {
		p := s.path(s.client, 1000, s.server, 53)
		other := func(p path) []byte { return p.frame(layers.IPProtocolGRE, gopacket.Payload(filler)) }
		for _, frames := range [][2][]byte{
			{p.udp(filler), p.back().udp(filler)}, {p.ping(9), p.back().pong(9)}, {p.sctp(1), p.back().sctp(2)}, {other(p), other(p.back())},
		} {
			before := r.Status().Connections
			r.expect(look, frames[0], "new")
			if r.Status().Connections != before {
				r.Fatal("a lookup made a connection")
			}
			r.expect(commit, frames[0], "new")
			r.expect(look, frames[0], "new")
			r.expect(Request{Zone: 1}, frames[0], "new")
			for range 2 {
				r.expect(look, frames[1], "est|rpl")
				r.expect(look, frames[0], "est")
			}
		}
	})
}

func TestKeyShowsTheConnection(t *testing.T) {
	inBothFamilies(t, func(r *rig, s site) {
		p := s.path(s.client, 1000, s.server, 53)
		r.expect(Request{Zone: 9, Commit: true, Mark: 0xffff, MarkMask: 0xff0, Label: [16]byte{1, 15: 3}, LabelMask: [16]byte{1, 15: 6}}, p.udp(filler), "new")
		r.expect(Request{Zone: 9, Commit: true, Mark: 1, MarkMask: 0x11}, p.udp(filler), "new")
		for range 2 { // the second packet finds the connection settled
			k := r.expect(Request{Zone: 9}, p.back().udp(filler), "est|rpl")
			from := netip.AddrFrom4(k.CTIPv4Src)
			if s.client.Is6() {
				from = netip.AddrFrom16(k.CTIPv6Src)
			}
			if k.CTZone.Get() != 9 || k.CTMark.Get() != 0xfe1 || k.CTLabel != [16]byte{1, 15: 2} ||
				from != s.client || k.CTProto != 17 || k.CTL4Src.Get() != 1000 || k.CTL4Dst.Get() != 53 {
				r.Fatalf("key is %+v", k.Key)
			}
		}
	})
	r, p := newRig(t), between("10.0.0.1:0", "10.0.0.2:0")
	r.expect(commit, p.ping(77), "new")
	if k := r.expect(look, p.back().pong(77), "est|rpl"); k.CTL4Src.Get() != 8 || k.CTL4Dst.Get() != 0 {
		t.Fatalf("the original type and code are %d and %d", k.CTL4Src.Get(), k.CTL4Dst.Get())
	}
}

func TestDamagedPacketsAreInvalid(t *testing.T) {
	inBothFamilies(t, func(r *rig, s site) {
		p := s.path(s.client, 1000, s.server, 53)
		r.handshake(commit, p)
		r.expect(commit, p.udp(filler), "new")
		r.expect(look, p.back().udp(filler), "est|rpl")
		for _, frame := range [][]byte{p.udp(filler), p.tcp("A", 101, 501, filler), p.ping(1), p.sctp(1)} {
			damaged := bytes.Clone(frame)
			damaged[len(damaged)-1]++
			r.expect(commit, damaged, "inv")
			r.expect(commit, frame[:len(frame)-1], "inv")
			if s.client.Is4() {
				frame[22]++ // the TTL
				r.expect(commit, frame, "inv")
			}
		}
		r.expect(commit, p.back().pong(5), "inv")
		r.expect(commit, p.back().unreachable(s.path(s.client, 1, s.server, 2).udp(filler)), "inv")
	})
}

func TestForceTurnsAConnectionAround(t *testing.T) {
	r, p := newRig(t), between("10.0.0.1:1", "10.0.0.2:2")
	force := Request{Commit: true, Force: true}
	r.expect(force, p.udp(filler), "new")
	r.expect(look, p.back().udp(filler), "est|rpl")
	r.expect(force, p.udp(filler), "est")
	r.expect(force, p.back().udp(filler), "new")
	r.expect(look, p.udp(filler), "est|rpl")
}

// handshake leaves the client at 101 and the server at 501.
func (r *rig) handshake(request Request, p path) {
	r.Helper()
	r.expect(request, p.tcp("S", 100, 0, ""), "new")
	r.expect(look, p.back().tcp("SA", 500, 101, ""), "est|rpl")
	r.expect(look, p.tcp("A", 101, 501, ""), "est")
}

func TestTCP(t *testing.T) {
	type step struct {
		reply    bool
		flags    string
		seq, ack uint32
		want     string
	}
	opening := []step{{false, "S", 100, 0, "new"}, {true, "SA", 500, 101, "est|rpl"}, {false, "A", 101, 501, "est"}}
	then := func(steps ...step) []step { return append(opening[:3:3], steps...) }
	for name, test := range map[string]struct {
		steps   []step
		timeout Timeout
	}{
		"handshake":             {opening, TCPEstablished},
		"repeated SYN":          {[]step{opening[0], opening[0], {false, "S", 1 << 30, 0, "new"}}, TCPSynSent},
		"lost SYN-ACK":          {[]step{opening[0], opening[1], {false, "S", 100, 0, "est"}, opening[1], opening[2]}, TCPEstablished},
		"second SYN cookie":     {[]step{opening[0], opening[1], {true, "SA", 1 << 30, 101, "est|rpl"}, {false, "A", 101, 1<<30 + 1, "est"}}, TCPEstablished},
		"wrong SYN-ACK":         {[]step{opening[0], {true, "SA", 500, 102, "inv"}, {true, "RA", 0, 9999, "inv"}}, TCPSynSent},
		"refused":               {[]step{opening[0], {true, "RA", 0, 101, "est|rpl"}, opening[0]}, TCPSynSent},
		"stale server":          {[]step{opening[0], {true, "A", 7, 1 << 30, "est|rpl"}, {false, "R", 1 << 30, 0, "new"}}, TCPClose},
		"simultaneous open":     {[]step{opening[0], {true, "S", 500, 0, "est|rpl"}}, TCPSynSent2},
		"midstream":             {[]step{{false, "A", 101, 501, "new"}, {true, "A", 501, 101, "est|rpl"}, {false, "A", 900000, 501, "est"}}, TCPEstablished},
		"impossible flags":      {then(step{false, "SF", 101, 0, "inv"}, step{false, "", 101, 0, "inv"}, step{false, "F", 101, 0, "inv"}), TCPEstablished},
		"beyond the window":     {then(step{false, "A", 1101, 501, "est"}, step{false, "A", 1102, 501, "inv"}), TCPEstablished},
		"behind the window":     {then(step{false, "A", 100, 501, "est"}, step{false, "A", 1<<32 - 2000, 501, "inv"}), TCPEstablished},
		"acknowledges too much": {then(step{true, "A", 501, 1102, "inv"}), TCPEstablished},
		"blind reset":           {then(step{false, "R", 50000, 0, "inv"}, step{false, "S", 1 << 30, 0, "est"}), TCPEstablished},
		"reset":                 {then(step{true, "R", 501, 0, "est|rpl"}), TCPClose},
		"half closed":           {then(step{false, "FA", 101, 501, "est"}, step{true, "A", 501, 102, "est|rpl"}), TCPCloseWait},
		"closed":                {then(step{false, "FA", 101, 501, "est"}, step{true, "FA", 501, 102, "est|rpl"}, step{false, "A", 102, 502, "est"}), TCPTimeWait},
		"reopened by the peer":  {then(step{false, "R", 101, 0, "est"}, step{true, "S", 9, 0, "new"}, step{false, "SA", 7, 10, "est|rpl"}), TCPSynRecv},
		"scaled": {[]step{{false, "SW", 100, 0, "new"}, {true, "SAW", 500, 101, "est|rpl"}, opening[2],
			{true, "A", 128501, 101, "est|rpl"}, {true, "A", 128502, 101, "inv"}}, TCPEstablished},
		"scale not agreed": {[]step{{false, "SW", 100, 0, "new"}, opening[1], opening[2], {true, "A", 1502, 101, "inv"}}, TCPEstablished},
		"wrapping": {[]step{{false, "S", 1<<32 - 2, 0, "new"}, {true, "SA", 1<<32 - 1, 1<<32 - 1, "est|rpl"},
			{false, "A", 1<<32 - 1, 0, "est"}, {false, "A", 500, 0, "est"}, {true, "A", 0, 500, "est|rpl"}}, TCPEstablished},
	} {
		t.Run(name, func(t *testing.T) {
			inBothFamilies(t, func(r *rig, s site) {
				for i, step := range test.steps {
					p := s.path(s.client, 1000, s.server, 80)
					if step.reply {
						p = p.back()
					}
					if got := r.pass(commit, parsed(p.tcp(step.flags, step.seq, step.ack, ""))); got != step.want {
						r.Fatalf("step %d: state is %q, want %q", i, got, step.want)
					}
				}
				r.change(func(s *Settings) { s.Policies[0] = Policy{test.timeout: 12345} })
				if all := r.entries(Filter{}); len(all) != 1 || all[0].SecondsLeft != 12345 {
					r.Fatalf("table is %+v, want one connection in %s", all, timeouts[test.timeout].name)
				}
			})
		})
	}
}

func TestSequenceCheckCanBeSkipped(t *testing.T) {
	r, p := newRig(t), between("10.0.0.1:1", "10.0.0.2:2")
	r.handshake(commit, p)
	r.change(func(s *Settings) { s.SkipSequenceCheck = true })
	r.expect(look, p.tcp("A", 1<<30, 5, ""), "est")
}

func TestIdleConnectionsEnd(t *testing.T) {
	r, p := newRig(t), between("10.0.0.1:1", "10.0.0.2:2")
	r.change(func(s *Settings) { s.Policies[5] = Policy{UDPFirst: 2} })
	r.expect(Request{Commit: true, Zone: 5}, p.udp(filler), "new")
	r.expect(commit, p.udp(filler), "new")
	for range 3 {
		r.wait(29 * time.Second)
		r.expect(look, p.back().udp(filler), "est|rpl")
	}
	if got := r.Status(); got.Connections != 1 || got.Expired != 1 || r.ZoneCount(5) != 0 {
		t.Fatalf("status is %+v", got)
	}
	// A connection is over when its time is, whether or not it has been swept.
	r.setClock(r.elapsed + 31*time.Second)
	r.expect(look, p.back().udp(filler), "new")
	r.expect(commit, p.back().udp(filler), "new")
	if got := r.Status(); got.Connections != 1 || got.Expired != 2 {
		t.Fatalf("status is %+v", got)
	}
}

func TestLimitsRefuseOnlyNewConnections(t *testing.T) {
	r := newRig(t)
	r.change(func(s *Settings) {
		s.MaxConnections, s.DefaultZoneLimit, s.ZoneLimits[1], s.ZoneLimits[2] = 10, 2, 3, 0
	})
	nth := func(n int) path {
		return site{}.path(netip.MustParseAddr("10.0.0.1"), uint16(n), netip.MustParseAddr("10.0.0.2"), 9)
	}
	for zone, room := range []int{2, 3, 5} {
		request := Request{Commit: true, Zone: uint16(zone)}
		for n := range room {
			r.expect(request, nth(n).udp(filler), "new")
		}
		r.expect(request, nth(room).udp(filler), "refused")
		r.expect(request, nth(0).back().udp(filler), "est|rpl")
	}
	if got := r.Status(); got.ZoneFull != 2 || got.TableFull != 1 {
		t.Fatalf("status is %+v", got)
	}
	r.Flush(&Filter{InZone: true, Zone: 1})
	r.expect(Request{Commit: true, Zone: 2}, nth(5).udp(filler), "new")
}

func TestFlushSelects(t *testing.T) {
	a, b := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2")
	for name, test := range map[string]struct {
		filter Filter
		left   int
	}{
		"all":           {Filter{}, 0},
		"zone":          {Filter{InZone: true, Zone: 1}, 3},
		"protocol":      {Filter{Proto: 17}, 1},
		"whole tuple":   {Filter{InZone: true, Proto: 17, Original: TupleFilter{Src: a, Dst: b, SrcPort: 1, DstPort: 2}}, 3},
		"reversed":      {Filter{InZone: true, Proto: 17, Original: TupleFilter{Src: b, Dst: a, SrcPort: 2, DstPort: 1}}, 3},
		"reply address": {Filter{Reply: TupleFilter{Dst: a}}, 1},
		"ICMP":          {Filter{Proto: 1, Reply: TupleFilter{ICMPID: 7, HasID: true, HasType: true}}, 3},
	} {
		r, p := newRig(t), between("10.0.0.1:1", "10.0.0.2:2")
		r.expect(commit, p.udp(filler), "new")
		r.expect(commit, p.ping(7), "new")
		r.expect(Request{Commit: true, Zone: 1}, p.udp(filler), "new")
		r.expect(commit, between("[fc00::1]:1", "[fc00::2]:2").udp(filler), "new")
		if r.Flush(&test.filter); len(r.entries(Filter{})) != test.left || r.Status().Connections != uint32(test.left) {
			t.Errorf("%s: left %+v, want %d connections", name, r.entries(Filter{}), test.left)
		}
	}
}

func TestTrackingAllocatesNothing(t *testing.T) {
	inBothFamilies(t, func(r *rig, s site) {
		p, request := s.path(s.client, 1000, s.server, 21), s.toPublic(NATSource, 0, 0)
		request.Helper = FTP
		frames := append([][]byte{p.udp(filler), p.ping(1), p.sctp(1), p.tcp("A", 1, 1, s.ftpCommand(s.client, 99))}, cut(p.udp(long), 1200)...)
		var burst []*flow.Packet
		for _, frame := range frames {
			burst = append(burst, parsed(frame))
		}
		if n := testing.AllocsPerRun(10, func() {
			request.Zone++
			for i, frame := range frames {
				burst[i].Buf.SetLen(len(frame))
				copy(burst[i].Buf.Bytes(), frame)
			}
			flow.Parse(burst, 1)
			fragments := r.worker.Track(&request, burst).Fragments
			for i, p := range burst {
				if fragments>>i&1 != 0 {
					_, whole := r.worker.Reassemble(&request, p)
					r.worker.Release(whole)
				}
			}
			r.wait(time.Minute)
		}); n != 0 {
			r.Fatalf("%v allocations", n)
		}
	})
}

// FuzzTrack sends frames to a table that has translated and helped connections.
func FuzzTrack(f *testing.F) {
	v4, v6 := between("10.0.0.1:1000", "10.0.0.2:21"), between("[fc00::1]:1000", "[fc00::2]:21")
	for _, p := range []path{v4, v6} {
		for _, frame := range append(cut(p.udp(long), 1200), p.sctp(1), p.tcp("SW", 1, 0, ""), p.back().unreachable(p.udp(filler)),
			p.tcp("A", 1, 1, "PORT 10,0,0,1,4,1\r\nEPRT |2|fc00::1|99|\r\n")) {
			f.Add(frame)
		}
	}
	r := newRig(f)
	f.Fuzz(func(t *testing.T, frame []byte) {
		if len(frame) > 9000 {
			return
		}
		p := parsed(frame)
		request := commitNAT(NATSource, "192.0.2.200", "192.0.2.209", 0, 0)
		if isIPv6(p) {
			request = commitNAT(NATSource, "2001:db8::1", "2001:db8::9", 0, 0)
		}
		request.Helper = FTP
		p.CTState.Set(flow.CTTracked) // so that checksums do not stand in the way
		verdicts := r.worker.Track(&request, []*flow.Packet{p})
		if verdicts.Fragments != 0 {
			_, whole := r.worker.Reassemble(&request, p)
			r.worker.Release(whole)
		}
		if state := p.CTState.Get(); verdicts.Full|verdicts.Clashed == 0 && state&(flow.CTNew|flow.CTEstablished|flow.CTRelated|flow.CTInvalid) == 0 {
			t.Fatalf("state is %#x", state)
		}
		r.wait(time.Second)
		r.worker.ReapFragments(make([]uint32, 8))
	})
}

func TestARestartedClientCanUseItsOldPort(t *testing.T) {
	inBothFamilies(t, func(r *rig, s site) {
		p := s.path(s.client, 700, s.server, 2049)
		r.expect(commit, p.tcp("S", 100, 0, ""), "new")
		r.expect(look, p.back().tcp("SA", 500, 101, ""), "est|rpl")
		r.expect(look, p.tcp("A", 101, 501, ""), "est")

		const again = 1 << 30
		r.expect(look, p.back().tcp("S", again, 0, ""), "new") // for the flows to judge
		r.expect(look, p.tcp("S", again, 0, ""), "est")
		r.expect(look, p.tcp("A", again+1, 501, ""), "inv") // the SYN has moved no window
		r.expect(look, p.back().tcp("A", 501, 101, ""), "est|rpl")
		r.expect(look, p.tcp("R", 101, 0, ""), "est")
		r.expect(commit, p.tcp("S", again, 0, ""), "new")
		r.expect(look, p.back().tcp("SA", 9000, again+1, ""), "est|rpl")
	})
}
