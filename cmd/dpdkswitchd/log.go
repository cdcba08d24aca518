package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
)

func newLog(specs []string) (*zap.Logger, *logging.Levels, error) {
	log, levels := logging.New(os.Stderr)
	return log, levels, levels.Set(specs...)
}

// openLogFile leaves the log on standard error if it fails, as that is no reason to leave packets unserved.
func (d *daemon) openLogFile() {
	var err error
	if d.logFile != "" {
		d.logFile, err = filepath.Abs(d.logFile)
	}
	if err = errors.Join(err, d.levels.OpenFile(d.logFile)); err != nil {
		d.log.Error("cannot open the log file; mend that, then run vlog/reopen", zap.Error(err))
	}
}

// shareLog has the forwarder, if there is one, log as this process does.
func (d *daemon) shareLog() error {
	if d.packets == nil {
		return nil
	}
	return d.packets.SetLog(d.levels.Settings())
}

func (d *daemon) logCommands() []unixctl.Command {
	return []unixctl.Command{
		{Name: "vlog/list", Report: func([]string) (fmt.Stringer, error) {
			return unixctl.Reply(d.levels.String(), d.levels.Names()), nil
		}},
		{Name: "vlog/set", Usage: "[module:][destination:]level...", MaxArgs: unixctl.Unlimited, Run: func(specs []string) (string, error) {
			if len(specs) == 0 {
				specs = []string{"dbg"}
			}
			return "", errors.Join(d.levels.Set(specs...), d.shareLog())
		}},
		{Name: "vlog/reopen", Run: func([]string) (string, error) {
			return "", cmp.Or(d.levels.Reopen(), d.shareLog())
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
