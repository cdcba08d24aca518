package conntrack

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// crowded runs work on more threads than there are cores, so that they are stopped
// at any point, while the keeper grows the table under them.
func (r *rig) crowded(work func(w *Worker, number int)) {
	threads := 4 * min(runtime.NumCPU(), 4)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(threads + 1))
	var workers, keeper sync.WaitGroup
	var done atomic.Bool
	for number := range threads {
		w := r.NewWorker()
		workers.Go(func() { work(w, number) })
	}
	keeper.Go(func() {
		for ; !done.Load(); runtime.Gosched() {
			_ = r.Tend(r.elapsed) // a store that is full is no part of this
		}
	})
	workers.Wait()
	done.Store(true)
	keeper.Wait()
}

func TestRacingCommitsAgreeOnEachConnection(t *testing.T) {
	const clients = 96_000 // enough to grow the index
	r, file := newStoredRig(t)
	request := commitNAT(NATSource, "198.51.100.0", "198.51.100.7", 1024, 65535)
	request.NAT.Flags = NATRandom
	var chosen [clients]atomic.Uint64
	r.crowded(func(w *Worker, number int) {
		c := newCrowd(bench4.udp(filler), true)
		for n := 0; n < clients; n += 32 {
			first := (n + number/2*clients/8) % clients // pairs of them begin side by side
			burst := c.burst(first)
			if verdicts := w.Track(&request, burst); verdicts.Any() != 0 {
				t.Errorf("verdicts are %+v", verdicts)
				return
			}
			for i, p := range burst {
				if end := uint64(p.IPv4Src[3])<<16 | uint64(p.L4Src.Get()); !chosen[first+i].CompareAndSwap(0, end) && chosen[first+i].Load() != end {
					t.Errorf("client %d has two translations", first+i)
					return
				}
			}
		}
	})
	taken := map[uint64]bool{}
	for i := range chosen {
		taken[chosen[i].Load()] = true
	}
	if got := r.Status(); len(taken) != clients || got.Connections != clients || got.Created != clients || r.index.newest.Load() == firstLevel {
		t.Fatalf("%d translations differ, and the status is %+v", len(taken), got)
	}
	r.wait(0)
	r.expectSame(r.successor(file))
}

func TestLimitsHoldAmongRacingWorkers(t *testing.T) {
	r := newRig(t)
	r.change(func(s *Settings) { s.MaxConnections, s.ZoneLimits[0] = 5000, 1000 })
	r.crowded(func(w *Worker, number int) {
		c, request := newCrowd(bench4.udp(filler), true), Request{Commit: true, Zone: uint16(number % 2)}
		for n := 0; n < 4096; n += 32 {
			w.Track(&request, c.burst(number<<12+n))
		}
	})
	if listed := len(r.entries(Filter{})); listed != 5000 || r.ZoneCount(0) > 1000 || r.ZoneCount(0)+r.ZoneCount(1) != 5000 {
		t.Fatalf("%d connections are listed, %d of them in zone 0", listed, r.ZoneCount(0))
	}
}

// The stopped worker holds all that one can: an epoch, a pending connection, the
// fragment store, and the locks of the manager and the keeper.
func TestAPMDWaitsForNoThreadThatHasLostItsCore(t *testing.T) {
	r, p := newRig(t), between("10.0.0.1:1000", "10.0.0.2:80")
	r.worker.Pin()
	stopped, of := r.NewWorker(), classOf(0, 6, false)
	stopped.enter()
	s, key := stopped.allocate(), tuple{[2]address{{10, 0, 0, 1}, {10, 0, 0, 2}}, [2]uint16{1000, 80}, of}
	r.storeTuple(s, original, &key)
	r.storeTuple(s, reply, new(key.reversed()))
	stopped.propose(r.Table.entries(s, of), of, 0)
	stopped.fragments.lock.Lock()
	r.management.Lock()
	r.keeper.Lock()

	r.handshake(Request{Commit: true, Mark: 1, MarkMask: 1, Helper: FTP}, p)
	r.expect(look, p.tcp("A", 101, 501, "PORT 10,0,0,1,4,1\r\n"), "est")
	r.reassemble(commit, piece(p.udp(long), 0, 1600), Held)
	r.reassemble(commit, piece(p.udp(long), 1600, 9999), Tracked)
	const many = 300_000 // more than the first level of the index holds
	out, back := newCrowd(bench4.udp(filler), true), newCrowd(bench4.back().udp(filler), false)
	for n := 0; n < many; n += 32 {
		r.worker.Track(&commit, out.burst(n))
	}
	answered := func() {
		for n := 0; n < many; n += 32 {
			burst := back.burst(n)
			if r.worker.Track(&look, burst); burst[n/32%32].CTState.Get()&flow.CTReply == 0 {
				t.Errorf("connection %d is lost", n)
				return
			}
		}
	}
	answered()

	r.keeper.Unlock()
	r.management.Unlock()
	stopped.leave()
	if r.publish(s, of) {
		t.Error("the stopped worker's connection was published beside the other")
	}
	r.wait(0)
	answered()
}

func threadFaults(t *testing.T) int64 {
	var usage unix.Rusage
	if err := unix.Getrusage(unix.RUSAGE_THREAD, &usage); err != nil {
		t.Fatal(err)
	}
	return usage.Minflt + usage.Majflt
}

func TestAPMDTakesNoPageFaultAsTheTableGrows(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r, _ := newStoredRig(t)
	r.worker.Pin()
	request := commitNAT(NATDestination, "fc00::9", "fc00::9", 0, 0)
	c, rounds, faulted := newCrowd(bench6.tcp("S", 1, 0, ""), true), 0, 0
	for n := 0; n < 200_000; rounds++ {
		before := threadFaults(t)
		for end := n + leastReserve/4; n < end; n += 32 {
			r.worker.Track(&request, c.burst(n))
		}
		if threadFaults(t) != before {
			faulted++
		}
		r.wait(0)
	}
	// The first round meets the code's own pages, and the kernel may move a page at any time.
	if faulted > 3 || r.index.oldest.Load() == firstLevel || r.store.gaps.Load() {
		t.Fatalf("%d of %d rounds took page faults, and the index is at level %d", faulted, rounds, r.index.oldest.Load())
	}
}
