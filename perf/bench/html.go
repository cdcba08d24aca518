package bench

import (
	_ "embed"
	"html/template"
	"io"
	"slices"
)

//go:embed report.html
var page string

// plot is the rows that have one unit, and so one scale.
type plot struct {
	Metric
	Rows    []Row
	Highest float64
}

// Percent places a value on the plot's scale.
func (p plot) Percent(value float64) float64 { return 100 * value / p.Highest }

// Spread returns where a result's lowest value lies on the scale, and how far it is to the highest.
func (p plot) Spread(r Result) [2]float64 {
	return [2]float64{p.Percent(slices.Min(r.Values)), p.Percent(slices.Max(r.Values) - slices.Min(r.Values))}
}

func (r *Report) plots() (plots []plot) {
	for _, row := range r.Rows {
		at := slices.IndexFunc(plots, func(p plot) bool { return p.Unit == row.Unit })
		if at < 0 {
			at, plots = len(plots), append(plots, plot{Metric: row.Metric, Highest: 1e-9})
		}
		plots[at].Rows = append(plots[at].Rows, row)
		for _, result := range row.Results {
			plots[at].Highest = slices.Max(append([]float64{plots[at].Highest}, result.Values...))
		}
	}
	return plots
}

// WriteHTML writes the report as one page that needs no other file.
func (r *Report) WriteHTML(out io.Writer) error {
	return template.Must(template.New("").Parse(page)).Execute(out, struct {
		*Report
		Plots []plot
	}{r, r.plots()})
}
