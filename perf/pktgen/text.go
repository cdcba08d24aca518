package pktgen

import (
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/perf/page"
)

func frameRate(n float64) string { return page.Scaled(n, "pps") }
func bitRate(n float64) string   { return page.Scaled(n, "bit/s") }

func percent(n float64) string {
	if n == 0 {
		return "0%"
	}
	return page.Figure(n) + "%"
}

func (s Speed) ofLine() string {
	if s.Percent == 0 && s.Frames > 0 {
		return "-"
	}
	return percent(s.Percent)
}

func (s Speed) String() string {
	text := frameRate(s.Frames) + ", " + bitRate(s.Bits)
	if s.Percent > 0 {
		text += ", " + s.ofLine() + " of the line"
	}
	return text
}

func (r Report) String() string {
	text := fmt.Sprintf("offered     %12d  %v, for %.1f s\n", r.Offered, r.Out, r.Seconds) +
		fmt.Sprintf("received    %12d  %v\n", r.Received, r.In) +
		fmt.Sprintf("lost        %12d  %.4f%%, of which the sending queue refused %d\n", r.Lost(), r.LossPercent(), r.Refused)
	for _, line := range []struct {
		name  string
		count uint64
		about string
	}{
		{"new flows", r.NewOffered, fmt.Sprintf("of which %d were received", r.NewReceived)},
		{"duplicates", r.Duplicates, "not counted as received"},
		{"changed", r.Changed, "unlike any frame of the capture, so they may include duplicates and others' frames"},
		{"late", r.Late, "too late to tell from duplicates, and counted as lost"},
		{"misdirected", r.Misdirected, "came back to the device that sent them"},
		{"foreign", r.Foreign, "not of this trial"},
	} {
		if line.count > 0 {
			text += fmt.Sprintf("%-11s %12d  %s\n", line.name, line.count, line.about)
		}
	}
	if l := r.Latency; l != nil {
		text += fmt.Sprintf("reordered   %12d\nlatency     median %.1f µs, 99%% %.1f µs, 99.9%% %.1f µs, longest %.1f µs\n", r.Reordered, l.Median, l.P99, l.P999, l.Max)
	}
	if len(r.Streams) > 0 {
		text += "\n" + layOut(r.streamTable())
	}
	return text
}

func (s Step) String() string {
	return fmt.Sprintf("%d offered at %s, %d lost (%s)", s.Offered, frameRate(s.Out.Frames), s.Lost(), percent(s.LossPercent()))
}

func (s Search) String() string {
	verdict := "is"
	if s.Saturated {
		verdict = "is beyond what was offered,"
	} else if s.HeldUp {
		verdict = "is, as the generator was held up, at least"
	}
	return fmt.Sprintf("\nThe zero-loss rate %s %s:\n%v\nAt half of it:\n%v", verdict, frameRate(s.Best.Out.Frames), s.Best, s.HalfLoad)
}

func (r *Result) String() string {
	switch {
	case r.Report != nil && r.Settings.Plan.SendOnly:
		return fmt.Sprintf("offered     %12d  %v, for %.1f s\nrefused     %12d  by the sending queue\n", r.Offered, r.Out, r.Seconds, r.Refused)
	case r.Report != nil:
		return r.Report.String()
	case r.Search != nil:
		return r.Search.String()
	case len(r.Sizes) == 0:
		return ""
	}
	return "\n" + layOut(r.sizeTable()) + r.footnote()
}

func (r *Result) footnote() string {
	for _, s := range r.Sizes {
		if s.Throughput.Saturated || s.Throughput.HeldUp || s.BackToBack != nil && s.BackToBack.Saturated {
			return "≥ marks a figure that is the limit of the generator, or of the rate that was asked for, and not of the switch.\n"
		}
	}
	return ""
}

// The tables serve both the terminal and the page. The first row of each is its heading.

func layOut(table [][]string) string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, cells := range table {
		for i := range cells {
			cells[i] = logging.Printable(cells[i])
		}
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	columns.Flush()
	return text.String()
}

func count(n uint64) string { return strconv.FormatUint(n, 10) }

func (l *Latency) cells() []string {
	if l == nil {
		return []string{"-", "-", "-"}
	}
	return []string{page.Figure(l.Median) + " µs", page.Figure(l.P99) + " µs", page.Figure(l.Max) + " µs"}
}

var latencyHeadings = []string{"Median", "99%", "Longest"}

func (r Report) streamTable() [][]string {
	table := [][]string{append([]string{"Stream", "Offered", "Received", "Bits in", "Lost", "Loss", "Duplicates", "Reordered"}, latencyHeadings...)}
	for _, s := range r.Streams {
		table = append(table, append([]string{
			s.Name, frameRate(s.Out.Frames), frameRate(s.In.Frames), bitRate(s.In.Bits), count(s.Lost()), percent(s.LossPercent()), count(s.Duplicates), count(s.Reordered),
		}, s.Latency.cells()...))
	}
	return table
}

func (r *Result) sizeTable() [][]string {
	atLeast := map[bool]string{true: "≥ "}
	table := [][]string{append(append([]string{"Size", "Throughput", "Bits", "Of line"}, latencyHeadings...), "Burst")}
	for _, s := range r.Sizes {
		out, burst := s.Throughput.Best.Out, "-"
		if b := s.BackToBack; b != nil {
			if burst = fmt.Sprintf("%s%.0f", atLeast[b.Saturated], b.Mean); len(b.Longest) > 1 {
				burst += fmt.Sprintf(" ± %.0f", b.Deviation)
			}
		}
		cells := []string{sizeName(s.Size), atLeast[s.Throughput.Saturated || s.Throughput.HeldUp] + frameRate(out.Frames), bitRate(out.Bits), out.ofLine()}
		table = append(table, append(append(cells, s.Latency.cells()...), burst))
	}
	return table
}

func trialTable(trials []Step) [][]string {
	table := [][]string{append([]string{"Test", "Rate out", "Of line", "Rate in", "Offered", "Lost", "Loss", "Duplicates", "Reordered"}, latencyHeadings...)}
	for _, s := range trials {
		table = append(table, append([]string{
			s.Test, frameRate(s.Out.Frames), s.Out.ofLine(), frameRate(s.In.Frames), count(s.Offered), count(s.Lost()), percent(s.LossPercent()), count(s.Duplicates), count(s.Reordered),
		}, s.Latency.cells()...))
	}
	return table
}
