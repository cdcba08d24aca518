package perf

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

// Table lays out rows in columns. Its first row is the heading, in which a
// leading > aligns a column to the right.
type Table [][]string

// Add appends a row. Control characters in it become escapes.
func (t *Table) Add(cells ...any) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = logging.Printable(fmt.Sprint(cell))
	}
	*t = append(*t, row)
}

// Lines returns the heading and the rows, or nothing if there are no rows.
func (t Table) Lines() (all []string) {
	if len(t) < 2 {
		return nil
	}
	heading, widths := make([]string, len(t[0])), make([]int, len(t[0]))
	for i, title := range t[0] {
		heading[i] = strings.TrimPrefix(title, ">")
	}
	rows := append([][]string{heading}, t[1:]...)
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], ansi.StringWidth(cell))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			if padding := strings.Repeat(" ", widths[i]-ansi.StringWidth(cell)); t[0][i] != heading[i] {
				line.WriteString(padding + cell + "  ")
			} else {
				line.WriteString(cell + padding + "  ")
			}
		}
		all = append(all, strings.TrimRight(line.String(), " "))
	}
	return all
}

// LinkState is "up", "down" or "failed".
func LinkState(i *vswitch.InterfaceState) string {
	switch {
	case i.OFPort == 0:
		return "failed"
	case i.LinkUp:
		return "up"
	}
	return "down"
}

// Summary sums up the caches in a line.
func (s *Snapshot) Summary() string {
	return fmt.Sprintf("megaflows %d, masks %d, connections %d", s.SlowPath.Cache.Flows, s.SlowPath.Cache.Masks, s.Conntrack.Connections)
}

// String is the overview that "dpdkswitchd show" prints.
func (s *Snapshot) String() string {
	sections := []string{"dpdkswitchd " + s.Version + ": " + s.Summary()}
	for _, table := range []Table{s.bridgeTable(), s.residentTable(), s.interfaceTable(), s.socketTable(), s.queueTable(), s.treeTable(), s.neighborTable(), s.pmdTable(), s.exporterTable(), s.databaseTable(), s.problemTable()} {
		if all := table.Lines(); all != nil {
			sections = append(sections, strings.Join(all, "\n"))
		}
	}
	return strings.Join(sections, "\n\n") + "\n"
}

func (s *Snapshot) exporterTable() Table {
	table := Table{{"EXPORTER", "BRIDGE", ">SAMPLES", ">DATAGRAMS", ">FAILED", "COLLECTORS"}}
	for _, x := range s.Exporters {
		table.Add(x.Name, x.Bridge, x.Samples, x.Sent, x.Failed, strings.TrimSuffix(fmt.Sprint(x.Targets)[1:], "]"))
	}
	return table
}

func (s *Snapshot) bridgeTable() Table {
	table := Table{{"BRIDGE", ">FLOWS", ">GROUPS", ">METERS", "CONTROLLERS"}}
	for _, b := range s.SlowPath.Bridges {
		var states []string
		for _, c := range b.Controllers {
			states = append(states, c.Target+map[bool]string{true: " (connected)", false: " (not connected)"}[c.Connected])
		}
		table.Add(b.Name, b.Flows, b.Groups, b.Meters, strings.Join(states, ", "))
	}
	return table
}

func (s *Snapshot) residentTable() Table {
	table := Table{{"BRIDGE", ">TABLE", "STATE", "WHY", ">RULES", ">BYTES", ">SEARCHES"}}
	for _, t := range s.SlowPath.Residents {
		table.Add(t.Bridge, t.Table, t.State, cmp.Or(t.Error, t.Cause.String(), "pinned"), t.Rules, t.Bytes, t.Hits)
	}
	return table
}

func (s *Snapshot) interfaceTable() Table {
	table := Table{{"BRIDGE", ">PORT", "INTERFACE", "TYPE", "LINK", ">RECEIVED", ">SENT", "DROPPED"}}
	eachPort(s, func(i port, _ ...string) {
		number := map[uint16]string{0: "-", ofproto.LocalPort: "LOCAL"}[i.OFPort]
		table.Add(i.Bridge, cmp.Or(number, fmt.Sprint(i.OFPort)), i.Name, i.Type, LinkState(i), i.RxPackets, i.TxPackets, describeDrops(i.Drops, i.DeviceDrops))
	})
	return table
}

func describeDrops(drops vswitch.Drops, byDevice uint64) string {
	var reasons []string
	for _, reason := range slices.Sorted(maps.Keys(drops)) {
		reasons = append(reasons, fmt.Sprint(reason, "=", drops[reason]))
	}
	if byDevice > 0 {
		reasons = append(reasons, fmt.Sprint("by_device=", byDevice))
	}
	return strings.Join(reasons, " ")
}

func (s *Snapshot) pmdTable() Table {
	table := Table{{">CORE", ">NODE", ">LOAD", ">PACKETS", "QUEUES"}}
	pmds.each(s, func(w *Worker, _ ...string) {
		const mostNamed = 8
		var names []string
		load := 0.0
		for _, q := range w.Queues {
			names, load = append(names, fmt.Sprint(q.Interface, ":", q.Queue)), load+q.Load
		}
		if len(names) > mostNamed {
			names = append(names[:mostNamed], fmt.Sprint("and ", len(names)-mostNamed, " more"))
		}
		table.Add(w.Core, w.Node, fmt.Sprintf("%.0f%%", 100*load), w.Packets, strings.Join(names, " "))
	})
	return table
}

func (s *Snapshot) databaseTable() Table {
	table := Table{{"DATABASE", ">ROWS", ">FILE BYTES"}}
	for _, db := range s.Databases {
		table.Add(db.Name, db.Rows, db.FileBytes)
	}
	return table
}

func (s *Snapshot) problemTable() Table {
	table := Table{{"FAILED", "WHY"}}
	if s.ForwarderError != "" {
		table.Add("the forwarder", s.ForwarderError)
	}
	for _, i := range s.Interfaces {
		if i.Error != "" {
			table.Add(i.Name, i.Error)
		}
	}
	sockets.where(func(k socket) bool { return k.Error != "" }).each(s, func(k socket, _ ...string) { table.Add(k.Name, k.Error) })
	return table
}
