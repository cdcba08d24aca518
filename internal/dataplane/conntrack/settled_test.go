package conntrack

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// A request with Force always goes by a visit, and without Commit forces nothing,
// so it is the short cut's twin.
func TestShortCutAgreesWithVisit(t *testing.T) { inBothFamilies(t, compareWithVisit) }

func compareWithVisit(fast *rig, s site) {
	rng := rand.New(rand.NewPCG(1, 0))
	slow := newRig(fast.TB)
	const oneWay uint16 = 100 // connections that are answered late, or never
	inner, outer := s.path(s.client, 1000, s.server, 80), s.path(s.client, 1000, s.public, 8080)
	for _, r := range []*rig{fast, slow} {
		open := s.toPublic(NATDestination, 8080, 0)
		open.Label[3], open.LabelMask[3], open.Mark, open.MarkMask = 9, 0xff, 0x100, 0x100
		for _, frame := range [][]byte{inner.udp(""), outer.back().udp(""), inner.tcp("S", 0, 0, ""), outer.back().tcp("SA", 0, 1, ""), inner.tcp("A", 1, 1, "")} {
			r.pass(open, parsed(frame))
		}
		for port := range oneWay {
			r.pass(Request{Commit: true}, parsed(s.path(s.client, 2000+port, s.server, 53).udp("")))
		}
	}
	for step := range 20_000 {
		p, payload := []path{inner, outer.back()}[rng.IntN(2)], make([]byte, rng.IntN(100))
		for i := range payload {
			payload[i] = []byte{0, 0xff, byte(rng.Uint32())}[rng.IntN(3)]
		}
		frame := p.udp(string(payload))
		if rng.IntN(2) == 0 {
			frame = p.tcp("A", uint32(rng.IntN(1500)), 1, string(payload))
		}
		if rng.IntN(4) == 0 {
			if p = s.path(s.client, 2000+uint16(rng.IntN(int(oneWay))), s.server, 53); rng.IntN(50) == 0 {
				p = p.back()
			}
			frame = p.udp(string(payload))
		}
		if rng.IntN(4) == 0 {
			frame[rng.IntN(len(frame))] ^= 1 << rng.IntN(8)
		}
		request := Request{NAT: NAT{Mode: NATMode(rng.IntN(2))}}
		if rng.IntN(4) == 0 {
			request.Mark, request.MarkMask = rng.Uint32(), uint32(rng.IntN(2))
			at := rng.IntN(len(request.Label))
			request.Label[at], request.LabelMask[at] = byte(rng.Uint32()), byte(rng.IntN(2))
		}
		got, want := parsed(frame), parsed(frame)
		fast.worker.Track(&request, []*flow.Packet{got})
		request.Force = true
		slow.worker.Track(&request, []*flow.Packet{want})
		if got.Key != want.Key || !bytes.Equal(got.Buf.Bytes(), want.Buf.Bytes()) {
			fast.Fatalf("step %d: %x gives %s %x, want %s %x", step, frame, stateOf(got), got.Buf.Bytes(), stateOf(want), want.Buf.Bytes())
		}
	}
}

func TestIntactPacketsOfAnyLengthPassTheScreen(t *testing.T) {
	for length := range 100 {
		offsets := []uintptr{lineSize}
		if screen([]*flow.Packet{parsed(bench4.udp(long[:length]))}, offsets); offsets[0] == 0 {
			t.Errorf("a payload of %d bytes is turned away", length)
		}
	}
}

func TestABurstOfMixedRequestsAgreesWithSinglePackets(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 0))
	burst, single := newRig(t), newRig(t)
	single.secret = burst.secret // which chooses ports
	var choices []*Request
	for zone := range uint16(3) {
		balance := commitNAT(NATDestination, "192.0.2.1", "192.0.2.1", 80, 0)
		balance.Zone = zone
		choices = append(choices, &balance, &Request{Zone: zone, NAT: look.NAT}, &Request{Zone: zone, Commit: true, Mark: 1 << zone, MarkMask: 7})
	}
	paths := []path{bench4, bench4.back(), bench6, bench6.back(), between("10.0.0.2:1000", "192.0.2.9:80"), between("192.0.2.1:80", "10.0.0.2:1000")}
	for step := range 200 {
		var requests []*Request
		var got, want []*flow.Packet
		var verdicts Verdicts
		for i := range 1 + rng.IntN(packet.MaxBurst) {
			request, frame := choices[rng.IntN(len(choices))], paths[rng.IntN(len(paths))].udp(filler)
			requests, got, want = append(requests, request), append(got, parsed(frame)), append(want, parsed(frame))
			verdicts.Clashed |= single.worker.Track(request, want[i:]).Clashed << i
		}
		if all := burst.worker.TrackEach(requests, got); all != verdicts {
			t.Fatalf("step %d: verdicts are %+v, want %+v", step, all, verdicts)
		}
		for i := range got {
			if got[i].Key != want[i].Key || !bytes.Equal(got[i].Buf.Bytes(), want[i].Buf.Bytes()) {
				t.Fatalf("step %d, packet %d: %s, want %s", step, i, stateOf(got[i]), stateOf(want[i]))
			}
		}
	}
}
