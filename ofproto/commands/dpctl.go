package commands

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/megaflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/probe"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/trace"
)

// cacheCommands lists the ovs-appctl commands about megaflows. They run under the lock.
func (s *set) cacheCommands() []unixctl.Command {
	return []unixctl.Command{
		{Name: "dpctl/dump-flows", Usage: "[-m] [--names | --no-names] [dp] [filter=flow]", MaxArgs: 5, Report: s.dumpAllMegaflows},
		{Name: "dpif/dump-flows", Usage: "[-m] [--names | --no-names] bridge", MinArgs: 1, MaxArgs: 3, Report: s.dumpBridgeMegaflows},
		{Name: "dpctl/del-flows", Usage: "[dp]", MaxArgs: 1, Run: s.purgeMegaflows},
		{Name: "dpif/show-dp-features", Usage: "bridge", MinArgs: 1, MaxArgs: 1, Report: s.showFeatures},
		{Name: "dpif/set-dp-features", Usage: "bridge [feature [true | false]]", MinArgs: 1, MaxArgs: 3, Run: s.setFeature},
		{Name: "revalidator/purge", Run: s.purgeMegaflows},
		{Name: "revalidator/wait", Run: s.settleMegaflows},
		{Name: "upcall/show", Report: s.showCache},
		{Name: "ofproto/trace", Usage: trace.Usage, MinArgs: 1, MaxArgs: 6, Run: s.tracer.Trace},
		{Name: "switch/trace", Usage: "[--brief] bridge flow [packet]", MinArgs: 2, MaxArgs: 4, Run: s.tracer.Explain},
		{Name: "ofproto/detrace", Usage: "ufid [pmd=core]", MinArgs: 1, MaxArgs: 2, Report: s.detrace},
	}
}

// dumpStyle says what a dump shows besides every masked field.
type dumpStyle struct{ names, ufids bool }

// dumpOptions separates the options of a dump from its other arguments.
func dumpOptions(args []string) (style dumpStyle, rest []string, err error) {
	for _, arg := range args {
		switch {
		case arg == "-m" || arg == "--more":
			style = dumpStyle{names: true, ufids: true}
		case arg == "--names":
			style.names = true
		case arg == "--no-names":
		case strings.HasPrefix(arg, "-") || strings.Contains(arg, "="):
			return style, nil, fmt.Errorf("%q is not implemented; the options are -m, --names and --no-names", arg)
		default:
			rest = append(rest, arg)
		}
	}
	style.names = style.names && !slices.Contains(args, "--no-names")
	return style, rest, nil
}

func (s *set) dumpAllMegaflows(args []string) (fmt.Stringer, error) {
	filter := new(flow.Match)
	if last := len(args) - 1; last >= 0 && strings.HasPrefix(args[last], "filter=") {
		var err error
		if filter, err = (openflow.Syntax{PortByName: s.deviceByName}).ParseMatch(strings.TrimPrefix(args[last], "filter=")); err != nil {
			return nil, fmt.Errorf("the filter: %w", err)
		}
		args = args[:last]
	}
	style, _, err := dumpOptions(args)
	if err != nil {
		return nil, err
	}
	return s.dumpMegaflows(nil, filter, style), nil
}

// deviceByName gives a datapath port's number, as in_port means it in a filter.
func (s *set) deviceByName(name string) (openflow.Port, bool) {
	for id, port := range s.Pipeline.Devices() {
		if port.Name == name {
			return openflow.Port(id), true
		}
	}
	return 0, false
}

func (s *set) dumpBridgeMegaflows(args []string) (fmt.Stringer, error) {
	style, rest, err := dumpOptions(args)
	if err != nil {
		return nil, err
	}
	b, err := s.BridgeNamed(strings.Join(rest, " "))
	if err != nil {
		return nil, err
	}
	return s.dumpMegaflows(b, new(flow.Match), style), nil
}

type listedMegaflow struct {
	UFID           string `json:",omitzero"`
	Match, Actions string
	Packets, Bytes uint64
	IdleSeconds    float64 `json:",omitzero"`
}

func (f listedMegaflow) AppendLine(b []byte) []byte {
	ufid, used := "", "never"
	if f.UFID != "" {
		ufid = "ufid:" + f.UFID + ", "
	}
	if f.Packets > 0 {
		used = fmt.Sprintf("%.3fs", f.IdleSeconds)
	}
	return fmt.Appendf(b, "%s%s, packets:%d, bytes:%d, used:%s, actions:%s", ufid, f.Match, f.Packets, f.Bytes, used, f.Actions)
}

// dumpMegaflows describes the megaflows of one bridge's devices, or with nil all,
// as far as the packets that made them pass a filter.
func (s *set) dumpMegaflows(only *bridge.Bridge, filter *flow.Match, style dumpStyle) fmt.Stringer {
	s.Credit()
	now, flows := s.Now(), s.Cache.Snapshot()
	ports := s.Pipeline.DeviceNames()
	wanted := map[datapath.PortID]bool{}
	for id, port := range s.Pipeline.Devices() {
		wanted[id] = only != nil && port.Bridge() == only.Pipeline
	}
	var format probe.Formatter
	if style.names {
		format.PortNames = ports
	}
	return unixctl.Stream(func(yield func(listedMegaflow) bool) {
		for f := range flows {
			if only != nil && !wanted[datapath.PortID(f.Key.InPort.Get())] || !filter.Matches(f.Key) {
				continue
			}
			item := listedMegaflow{Match: format.Match(f.Key, f.Mask), Actions: format.Actions(f.Key, f.Actions), Packets: f.Packets, Bytes: f.Bytes}
			if f.Packets > 0 {
				item.IdleSeconds = now.Sub(f.Used).Seconds()
			}
			if style.ufids {
				item.UFID = probe.UFID(f.Key, f.Mask).String()
			}
			if !yield(item) {
				return
			}
		}
	})
}

func (s *set) purgeMegaflows([]string) (string, error) {
	s.Drain()
	s.Cache.Purge(s.Now())
	return "", nil
}

func (s *set) settleMegaflows([]string) (string, error) {
	s.Drain()
	s.Credit()
	return "", nil
}

func (s *set) showCache([]string) (fmt.Stringer, error) {
	stats, limits := s.Cache.Stats(), s.Cache.Limits()
	text := fmt.Sprintf(`netdev@ovs-netdev:
  flows         : (current %d) (limit %d)
  masks         : %d
  max idle      : %dms
  misses        : (total %d) (uncached %d)
  revalidated   : (total %d) (changed %d)
  expired       : %d
  frozen states : %d
`, stats.Flows, limits.MaxFlows, stats.Masks, limits.MaxIdle.Milliseconds(), stats.Misses, stats.Uncached,
		stats.Revalidated, stats.Replaced, stats.Expired, s.Pipeline.States())
	return unixctl.Reply(text, struct {
		megaflow.Stats
		Limit, FrozenStates int
		MaxIdleSeconds      float64
	}{stats, limits.MaxFlows, s.Pipeline.States(), limits.MaxIdle.Seconds()}), nil
}
