// Package bench measures private switches: this one, and OVS-DPDK and VPP beside it.
//
// The first two are driven the same way, over OVSDB and OpenFlow. VPP gets the
// same devices and frames, and does the job with features of its own.
// dpdkswitchd runs on its defaults; Open vSwitch is credited with the best of
// its cache settings.
package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
)

// Options say what to measure.
type Options struct {
	Binary, Version string // of dpdkswitchd
	Workloads       []Workload
	OVS             bool
	VPP             string // the directory of a build, or none
	Runs            int
	Window          time.Duration // of each measurement
	Progress        func(done, total int, doing string)
}

// Workload is one set of rules and traffic.
type Workload struct {
	Name, About string
	Standard    bool

	metrics  []Metric
	alone    bool   // it has no counterpart on Open vSwitch
	ovsSince string // the first release of Open vSwitch that can run it, if not every one
	scraped  bool   // dpdkswitchd must serve its metrics
	// lasting has one switch serve all the runs, as it is slow to set up. Its run must use repeat.
	lasting bool
	// missing returns why the machine cannot run the workload, or "".
	missing func(machine) string
	// run returns one value for each metric.
	run func(*subject) []float64
	// onVPP is run's counterpart, if VPP has a feature for the job.
	onVPP func(*vpp) []float64
}

// Workloads lists them all.
func Workloads() []Workload {
	return slices.Concat(
		replayWorkloads(),
		burstWorkloads(),
		tcpWorkloads(),
		tunnelWorkloads(),
		segmentWorkloads(),
		systemWorkloads(),
		portWorkloads(),
		kernelWorkloads(),
		ovnWorkloads(),
		loadWorkloads(),
		scanWorkloads(),
		controlWorkloads(),
	)
}

// Select finds workloads by name. "all" is all of them, and no name is the standard set.
func Select(names ...string) (chosen []Workload, err error) {
	all := Workloads()
	if len(names) == 0 {
		return slices.DeleteFunc(all, func(w Workload) bool { return !w.Standard }), nil
	}
	if slices.Contains(names, "all") {
		return all, nil
	}
	for _, name := range names {
		at := slices.IndexFunc(all, func(w Workload) bool { return w.Name == name })
		if at < 0 {
			return nil, fmt.Errorf("there is no workload %q; \"dpdkswitchd bench --list\" names them", name)
		}
		chosen = append(chosen, all[at])
	}
	return chosen, nil
}

// machine is where the work goes. With two cores, the generator shares control's.
type machine struct {
	cores                   []int
	control, generator, pmd int
	root                    bool
}

// claimMachine also moves this process to control's core, which its children inherit.
func claimMachine() (m machine, err error) {
	var allowed, control unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return m, fmt.Errorf("find the usable cores: %w", err)
	}
	for core := 0; len(m.cores) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			m.cores = append(m.cores, core)
		}
	}
	last := len(m.cores) - 1
	m.control, m.generator, m.pmd, m.root = m.cores[0], m.cores[max(last-1, 0)], m.cores[last], os.Geteuid() == 0
	control.Set(m.control)
	return m, confine("/proc/self", &control)
}

func (m machine) describe() string {
	model, pages := "unknown processor", "no huge pages"
	info, _ := os.ReadFile("/proc/cpuinfo") // not every architecture names its model
	if _, rest, found := strings.Cut(string(info), "model name\t: "); found {
		model, _, _ = strings.Cut(rest, "\n")
	}
	if size := freeHugePages(); size > 0 {
		pages = size.String() + " of huge pages"
	}
	return fmt.Sprintf("%s, %d cores, %s, %s", model, len(m.cores), pages, dpdk.Version())
}

func freeHugePages() (size hugepages.Size) {
	pools, _ := hugepages.System.Pools() // none, then
	for _, pool := range pools {
		size += pool.FreeSize()
	}
	return size
}

// contender is one of the switches that are compared.
type contender struct {
	name    string
	takes   func(Workload) bool
	measure func(*subject, Workload) []float64
}

func contenders(m machine, o Options) ([]contender, error) {
	all := []contender{{"dpdkswitchd " + o.Version, func(Workload) bool { return true }, (*subject).measure}}
	if o.OVS {
		name, err := ovsVersion(m)
		if err != nil {
			return nil, err
		}
		takes := func(w Workload) bool { return !w.alone && name >= ovsName+w.ovsSince }
		all = append(all, contender{name, takes, func(s *subject, w Workload) []float64 {
			s.stock = true
			defer s.contest.endRun()
			return s.measure(w)
		}})
	}
	if o.VPP != "" {
		name, err := vppVersion(m, o.VPP)
		if err != nil {
			return nil, err
		}
		all = append(all, contender{name, func(w Workload) bool { return w.onVPP != nil }, func(s *subject, w Workload) []float64 { return s.measureVPP(o.VPP, w) }})
	}
	return all, nil
}

// turn is one switch's life, in which it serves so many runs.
type turn struct{ contender, runs int }

// turns has the contenders alternate, so that all meet the same noise.
func (w Workload) turns(all []contender, runs int) (turns []turn) {
	each := 1
	if w.lasting {
		each = runs
	}
	for range runs / each {
		for i, c := range all {
			if c.takes(w) {
				turns = append(turns, turn{i, each})
			}
		}
	}
	return turns
}

// Run measures the workloads. One that fails says so in its rows, and the others go on.
func Run(ctx context.Context, o Options) (*Report, error) {
	m, err := claimMachine()
	if err != nil {
		return nil, err
	}
	all, err := contenders(m, o)
	if err != nil {
		return nil, err
	}
	report := &Report{Date: time.Now().UTC().Truncate(time.Second), Machine: m.describe(), Runs: o.Runs}
	for _, c := range all {
		report.Switches = append(report.Switches, c.name)
	}
	done, total := 0, 0
	for _, w := range o.Workloads {
		total += len(w.turns(all, o.Runs))
	}
	for _, w := range o.Workloads {
		rows, contest := newRows(w, len(all)), newContest()
		for _, t := range w.turns(all, o.Runs) {
			o.Progress(done, total, w.Name+" on "+all[t.contender].name)
			done++
			if w.missing != nil && w.missing(m) != "" {
				rows.skip(w.missing(m))
				continue
			}
			s := &subject{ctx: ctx, machine: m, binary: o.Binary, window: o.Window, runs: t.runs, contest: contest}
			values := all[t.contender].measure(s, w)
			if ctx.Err() != nil {
				return nil, errors.New("interrupted")
			}
			rows.record(t.contender, values, string(s.tuning), s.err)
		}
		report.Rows = append(report.Rows, rows...)
	}
	o.Progress(total, total, "")
	return report, nil
}
