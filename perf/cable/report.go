package cable

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"

	"golang.org/x/sys/unix"
)

// Report is all that a bug report needs of two ports.
type Report struct {
	Version, DPDK, Kernel string
	Ports                 [2]Port
	Checks                []Check
	Rates                 []Rate
}

// Port describes one end of the cable.
type Port struct {
	Device     string
	Speed      uint64 // bits per second
	Status     map[string]string
	Statistics map[string]uint64
}

// Outcome is that of a check.
type Outcome string

// The outcomes.
const (
	Passed      Outcome = "ok"
	Failed      Outcome = "FAILED"
	Unsupported Outcome = "unsupported"
)

// Check is one thing that was tried.
type Check struct {
	Name    string
	Outcome Outcome
	Detail  string
}

// Rate is what one core sent and received, in frames a second.
type Rate struct {
	Direction      string
	Size           int // with the CRC
	Offloads       bool
	Sent, Received float64
}

func newReport(version string) *Report {
	var host unix.Utsname
	_ = unix.Uname(&host) // it fails only on a bad pointer
	return &Report{Version: version, Kernel: unix.ByteSliceToString(host.Release[:]) + " " + unix.ByteSliceToString(host.Machine[:])}
}

func (r *Report) add(name, detail string, err error) {
	switch {
	case errors.Is(err, errUnsupported):
		r.Checks = append(r.Checks, Check{name, Unsupported, ""})
	case err != nil:
		r.Checks = append(r.Checks, Check{name, Failed, err.Error()})
	default:
		r.Checks = append(r.Checks, Check{name, Passed, detail})
	}
}

// Failures counts the checks that failed.
func (r *Report) Failures() (count int) {
	for _, c := range r.Checks {
		if c.Outcome == Failed {
			count++
		}
	}
	return count
}

// WriteText writes the report for people. It leaves out the counters that are zero.
func (r *Report) WriteText(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "dpdkswitchd %s, %s, Linux %s\n\n", r.Version, r.DPDK, r.Kernel)
	a, b := r.Ports[0], r.Ports[1]
	fmt.Fprintf(w, "PORT\tA\tB\ndevice\t%s\t%s\nMbit/s\t%d\t%d\n", a.Device, b.Device, a.Speed/1e6, b.Speed/1e6)
	writeSideBySide(w, a.Status, b.Status)
	fmt.Fprint(w, "\nCHECK\tOUTCOME\n")
	for _, c := range r.Checks {
		fmt.Fprintf(w, "%s\t%s\t%s\n", c.Name, c.Outcome, c.Detail)
	}
	fmt.Fprint(w, "\nDIRECTION\tBYTES\tOFFLOADS\tSENT MPPS\tRECEIVED MPPS\tGBIT/S\n")
	for _, rate := range r.Rates {
		fmt.Fprintf(w, "%s\t%d\t%t\t%.3f\t%.3f\t%.2f\n", rate.Direction, rate.Size, rate.Offloads, rate.Sent/1e6, rate.Received/1e6, rate.Received*float64(8*rate.Size)/1e9)
	}
	fmt.Fprint(w, "\nCOUNTER\tA\tB\n")
	writeSideBySide(w, a.Statistics, b.Statistics)
	return w.Flush()
}

func writeSideBySide[V comparable](w io.Writer, a, b map[string]V) {
	var zero V
	for _, key := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))))) {
		if a[key] != zero || b[key] != zero {
			fmt.Fprintf(w, "%s\t%v\t%v\n", key, a[key], b[key])
		}
	}
}
