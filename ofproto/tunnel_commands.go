package ofproto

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

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/route"
)

func (s *Switch) tunnelCommands() []unixctl.Command {
	commands := []unixctl.Command{
		command("tnl/ports/show", "[-v]", s.showListeners),
		command("ovs/route/show", "", s.onRoutes(s.showRoutes)),
		command("ovs/route/lookup", "ip_addr [pkt_mark=mark]", s.onRoutes(s.lookUpRoute)),
		command("ovs/route/add", "ip_addr/prefix_len out_br_name [gw] [pkt_mark=mark]", s.onRoutes(s.addRoute)),
		command("ovs/route/del", "ip_addr/prefix_len [pkt_mark=mark]", s.onRoutes(s.deleteRoute)),
	}
	for _, family := range []string{"tnl/neigh/", "tnl/arp/"} {
		commands = append(commands,
			command(family+"show", "", s.showNeighbors),
			command(family+"set", "BRIDGE IP MAC", s.setNeighbor),
			command(family+"flush", "", s.flushNeighbors),
			command(family+"aging", "[SECS]", s.ageNeighbors))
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

func (s *Switch) showListeners([]string) (string, error) {
	var text strings.Builder
	text.WriteString("Listening ports:\n")
	for _, l := range s.pipeline.Tunnels.Listeners() {
		fmt.Fprintf(&text, "%v (%d) ref_cnt=%d\n", l, datapath.TunnelPort, s.pipeline.Tunnels.Ports(l))
	}
	return text.String(), nil
}

// onRoutes runs a command with the host's routes freshly read, and any pkt_mark argument taken off.
func (s *Switch) onRoutes(run func(args []string, mark uint32) (string, error)) func([]string) (string, error) {
	return func(args []string) (_ string, err error) {
		var mark uint64
		if last := len(args) - 1; last > 0 {
			if text, ok := strings.CutPrefix(args[last], "pkt_mark="); ok {
				args = args[:last]
				mark, err = parseNumber("pkt_mark", text, 0, math.MaxUint32)
			}
		}
		if err = errors.Join(err, s.surveyNow()); err != nil {
			return "", err
		}
		defer s.sync()
		defer s.reviewTunnels()
		return run(args, uint32(mark))
	}
}

func (s *Switch) showRoutes([]string, uint32) (string, error) {
	var cached []route.Entry
	var err error
	s.unlocked(func() { cached, err = route.Kernel{}.Entries() })
	routes := s.pipeline.Routes
	var text strings.Builder
	show := func(origin string, entries []route.Entry, suffix string) {
		slices.SortStableFunc(entries, func(a, b route.Entry) int { return a.Prefix.Compare(b.Prefix) })
		for _, e := range entries {
			fmt.Fprintf(&text, "%s: %v", origin, e.Prefix)
			if e.Mark != 0 {
				fmt.Fprintf(&text, " MARK %d", e.Mark)
			}
			fmt.Fprintf(&text, " dev %s", e.Device)
			if e.Gateway.IsValid() {
				fmt.Fprintf(&text, " GW %v", e.Gateway)
			}
			if src := cmp.Or(e.Src, routes.SourceOn(e.Device, cmp.Or(e.Gateway, e.Prefix.Addr()))); src.IsValid() {
				fmt.Fprintf(&text, " SRC %v", src)
			}
			fmt.Fprintln(&text, suffix)
		}
	}
	text.WriteString("Route Table:\n")
	show("Cached", routes.Local(), " local")
	show("User", routes.User(), "")
	show("Cached", cached, "")
	return text.String(), err
}

func (s *Switch) lookUpRoute(args []string, mark uint32) (string, error) {
	dst, err := parseAddr(args[0])
	if err != nil || len(args) > 1 {
		return "", cmp.Or(err, errMarkSyntax)
	}
	r, err := s.pipeline.Routes.Lookup(route.Query{Dst: dst, Mark: mark})
	return fmt.Sprintf("src %v\ngateway %v\ndev %s\n", r.Src, cmp.Or(r.Gateway, netip.IPv6Unspecified()), r.Device), err
}

var errMarkSyntax = errors.New("the last argument must have the form pkt_mark=NUMBER")

func (s *Switch) addRoute(args []string, mark uint32) (string, error) {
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
	if !s.pipeline.Routes.SourceOn(e.Device, prefix.Addr()).IsValid() {
		return "", fmt.Errorf("%q has no address from which to reach %v; give it one with \"ip address add\"", e.Device, prefix)
	}
	s.pipeline.Routes.Add(e)
	return "OK", nil
}

func (s *Switch) deleteRoute(args []string, mark uint32) (string, error) {
	prefix, err := parsePrefix(args[0])
	if err != nil || len(args) > 1 {
		return "", cmp.Or(err, errMarkSyntax)
	}
	if !s.pipeline.Routes.Delete(prefix, mark) {
		return "", fmt.Errorf("no route to %v was added with ovs/route/add; remove one of the kernel's with \"ip route del\"", prefix)
	}
	return "OK", nil
}

func (s *Switch) showNeighbors([]string) (string, error) {
	s.drain()
	var text strings.Builder
	const row = "%-46s%-20s%s\n"
	fmt.Fprintf(&text, row+"%s\n", "IP", "MAC", "Bridge", strings.Repeat("=", 74))
	for _, n := range s.pipeline.Neighbors.Entries() {
		fmt.Fprintf(&text, row, n.Addr, macText(n.MAC), n.Device)
	}
	return text.String(), nil
}

func (s *Switch) setNeighbor(args []string) (string, error) {
	addr, addrErr := parseAddr(args[1])
	mac, macErr := parseMAC(args[2])
	if err := errors.Join(addrErr, macErr); err != nil {
		return "", err
	}
	s.pipeline.Neighbors.Set(route.Hop{Device: args[0], Addr: addr}, mac, s.now())
	s.sync()
	return "OK", nil
}

func (s *Switch) flushNeighbors([]string) (string, error) {
	s.pipeline.Neighbors.Flush()
	s.sync()
	return "OK", nil
}

func (s *Switch) ageNeighbors(args []string) (string, error) {
	if len(args) == 0 {
		return strconv.Itoa(int(s.pipeline.Neighbors.Aging / time.Second)), nil
	}
	seconds, err := parseNumber("aging time", args[0], 1, 3600)
	if err == nil {
		s.pipeline.Neighbors.Aging = time.Duration(seconds) * time.Second
	}
	return "OK", err
}
