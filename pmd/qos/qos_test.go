package qos

import (
	"encoding/binary"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const mega = 1e6

// simulate offers each queue frames at a rate for some seconds of a made-up clock,
// and returns the rates that left and the longest wait. It fails if a queue reorders or miscounts.
func simulate(t *testing.T, config datapath.Queueing, offered []float64, rng *rand.Rand) (sent []float64, longest time.Duration) {
	const seconds = 2
	s, sent := New(config, 0), make([]float64, len(offered))
	owed, newest := make([]float64, len(offered)), make([]int64, len(offered))
	var in, out uint64
	leave := func(b *packet.Buffer, now int64) {
		queue, since := b.Bytes()[0], int64(binary.BigEndian.Uint64(b.Bytes()[1:]))
		if since < newest[queue] {
			t.Fatalf("queue %d sent a frame of %d behind one of %d", queue, since, newest[queue])
		}
		newest[queue], longest, out = since, max(longest, time.Duration(now-since)), out+1
		sent[queue] += float64(b.Len()) / seconds
	}
	spare := packet.NewBuffer(make([]byte, 1500))
	room, alloc := make([]*packet.Buffer, 0, 64), func(length int) *packet.Buffer { return packet.NewBuffer(make([]byte, length)) }
	for now, step := int64(0), int64(0); now < seconds*int64(time.Second); now += step {
		for _, queue := range rng.Perm(len(offered)) {
			for owed[queue] += offered[queue] * float64(step) / 1e9; owed[queue] > 0; owed[queue] -= float64(spare.Len()) {
				spare.SetLen(200 + rng.IntN(1300))
				spare.Queue, spare.Bytes()[0], in = uint16(config.Queues[queue].ID), byte(queue), in+1
				binary.BigEndian.PutUint64(spare.Bytes()[1:], uint64(now))
				if held, refused := s.Offer([]*packet.Buffer{spare}, now); held|refused == 0 {
					leave(spare, now)
				}
			}
		}
		for s.Due() <= now {
			due, _ := s.Release(room, alloc, now)
			for _, b := range due {
				leave(b, now)
			}
		}
		step = 1 + rng.Int64N(int64(time.Millisecond))
	}
	s.Close()
	var counted datapath.QueueCounters
	for _, c := range s.Counters() {
		counted.Sent.Add(c.Sent)
		counted.Dropped += c.Dropped
	}
	if counted.Sent.Packets != out || counted.Dropped != in-out {
		t.Errorf("of %d frames %d left, but the counters say %+v", in, out, counted)
	}
	return sent, longest
}

// fluidShares is the naive twin: it pours the port's rate into the queues, a drop at a time.
func fluidShares(config datapath.Queueing, offered []float64) []float64 {
	shares, left := make([]float64, len(offered)), float64(config.Port.Limit)
	wants := func(i int) float64 {
		if limit := config.Queues[i].Limit; limit != 0 {
			return min(offered[i], float64(limit))
		}
		return offered[i]
	}
	for i, q := range config.Queues {
		shares[i] = min(wants(i), float64(q.Assured))
		left -= shares[i]
	}
	const drop = 1000
	for ; left > 0; left -= drop {
		best := -1
		for i, q := range config.Queues {
			if shares[i] < wants(i) && (best < 0 || q.Priority < config.Queues[best].Priority ||
				q.Priority == config.Queues[best].Priority && shares[i]/float64(q.Assured) < shares[best]/float64(config.Queues[best].Assured)) {
				best = i
			}
		}
		if best < 0 {
			break
		}
		shares[best] += drop
	}
	return shares
}

func TestQueuesGetTheirFluidShares(t *testing.T) {
	for seed := range uint64(25) {
		rng := rand.New(rand.NewPCG(seed, 0))
		config, offered := datapath.Queueing{Discipline: datapath.Shaping, Port: datapath.Rates{Limit: 8 * mega}}, []float64{}
		for id := range 1 + rng.IntN(8) {
			q := datapath.QueueConfig{ID: datapath.QueueID(3 * id), Priority: 100 * rng.Uint32N(2)}
			if q.Assured = mega/2 + rng.Uint64N(mega/2); rng.IntN(2) == 0 {
				q.Limit = q.Assured + rng.Uint64N(2*mega)
			}
			config.Queues, offered = append(config.Queues, q), append(offered, []float64{0.3, 1.5, 10}[rng.IntN(3)]*mega)
		}
		got, longest := simulate(t, config, offered, rng)
		for i, want := range fluidShares(config, offered) {
			// The first credit of the port goes to whichever queue asks.
			if math.Abs(got[i]-want) > 0.02*want+float64(config.Port.Limit)*leastCredit.Seconds()/2 {
				t.Errorf("seed %d: queue %+v, offered %.0f, sent %.0f bytes a second; want %.0f", seed, config.Queues[i], offered[i], got[i], want)
			}
		}
		if longest > MaxDelay {
			t.Errorf("seed %d: a frame waited for %v", seed, longest)
		}
	}
}

func TestThePortsLimitHoldsAgainstTheQueuesGuarantees(t *testing.T) {
	config := datapath.Queueing{Discipline: datapath.Shaping, Port: datapath.Rates{Limit: 3 * mega}, Queues: []datapath.QueueConfig{
		{ID: 0, Rates: datapath.Rates{Assured: 1.5 * mega}}, {ID: 1, Rates: datapath.Rates{Assured: 3 * mega}},
	}}
	got, _ := simulate(t, config, []float64{5 * mega, 5 * mega}, rand.New(rand.NewPCG(1, 0)))
	if math.Abs(got[0]/mega-1) > 0.03 || math.Abs(got[1]/mega-2) > 0.03 {
		t.Errorf("the queues sent %.0f bytes a second; want a third and two thirds of the port's rate", got)
	}
}

func TestAMarkerKeepsThePortsCommittedRateForGreenFrames(t *testing.T) {
	const burst = 10_000
	config := datapath.Queueing{Discipline: datapath.Marking, Port: datapath.Rates{Assured: 4 * mega, Burst: burst, Excess: mega, ExcessBurst: burst}, Queues: []datapath.QueueConfig{
		{ID: 0, Rates: datapath.Rates{Assured: 2 * mega, Burst: burst}}, {ID: 7, Rates: datapath.Rates{Excess: 4 * mega, ExcessBurst: burst}},
	}}
	got, _ := simulate(t, config, []float64{5 * mega, 5 * mega}, rand.New(rand.NewPCG(1, 0)))
	if math.Abs(got[0]/mega-2) > 0.1 || math.Abs(got[1]/mega-1) > 0.05 {
		t.Errorf("the queues sent %.0f bytes a second; want the first's committed rate, and the port's excess rate", got)
	}
}

func TestShapingAllocatesNothing(t *testing.T) {
	s := New(datapath.Queueing{Discipline: datapath.Shaping, Port: datapath.Rates{Limit: mega}, Queues: []datapath.QueueConfig{{ID: 0}, {ID: 1}}}, 0)
	defer s.Close()
	b, now := packet.NewBuffer(make([]byte, 1000)), int64(0)
	frames, room, alloc := []*packet.Buffer{b, b, b}, make([]*packet.Buffer, 0, 64), func(int) *packet.Buffer { return b }
	if allocations := testing.AllocsPerRun(1000, func() {
		now, b.Queue = now+int64(time.Millisecond), 1-b.Queue
		s.Offer(frames, now)
		s.Release(room, alloc, now)
	}); allocations != 0 {
		t.Errorf("%v allocations for each burst", allocations)
	}
}

func TestABurstIsShapedLikeItsFrames(t *testing.T) {
	config := datapath.Queueing{Discipline: datapath.Shaping, Port: datapath.Rates{Limit: 40 * mega}}
	for id := range datapath.QueueID(5) {
		config.Queues = append(config.Queues, datapath.QueueConfig{ID: 2 * id, Rates: datapath.Rates{Limit: uint64(1+id) * 4 * mega}})
	}
	for seed := range uint64(50) {
		rng, whole, single := rand.New(rand.NewPCG(seed, 0)), New(config, 0), New(config, 0)
		for now, held := int64(0), uint64(0); held == 0; now += rng.Int64N(int64(time.Millisecond)) {
			frames, want := make([]*packet.Buffer, 1+rng.IntN(packet.MaxBurst)), uint64(0)
			for i := range frames {
				frames[i] = packet.NewBuffer(make([]byte, 60+rng.IntN(1400)))
				frames[i].Queue = uint16(rng.IntN(10))
				waits, _ := single.Offer(frames[i:i+1], now)
				want |= waits << i
			}
			// Once a queue waits, each new burst must also leave the port a reserve.
			if held, _ = whole.Offer(frames, now); bits.TrailingZeros64(held) != bits.TrailingZeros64(want) {
				t.Fatalf("seed %d: of a burst %b wait, and of its frames %b", seed, held, want)
			} else if held == 0 && !slices.Equal(whole.Counters(), single.Counters()) {
				t.Fatalf("seed %d: the counters are %v and %v", seed, whole.Counters(), single.Counters())
			}
		}
		whole.Close()
		single.Close()
	}
}
