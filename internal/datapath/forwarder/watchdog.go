package forwarder

import (
	"fmt"
	"time"

	"github.com/prometheus/procfs"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

const (
	// hangAfter is how long a forwarder may do nothing although nothing holds it up.
	hangAfter = 3 * time.Second
	watchGap  = 400 * time.Millisecond
)

// stall times a process that has stopped making progress. It leaves out the time for which any
// thread waited for a core or was held in the kernel, since the others may be waiting for that one.
type stall struct {
	pid            int
	looked         time.Time
	threads        map[int]procfs.ProcSchedstat
	lasted, blamed time.Duration
}

// isHang is called about once in each watchGap, for as long as the stall lasts.
func (s *stall) isHang() bool {
	if excused := s.heldUp(); !s.looked.IsZero() {
		// After a long gap it is this process that has not run, and perhaps the whole machine.
		passed := min(time.Since(s.looked), 2*watchGap)
		s.lasted, s.blamed = s.lasted+passed, s.blamed+max(passed-excused, 0)
	}
	s.looked = time.Now()
	return s.blamed >= hangAfter || s.lasted >= patience
}

// heldUp returns the longest that a thread was held up since the last call.
func (s *stall) heldUp() (longest time.Duration) {
	before := s.threads
	s.threads = map[int]procfs.ProcSchedstat{}
	threads, _ := procfs.AllThreads(s.pid) // a process that has ended has none
	for _, thread := range threads {
		stat, _ := thread.Stat() // likewise
		times, err := thread.Schedstat()
		s.threads[thread.PID] = times
		// The kernel adds a wait only once it is over.
		if stat.State == "D" || stat.State == "R" && err == nil && times == before[thread.PID] {
			longest = patience
		}
		longest = max(longest, time.Duration(times.WaitingNanoseconds-before[thread.PID].WaitingNanoseconds))
	}
	return longest
}

func isSuspended(pid int) bool {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, _ := process.Stat() // one that has ended is not
	return stat.State == "T" || stat.State == "t"
}

// watch kills the forwarder if it hangs. Workers go on while a device starts, so that does not count, however long it takes.
func (s *session) watch() {
	var clocks [datapath.MaxWorkers]uint64
	stalls := map[string]*stall{} // by what has stopped
	ticker := time.NewTicker(watchGap)
	defer ticker.Stop()
	for {
		select {
		case <-s.process.Ended:
			return
		case <-s.left:
			return
		case <-ticker.C:
		}
		earlier := stalls
		stalls = map[string]*stall{}
		for _, what := range s.stopped(&clocks) {
			if stalls[what] = earlier[what]; stalls[what] == nil {
				stalls[what] = &stall{pid: s.process.Pid}
			}
			if stalls[what].isHang() {
				s.kill(fmt.Sprintf("%s has hung for %v", what, stalls[what].lasted.Round(time.Second)))
			}
		}
	}
}

// stopped names the workers that have not read their clocks since the last call. Even an idle one does that within a watchGap.
func (s *session) stopped(clocks *[datapath.MaxWorkers]uint64) (parts []string) {
	workers, anyWorks := s.memory.UsedWorkers(), false
	for i := range workers {
		w := &workers[i]
		clock := w.Counters.BusyNanos + w.Counters.IdleNanos
		if w.Running.Load() == datapath.WorkerWorks {
			if anyWorks = true; clock == clocks[i] {
				parts = append(parts, fmt.Sprint("worker ", i))
			}
		}
		clocks[i] = clock
	}
	if !anyWorks && isSuspended(s.process.Pid) {
		return []string{"the process"}
	}
	return parts
}
