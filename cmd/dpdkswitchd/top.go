package main

import (
	"errors"
	"os"
	"time"

	"github.com/charmbracelet/x/term"
	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/perf/top"
)

func init() {
	cmd := &cobra.Command{Use: "top", Short: "Watch PMDs, ports, the busiest flows and drops, live", Args: cobra.NoArgs}
	client := switchClient(cmd)
	every := cmd.Flags().DurationP("interval", "d", time.Second, "the time between updates")
	cmd.RunE = func(*cobra.Command, []string) error {
		switch {
		case *every < 200*time.Millisecond:
			return errors.New("--interval must be at least 200ms")
		case !term.IsTerminal(os.Stdout.Fd()):
			return errors.New(`top needs a terminal; in a script, use "dpdkswitchd show --format json"`)
		}
		return top.Run(*client, *every)
	}
	root.AddCommand(cmd)
}
