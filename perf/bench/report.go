package bench

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/perf/page"
)

// Report is all that Run measured.
type Report struct {
	Date     time.Time `json:"date"`
	Machine  string    `json:"machine"`
	Switches []string  `json:"switches"`
	Runs     int       `json:"runs"`
	Rows     []Row     `json:"rows"`
}

// Metric is one thing that a workload measures.
type Metric struct {
	Name          string `json:"metric"`
	Unit          string `json:"unit"`
	LowerIsBetter bool   `json:"lower_is_better"`
}

// Row is one metric of one workload.
type Row struct {
	Workload string `json:"workload"`
	About    string `json:"about"`
	Metric
	Skipped string   `json:"skipped,omitempty"`
	Results []Result `json:"results"` // one for each switch
	// Advantage is how many times better dpdkswitchd's median is than the other's.
	Advantage float64 `json:"advantage,omitempty"`
}

// Result is what one switch reached.
type Result struct {
	Values []float64 `json:"values"` // one for each run, in ascending order
	Median float64   `json:"median"`
	Tuning string    `json:"tuning,omitempty"` // of the highest value
	Error  string    `json:"error,omitempty"`
}

type rows []Row

func newRows(w Workload, switches int) (r rows) {
	for _, metric := range w.metrics {
		r = append(r, Row{Workload: w.Name, About: w.About, Metric: metric, Results: make([]Result, switches)})
	}
	return r
}

func (r rows) skip(reason string) {
	for i := range r {
		r[i].Skipped = reason
	}
}

func (r rows) record(which int, values []float64, tuning string, err error) {
	for i := range r {
		row, result := &r[i], &r[i].Results[which]
		if err != nil || math.IsNaN(values[i]) || math.IsInf(values[i], 0) {
			result.Error = "nothing was measured"
			if err != nil {
				result.Error = err.Error()
			}
			continue
		}
		result.Values = slices.Sorted(slices.Values(append(result.Values, values[i])))
		last := len(result.Values) - 1
		if result.Median = (result.Values[last/2] + result.Values[(last+1)/2]) / 2; values[i] == result.Values[last] {
			result.Tuning = tuning
		}
		if ours, other := row.Results[0].Median, row.Results[len(row.Results)-1].Median; which > 0 && ours > 0 && other > 0 {
			if row.Advantage = ours / other; row.LowerIsBetter {
				row.Advantage = other / ours
			}
		}
	}
}

// Failures lists the measurements that failed.
func (r *Report) Failures() (failures []string) {
	for _, row := range r.Rows {
		for i, result := range row.Results {
			if result.Error != "" {
				failures = append(failures, fmt.Sprintf("%s on %s: %s", row.Workload, r.Switches[i], logging.Printable(result.Error)))
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(failures)))
}

func (r Result) String() string {
	if r.Error != "" {
		return "failed"
	} else if len(r.Values) == 0 {
		return "-"
	}
	text := page.Figure(r.Median)
	if len(r.Values) > 1 {
		text += fmt.Sprintf(" (%s to %s)", page.Figure(r.Values[0]), page.Figure(r.Values[len(r.Values)-1]))
	}
	if r.Tuning != "" {
		text += ", " + r.Tuning
	}
	return text
}

// WriteTable writes the report for a terminal.
func (r *Report) WriteTable(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	heading := append([]string{"WORKLOAD", "MEASURE"}, r.Switches...)
	if len(r.Switches) > 1 {
		heading = append(heading, "ADVANTAGE")
	}
	fmt.Fprintf(table, "%s\n\n%s\n", r.Machine, strings.Join(heading, "\t"))
	for _, row := range r.Rows {
		cells := []string{row.Workload, row.Name + ", " + row.Unit}
		for _, result := range row.Results {
			cells = append(cells, result.String())
		}
		if row.Skipped != "" {
			clear(cells[2:])
			cells[2] = "skipped: " + row.Skipped
		}
		if row.Advantage > 0 {
			cells = append(cells, fmt.Sprintf("%.2fx", row.Advantage))
		} else if len(cells) < len(heading) {
			cells = append(cells, "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}
