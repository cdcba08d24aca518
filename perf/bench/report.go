package bench

import (
	"errors"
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
	// Advantage is how many times better dpdkswitchd's median is than the best other's.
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

// record takes a value for each row, from each of the runs that a switch served.
func (r rows) record(which int, values []float64, tuning string, err error) {
	for i := range r {
		if err != nil {
			r[i].Results[which].Error = err.Error()
		}
		for at := i; err == nil && at < len(values); at += len(r) {
			r[i].Results[which].add(values[at], tuning)
		}
		r[i].Advantage = 0
		for peer := 1; peer < len(r[i].Results); peer++ {
			if over := r[i].advantageOver(peer); over > 0 && (r[i].Advantage == 0 || over < r[i].Advantage) {
				r[i].Advantage = over
			}
		}
	}
}

func (r *Result) add(value float64, tuning string) {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		r.Error = "nothing was measured"
		return
	}
	r.Values = slices.Sorted(slices.Values(append(r.Values, value)))
	last := len(r.Values) - 1
	if r.Median = (r.Values[last/2] + r.Values[(last+1)/2]) / 2; value == r.Values[last] {
		r.Tuning = tuning
	}
}

// advantageOver is zero unless both switches have a figure.
func (r *Row) advantageOver(peer int) float64 {
	switch ours, other := r.Results[0].Median, r.Results[peer].Median; {
	case ours <= 0 || other <= 0:
		return 0
	case r.LowerIsBetter:
		return other / ours
	default:
		return ours / other
	}
}

// Summary has a sentence on each peer that shares several forwarding rates with dpdkswitchd.
func (r *Report) Summary() (sentences []string) {
	for peer := 1; peer < len(r.Switches); peer++ {
		var (
			all    Result
			logSum float64
			worst  string
		)
		for _, row := range r.Rows {
			if over := row.advantageOver(peer); over > 0 && row.Metric == rate[0] {
				if all.add(over, ""); over == all.Values[0] {
					worst = row.Workload
				}
				logSum += math.Log(over)
			}
		}
		// The median stands first, as a few rates at which a peer collapses can lift the mean.
		if count := len(all.Values); count > 1 {
			sentences = append(sentences, fmt.Sprintf("Over %s, the median of %d rates is %.2fx, the geometric mean %.2fx, and the lowest %.2fx (%s).",
				r.Switches[peer], count, all.Median, math.Exp(logSum/float64(count)), all.Values[0], worst))
		}
	}
	return sentences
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

// cells returns the table, whose first line is the heading.
func (r *Report) cells() [][]string {
	heading := append([]string{"Workload", "Measure"}, r.Switches...)
	if len(r.Switches) > 1 {
		heading = append(heading, "Advantage")
	}
	table := [][]string{heading}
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
		table = append(table, cells)
	}
	return table
}

func (r *Report) writeSummary(out io.Writer) (err error) {
	if sentences := r.Summary(); len(sentences) > 0 {
		_, err = fmt.Fprintf(out, "\n%s\n", strings.Join(sentences, "\n"))
	}
	return err
}

// WriteTable writes the report for a terminal.
func (r *Report) WriteTable(out io.Writer) error {
	table, lines := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), r.cells()
	for i, title := range lines[0] {
		if !slices.Contains(r.Switches, title) {
			lines[0][i] = strings.ToUpper(title)
		}
	}
	fmt.Fprintf(table, "%s\n\n", r.Machine)
	for _, cells := range lines {
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return errors.Join(table.Flush(), r.writeSummary(out))
}

// WriteMarkdown writes the same for a page of documentation.
func (r *Report) WriteMarkdown(out io.Writer) error {
	text := r.Machine + ".\n\n"
	for i, cells := range r.cells() {
		if i > 0 {
			cells[0] = "`" + cells[0] + "`"
		}
		if text += "| " + strings.Join(cells, " | ") + " |\n"; i == 0 {
			text += strings.Repeat("|---", len(cells)) + "|\n"
		}
	}
	_, err := io.WriteString(out, text)
	return errors.Join(err, r.writeSummary(out))
}
