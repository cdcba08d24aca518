package ofproto

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// maxWarpSteps bounds the ticks of one time/warp.
const maxWarpSteps = 100_000

// Register adds the switch's ovs-appctl commands.
func (s *Switch) Register(registry *unixctl.Registry) {
	for _, command := range append([]unixctl.Command{
		{Name: "ofproto/list", Run: s.listBridges},
		{Name: "bridge/dump-flows", Usage: "bridge", MinArgs: 1, MaxArgs: 1, Run: s.listFlows},
		{Name: "bridge/reconnect", Usage: "[bridge]", MaxArgs: 1, Run: s.reconnect},
		{Name: "time/stop", Run: s.stopTime},
		{Name: "time/warp", Usage: "[large_msecs] msecs", MinArgs: 1, MaxArgs: 2, Run: s.warpTime},
	}, slices.Concat(s.cacheCommands(), s.switchingCommands(), s.linkCommands(), s.tunnelCommands())...) {
		run := command.Run
		command.Run = func(args []string) (string, error) {
			s.lock()
			defer s.unlock()
			return run(args)
		}
		registry.Register(command)
	}
}

func (s *Switch) bridgeNamed(name string) (*Bridge, error) {
	if b := s.bridges[name]; b != nil {
		return b, nil
	}
	return nil, fmt.Errorf("no bridge named %q; ofproto/list names them all", name)
}

func (s *Switch) listBridges([]string) (string, error) {
	var text strings.Builder
	for _, b := range s.sortedBridges() {
		fmt.Fprintln(&text, b.name)
	}
	return text.String(), nil
}

func (s *Switch) listFlows(args []string) (string, error) {
	b, err := s.bridgeNamed(args[0])
	if err != nil {
		return "", err
	}
	s.credit()
	var text strings.Builder
	syntax, stats := openflow.Syntax{TLV: b.tlv}, openflow.FlowStats{Match: new(flow.Match)}
	for r := range b.tables.Select(openflow.AllFlows()) {
		if r.Describe(&stats, s.now()); stats.Table != 0 {
			fmt.Fprintf(&text, "table_id=%d, ", stats.Table)
		}
		fmt.Fprintf(&text, "duration=%ds, n_packets=%d, n_bytes=%d, priority=%d,",
			stats.Duration/time.Second, stats.Packets, stats.Bytes, stats.Priority)
		if match := syntax.FormatMatch(stats.Match); match != "" {
			fmt.Fprint(&text, match, ",")
		}
		fmt.Fprintf(&text, "actions=%s\n", syntax.FormatActions(stats.Actions))
	}
	return text.String(), nil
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

func (s *Switch) stopTime([]string) (string, error) {
	s.clock.stop()
	return "", nil
}

// warpTime pushes the clock forward by the first argument, in steps of the last.
func (s *Switch) warpTime(args []string) (string, error) {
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
