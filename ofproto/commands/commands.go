// Package commands answers the ovs-appctl commands about bridges, megaflows and links.
package commands

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/session"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/trace"
)

// maxWarpSteps bounds the ticks of one time/warp.
const maxWarpSteps = 100_000

// set is the commands of a switch. They run with the slow path's lock.
type set struct {
	*bridge.Switch
	tracer *trace.Switch
}

// Register adds the commands of the switch that a tracer is for.
func Register(registry *unixctl.Registry, tracer *trace.Switch) {
	s := &set{tracer.Switch, tracer}
	for _, command := range append([]unixctl.Command{
		report("ofproto/list", "", s.listBridges),
		report("bridge/dump-flows", "bridge", s.listFlows),
		command("bridge/reconnect", "[bridge]", s.reconnect),
		command("time/stop", "", s.stopTime),
		command("time/warp", "[total_ms] ms", s.warpTime),
	}, slices.Concat(s.cacheCommands(), s.classifierCommands(), s.switchingCommands(), s.linkCommands(), s.tunnelCommands())...) {
		registry.Register(command.Within(func(args []string, run func([]string) error) error {
			s.Lock()
			defer s.Unlock()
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

func (s *set) listBridges([]string) (fmt.Stringer, error) {
	return unixctl.List("", slices.Sorted(maps.Keys(s.Bridges))), nil
}

func (s *set) reconnect(args []string) (string, error) {
	bridges := s.SortedBridges()
	if len(args) > 0 {
		b, err := s.BridgeNamed(args[0])
		if err != nil {
			return "", err
		}
		bridges = []*bridge.Bridge{b}
	}
	for _, b := range bridges {
		session.Of(b).Reconnect()
	}
	return "", nil
}

func (s *set) stopTime([]string) (string, error) {
	if err := s.CheckClockMayChange(); err != nil {
		return "", err
	}
	s.StopClock()
	return "", nil
}

// warpTime pushes the clock forward by the first argument, in steps of the last.
func (s *set) warpTime(args []string) (string, error) {
	if err := s.CheckClockMayChange(); err != nil {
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
	s.Warp(total, step)
	return "warped", nil
}
