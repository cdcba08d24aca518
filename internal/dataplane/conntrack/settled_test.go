package conntrack

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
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
		if stranger := s.path(s.client, 3000, s.server, 53); rng.IntN(8) == 0 {
			frame = [][]byte{stranger.udp(""), stranger.tcp([]string{"S", "SA", "A", "SF", "R", "F", ""}[rng.IntN(7)], 0, 0, "")}[rng.IntN(2)]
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
	r := newRig(t)
	for length := range 300 {
		p := parsed(bench4.udp(strings.Repeat("x", length)))
		if r.worker.Track(new(Request), []*flow.Packet{p}); r.worker.suspect != 0 {
			t.Errorf("a payload of %d bytes is turned away", length)
		}
	}
}

// The packets are damaged, cut, vouched for and tracked at random.
func TestTheKernelsHashScreenAndGuessAsGoDoes(t *testing.T) {
	hasKernel, r, rng := useKernel, newRig(t), rand.New(rand.NewPCG(3, 0))
	defer func() { useKernel = hasKernel }()
	paths := []path{bench4, bench4.back(), bench6, between("10.0.0.2:1000", "192.0.2.9:80")}
	r.pass(Request{Commit: true}, parsed(bench4.udp("")))
	for step := range 300 {
		packets, zones := make([]*flow.Packet, 1+rng.IntN(packet.MaxBurst)), make([]uint16, 0, packet.MaxBurst)
		for i := range packets {
			path, payload := paths[rng.IntN(len(paths))], strings.Repeat(string([]byte{byte(rng.Uint32())}), rng.IntN(250))
			frame := [][]byte{path.udp(payload), path.tcp("A", 1, 1, payload)}[rng.IntN(2)]
			switch rng.IntN(4) {
			case 0:
				frame[rng.IntN(len(frame))] ^= 1 << rng.IntN(8)
			case 1:
				frame[40], frame[41] = 0, 0
			}
			packets[i], zones = parsed(frame), append(zones, uint16(rng.IntN(2)))
			if b := packets[i].Buf; rng.IntN(4) == 0 {
				b.Flags, b.PacketType = rng.Uint64()&(packet.ChecksumVerdicts|1<<packet.OffloadFlagBit), rng.Uint32N(4)<<8
				packets[i].CTState[1] = uint8(rng.Uint32() * rng.Uint32N(2))
			}
		}
		zones = zones[:max(1, len(zones)*(step%2))]
		var results [2]string
		for i := range results {
			useKernel = hasKernel && i == 0
			r.worker.begin(packets, zones)
			r.worker.leave()
			results[i] = fmt.Sprintf("%x %x %x", r.worker.suspect, r.worker.hashes[:len(packets)], r.worker.shortcut.guesses[:len(packets)])
		}
		if results[0] != results[1] {
			t.Fatalf("step %d: the kernels give\n%s, and Go\n%s", step, results[0], results[1])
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
