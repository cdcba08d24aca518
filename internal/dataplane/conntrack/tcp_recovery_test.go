package conntrack

import (
	"strings"
	"testing"
	"time"
)

func (r *rig) secondsLeft() uint32 {
	r.Helper()
	all := r.entries(Filter{})
	if len(all) != 1 {
		r.Fatalf("the table has %+v, want one connection", all)
	}
	return all[0].SecondsLeft
}

const day = 24 * 60 * 60

func TestAConnectionIsPickedUpBehindItsLastByte(t *testing.T) {
	const sent, received = 5_000_000, 700
	for name, first := range map[string]struct {
		seq     uint32
		payload string
	}{"keepalive": {sent - 1, ""}, "retransmission": {sent - 300_000, filler}} {
		t.Run(name, func(t *testing.T) {
			inBothFamilies(t, func(r *rig, s site) {
				p := s.path(s.client, 1000, s.server, 80)
				r.expect(commit, p.tcp("A", first.seq, received, first.payload), "new")
				for range 3 {
					r.expect(look, p.back().tcp("A", received, sent, ""), "est|rpl")
					r.wait(75 * time.Second)
					r.expect(look, p.tcp("A", first.seq, received, first.payload), "est")
				}
				r.expect(look, p.back().tcp("A", received, sent, filler), "est|rpl")
				r.expect(look, p.tcp("A", sent, received+uint32(len(filler)), filler), "est")
				r.expect(look, p.back().tcp("R", 1<<31, 0, ""), "inv")
			})
		})
	}
}

func TestSegmentsMayHaveGoneAnotherWay(t *testing.T) {
	r, p := newRig(t), between("10.0.0.1:1", "10.0.0.2:2")
	r.handshake(commit, p)
	for ack := uint32(1001); ack < 200_000; ack += 900 {
		r.expect(look, p.back().tcp("A", 501, ack, ""), "est|rpl")
	}
	r.expect(look, p.tcp("A", 199_901, 501, filler), "est")
	r.expect(look, p.tcp("A", 101, 501, filler), "inv")
}

func TestAHandshakeReplacesAStaleConnection(t *testing.T) {
	p := between("10.0.0.1:1", "10.0.0.2:2")
	for name, stale := range map[string][][]byte{
		"established": {p.tcp("S", 100, 0, ""), p.back().tcp("SA", 500, 101, ""), p.tcp("A", 101, 501, "")},
		"half open":   {p.tcp("S", 100, 0, ""), p.back().tcp("SA", 500, 101, "")},
		"half closed": {p.tcp("S", 100, 0, ""), p.back().tcp("SA", 500, 101, ""), p.tcp("FA", 101, 501, "")},
		"picked up":   {p.tcp("A", 101, 501, ""), p.back().tcp("A", 501, 101, ""), p.tcp("A", 101, 501, "")},
		"turned":      {p.back().tcp("A", 501, 101, ""), p.tcp("A", 101, 501, ""), p.back().tcp("A", 501, 101, "")},
	} {
		for _, isn := range []uint32{150, 1 << 30} { // within the old window, and far from it
			r := newRig(t)
			for _, frame := range stale {
				r.pass(commit, parsed(frame))
			}
			for i, frame := range [][]byte{
				p.tcp("SW", isn, 0, ""), p.back().tcp("SAW", 1<<31, isn+1, ""), p.tcp("A", isn+1, 1<<31+1, filler), p.back().tcp("A", 1<<31+100_000, isn+1, ""),
			} {
				if state := r.pass(commit, parsed(frame)); state == "inv" || strings.Contains(state, "rpl") != (i%2 == 1) {
					t.Fatalf("%s, from %d: segment %d is %s", name, isn, i, state)
				}
			}
			r.expect(look, p.back().tcp("A", 501, 101, ""), "inv")
			if left := r.secondsLeft(); left != day {
				t.Errorf("%s: %d s are left", name, left)
			}
		}
	}
}

func TestASynAckThatAnswersNoSynReplacesNothing(t *testing.T) {
	r, p := newRig(t), between("10.0.0.1:1", "10.0.0.2:2")
	r.handshake(commit, p)
	r.expect(look, p.back().tcp("SA", 1<<31, 1<<30+1, ""), "inv")
	r.expect(look, p.tcp("S", 1<<30, 0, ""), "est")
	r.expect(look, p.back().tcp("SA", 1<<31, 1<<29, ""), "inv")
	r.expect(look, p.tcp("S", 1<<30, 0, ""), "est")
	r.expect(look, p.back().tcp("A", 501, 101, ""), "est|rpl")
	if left := r.secondsLeft(); left != day {
		t.Errorf("the server has answered for the old connection, yet %d s are left", left)
	}
}

func TestRetriesDoNotKeepADeadBackend(t *testing.T) {
	vip, backend := between("10.0.0.1:1000", "192.0.2.1:80"), between("10.0.0.1:1000", "10.0.0.2:80")
	syn := func(n uint32) []byte { return vip.tcp("S", n<<20, 0, "") }
	initiate := func(n uint32) []byte { return vip.tagged(0, chunkInit, 0, 100+n) }
	associated := [][]byte{vip.tagged(2, chunkData, 0, 0), backend.back().tagged(1, chunkData, 0, 0)}
	for name, test := range map[string]struct {
		before [][]byte
		retry  func(n uint32) []byte
		within uint32
	}{
		"SYN":                {[][]byte{syn(0)}, syn, 32},
		"SYN over the old":   {[][]byte{vip.tcp("S", 100, 0, ""), backend.back().tcp("SA", 500, 101, ""), vip.tcp("A", 101, 501, "")}, syn, 34},
		"INIT":               {[][]byte{initiate(0)}, initiate, 32},
		"INIT after ABORT":   {append(associated[:2:2], backend.back().tagged(1, chunkAbort, 0, 0)), initiate, 1},
		"INIT over the old":  {associated, initiate, 212},
		"datagram":           {[][]byte{vip.udp(filler)}, func(uint32) []byte { return vip.udp(filler) }, 63},
		"echo":               {[][]byte{vip.ping(1)}, func(uint32) []byte { return vip.ping(1) }, 62},
		"segment, picked up": {[][]byte{vip.tcp("A", 1, 1, filler)}, func(uint32) []byte { return vip.tcp("A", 1, 1, filler) }, 32},
	} {
		r := newRig(t)
		for _, frame := range test.before {
			r.pass(commitNAT(NATDestination, "10.0.0.2", "10.0.0.2", 0, 0), parsed(frame))
		}
		var last [4]byte
		for n := range test.within {
			r.wait(time.Second)
			p := parsed(test.retry(n + 1))
			r.pass(commitNAT(NATDestination, "10.0.0.3", "10.0.0.3", 0, 0), p)
			last = p.IPv4Dst
		}
		if last != [4]byte{10, 0, 0, 3} {
			t.Errorf("%s: after %d s it still goes to %v", name, test.within, last)
		}
	}
}

func TestOneWayTrafficKeepsItsSourceTranslation(t *testing.T) {
	r, p := newRig(t), between("10.0.0.1:1000", "192.0.2.1:514")
	r.expect(commitNAT(NATSource, "10.9.9.9", "10.9.9.9", 0, 0), p.udp(filler), "new|snat")
	for range 5 {
		r.wait(50 * time.Second)
		r.expect(look, p.udp(filler), "new|snat")
	}
}
