package commands

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/route"
)

func (s *set) tunnelCommands() []unixctl.Command {
	commands := []unixctl.Command{
		report("tnl/ports/show", "[-v]", s.showListeners),
		report("ovs/route/show", "", onRoutes(s, s.showRoutes)),
		report("ovs/route/lookup", "address [pkt_mark=N]", onRoutes(s, s.lookUpRoute)),
		command("ovs/route/add", "prefix bridge [gateway] [pkt_mark=N]", onRoutes(s, s.addRoute)),
		command("ovs/route/del", "prefix [pkt_mark=N]", onRoutes(s, s.deleteRoute)),
	}
	for _, family := range []string{"tnl/neigh/", "tnl/arp/"} {
		commands = append(commands,
			report(family+"show", "", s.showNeighbors),
			command(family+"set", "bridge address mac", s.setNeighbor),
			command(family+"flush", "", s.flushNeighbors),
			command(family+"aging", "[seconds]", s.ageNeighbors))
	}
	return commands
}

func parseAddr(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(text)
	if err != nil || addr.Zone() != "" {
		return addr, fmt.Errorf("%q is not an IP address", text)
	}
	return addr.Unmap(), nil
}

func parsePrefix(text string) (netip.Prefix, error) {
	if addr, err := parseAddr(text); err == nil {
		return addr.Prefix(addr.BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return prefix, fmt.Errorf("%q is not a prefix, such as 10.0.0.0/24", text)
	}
	return prefix.Masked(), nil
}

type listedListener struct {
	Listener string
	Ports    int
}

func (l listedListener) String() string {
	return fmt.Sprintf("%s (%d) ref_cnt=%d", l.Listener, datapath.TunnelPort, l.Ports)
}

func (s *set) showListeners([]string) (fmt.Stringer, error) {
	var listed []listedListener
	for _, l := range s.Pipeline.Tunnels.Listeners() {
		listed = append(listed, listedListener{l.String(), s.Pipeline.Tunnels.Ports(l)})
	}
	return unixctl.List("Listening ports:\n", listed), nil
}

// onRoutes runs a command with the host's routes freshly read, and any pkt_mark argument taken off.
func onRoutes[T any](s *set, run func(args []string, mark uint32) (T, error)) func([]string) (T, error) {
	return func(args []string) (none T, err error) {
		var mark uint64
		if last := len(args) - 1; last > 0 {
			if text, ok := strings.CutPrefix(args[last], "pkt_mark="); ok {
				args = args[:last]
				mark, err = parseNumber("pkt_mark", text, 0, math.MaxUint32)
			}
		}
		if err = errors.Join(err, s.SurveyNow()); err != nil {
			return none, err
		}
		defer s.Sync()
		defer s.ReviewTunnels()
		return run(args, uint32(mark))
	}
}

type listedRoute struct {
	route.Entry
	// A route is the kernel's unless it was added ByHand. A Local one is to an address of the host.
	ByHand, Local bool
}

func (r listedRoute) String() string {
	text := fmt.Sprint("Cached: ", r.Prefix)
	if r.ByHand {
		text = fmt.Sprint("User: ", r.Prefix)
	}
	if r.Mark != 0 {
		text += fmt.Sprint(" MARK ", r.Mark)
	}
	if text += " dev " + r.Device; r.Gateway.IsValid() {
		text += fmt.Sprint(" GW ", r.Gateway)
	}
	if r.Src.IsValid() {
		text += fmt.Sprint(" SRC ", r.Src)
	}
	if r.Local {
		text += " local"
	}
	return text
}

// MarshalJSONTo gives the JSON form of Open vSwitch 4.0.
func (r listedRoute) MarshalJSONTo(to *jsontext.Encoder) error {
	type nextHop struct {
		Device  string     `json:"dev"`
		Gateway netip.Addr `json:"gateway,omitzero"`
	}
	table := unix.RT_TABLE_MAIN
	if r.Local {
		table = unix.RT_TABLE_LOCAL
	}
	return json.MarshalEncode(to, struct {
		Dst      netip.Addr `json:"dst"`
		Prefix   int        `json:"prefix"`
		Mark     uint32     `json:"mark,omitzero"`
		NextHops []nextHop  `json:"nexthops"`
		Src      netip.Addr `json:"prefsrc"`
		Table    int        `json:"table"`
		Local    bool       `json:"local"`
		User     bool       `json:"user"`
	}{r.Prefix.Addr(), r.Prefix.Bits(), r.Mark, []nextHop{{r.Device, r.Gateway}}, cmp.Or(r.Src, netip.IPv6Unspecified()), table, r.Local, r.ByHand})
}

func (s *set) showRoutes([]string, uint32) (fmt.Stringer, error) {
	var kernel []route.Entry
	var err error
	s.Unlocked(func() { kernel, err = route.Kernel{}.Entries() })
	routes := s.Pipeline.Routes
	var listed []listedRoute
	add := func(entries []route.Entry, r listedRoute) {
		slices.SortStableFunc(entries, func(a, b route.Entry) int { return a.Prefix.Compare(b.Prefix) })
		for _, r.Entry = range entries {
			r.Src = cmp.Or(r.Src, routes.SourceOn(r.Device, cmp.Or(r.Gateway, r.Prefix.Addr())))
			listed = append(listed, r)
		}
	}
	add(routes.Local(), listedRoute{Local: true})
	add(routes.User(), listedRoute{ByHand: true})
	add(kernel, listedRoute{})
	return unixctl.List("Route Table:\n", listed), err
}

func (s *set) lookUpRoute(args []string, mark uint32) (fmt.Stringer, error) {
	dst, err := parseAddr(args[0])
	if err != nil || len(args) > 1 {
		return nil, cmp.Or(err, errMarkSyntax)
	}
	r, err := s.Pipeline.Routes.Lookup(route.Query{Dst: dst, Mark: mark})
	return unixctl.Reply(fmt.Sprintf("src %v\ngateway %v\ndev %s\n", r.Src, cmp.Or(r.Gateway, netip.IPv6Unspecified()), r.Device), r), err
}

var errMarkSyntax = errors.New("the last argument must have the form pkt_mark=NUMBER")

func (s *set) addRoute(args []string, mark uint32) (string, error) {
	prefix, err := parsePrefix(args[0])
	if err != nil {
		return "", err
	}
	if len(args) < 2 || len(args) > 3 {
		return "", errors.New("give a prefix and a bridge, then any gateway, then any pkt_mark=NUMBER")
	}
	e := route.Entry{Prefix: prefix, Mark: mark, Route: route.Route{Device: args[1]}}
	if len(args) == 3 {
		if e.Gateway, err = parseAddr(args[2]); err != nil {
			return "", err
		}
	}
	if !s.Pipeline.Routes.SourceOn(e.Device, prefix.Addr()).IsValid() {
		return "", fmt.Errorf("%q has no address from which to reach %v; give it one with \"ip address add\"", e.Device, prefix)
	}
	s.Pipeline.Routes.Add(e)
	return "OK", nil
}

func (s *set) deleteRoute(args []string, mark uint32) (string, error) {
	prefix, err := parsePrefix(args[0])
	if err != nil || len(args) > 1 {
		return "", cmp.Or(err, errMarkSyntax)
	}
	if !s.Pipeline.Routes.Delete(prefix, mark) {
		return "", fmt.Errorf("no route to %v was added with ovs/route/add; remove one of the kernel's with \"ip route del\"", prefix)
	}
	return "OK", nil
}

const neighborRow = "%-46s%-20s%s"

type listedNeighbor struct {
	route.Hop
	MAC string
}

func (n listedNeighbor) String() string { return fmt.Sprintf(neighborRow, n.Addr, n.MAC, n.Device) }

func (s *set) showNeighbors([]string) (fmt.Stringer, error) {
	s.Drain()
	var listed []listedNeighbor
	for _, n := range s.Pipeline.Neighbors.Entries() {
		listed = append(listed, listedNeighbor{n.Hop, macText(n.MAC)})
	}
	return unixctl.List(fmt.Sprintf(neighborRow+"\n%s\n", "IP", "MAC", "Bridge", strings.Repeat("=", 74)), listed), nil
}

func (s *set) setNeighbor(args []string) (string, error) {
	addr, addrErr := parseAddr(args[1])
	mac, macErr := parseMAC(args[2])
	if err := errors.Join(addrErr, macErr); err != nil {
		return "", err
	}
	s.Pipeline.Neighbors.Set(route.Hop{Device: args[0], Addr: addr}, mac, s.Now())
	s.Sync()
	return "OK", nil
}

func (s *set) flushNeighbors([]string) (string, error) {
	s.Pipeline.Neighbors.Flush()
	s.Sync()
	return "OK", nil
}

func (s *set) ageNeighbors(args []string) (string, error) {
	if len(args) == 0 {
		return strconv.Itoa(int(s.Pipeline.Neighbors.Aging / time.Second)), nil
	}
	seconds, err := parseNumber("aging time", args[0], 1, 3600)
	if err == nil {
		s.Pipeline.Neighbors.Aging = time.Duration(seconds) * time.Second
	}
	return "OK", err
}
