package pktgen

import (
	"cmp"
	_ "embed"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/perf/page"
)

//go:embed report.html
var reportPage string

type section struct {
	Title string
	Table [][]string
}

type view struct {
	Title, Headline, Failure, Footnote string
	Sizes, Summary, Streams, Settings  [][]string
	Throughput, Loss, Latency          *page.Chart
	Trials                             []section
}

// WriteHTML writes the result as one page that needs no other file.
func (r *Result) WriteHTML(out io.Writer) error {
	v := view{Title: "Traffic report", Failure: r.Failure, Settings: r.Settings.table(), Footnote: r.footnote()}
	sizes := r.Sizes
	switch {
	case r.Report != nil:
		v.Headline = fmt.Sprintf("Of %d frames, offered at %v, %d were lost.", r.Offered, r.Out, r.Lost())
		v.Summary, sizes = trialTable([]Step{{Test: "all", Report: *r.Report}}), []SizeResult{{Size: -1, Latency: r.Latency}}
		if len(r.Streams) > 0 {
			v.Streams = r.streamTable()
		}
	case r.Search != nil:
		v.Title, v.Headline = "Zero-loss report", fmt.Sprintf("The highest rate within the tolerated loss was %v.", r.Best.Out)
		v.Summary = trialTable([]Step{{Test: "at that rate", Report: r.Best}, {Test: "at half of it", Report: r.HalfLoad}})
		if sizes = []SizeResult{{Size: -1, Latency: r.HalfLoad.Latency}}; len(r.Best.Streams) > 0 {
			v.Streams = r.Best.streamTable()
		}
	default:
		v.Title = "RFC 2544 report"
		if len(sizes) > 0 {
			v.Sizes, v.Throughput = r.sizeTable(), r.throughputChart()
		}
	}
	v.Loss = &page.Chart{XTitle: "Offered rate, as a part of the highest", YTitle: "Frames lost", XText: percent, YText: percent}
	v.Latency = &page.Chart{XTitle: "Part of the frames", YTitle: "Came back within", XText: ninesText, YText: microsecondsText, LogY: true, XStep: 1}
	for _, s := range sizes {
		name, trials := "all frames", slices.Clone(r.Trials)
		if s.Size >= 0 {
			name, trials = sizeName(s.Size), slices.DeleteFunc(trials, func(t Step) bool { return t.Size != s.Size })
		}
		v.Loss.Add(name, lossPoints(trials))
		v.Latency.Add(name, s.Latency.points())
	}
	v.Trials = r.trialSections()
	return page.Write(out, reportPage, v)
}

func (r *Result) trialSections() (sections []section) {
	for rest := r.Trials; len(rest) > 0; {
		n := slices.IndexFunc(rest, func(t Step) bool { return t.Size != rest[0].Size })
		if n < 0 {
			n = len(rest)
		}
		title := fmt.Sprintf("%d trials", n)
		if len(r.Settings.Plan.Tests) > 0 {
			title = sizeName(rest[0].Size) + ": " + title
		}
		sections, rest = append(sections, section{title, trialTable(rest[:n])}), rest[n:]
	}
	return sections
}

func (r *Result) throughputChart() *page.Chart {
	c := &page.Chart{XTitle: "Frame size in bytes", YTitle: "Throughput", XText: func(n float64) string { return fmt.Sprint(n) }, YText: frameRate}
	var measured, line []page.Point
	for _, s := range r.Sizes {
		out := s.Throughput.Best.Out
		// A line that is far faster would flatten the rest.
		if measured = append(measured, page.Point{X: float64(s.Size), Y: out.Frames}); out.Percent >= 10 {
			line = append(line, page.Point{X: float64(s.Size), Y: out.Frames * 100 / out.Percent})
		}
	}
	if len(measured) > 1 {
		c.Add("measured", measured)
	}
	if len(line) == len(measured) && len(line) > 1 {
		c.Add("the line's limit", line)
	}
	return c
}

func lossPoints(trials []Step) (points []page.Point) {
	for _, t := range trials {
		if t.Test != TestBackToBack {
			points = append(points, page.Point{X: t.Out.Frames, Y: t.LossPercent()})
		}
	}
	slices.SortFunc(points, func(a, b page.Point) int { return cmp.Compare(a.X, b.X) })
	for i := range points {
		points[i].X = 100 * points[i].X / max(points[len(points)-1].X, 1)
	}
	return points
}

// points gives each further nine of a percentile the same width, so that the tail shows.
func (l *Latency) points() (points []page.Point) {
	for i := 0; l != nil && i < len(l.Distribution); i++ {
		points = append(points, page.Point{X: -math.Log10(1 - l.Distribution[i].Percent/100), Y: l.Distribution[i].Microseconds})
	}
	return points
}

func ninesText(nines float64) string { return fmt.Sprintf("%.6g%%", 100-100*math.Pow(10, -nines)) }

func microsecondsText(n float64) string {
	return time.Duration(n * float64(time.Microsecond)).Round(10 * time.Nanosecond).String()
}

func (s *Settings) table() (rows [][]string) {
	add := func(present bool, name string, value any) {
		if present {
			rows = append(rows, []string{name, fmt.Sprint(value)})
		}
	}
	g, p := &s.Devices, &s.Plan
	limit := [...]string{frameRate(p.Limit.Value), bitRate(p.Limit.Value), percent(p.Limit.Value) + " of the line"}[p.Limit.Unit]
	if p.Limit.Value == 0 {
		limit = "as fast as the generator can"
	}
	add(true, "Measured", s.Date.Format("2006-01-02 15:04 UTC")+", by dpdkswitchd "+s.Version)
	add(true, "Sent from", g.Tx)
	add(true, "Received on", g.Rx)
	add(true, "Cores", len(g.Cores))
	add(g.LineRate > 0, "Line rate", bitRate(g.LineRate))
	add(!p.OwnTiming, "Highest rate, each way", limit)
	add(s.Seconds > 0, "Length of a trial", fmt.Sprint(s.Seconds, " s"))
	add(p.WarmUp > 0, "Warm-up", p.WarmUp)
	add(p.ZeroLoss || len(p.Tests) > 0, "Tolerated loss", percent(p.Tolerance))
	add(slices.Contains(p.Tests, TestBackToBack), "Searches for the burst", p.Repetitions)
	add(p.NewFlows > 0, "New flows a second", p.NewFlows)
	add(g.Near.Gateway.IsValid(), "Gateway", g.Near.Gateway)
	add(g.Far.Gateway.IsValid(), "Gateway of the way back", g.Far.Gateway)
	add(s.Capture != "", "Capture", s.Capture)
	for _, t := range g.Streams {
		text := t.String()
		if len(p.Tests) == 0 || slices.Contains(p.Sizes, 0) {
			text += ", " + strings.Trim(fmt.Sprint(t.Sizes), "[]") + " bytes"
		}
		add(true, strings.TrimSpace("Stream "+t.Name), text)
	}
	return rows
}
