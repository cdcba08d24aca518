package commands

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/probe"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/residence"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// classifierCommands lists the ovs-appctl commands about where the forwarder finds a packet's rules.
func (s *set) classifierCommands() []unixctl.Command {
	return []unixctl.Command{
		report("classifier/show", "", s.showClassifiers),
		command("classifier/pin", "bridge table|all resident|cached|auto", s.pinTables),
	}
}

type classifiers struct {
	Tables    []residence.Status
	Subtables []listedSubtable
}

type listedSubtable struct {
	Core                        int // negative for a kernel-port worker
	InPort                      string
	RecircID                    uint32
	Rank, Megaflows, RecentHits int
	Mask                        string
}

func (s *set) showClassifiers([]string) (_ fmt.Stringer, err error) {
	s.Credit()
	shown, names := classifiers{Tables: s.Cache.Residents()}, map[uint32]string{uint32(datapath.TunnelPort): "tunnel"}
	for id, name := range s.Pipeline.DeviceNames() {
		names[uint32(id)] = name
	}
	forwarder, ok := s.Flows.(datapath.Classifiers)
	if !ok {
		return shown, nil
	}
	s.Unlocked(func() {
		var subtables []datapath.Subtable
		subtables, err = forwarder.Subtables()
		var m flow.Match
		for _, sub := range subtables {
			sub.Sample.Expand(&m)
			m.Key.Words()[flow.WordInPort] = sub.Origin
			port := cmp.Or(names[m.Key.InPort.Get()], fmt.Sprint(m.Key.InPort.Get()))
			shown.Subtables = append(shown.Subtables, listedSubtable{sub.Core, port, m.Key.RecircID.Get(), sub.Rank + 1, sub.Megaflows, sub.Hits, probe.Mask(&m)})
		}
		slices.SortStableFunc(shown.Subtables, func(a, b listedSubtable) int {
			return cmp.Or(cmp.Compare(a.Core, b.Core), cmp.Compare(a.InPort, b.InPort), cmp.Compare(a.RecircID, b.RecircID))
		})
	})
	return shown, err
}

func (c classifiers) String() string {
	lines := []string{"resident tables:"}
	for _, t := range c.Tables {
		lines = append(lines, "  "+t.String())
	}
	lines = append(lines, "subtables, in the order in which they are tried:")
	for _, sub := range c.Subtables {
		if sub.Rank == 1 {
			worker := "kernel ports"
			if sub.Core >= 0 {
				worker = fmt.Sprint("core ", sub.Core)
			}
			lines = append(lines, fmt.Sprintf("  %s, in_port(%s), recirc_id(%#x):", worker, sub.InPort, sub.RecircID))
		}
		lines = append(lines, fmt.Sprintf("    %d. megaflows:%d, recent hits:%d, mask:%s", sub.Rank, sub.Megaflows, sub.RecentHits, sub.Mask))
	}
	for i, line := range lines {
		lines[i] = logging.Printable(line)
	}
	return strings.Join(lines, "\n") + "\n"
}

func (s *set) pinTables(args []string) (string, error) {
	b, err := s.BridgeNamed(args[0])
	if err != nil {
		return "", err
	}
	var tables []uint8
	if id, err := strconv.ParseUint(args[1], 10, 8); err == nil && int(id) < table.NumTables {
		tables = []uint8{uint8(id)}
	} else if args[1] != "all" {
		return "", fmt.Errorf("%.40q is no table; give a number below %d, or all", args[1], table.NumTables)
	}
	place, known := map[string]residence.Place{"resident": residence.Resident, "cached": residence.Cached, "auto": residence.Anywhere}[args[2]]
	if !known {
		return "", fmt.Errorf("%.40q is no place for a table; give resident, cached or auto", args[2])
	}
	for id := 0; args[1] == "all" && id < table.NumTables; id++ {
		if place == residence.Anywhere || b.Tables.Tables[id].Len() > 0 {
			tables = append(tables, uint8(id))
		}
	}
	s.Cache.Pin(b.Pipeline, tables, place, s.Now())
	return "", nil
}
