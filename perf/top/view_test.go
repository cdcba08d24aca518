package top

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/dpdkswitchd/dpdkswitchd/perf"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

// after is a switch that has run for so many seconds. Its last port is the busiest.
func after(seconds uint64) *perf.Snapshot {
	s := &perf.Snapshot{Time: time.Unix(int64(seconds), 0), Workers: []perf.Worker{{IsPMD: true, Core: 3}}}
	s.Workers[0].BusyNanos, s.Workers[0].IdleNanos, s.Workers[0].Packets = seconds*25e7, seconds*75e7, seconds*5e6
	for n := range uint64(100) {
		s.Interfaces = append(s.Interfaces, vswitch.InterfaceState{Name: fmt.Sprint("p", n), OFPort: 1})
		s.Interfaces[n].RxPackets = seconds * n * 1000
	}
	s.Drops = vswitch.Drops{"meter": 7 * seconds}
	s.Interfaces[99].Name, s.Interfaces[99].Drops = "\x1b[2J日本", s.Drops
	return s
}

func TestTheScreenShowsRatesAndFits(t *testing.T) {
	v := interval{after(10), after(12), perf.BusyFlows{{Match: strings.Repeat("m", 300), Actions: "drop", PacketsPerSecond: 1234}}}
	text := ansi.Strip(v.screen("", 120, 24))
	for _, want := range []string{`\n3 +■{5}·{15} +25% +5.0M +50 `, `of 100\)\nINTERFACE.*\n\\x1b\[2J日本 +down +99.0k`, `1.2k +drop +mmm`, `meter +7 +84 +\\x1b`} {
		if !regexp.MustCompile(want).MatchString(text) {
			t.Errorf("no %s in:\n%s", want, text)
		}
	}
	for _, size := range [][2]int{{0, 0}, {1, 1}, {20, 5}, {80, 24}, {300, 200}} {
		lines := strings.Split(v.screen("status", size[0], size[1]), "\n")
		for _, line := range lines {
			if ansi.StringWidth(line) > size[0] || len(lines) > max(size[1], 1) {
				t.Fatalf("%d lines, one %q, do not fit %v", len(lines), line, size)
			}
		}
	}
}

func TestEightyColumnsLoseNoFigure(t *testing.T) {
	before, now := after(10), after(12)
	for _, s := range []*perf.Snapshot{before, now} {
		s.Interfaces[99].Name, s.Interfaces[99].Bridge, s.Interfaces[99].Type = "vhu12345678-9ab", "br-provider", "dpdkvhostuserclient"
	}
	match := "in_port(vhu12345678-9ab),eth(src=02:00:00:00:00:01,dst=02:00:00:00:00:02),eth_type(0x0800),ipv4(dst=10.0.0.0/255.0.0.0,frag=no)"
	text := ansi.Strip(interval{before, now, perf.BusyFlows{{Match: match, Actions: "drop"}}}.screen("", 80, 24))
	for _, want := range []string{"MAX GAP", "0.00 ms", "TX BIT/S", "DROP/S", "vhu12345678-9ab", "frag=no)", "drop band", "of 100)"} {
		if !strings.Contains(text, want) || strings.Contains(text, "…") {
			t.Fatalf("no %s, or something is cut off, in:\n%s", want, text)
		}
	}
}

func TestShortFigures(t *testing.T) {
	for n, want := range map[float64]string{0: "0", 999.4: "999", 999.6: "1.0k", 999_960: "1.0M", 14.88e6: "14.9M", 1.8e19: "18.0E"} {
		if got := short(n); got != want {
			t.Errorf("%v is %s, want %s", n, got, want)
		}
	}
}
