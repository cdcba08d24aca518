package bench

import (
	"cmp"
	_ "embed"
	"io"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/perf/page"
)

//go:embed report.html
var reportPage string

// topics say what is measured in each unit.
var topics = map[string]struct{ title, about string }{
	"Mpps":   {"Forwarding rate", "Millions of frames a second."},
	"Gbit/s": {"Bulk TCP", "Gigabits of payload a second."},
	"µs":     {"Latency", "Microseconds from the generator, through the switch and back."},
	"ms":     {"Time to start, or to make a change", "Milliseconds."},
	"k/s":    {"Setting up flows and connections", "Thousands a second."},
	"%":      {"Fairness under a flood", "Percent of the established flows' frames that arrive."},
	"MiB":    {"Memory", "Mebibytes."},
	"bytes":  {"Memory for each entry", "Bytes."},
	"times":  {"Ratios", "One rate over another of the same switch, or over that of the bare devices."},
}

// plot is the rows that have one unit.
type plot struct {
	Metric
	Rows []Row
}

func (p plot) Title() string { return cmp.Or(topics[p.Unit].title, p.Name) }
func (p plot) About() string { return cmp.Or(topics[p.Unit].about, "In "+p.Unit+".") }

// OneScale reports whether the rows measure one thing, so that their bars can be compared.
func (p plot) OneScale() bool {
	return !slices.ContainsFunc(p.Rows, func(row Row) bool { return row.Name != p.Name })
}

// Percent places a value of a row on its scale.
func (p plot) Percent(of Row, value float64) float64 {
	rows, highest := []Row{of}, 1e-9
	if p.OneScale() {
		rows = p.Rows
	}
	for _, row := range rows {
		for _, result := range row.Results {
			highest = slices.Max(append([]float64{highest}, result.Values...))
		}
	}
	return 100 * value / highest
}

// Spread returns where a result's lowest value lies on the scale, and how far it is to the highest.
func (p plot) Spread(of Row, r Result) [2]float64 {
	return [2]float64{p.Percent(of, slices.Min(r.Values)), p.Percent(of, slices.Max(r.Values)-slices.Min(r.Values))}
}

func (r *Report) plots() (plots []plot) {
	for _, row := range r.Rows {
		at := slices.IndexFunc(plots, func(p plot) bool { return p.Unit == row.Unit })
		if at < 0 {
			at, plots = len(plots), append(plots, plot{Metric: row.Metric})
		}
		plots[at].Rows = append(plots[at].Rows, row)
	}
	return plots
}

// WriteHTML writes the report as one page that needs no other file.
func (r *Report) WriteHTML(out io.Writer) error {
	return page.Write(out, reportPage, struct {
		*Report
		Plots []plot
	}{r, r.plots()})
}
