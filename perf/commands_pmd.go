package perf

import (
	"fmt"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

// selectWorkers reads "[-pmd core] [dp]".
func (m *Monitor) selectWorkers(args []string) ([]Worker, error) {
	s, err := m.gatherAll()
	if err != nil {
		return nil, err
	}
	if len(args) >= 2 && args[0] == "-pmd" {
		if s.Workers = slices.DeleteFunc(s.Workers, func(w Worker) bool { return w.Name() != args[1] }); len(s.Workers) == 0 {
			return nil, fmt.Errorf("no PMD runs on core %q", args[1])
		}
		args = args[2:]
	}
	return s.Workers, vswitch.CheckDatapathName(args)
}

func (m *Monitor) clearWorkers(args []string) (string, error) {
	selected, err := m.selectWorkers(args)
	if err != nil {
		return "", err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.baselines == nil {
		m.baselines = map[int]datapath.WorkerCounters{}
	}
	for _, w := range selected {
		m.baselines[w.Number] = w.WorkerCounters
	}
	return "", nil
}

// workersReport holds what the workers counted since pmd-stats-clear.
type workersReport struct {
	Workers []Worker
	write   func(*text, *Worker)
}

func (r workersReport) String() string {
	var out text
	for i := range r.Workers {
		r.write(&out, &r.Workers[i])
	}
	return out.String()
}

func (m *Monitor) workerCommand(write func(*text, *Worker)) func([]string) (fmt.Stringer, error) {
	return func(args []string) (fmt.Stringer, error) {
		selected, err := m.selectWorkers(args)
		m.mu.Lock()
		defer m.mu.Unlock()
		for i, w := range selected {
			selected[i] = w.Since(m.baselines[w.Number])
		}
		return workersReport{selected, write}, err
	}
}

func writeHeading(out *text, w *Worker) {
	if w.IsPMD {
		out.line("pmd thread numa_id %d core_id %d:", w.Node, w.Core)
	} else {
		out.line("main thread:")
	}
}

func writeQueues(out *text, w *Worker) {
	if !w.IsPMD {
		return
	}
	writeHeading(out, w)
	out.line("  isolated : %t", w.Isolated)
	for _, q := range w.Queues {
		out.line("  port: %-16s  queue-id: %2d (enabled)   pmd usage: %2.0f %%", q.Interface, q.Queue, 100*q.Load)
	}
}

func (m *Monitor) showSleep(args []string) (fmt.Stringer, error) {
	workers, err := m.workerCommand(func(out *text, w *Worker) {
		if w.IsPMD {
			writeHeading(out, w)
			out.line("  max sleep: %4.0f us", w.MaxSleepSeconds*1e6)
		}
	})(args)
	return unixctl.Reply(fmt.Sprintf("Default max sleep: %4d us\n%v", m.Switch.PMDSleep().Microseconds(), workers), workers), err
}

// writeStats keeps the names that exporters parse. Its "cycles" are nanoseconds.
func writeStats(out *text, w *Worker) {
	writeHeading(out, w)
	out.line("  packets received: %d", w.Packets)
	out.line("  packet recirculations: %d", w.Recirculations)
	out.line("  avg. datapath passes per packet: %.2f", Ratio(w.Packets+w.Recirculations, w.Packets))
	out.line("  emc hits: %d", w.EMCHits)
	out.line("  megaflow hits: %d", w.DpclsHits)
	out.line("  avg. subtable lookups per megaflow hit: %.2f", Ratio(w.SubtableVisits, w.DpclsHits))
	out.line("  miss with success upcall: %d", w.Misses)
	out.line("  avg. packets per input batch: %.2f", Ratio(w.Packets, w.Bursts))
	if !w.IsPMD {
		return
	}
	total := w.IdleNanos + w.BusyNanos
	out.line("  idle cycles: %d (%.2f%%)", w.IdleNanos, 100*Ratio(w.IdleNanos, total))
	out.line("  processing cycles: %d (%.2f%%)", w.BusyNanos, 100*Ratio(w.BusyNanos, total))
	if w.Packets > 0 {
		out.line("  avg cycles per packet: %.2f (%d/%d)", Ratio(total, w.Packets), total, w.Packets)
		out.line("  avg processing cycles per packet: %.2f (%d/%d)", Ratio(w.BusyNanos, w.Packets), w.BusyNanos, w.Packets)
	}
}

// showPerformance prints no histograms, which is what -nh asks for; the metrics and the JSON have them.
func (m *Monitor) showPerformance(args []string) (fmt.Stringer, error) {
	return m.workerCommand(writePerformance)(slices.DeleteFunc(args, func(arg string) bool { return arg == "-nh" }))
}

func writePerformance(out *text, w *Worker) {
	if !w.IsPMD {
		return
	}
	total, rounds, passes := w.IdleNanos+w.BusyNanos, w.IdleRounds+w.BusyRounds, w.Packets+w.Recirculations
	awake := total - min(w.SleepNanos, total)
	out.line("")
	out.line("Time: %s", time.Now().UTC().Format("15:04:05.000"))
	out.line("Measurement duration: %.3f s", seconds(total))
	out.line("")
	writeHeading(out, w)
	out.line("")
	out.line("  Iterations:         %12d  (%.2f us/it)", rounds, Ratio(awake, rounds)/1000)
	out.line("  - Used TSC cycles:  %12d  (%5.1f %% of total cycles)", awake, 100*Ratio(awake, total))
	out.line("  - idle iterations:  %12d  (%5.1f %% of used cycles)", w.IdleRounds, 100*Ratio(awake-min(w.BusyNanos, awake), awake))
	out.line("  - busy iterations:  %12d  (%5.1f %% of used cycles)", w.BusyRounds, 100*Ratio(w.BusyNanos, awake))
	out.line("  Sleep time (us):    %12d  (%3.0f us/iteration avg.)", w.SleepNanos/1000, Ratio(w.SleepNanos, rounds)/1000)
	out.line("  Longest gap (us):   %12d", w.LongestGapNanos/1000)
	if w.Packets == 0 {
		out.line("  Rx packets:         %12d", 0)
		return
	}
	out.line("  Rx packets:         %12d  (%.0f Kpps, %.0f cycles/pkt)", w.Packets, 1e6*Ratio(w.Packets, total), Ratio(w.BusyNanos, w.Packets))
	out.line("  Datapath passes:    %12d  (%.2f passes/pkt)", passes, Ratio(passes, w.Packets))
	out.line("  - EMC hits:         %12d  (%5.1f %%)", w.EMCHits, 100*Ratio(w.EMCHits, passes))
	out.line("  - Megaflow hits:    %12d  (%5.1f %%, %.2f subtbl lookups/hit)", w.DpclsHits, 100*Ratio(w.DpclsHits, passes), Ratio(w.SubtableVisits, w.DpclsHits))
	out.line("  - Upcalls:          %12d  (%5.1f %%, %.1f us/upcall)", w.Misses, 100*Ratio(w.Misses, passes), Ratio(w.MissWaitNanos, w.Misses)/1000)
}
