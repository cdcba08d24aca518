package main

import (
	"errors"
	"fmt"
	"os"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
)

func newLog(specs []string) (*zap.Logger, *logging.Levels, error) {
	log, levels := logging.New(os.Stderr)
	return log, levels, levels.Set(specs...)
}

// shareLogLevels has the forwarder, if there is one, log as this process does.
func (d *daemon) shareLogLevels() error {
	if d.packets == nil {
		return nil
	}
	return d.packets.SetLogLevels(d.levels.Specs())
}

func (d *daemon) logCommands() []unixctl.Command {
	return []unixctl.Command{
		{Name: "vlog/list", Report: func([]string) (fmt.Stringer, error) {
			return unixctl.Reply(d.levels.String(), d.levels.Names()), nil
		}},
		{Name: "vlog/set", Usage: "[module:]level...", MaxArgs: unixctl.Unlimited, Run: func(specs []string) (string, error) {
			if len(specs) == 0 {
				specs = []string{"dbg"}
			}
			return "", errors.Join(d.levels.Set(specs...), d.shareLogLevels())
		}},
		{Name: "vlog/reopen", Run: func([]string) (string, error) {
			return "", errors.New("the log goes to standard error, so there is no file to reopen")
		}},
		rateCommand("vlog/disable-rate-limit", false),
		rateCommand("vlog/enable-rate-limit", true),
	}
}

// rateCommand acts on every module, and so on any that are named.
func rateCommand(name string, limit bool) unixctl.Command {
	return unixctl.Command{Name: name, Usage: "[module]...", MaxArgs: unixctl.Unlimited, Run: func([]string) (string, error) {
		logging.LimitRates(limit)
		return "", nil
	}}
}
