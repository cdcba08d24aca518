package main

import (
	"fmt"
	"math"
	"os"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/term"

	"github.com/dpdkswitchd/dpdkswitchd/perf/page"
	"github.com/dpdkswitchd/dpdkswitchd/perf/pktgen"
)

// trialProgress writes to standard error: a line that it redraws on a terminal, and elsewhere one a second.
type trialProgress struct {
	lists  bool // each trial's outcome gets a line
	doing  string
	length time.Duration
	last   pktgen.Report
	drawn  bool
}

func (p *trialProgress) Begin(doing string, length time.Duration) {
	p.doing, p.length, p.last = doing, length, pktgen.Report{}
}

func (p *trialProgress) End(step pktgen.Step) {
	if p.erase(); p.lists {
		fmt.Fprintf(os.Stderr, "%s: %v\n", p.doing, step)
	}
}

func (p *trialProgress) erase() {
	if p.drawn {
		fmt.Fprint(os.Stderr, "\r"+ansi.EraseLineRight)
	}
	p.drawn = false
}

// live shows the rates since the last line, and the frames that are lost or still on their way.
func (p *trialProgress) live(r pktgen.Report) {
	width, _, err := term.GetSize(os.Stderr.Fd())
	elapsed, onTerminal := r.Seconds-p.last.Seconds, err == nil && width > 1
	if !onTerminal && elapsed < 1 || elapsed <= 0 {
		return
	}
	recent := func(now, before float64, unit string) string {
		return page.Scaled((now*r.Seconds-before*p.last.Seconds)/elapsed, unit)
	}
	clock := fmt.Sprintf("%.0f s", r.Seconds)
	if p.length != math.MaxInt64 {
		clock = fmt.Sprintf("%.0f/%.0f s", r.Seconds, math.Ceil(p.length.Seconds()))
	}
	line := fmt.Sprintf("%s  out %s  in %s, %s  missing %d  %s", clock, recent(r.Out.Frames, p.last.Out.Frames, "pps"),
		recent(r.In.Frames, p.last.In.Frames, "pps"), recent(r.In.Bits, p.last.In.Bits, "bit/s"), r.Lost(), p.doing)
	if p.last = r; onTerminal {
		fmt.Fprint(os.Stderr, "\r"+ansi.Truncate(line, width-1, "…")+ansi.EraseLineRight)
		p.drawn = true
	} else {
		fmt.Fprintln(os.Stderr, line)
	}
}
