package commands

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/normal"
)

func (s *set) switchingCommands() []unixctl.Command {
	const flushed = "the learnt entries are gone"
	return []unixctl.Command{
		{Name: "fdb/show", Usage: "[bridge]...", MaxArgs: unixctl.Unlimited, Report: s.showMACs},
		command("fdb/add", "bridge port vlan mac", onBridge(s, addStaticMAC)),
		command("fdb/del", "bridge vlan mac", onBridge(s, deleteStaticMAC)),
		report("fdb/stats-show", "bridge", onBridge(s, showMACStats)),
		command("fdb/flush", "[bridge]", s.onSwitches(flushed, func(sw *normal.Switch) { sw.MACs.Flush() })),
		command("fdb/stats-clear", "[bridge]", s.onSwitches("the counts start again from zero", func(sw *normal.Switch) {
			sw.MACs.Stats = normal.MACStats{}
		})),
		report("mdb/show", "bridge", onBridge(s, showGroups)),
		command("mdb/flush", "[bridge]", s.onSwitches(flushed, func(sw *normal.Switch) { sw.Groups.Flush() })),
	}
}

// onBridge runs a command on the bridge that its first argument names. What it changes
// has reached packets when it returns.
func onBridge[T any](s *set, run func(b *bridge.Bridge, args []string) (T, error)) func([]string) (T, error) {
	return func(args []string) (none T, _ error) {
		s.Drain()
		b, err := s.BridgeNamed(args[0])
		if err != nil {
			return none, err
		}
		defer s.Sync()
		return run(b, args[1:])
	}
}

// onSwitches changes the learning switch of the bridge that is named, or else of all.
func (s *set) onSwitches(reply string, change func(*normal.Switch)) func([]string) (string, error) {
	one := onBridge(s, func(b *bridge.Bridge, _ []string) (string, error) {
		change(b.Pipeline.Normal)
		return reply, nil
	})
	return func(args []string) (string, error) {
		if len(args) > 0 {
			return one(args)
		}
		for _, name := range slices.Collect(maps.Keys(s.Bridges)) {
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
func portLabel(p *normal.Port) string { return bridge.NumberLabel(p.Members[0]) }

// sighting is where and when an address was last heard of.
type sighting struct {
	Port       uint16
	VLAN       uint16
	Static     bool `json:",omitzero"`
	AgeSeconds int
}

func newSighting(now time.Time, p *normal.Port, vlan uint16, seen time.Time) sighting {
	if seen.IsZero() {
		return sighting{Port: p.Members[0], VLAN: vlan, Static: true}
	}
	return sighting{Port: p.Members[0], VLAN: vlan, AgeSeconds: int(now.Sub(seen) / time.Second)}
}

func (s sighting) line(address string) string {
	age := "static"
	if !s.Static {
		age = fmt.Sprintf("%3d", s.AgeSeconds)
	}
	return fmt.Sprintf("%5s  %4d  %s  %s", bridge.NumberLabel(s.Port), s.VLAN, address, age)
}

// listedMAC has the JSON form of Open vSwitch 4.0, with either an age or "static".
type listedMAC struct {
	MAC    string `json:"mac"`
	Port   uint16 `json:"port"`
	VLAN   uint16 `json:"vlan"`
	Age    *int   `json:"age,omitzero"`
	Static bool   `json:"static,omitzero"`

	seen sighting
}

// macTables holds the entries of each bridge.
type macTables map[string][]listedMAC

// String has a column for the bridge only if there are several.
func (tables macTables) String() string {
	names, width, heading := slices.Sorted(maps.Keys(tables)), 0, ""
	if len(names) > 1 {
		heading = " Bridge"
		for _, name := range append(slices.Clone(names), "Bridge") {
			width = max(width, len(logging.Printable(name))+2)
		}
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%-*s Port  VLAN  MAC                Age\n", width, heading)
	for _, name := range names {
		var label string
		if len(names) > 1 {
			label = " " + logging.Printable(name)
		}
		for _, e := range tables[name] {
			fmt.Fprintf(&text, "%-*s%s\n", width, label, e.seen.line(e.MAC))
			label = ""
		}
		if label != "" {
			fmt.Fprintln(&text, label)
		}
	}
	return text.String()
}

func (s *set) showMACs(names []string) (fmt.Stringer, error) {
	if s.Drain(); len(names) == 0 {
		names = slices.Collect(maps.Keys(s.Bridges))
	}
	tables := macTables{}
	for _, name := range names {
		b, err := s.BridgeNamed(name)
		if err != nil {
			return nil, err
		}
		tables[name] = listMACs(b)
	}
	return tables, nil
}

func listMACs(b *bridge.Bridge) (listed []listedMAC) {
	for _, e := range b.Pipeline.Normal.MACs.Entries() {
		seen := newSighting(b.Switch.Now(), e.Port, e.VLAN, e.Seen)
		entry := listedMAC{MAC: macText(e.MAC), Port: seen.Port, VLAN: seen.VLAN, Static: seen.Static, seen: seen}
		if !seen.Static {
			entry.Age = &seen.AgeSeconds
		}
		listed = append(listed, entry)
	}
	return listed
}

func addStaticMAC(b *bridge.Bridge, args []string) (reply string, err error) {
	sw := b.Pipeline.Normal
	station, err := parseStation(args[1], args[2])
	if err != nil {
		return "", err
	}
	to := sw.Named(args[0])
	for _, p := range b.Ports {
		if to == nil && p.Config.Name == args[0] {
			to = sw.PortOf(p.Config.Number)
		}
	}
	switch was := sw.MACs.Lookup(station); {
	case to == nil:
		return "", fmt.Errorf("bridge %q has no port %q", b.Name, args[0])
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

func deleteStaticMAC(b *bridge.Bridge, args []string) (string, error) {
	station, err := parseStation(args[0], args[1])
	if err != nil {
		return "", err
	}
	if !b.Pipeline.Normal.MACs.IsStatic(station) {
		return "", errors.New("that address and VLAN have no static entry; fdb/show lists them")
	}
	b.Pipeline.Normal.MACs.RemoveStatic(station)
	return "", nil
}

func showMACStats(b *bridge.Bridge, _ []string) (fmt.Stringer, error) {
	macs := b.Pipeline.Normal.MACs
	learnt, static, limit := macs.Size()
	text := fmt.Sprintf(`Statistics for bridge %q:
  Current/maximum MAC entries in the table: %d/%d
  Current static MAC entries in the table : %d
  Total number of learned MAC entries     : %d
  Total number of expired MAC entries     : %d
  Total number of evicted MAC entries     : %d
  Total number of port moved MAC entries  : %d
`, b.Name, learnt+static, limit, static, macs.Stats.Learned, macs.Stats.Expired, macs.Stats.Evicted, macs.Stats.Moved)
	return unixctl.Reply(text, struct {
		Entries, Static, Limit int
		normal.MACStats
	}{learnt + static, static, limit, macs.Stats}), nil
}

// listedGroup has no Group if it is a querier's port.
type listedGroup struct {
	Group netip.Addr `json:",omitzero"`
	sighting
}

func (e listedGroup) String() string {
	group := "querier      "
	if e.Group.IsValid() {
		group = e.Group.String()
	}
	return e.line(group + "       ")
}

func showGroups(b *bridge.Bridge, _ []string) (fmt.Stringer, error) {
	if !b.Pipeline.Normal.Snoop {
		return nil, errors.New("the bridge does not snoop on multicast; set its mcast_snooping_enable=true")
	}
	var listed []listedGroup
	for _, e := range b.Pipeline.Normal.Groups.Entries() {
		listed = append(listed, listedGroup{e.Addr, newSighting(b.Switch.Now(), e.Port, e.VLAN, e.Seen)})
	}
	return unixctl.List(" port  VLAN  GROUP                Age\n", listed), nil
}
