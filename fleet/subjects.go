package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// subject is a kind of thing that can span switches.
type subject struct {
	noun              string
	details, counters []string // the columns of a table
	canonical         func(name string) (string, error)
	find              func(ctx context.Context, s *session, names []string) ([]Place, error)
}

var subjects = map[string]*subject{
	"ports":       {"port", []string{"bridge", "interface", "ofport", "state"}, tableCounters, func(name string) (string, error) { return name, nil }, findPorts},
	"flows":       {"cookie", []string{"bridge"}, []string{"flows", "packets", "bytes"}, canonicalCookie, findFlows},
	"addresses":   {"address", []string{"bridge", "port", "vlan", "age"}, []string{"entries"}, canonicalMAC, findAddresses},
	"connections": {"connection", []string{"zone", "state", "translated"}, []string{"entries"}, canonicalIP, findConnections},
}

// Subjects lists what Combine can ask about.
func Subjects() []string { return slices.Sorted(maps.Keys(subjects)) }

// findPorts takes the interfaces of one iface-id, or else of one name, for one port.
func findPorts(ctx context.Context, s *session, names []string) (places []Place, err error) {
	for _, a := range s.ask(ctx, names) {
		if a.Silence != "" {
			return nil, errors.New(a.Silence)
		}
		details := map[string]string{"bridge": a.Bridge, "port": a.Port, "interface": a.Interface, "state": a.State}
		if a.Number > 0 {
			details["ofport"] = strconv.FormatInt(a.Number, 10)
		} else {
			details["error"] = a.Error
		}
		places = append(places, Place{thing: cmp.Or(a.ID, a.Interface), answers: []string{a.Bridge, a.Port, a.Interface, a.ID}, Details: details, Counters: a.Counters})
	}
	return places, nil
}

func parseCookie(text string) (cookie, mask uint64, err error) {
	value, maskText, masked := strings.Cut(text, "/")
	cookie, err = strconv.ParseUint(value, 0, 64)
	if mask = math.MaxUint64; masked && maskText != "-1" && err == nil {
		mask, err = strconv.ParseUint(maskText, 0, 64)
	}
	if err != nil {
		err = fmt.Errorf("%q is not a cookie; write one such as 0x2a, or with a mask 0x2a00/0xff00", text)
	}
	return cookie & mask, mask, err
}

func canonicalCookie(text string) (string, error) {
	_, _, err := parseCookie(text)
	return text, err
}

func findFlows(ctx context.Context, s *session, names []string) (places []Place, err error) {
	request := &openflow.FlowStatsRequest{FlowFilter: *openflow.AllFlows()}
	if len(names) == 1 {
		request.Cookie, request.CookieMask, _ = parseCookie(names[0])
	}
	for _, bridge := range s.bridges() {
		conn, err := s.channel(ctx, bridge)
		if err != nil {
			return nil, err
		}
		sums, unreadable := map[uint64]Counters{}, 0
		err = ask(ctx, s, bridge, &openflow.TLVTableRequest{}, func(r *openflow.TLVTableReply) { conn.Codec.TLV = r.Map })
		err = errors.Join(err, ask(ctx, s, bridge, request, func(r *openflow.FlowDump) {
			unreadable += r.Unreadable
			for _, f := range r.Flows {
				if sums[f.Cookie] == nil {
					sums[f.Cookie] = Counters{}
				}
				sum := sums[f.Cookie]
				if sum["flows"]++; f.Packets != openflow.Unknown && f.Bytes != openflow.Unknown {
					sum["packets"] += f.Packets
					sum["bytes"] += f.Bytes
				}
			}
		}))
		if err != nil {
			return nil, fmt.Errorf("bridge %q: %w", nameOf(bridge), err)
		}
		details := map[string]string{"bridge": nameOf(bridge)}
		for cookie, sum := range sums {
			answers := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
				value, mask, _ := parseCookie(name)
				return cookie&mask != value
			})
			if len(answers) > 0 || len(names) == 0 {
				places = append(places, Place{thing: fmt.Sprintf("%#x", cookie), answers: answers, Details: details, Counters: sum})
			}
		}
		if unreadable > 0 {
			places = append(places, Place{thing: "unreadable", Details: details, Counters: Counters{"flows": uint64(unreadable)}})
		}
	}
	return places, nil
}

func canonicalMAC(text string) (string, error) {
	mac, err := net.ParseMAC(text)
	if err != nil {
		return "", fmt.Errorf("%q is not an Ethernet address, such as 02:00:00:00:00:01", text)
	}
	return mac.String(), nil
}

func findAddresses(ctx context.Context, s *session, names []string) (places []Place, err error) {
	for _, bridge := range s.bridges() {
		stations, err := s.stations(ctx, bridge)
		if err != nil {
			return nil, err
		}
		for _, e := range stations {
			if len(names) == 0 || slices.Contains(names, e.mac) {
				details := map[string]string{"bridge": nameOf(bridge), "port": e.port, "vlan": e.vlan, "age": e.age}
				places = append(places, Place{thing: e.mac, answers: []string{e.mac}, Details: details, Counters: Counters{"entries": 1}})
			}
		}
	}
	return places, nil
}

func canonicalIP(text string) (string, error) {
	address, err := netip.ParseAddr(text)
	if err != nil {
		return "", fmt.Errorf("%q is not an IP address", text)
	}
	return address.String(), nil
}

const tuplePattern = `\(src=([^,]+),dst=([^,)]+)(?:,sport=(\d+),dport=(\d+)|,id=(\d+))?[^)]*\)`

var (
	connectionLine  = regexp.MustCompile(`^(\w+),orig=` + tuplePattern + `,reply=` + tuplePattern)
	connectionZone  = regexp.MustCompile(`,zone=(\d+)`)
	connectionState = regexp.MustCompile(`\(state=(\w+)`)
)

// ends takes the five groups of a tuplePattern.
func ends(tuple []string) (src, dst string) {
	if tuple[2]+tuple[4] == "" {
		return tuple[0], tuple[1]
	} else if tuple[2] == "" { // ICMP
		return net.JoinHostPort(tuple[0], tuple[4]), net.JoinHostPort(tuple[1], tuple[4])
	}
	return net.JoinHostPort(tuple[0], tuple[2]), net.JoinHostPort(tuple[1], tuple[3])
}

// findConnections takes the entries of one original tuple for one connection, in whatever zones.
func findConnections(ctx context.Context, s *session, names []string) (places []Place, err error) {
	dump, err := s.control(ctx, "dpctl/dump-conntrack")
	for line := range strings.Lines(dump) {
		mentioned := func(name string) bool {
			return strings.Contains(line, "="+name+",") || strings.Contains(line, "="+name+")")
		}
		answers := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !mentioned(name) })
		if len(names) > 0 && len(answers) == 0 {
			continue
		}
		parts := connectionLine.FindStringSubmatch(line)
		if parts == nil {
			return nil, fmt.Errorf("cannot read the connection %.200q", line)
		}
		src, dst := ends(parts[2:7])
		details := map[string]string{"zone": "0"}
		if newDst, newSrc := ends(parts[7:12]); newSrc != src || newDst != dst {
			details["translated"] = newSrc + ">" + newDst
		}
		for name, pattern := range map[string]*regexp.Regexp{"zone": connectionZone, "state": connectionState} {
			if found := pattern.FindStringSubmatch(line); found != nil {
				details[name] = found[1]
			}
		}
		places = append(places, Place{thing: parts[1] + " " + src + ">" + dst, answers: answers, Details: details, Counters: Counters{"entries": 1}})
	}
	return places, err
}
