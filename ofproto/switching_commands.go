package ofproto

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/normal"
)

// command describes a command by its usage, in which optional arguments are in brackets.
func command(name, usage string, run func(args []string) (string, error)) unixctl.Command {
	words := len(strings.Fields(usage))
	return unixctl.Command{Name: name, Usage: usage, MinArgs: words - strings.Count(usage, "["), MaxArgs: words, Run: run}
}

func (s *Switch) switchingCommands() []unixctl.Command {
	const flushed = "the learnt entries are gone"
	return []unixctl.Command{
		command("fdb/show", "bridge", s.onBridge((*Bridge).showMACs)),
		command("fdb/add", "bridge port vlan mac", s.onBridge((*Bridge).addStaticMAC)),
		command("fdb/del", "bridge vlan mac", s.onBridge((*Bridge).deleteStaticMAC)),
		command("fdb/stats-show", "bridge", s.onBridge((*Bridge).showMACStats)),
		command("fdb/flush", "[bridge]", s.onSwitches(flushed, func(sw *normal.Switch) { sw.MACs.Flush() })),
		command("fdb/stats-clear", "[bridge]", s.onSwitches("the counts start again from zero", func(sw *normal.Switch) {
			sw.MACs.Stats = normal.MACStats{}
		})),
		command("mdb/show", "bridge", s.onBridge((*Bridge).showGroups)),
		command("mdb/flush", "[bridge]", s.onSwitches(flushed, func(sw *normal.Switch) { sw.Groups.Flush() })),
	}
}

// onBridge runs a command on the bridge that its first argument names. What it changes
// has reached packets when it returns.
func (s *Switch) onBridge(run func(b *Bridge, args []string) (string, error)) func([]string) (string, error) {
	return func(args []string) (string, error) {
		s.drain()
		b, err := s.bridgeNamed(args[0])
		if err != nil {
			return "", err
		}
		defer s.sync()
		return run(b, args[1:])
	}
}

// onSwitches changes the learning switch of the bridge that is named, or else of all.
func (s *Switch) onSwitches(reply string, change func(*normal.Switch)) func([]string) (string, error) {
	one := s.onBridge(func(b *Bridge, _ []string) (string, error) {
		change(b.pipeline.Normal)
		return reply, nil
	})
	return func(args []string) (string, error) {
		if len(args) > 0 {
			return one(args)
		}
		for _, name := range slices.Collect(maps.Keys(s.bridges)) {
			_, _ = one([]string{name}) // only a bridge that has just gone fails
		}
		return reply, nil
	}
}

func parseMAC(text string) (flow.MAC, error) {
	mac, err := net.ParseMAC(text)
	if err != nil || len(mac) != len(flow.MAC{}) {
		return flow.MAC{}, fmt.Errorf("%q is not an Ethernet address, such as 02:00:00:00:00:01", text)
	}
	return flow.MAC(mac), nil
}

func macText(mac flow.MAC) string { return net.HardwareAddr(mac[:]).String() }

func parseNumber(what, text string, low, high uint64) (uint64, error) {
	n, err := strconv.ParseUint(text, 0, 64)
	if err != nil || n < low || n > high {
		return 0, fmt.Errorf("%s %q is not a number from %d to %d", what, text, low, high)
	}
	return n, nil
}

func parseStation(vlan, mac string) (normal.Station, error) {
	vid, vlanErr := parseNumber("VLAN", vlan, 0, normal.VIDMask)
	address, macErr := parseMAC(mac)
	return normal.Station{MAC: address, VLAN: uint16(vid)}, errors.Join(vlanErr, macErr)
}

// portLabel names a port by the number of its first interface.
func portLabel(p *normal.Port) string { return numberLabel(p.Members[0]) }

func numberLabel(number uint16) string {
	if number == LocalPort {
		return "LOCAL"
	}
	return strconv.Itoa(int(number))
}

func (s *Switch) ageText(seen time.Time) string {
	if seen.IsZero() {
		return "static"
	}
	return fmt.Sprintf("%3d", s.now().Sub(seen)/time.Second)
}

func (b *Bridge) showMACs([]string) (string, error) {
	var text strings.Builder
	text.WriteString(" port  VLAN  MAC                Age\n")
	for _, e := range b.pipeline.Normal.MACs.Entries() {
		fmt.Fprintf(&text, "%5s  %4d  %s  %s\n", portLabel(e.Port), e.VLAN, macText(e.MAC), b.s.ageText(e.Seen))
	}
	return text.String(), nil
}

func (b *Bridge) addStaticMAC(args []string) (reply string, err error) {
	sw := b.pipeline.Normal
	station, err := parseStation(args[1], args[2])
	if err != nil {
		return "", err
	}
	to := sw.Named(args[0])
	for _, p := range b.ports {
		if to == nil && p.config.Name == args[0] {
			to = sw.PortOf(p.config.Number)
		}
	}
	switch was := sw.MACs.Lookup(station); {
	case to == nil:
		return "", fmt.Errorf("bridge %s has no port %q", b.name, args[0])
	case normal.IsMulticast(station.MAC):
		return "", errors.New("a multicast address cannot be tied to one port; add a flow for it")
	case was != nil && was != to && sw.MACs.IsStatic(station):
		reply = "replaced the static entry for port " + portLabel(was)
	case was != nil && was != to:
		reply = "replaced the entry that was learnt on port " + portLabel(was)
	}
	sw.MACs.AddStatic(station, to)
	return reply, nil
}

func (b *Bridge) deleteStaticMAC(args []string) (string, error) {
	station, err := parseStation(args[0], args[1])
	if err != nil {
		return "", err
	}
	if !b.pipeline.Normal.MACs.IsStatic(station) {
		return "", errors.New("that address and VLAN have no static entry; fdb/show lists them")
	}
	b.pipeline.Normal.MACs.RemoveStatic(station)
	return "", nil
}

func (b *Bridge) showMACStats([]string) (string, error) {
	macs := b.pipeline.Normal.MACs
	learnt, static, limit := macs.Size()
	return fmt.Sprintf(`Statistics for bridge %q:
  Current/maximum MAC entries in the table: %d/%d
  Current static MAC entries in the table : %d
  Total number of learned MAC entries     : %d
  Total number of expired MAC entries     : %d
  Total number of evicted MAC entries     : %d
  Total number of port moved MAC entries  : %d
`, b.name, learnt+static, limit, static, macs.Stats.Learned, macs.Stats.Expired, macs.Stats.Evicted, macs.Stats.Moved), nil
}

func (b *Bridge) showGroups([]string) (string, error) {
	if !b.pipeline.Normal.Snoop {
		return "", errors.New("the bridge does not snoop on multicast; set its mcast_snooping_enable=true")
	}
	var text strings.Builder
	text.WriteString(" port  VLAN  GROUP                Age\n")
	for _, e := range b.pipeline.Normal.Groups.Entries() {
		group := "querier      "
		if e.Addr.IsValid() {
			group = e.Addr.String()
		}
		fmt.Fprintf(&text, "%5s  %4d  %s         %s\n", portLabel(e.Port), e.VLAN, group, b.s.ageText(e.Seen))
	}
	return text.String(), nil
}
