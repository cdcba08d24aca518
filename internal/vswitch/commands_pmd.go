package vswitch

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/logging"
)

// selectWorkers reads "[-pmd core] [dp]". The PMDs come first, by core.
func (s *Switch) selectWorkers(args []string) ([]datapath.WorkerStatus, error) {
	workers, err := s.Forwarder.Workers()
	if err != nil {
		return nil, err
	}
	if len(args) >= 2 && args[0] == "-pmd" {
		workers = slices.DeleteFunc(workers, func(w datapath.WorkerStatus) bool { return !isPMD(w) || strconv.Itoa(w.Core) != args[1] })
		if len(workers) == 0 {
			return nil, fmt.Errorf("no PMD runs on core %q", args[1])
		}
		args = args[2:]
	}
	place := func(w datapath.WorkerStatus) int {
		if isPMD(w) {
			return w.Core
		}
		return maxCores
	}
	slices.SortFunc(workers, func(a, b datapath.WorkerStatus) int { return cmp.Compare(place(a), place(b)) })
	return workers, checkDatapathName(args)
}

func isPMD(w datapath.WorkerStatus) bool { return w.Number != datapath.KernelWorker }

func heading(w datapath.WorkerStatus) string {
	if !isPMD(w) {
		return "main thread:\n"
	}
	return fmt.Sprintf("pmd thread numa_id %d core_id %d:\n", w.Node, w.Core)
}

func (s *Switch) showQueues(args []string) (string, error) {
	workers, err := s.selectWorkers(args)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	for _, w := range workers {
		if !isPMD(w) {
			continue
		}
		var lines []string
		for _, queue := range w.Queues {
			if i := s.devices[queue.Port]; i != nil {
				lines = append(lines, fmt.Sprintf("  port: %-16s  queue-id: %2d (enabled)   pmd usage: %2.0f %%\n",
					logging.Printable(i.name), queue.Queue, 100*queue.Load))
			}
		}
		slices.Sort(lines)
		fmt.Fprintf(&out, "%s  isolated : %t\n%s", heading(w), w.Isolated, strings.Join(lines, ""))
	}
	return out.String(), nil
}

func ratio(part, whole uint64) float64 { return float64(part) / float64(max(whole, 1)) }

// showWorkers keeps the names that exporters parse. Its "cycles" are nanoseconds.
func (s *Switch) showWorkers(args []string) (string, error) {
	workers, err := s.selectWorkers(args)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	for _, w := range workers {
		now, base := w.Counters, s.baselines[w.Number]
		if now.Packets < base.Packets || now.IdleNanos < base.IdleNanos { // the forwarder was replaced
			base = datapath.WorkerCounters{}
		}
		packets, recirculations, hits := now.Packets-base.Packets, now.Recirculations-base.Recirculations, now.DpclsHits-base.DpclsHits
		line := func(format string, values ...any) { fmt.Fprintf(&out, "  "+format+"\n", values...) }
		out.WriteString(heading(w))
		line("packets received: %d", packets)
		line("packet recirculations: %d", recirculations)
		line("avg. datapath passes per packet: %.2f", ratio(packets+recirculations, packets))
		line("emc hits: %d", now.EMCHits-base.EMCHits)
		line("megaflow hits: %d", hits)
		line("avg. subtable lookups per megaflow hit: %.2f", ratio(now.SubtableVisits-base.SubtableVisits, hits))
		line("miss with success upcall: %d", now.Misses-base.Misses)
		line("avg. packets per input batch: %.2f", ratio(packets, now.Bursts-base.Bursts))
		if idle, busy := now.IdleNanos-base.IdleNanos, now.BusyNanos-base.BusyNanos; isPMD(w) {
			line("idle cycles: %d (%.2f%%)", idle, 100*ratio(idle, idle+busy))
			line("processing cycles: %d (%.2f%%)", busy, 100*ratio(busy, idle+busy))
			if packets > 0 {
				line("avg cycles per packet: %.2f (%d/%d)", ratio(idle+busy, packets), idle+busy, packets)
				line("avg processing cycles per packet: %.2f (%d/%d)", ratio(busy, packets), busy, packets)
			}
		}
	}
	return out.String(), nil
}

func (s *Switch) clearWorkers(args []string) (string, error) {
	workers, err := s.selectWorkers(args)
	if err != nil {
		return "", err
	}
	for _, w := range workers {
		s.baselines[w.Number] = w.Counters
	}
	return "", nil
}

func (s *Switch) rebalance(args []string) (string, error) {
	if err := checkDatapathName(args); err != nil {
		return "", err
	}
	return "pmd rxq rebalance requested.\n", s.Forwarder.Rebalance()
}
