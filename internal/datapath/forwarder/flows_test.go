package forwarder

import (
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Megaflows come and go, ports move between workers that lag behind by any amount,
// and control crashes with commands unsent. The twin is a map.
func TestWorkersHoldExactlyTheMegaflowsOfTheirPorts(t *testing.T) {
	const workers, ports, stations = 5, 4, 300
	type installed struct {
		id datapath.FlowID
		to datapath.PortID
	}
	for seed := range uint64(20) {
		rng, r := rand.New(rand.NewPCG(seed, 0)), newRig(t, workers)
		want, flushed := map[station]installed{}, map[station]installed{}
		polled, counted := make([][]datapath.PortID, workers), map[installed]uint64{}
		for range 8 {
			for range 1000 {
				s, worker := station{1 + datapath.PortID(rng.IntN(ports)), rng.Uint32N(stations)}, rng.IntN(workers)
				switch old, choice := want[s], rng.IntN(1000); {
				case choice < 550:
					to := 10 + datapath.PortID(rng.IntN(4000))
					if want[s] = (installed{r.install(s, to, old.id), to}); old.id != 0 {
						r.Release(old.id)
					}
					delete(counted, want[s])
				case choice < 700 && old.id != 0:
					r.Release(old.id)
					delete(want, s)
				case choice < 900:
					r.step(r.workers[worker])
				case choice < 950:
					r.Flush()
					flushed = maps.Clone(want)
				case choice < 994:
					polled[worker] = slices.DeleteFunc([]datapath.PortID{1, 2, 3, 4}, func(datapath.PortID) bool { return rng.IntN(2) == 0 })
					r.poll(worker, polled[worker]...)
				case choice < 997: // frees whole blocks, for other ports
					for other, m := range want {
						if other.port == s.port {
							r.Release(m.id)
							delete(want, other)
						}
					}
				default:
					r.startControl()
					want = map[station]installed{}
					for m := range r.Inherit() {
						s := station{datapath.PortID(m.Key.InPort.Get()), (*flow.U32)(m.Key.EthDst[2:]).Get()}
						if want[s] = flushed[s]; m.ID != flushed[s].id || !slices.Equal(flow.AppendTerms(nil, new(flow.Key), m.Mask), stationMask) {
							t.Fatalf("seed %d: inherited %v as %d, want %d", seed, s, m.ID, flushed[s].id)
						}
					}
					if len(want) != len(flushed) {
						t.Fatalf("seed %d: inherited %d megaflows, want %d", seed, len(want), len(flushed))
					}
				}
			}
			r.settle()
			flushed = maps.Clone(want)
			for worker := range workers {
				held := 0
				for s, m := range want {
					if !slices.Contains(polled[worker], s.port) {
						continue
					}
					if held, counted[m] = held+1, counted[m]+1; !slices.Equal(r.receive(worker, s), []datapath.PortID{m.to}) {
						t.Fatalf("seed %d: worker %d sent %v to %v, want %d", seed, worker, s, r.sent, m.to)
					}
				}
				if r.held(worker) != held {
					t.Fatalf("seed %d: worker %d holds %d megaflows, want %d", seed, worker, r.held(worker), held)
				}
			}
			for s, m := range want {
				if got := r.Counters(m.id).Packets; got != counted[m] {
					t.Fatalf("seed %d: %v counted %d packets, want %d", seed, s, got, counted[m])
				}
			}
		}
	}
}

// spread gives each of that many workers a port of its own, and installs megaflows for the ports in turn.
func spread(t testing.TB, workers, each int) (*rig, []datapath.FlowID) {
	r := newRig(t, workers)
	for worker := range workers {
		r.poll(worker, datapath.PortID(1+worker))
	}
	var ids []datapath.FlowID
	for n := range workers * each {
		if ids = append(ids, r.install(station{datapath.PortID(1 + n%workers), uint32(n / workers)}, 99, 0)); n%1024 == 0 {
			r.settle()
		}
	}
	r.settle()
	return r, ids
}

func TestAMegaflowCostsOnlyTheWorkerThatPollsItsPort(t *testing.T) {
	const workers, each = 32, 8 * datapath.BlockSize
	r, _ := spread(t, workers, each)
	for worker := range workers {
		if pages := r.memory.Workers[worker].Records.Pages.Load(); r.held(worker) != each || pages != each/datapath.BlockSize {
			t.Errorf("worker %d holds %d megaflows on %d pages, want %d on %d", worker, r.held(worker), pages, each, each/datapath.BlockSize)
		}
	}
}

func TestOnlyTheCountersOfActiveMegaflowsAreRead(t *testing.T) {
	const workers = 32
	r, ids := spread(t, workers, 1000)
	busy := []int{0, 777, len(ids) - 1}
	for _, n := range busy {
		r.receive(n%workers, station{datapath.PortID(1 + n%workers), uint32(n / workers)})
	}
	active := slices.Collect(r.Active())
	for _, n := range busy {
		if !slices.Contains(active, ids[n]) {
			t.Errorf("megaflow %d had a packet, but is not among %v", ids[n], active)
		}
	}
	if again := slices.Collect(r.Active()); len(active) > len(busy)*datapath.GroupSize || len(again) > 0 {
		t.Errorf("%d packets made %d megaflows active, and none made %d", len(busy), len(active), len(again))
	}
}

func TestAPacketWaitsOnlyForItsWorkerToWarmUp(t *testing.T) {
	r, s := newRig(t, 2), station{port: 1}
	id := r.install(s, 7, 0)
	r.settle()
	r.receive(1, s)
	if r.catchUp(); !slices.Equal(r.sent, []datapath.PortID{7}) || r.Counters(id).Packets != 1 {
		t.Errorf("with no answer from control, the packet went to %v and counted %d times", r.sent, r.Counters(id).Packets)
	}
}

func TestTablesGrowWithoutPageFaults(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	faults := func() int64 {
		var usage unix.Rusage
		if err := unix.Getrusage(unix.RUSAGE_THREAD, &usage); err != nil {
			t.Fatal(err)
		}
		return usage.Minflt
	}
	const megaflows = 100_000 // their records alone fill 780 pages
	r, taken := newRig(t, 1), int64(0)
	r.workers[0].GrowBy(new(offheap.Supplier))
	r.poll(0, 1)
	for n := range uint32(megaflows) {
		if r.install(station{1, n}, 7, 0); n%5000 == 4999 {
			r.Flush()
			taken -= faults()
			r.catchUp()
			taken += faults()
		}
	}
	const stackAndCode = 20
	if r.held(0) != megaflows || taken > stackAndCode {
		t.Errorf("the worker took %d page faults to hold %d megaflows", taken, r.held(0))
	}
}

// BenchmarkReadingCounters reads those of 1,000 busy megaflows among 500,000 on 32 workers.
func BenchmarkReadingCounters(b *testing.B) {
	const workers, each = 32, 500_000 / 32
	r, ids := spread(b, workers, each)
	for b.Loop() {
		for n := 0; n < len(ids); n += len(ids)/1000 + 1 {
			records := &r.memory.Workers[n%workers].Records
			records.Count(records.SlotOf(ids[n]), 1, 60)
		}
		for id := range r.Active() {
			r.Counters(id)
		}
	}
}

// A newcomer that hits a new megaflow takes the parked packets along, whether or not control has answered for them.
func TestAParkedPacketIsCountedByItsMegaflowOrByControl(t *testing.T) {
	const byMegaflow, byAnswer = 7, 8
	for _, controlFirst := range []bool{false, true} {
		r, s := newRig(t, 1), station{port: 2, number: 1}
		r.receive(0, s)
		id := r.install(s, byMegaflow, 0)
		r.settle()
		answer := func() bool {
			return r.AnswerOnce(datapath.NewTicket(0, 0), []datapath.Action{datapath.Output{Port: byAnswer}})
		}
		want, wantCounted := []datapath.PortID{byMegaflow, byMegaflow}, uint64(2)
		if controlFirst {
			if want, wantCounted = []datapath.PortID{byMegaflow, byAnswer}, 1; !answer() {
				t.Error("control could not claim a packet that waits")
			}
		}
		r.receive(0, s)
		if !controlFirst && answer() {
			t.Error("control claimed a packet that had left")
		}
		r.settle()
		if slices.Sort(r.sent); !slices.Equal(r.sent, want) || r.Counters(id).Packets != wantCounted {
			t.Errorf("frames left on %v and the megaflow counted %d; want %v and %d", r.sent, r.Counters(id).Packets, want, wantCounted)
		}
	}
}
