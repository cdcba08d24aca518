package top

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/perf"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

const maxNameWidth, leastNameWidth = 24, 15

// interval is what happened between two snapshots.
type interval struct {
	before, now *perf.Snapshot
	flows       perf.BusyFlows
}

// rate takes a counter that went down, as after a restart, to have stood still.
func (v interval) rate(before, now uint64) float64 {
	if now <= before {
		return 0
	}
	return float64(now-before) / v.now.Time.Sub(v.before.Time).Seconds()
}

// short writes a figure in at most six characters.
func short(n float64) string {
	if n < 999.5 {
		return fmt.Sprintf("%.0f", n)
	}
	prefixes := "kMGTPE"
	for n /= 1000; n >= 999.95 && len(prefixes) > 1; n /= 1000 {
		prefixes = prefixes[1:]
	}
	return fmt.Sprintf("%.1f%c", n, prefixes[0])
}

func percent(part, whole uint64) string { return fmt.Sprintf("%.0f%%", 100*perf.Ratio(part, whole)) }

// shortName leaves room for the figures on a narrow screen.
func shortName(name string, width int) string {
	return ansi.Truncate(logging.Printable(name), min(max(width/5, leastNameWidth), maxNameWidth), "…")
}

func (v interval) title() string {
	return fmt.Sprintf("dpdkswitchd %s   in %s/s   out %s/s   dropped %s/s", v.now.Time.Format(time.TimeOnly),
		short(v.rate(v.before.Rx.Packets, v.now.Rx.Packets)), short(v.rate(v.before.Tx.Packets, v.now.Tx.Packets)),
		short(v.rate(perf.Sum(v.before.Drops), perf.Sum(v.now.Drops))))
}

func (v interval) workers(width int) perf.Table {
	barWidth := min(max(width-75, 5), 20)
	table := perf.Table{{"CORE", "BUSY", ">", ">PKT/S", ">NS/PKT", ">BURST", ">EMC", ">DPCLS", ">MISS/S", ">MAX GAP"}}
	for _, w := range v.now.Workers {
		if at := slices.IndexFunc(v.before.Workers, func(other perf.Worker) bool { return other.Number == w.Number }); at >= 0 {
			w = w.Since(v.before.Workers[at].WorkerCounters)
		}
		var bar, busy, cost, gap string
		if total := w.BusyNanos + w.IdleNanos; w.IsPMD {
			filled := int(float64(barWidth)*perf.Ratio(w.BusyNanos, total) + 0.5)
			bar, busy = strings.Repeat("■", filled)+strings.Repeat("·", barWidth-filled), percent(w.BusyNanos, total)
			cost, gap = short(perf.Ratio(w.BusyNanos, w.Packets)), fmt.Sprintf("%.2f ms", float64(w.LongestGapNanos)/1e6)
		}
		lookups := w.EMCHits + w.DpclsHits + w.Misses
		table.Add(w.Name(), bar, busy, short(v.rate(0, w.Packets)), cost, short(perf.Ratio(w.Packets, w.Bursts)),
			percent(w.EMCHits, lookups), percent(w.DpclsHits, lookups), short(v.rate(0, w.Misses)), gap)
	}
	return table
}

// ranked is a row and what it is sorted by.
type ranked struct {
	weight float64
	cells  []any
}

func busiestFirst(heading []string, rows []ranked) perf.Table {
	slices.SortStableFunc(rows, func(a, b ranked) int { return cmp.Compare(b.weight, a.weight) })
	table := perf.Table{heading}
	for _, row := range rows {
		table.Add(row.cells...)
	}
	return table
}

// eachInterface pairs each interface with its earlier self. A new one is its own.
func (v interval) eachInterface(visit func(before, now *vswitch.InterfaceState)) {
	earlier := map[string]*vswitch.InterfaceState{}
	for i := range v.before.Interfaces {
		earlier[v.before.Interfaces[i].Name] = &v.before.Interfaces[i]
	}
	for i := range v.now.Interfaces {
		now := &v.now.Interfaces[i]
		visit(cmp.Or(earlier[now.Name], now), now)
	}
}

func (v interval) ports(width int) perf.Table {
	var rows []ranked
	v.eachInterface(func(before, now *vswitch.InterfaceState) {
		rx, tx := v.rate(before.RxPackets, now.RxPackets), v.rate(before.TxPackets, now.TxPackets)
		dropped := v.rate(perf.Sum(before.Drops), perf.Sum(now.Drops))
		rows = append(rows, ranked{rx + tx + dropped, []any{
			shortName(now.Name, width), shortName(now.Bridge, width), shortName(now.Type, width), perf.LinkState(now),
			short(rx), short(8 * v.rate(before.RxBytes, now.RxBytes)), short(tx), short(8 * v.rate(before.TxBytes, now.TxBytes)), short(dropped),
		}})
	})
	return busiestFirst([]string{"INTERFACE", "BRIDGE", "TYPE", "LINK", ">RX PKT/S", ">RX BIT/S", ">TX PKT/S", ">TX BIT/S", ">DROP/S"}, rows)
}

func (v interval) busyFlows(width int) perf.Table {
	table := perf.Table{{">PKT/S", "ACTIONS", "MEGAFLOW"}}
	for _, f := range v.flows {
		table.Add(short(f.PacketsPerSecond), shortName(f.Actions, width), strings.TrimPrefix(f.Match, "recirc_id(0),"))
	}
	return table
}

func (v interval) drops(width int) perf.Table {
	var rows []ranked
	for reason := range datapath.NumDropReasons {
		name := reason.String()
		if v.now.Drops[name] == 0 {
			continue
		}
		worst, most := "", 0.0
		v.eachInterface(func(before, now *vswitch.InterfaceState) {
			if rate := v.rate(before.Drops[name], now.Drops[name]); rate > most {
				worst, most = now.Name, rate
			}
		})
		rate := v.rate(v.before.Drops[name], v.now.Drops[name])
		rows = append(rows, ranked{rate, []any{name, short(rate), short(float64(v.now.Drops[name])), shortName(worst, width), reason.Meaning()}})
	}
	return busiestFirst([]string{"DROPPED FOR", ">PKT/S", ">TOTAL", "MOST AT", "BECAUSE"}, rows)
}

// narrowed leaves out the named columns, one by one, until the table fits.
func narrowed(table perf.Table, width int, headings ...string) perf.Table {
	for _, heading := range headings {
		if !slices.ContainsFunc(table.Lines(), func(line string) bool { return ansi.StringWidth(line) > width }) {
			break
		}
		at := slices.Index(table[0], heading)
		for i, row := range table {
			table[i] = slices.Delete(row, at, at+1)
		}
	}
	return table
}

// folded lets a row that ends in long text go on in further lines.
func folded(row string, width int) []string {
	const indent, mostLines = "        ", 3
	lines := []string{row}
	for last := 0; ansi.StringWidth(lines[last]) > width && width > 2*len(indent) && len(lines) < mostLines; last++ {
		head := ansi.Truncate(lines[last], width, "")
		if cut := strings.LastIndexAny(head, ", "); cut > len(head)/2 {
			head = head[:cut+1]
		}
		lines = append(lines[:last], head, indent+lines[last][len(head):])
	}
	return lines
}

// screen fits the tables into a terminal. Rows are dealt out in turn, so a long table leaves room for the others.
func (v interval) screen(status string, width, height int) string {
	fit := func(line string) string { return ansi.Truncate(line, width, "…") }
	out := []string{ansi.Style{}.Bold().Styled(fit(v.title())), fit(status)}
	if both := v.title() + "   " + v.now.Summary(); ansi.StringWidth(both) <= width {
		out[0] = ansi.Style{}.Bold().Styled(both)
	} else {
		out = slices.Insert(out, 1, fit(v.now.Summary()))
	}
	var tables [][]string
	for _, table := range []perf.Table{
		narrowed(v.workers(width), width, ">BURST", ">DPCLS"), narrowed(v.ports(width), width, "TYPE", "BRIDGE", ">RX BIT/S", ">TX BIT/S"), v.busyFlows(width), v.drops(width),
	} {
		if lines := table.Lines(); lines != nil {
			tables = append(tables, lines)
		}
	}
	shown := make([]int, len(tables))
	for room, dealt := height-len(out)-2*len(tables), true; dealt; {
		dealt = false
		for i, lines := range tables {
			if next := shown[i] + 1; next < len(lines) && room >= len(folded(lines[next], width)) {
				shown[i], room, dealt = next, room-len(folded(lines[next], width)), true
			}
		}
	}
	for i, lines := range tables {
		above, heading := "", fit(lines[0])
		if rows := len(lines) - 1; shown[i] < rows {
			above = fit(fmt.Sprintf("%*s", width, fmt.Sprintf("(%d of %d)", shown[i], rows)))
		}
		out = append(out, above, ansi.Style{}.Reverse(true).Styled(heading+strings.Repeat(" ", max(0, width-ansi.StringWidth(heading)))))
		for _, row := range lines[1 : 1+shown[i]] {
			for _, line := range folded(row, width) {
				out = append(out, fit(line))
			}
		}
	}
	return strings.Join(out[:min(len(out), max(height, 1))], "\n")
}
