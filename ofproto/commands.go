package ofproto

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// maxWarpSteps bounds the ticks of one time/warp.
const maxWarpSteps = 100_000

// Register adds the switch's ovs-appctl commands.
func (s *Switch) Register(registry *unixctl.Registry) {
	for _, command := range append([]unixctl.Command{
		report("ofproto/list", "", s.listBridges),
		report("bridge/dump-flows", "bridge", s.listFlows),
		command("bridge/reconnect", "[bridge]", s.reconnect),
		command("time/stop", "", s.stopTime),
		command("time/warp", "[total_ms] ms", s.warpTime),
	}, slices.Concat(s.cacheCommands(), s.switchingCommands(), s.linkCommands(), s.tunnelCommands())...) {
		registry.Register(command.Within(func(args []string, run func([]string) error) error {
			s.lock()
			defer s.unlock()
			return run(args)
		}))
	}
}

// usage describes a command by its arguments, of which the optional ones are in brackets.
func usage(name, arguments string) unixctl.Command {
	words := len(strings.Fields(arguments))
	return unixctl.Command{Name: name, Usage: arguments, MinArgs: words - strings.Count(arguments, "["), MaxArgs: words}
}

func command(name, arguments string, run func([]string) (string, error)) unixctl.Command {
	c := usage(name, arguments)
	c.Run = run
	return c
}

// report is a command that has a JSON form. Its result must hold nothing that the lock guards.
func report(name, arguments string, run func([]string) (fmt.Stringer, error)) unixctl.Command {
	c := usage(name, arguments)
	c.Report = run
	return c
}

func (s *Switch) bridgeNamed(name string) (*Bridge, error) {
	if b := s.bridges[name]; b != nil {
		return b, nil
	}
	return nil, fmt.Errorf("no bridge named %q; ofproto/list names them all", name)
}

func (s *Switch) listBridges([]string) (fmt.Stringer, error) {
	return unixctl.List("", slices.Sorted(maps.Keys(s.bridges))), nil
}

type listedFlow struct {
	Cookie                  uint64 `json:",omitzero"`
	Table                   uint8
	Priority                uint16
	Seconds, Packets, Bytes uint64
	Match, Actions          string
}

func (f listedFlow) String() string {
	var place, match string
	if f.Cookie != 0 {
		place = fmt.Sprintf("cookie=%#x, ", f.Cookie)
	}
	if f.Table != 0 {
		place += fmt.Sprintf("table_id=%d, ", f.Table)
	}
	if f.Match != "" {
		match = f.Match + ","
	}
	return fmt.Sprintf("%sduration=%ds, n_packets=%d, n_bytes=%d, priority=%d,%sactions=%s", place, f.Seconds, f.Packets, f.Bytes, f.Priority, match, f.Actions)
}

func (s *Switch) listFlows(args []string) (fmt.Stringer, error) {
	b, err := s.bridgeNamed(args[0])
	if err != nil {
		return nil, err
	}
	s.credit()
	var flows []listedFlow
	for r := range b.tables.Select(openflow.AllFlows()) {
		flows = append(flows, s.listFlow(openflow.Syntax{TLV: b.tlv}, r))
	}
	return unixctl.List("", flows), nil
}

func (s *Switch) listFlow(syntax openflow.Syntax, r *table.Rule) listedFlow {
	f := openflow.FlowStats{Match: &s.match}
	r.Describe(&f, s.now())
	return listedFlow{
		r.Cookie, f.Table, f.Priority, uint64(f.Duration / time.Second), f.Packets, f.Bytes, syntax.FormatMatch(f.Match), syntax.FormatActions(f.Actions),
	}
}

func (s *Switch) reconnect(args []string) (string, error) {
	bridges := s.sortedBridges()
	if len(args) > 0 {
		b, err := s.bridgeNamed(args[0])
		if err != nil {
			return "", err
		}
		bridges = []*Bridge{b}
	}
	for _, b := range bridges {
		for c := range b.conns {
			if c.primary() {
				c.hangUp()
			}
		}
	}
	return "", nil
}

// checkClockMayChange keeps a slip from expiring the flows, or from stopping the timers, that real traffic depends on.
func (s *Switch) checkClockMayChange() error {
	if s.options.TestClock {
		return nil
	}
	for _, b := range s.bridges {
		for _, p := range b.ports {
			if p.config.Device != nil && !p.config.Dummy {
				return fmt.Errorf("the clock is for tests to change, and %q is a real port; use dummy ports on bridges with datapath_type=dummy", p.config.Name)
			}
		}
	}
	return nil
}

func (s *Switch) stopTime([]string) (string, error) {
	if err := s.checkClockMayChange(); err != nil {
		return "", err
	}
	s.clock.stop()
	return "", nil
}

// warpTime pushes the clock forward by the first argument, in steps of the last.
func (s *Switch) warpTime(args []string) (string, error) {
	if err := s.checkClockMayChange(); err != nil {
		return "", err
	}
	var spans []time.Duration
	for _, arg := range args {
		ms, err := strconv.ParseUint(arg, 10, 31)
		if err != nil || ms == 0 {
			return "", fmt.Errorf("%q is not a positive number of milliseconds", arg)
		}
		spans = append(spans, time.Duration(ms)*time.Millisecond)
	}
	total, step := spans[0], spans[len(spans)-1]
	if total/step > maxWarpSteps {
		return "", fmt.Errorf("that is more than %d steps; take longer ones", maxWarpSteps)
	}
	s.drain()
	s.credit() // what has happened so far happened before the jump
	for ; total > 0; total -= step {
		s.clock.warp += min(step, total)
		s.heldSince = s.clock.read()
		s.tick()
		s.publish()
	}
	return "warped", nil
}
