package fleet

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Table prints answers batch by batch. A column never narrows, so later batches line up under earlier ones.
type Table struct {
	Out    io.Writer
	widths []int
	total  map[string]uint64
	rows   int
}

var (
	tableCounters = []string{"rx_packets", "tx_packets", "rx_dropped", "tx_dropped"}
	tableHeader   = []string{"SWITCH", "BRIDGE", "INTERFACE", "IFACE-ID", "OFPORT", "STATE", "RX-PACKETS", "TX-PACKETS", "RX-DROPS", "TX-DROPS", "ERROR"}
)

func counterCells(names []string, counters Counters) (cells []string) {
	for _, name := range names {
		if n, ok := counters[name]; ok {
			cells = append(cells, strconv.FormatUint(n, 10))
		} else {
			cells = append(cells, "")
		}
	}
	return cells
}

// Add prints a batch.
func (t *Table) Add(batch []Answer) {
	var lines [][]string
	if t.widths == nil {
		lines, t.widths, t.total = append(lines, tableHeader), make([]int, len(tableHeader)), map[string]uint64{}
	}
	for _, a := range batch {
		cells := []string{a.Switch, a.Bridge, a.Interface, a.ID, "", cmp.Or(a.State, "no answer")}
		if a.Number > 0 {
			cells[4] = strconv.FormatInt(a.Number, 10)
		}
		lines = append(lines, append(append(cells, counterCells(tableCounters, a.Counters)...), cmp.Or(a.Error, a.Silence)))
		for name, n := range a.Counters {
			t.total[name] += n
		}
		if a.Silence == "" {
			t.rows++
		}
	}
	t.print(lines)
}

// Finish prints the totals of several interfaces.
func (t *Table) Finish() {
	if t.rows > 1 {
		t.print([][]string{append([]string{"total", "", "", "", "", ""}, counterCells(tableCounters, t.total)...)})
	}
}

func (t *Table) print(lines [][]string) {
	for _, cells := range lines {
		for i, cell := range cells {
			t.widths[i] = max(t.widths[i], utf8.RuneCountInString(printable(cell)))
		}
	}
	var text strings.Builder
	for _, cells := range lines {
		var line strings.Builder
		for i, cell := range cells {
			if i < len(t.widths)-1 {
				cell = cmp.Or(cell, "-")
			}
			fmt.Fprintf(&line, "%-*s  ", t.widths[i], printable(cell))
		}
		text.WriteString(strings.TrimRight(line.String(), " ") + "\n")
	}
	fmt.Fprint(t.Out, text.String())
}
