package pktgen

import (
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

func TestFramesAreValidAndEachFlowIsDistinct(t *testing.T) {
	traffic := DefaultTraffic()
	traffic.Flows, traffic.Sizes = 5000, IMIX
	for i, frame := range traffic.Frames(2 * traffic.Flows) {
		decoded := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.NoCopy)
		ip, _ := decoded.NetworkLayer().(*layers.IPv4)
		udp, _ := decoded.TransportLayer().(*layers.UDP)
		if ip == nil || udp == nil || !packet.Sum(0).AddBytes(ip.Contents).Valid() || len(udp.Payload)+headersLen+crcLen != IMIX[i%len(IMIX)] {
			t.Fatalf("frame %d is %v", i, decoded)
		}
		src, dst := netip.AddrFrom4([4]byte(ip.SrcIP)), netip.AddrFrom4([4]byte(ip.DstIP))
		if src != Source(i%traffic.Flows) || !traffic.Destinations.Contains(dst) {
			t.Fatalf("frame %d goes from %v to %v", i, src, dst)
		}
	}
}

func TestSkewFollowsItsLaw(t *testing.T) {
	for skew, want := range map[float64]float64{0.5: 0.074, 1: 0.347, 2: 0.91} { // the share of the first 10 of 1,000 flows
		draws := drawZipf(1000, skew)
		top := len(slices.DeleteFunc(slices.Clone(draws), func(flow uint32) bool { return flow >= 10 }))
		if got := float64(top) / float64(len(draws)); math.Abs(got-want) > 0.01 || slices.Max(draws) >= 1000 {
			t.Errorf("with skew %v the top flows have %v of the frames, want %v", skew, got, want)
		}
	}
}

func TestTallyTellsFlowsApart(t *testing.T) {
	counts := &tally{trial: 7, flows: 1 << 20}
	for _, f := range []struct {
		trial        uint16
		flow, serial uint32
	}{
		{7, 0, math.MaxUint32}, {7, 0, 5}, {7, 1, 3}, // another flow may pass
		{7, 0, 4}, {7, 1, 3}, // late, and twice
		{7, 1 << 16, 1}, {7, 1 << 20, 9}, {6, 0, 1},
	} {
		frame := make([]byte, 100)
		stampOf(frame).set(f.trial, f.flow, f.serial, 0)
		counts.count(frame, 1)
	}
	counts.count(make([]byte, 14), 1)
	if want := (Report{Received: 7, NewReceived: 1, Reordered: 2, Foreign: 2}); counts.Report != want {
		t.Errorf("got %+v", counts.Report)
	}
}

func TestQuantilesAgreeWithSorting(t *testing.T) {
	for seed := range uint64(50) {
		rng, values := rand.New(rand.NewPCG(seed, 0)), make([]uint64, 1000)
		var h histogram
		for i := range values {
			values[i] = rng.Uint64() >> (1 + rng.IntN(63))
			h.add(values[i])
		}
		slices.Sort(values)
		for _, rank := range []int{125, 500, 1000} {
			if got, want := h.quantile(float64(rank)/1000), values[rank-1]; got < want || got-want > want/64 {
				t.Fatalf("seed %d: value %d is %d, want %d", seed, rank, got, want)
			}
		}
	}
}

func TestZeroLossFindsTheLimit(t *testing.T) {
	const generator = 50e6
	for _, limit := range []float64{0, 3e3, 1e6, 49.9e6, 80e6} {
		trials := 0
		s, err := ZeroLoss(0, func(rate float64) (Report, error) {
			if trials++; rate == 0 {
				rate = generator
			}
			r := Report{Seconds: 1, Offered: uint64(rate), Received: uint64(rate)}
			if rate > limit {
				r.Received = uint64(min(1.5*limit, rate-1)) // more gets through than without loss
			}
			return r, nil
		})
		want := min(limit, generator)
		if got := float64(s.Best.Offered); (err != nil) != (limit == 0) || limit > 0 && (got > want || got < 0.98*want ||
			s.HalfLoad.Offered != s.Best.Offered/2 || s.Saturated != (limit > generator)) || trials > 30 {
			t.Errorf("with a limit of %v, %d trials gave %+v, %v", limit, trials, s, err)
		}
	}
}
