// Command dpdkswitchd is a DPDK software switch that takes the place of
// ovsdb-server and ovs-vswitchd. It holds flags and wiring only, one file a
// subcommand.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
)

// root gains each subcommand in the init function of that subcommand's file.
var root = &cobra.Command{
	Use:           "dpdkswitchd",
	Short:         "A DPDK software switch that Open vSwitch's tools and controllers can drive",
	SilenceErrors: true,
	// Usage helps with a wrong command line, and only hides any later error.
	PersistentPreRun: func(cmd *cobra.Command, _ []string) { cmd.SilenceUsage = true },
}

// exitError ends the program with a status other than 1.
type exitError struct {
	status int
	error
}

func main() {
	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "dpdkswitchd:", logging.PrintableLines(err.Error()))
		if e, ok := errors.AsType[exitError](err); ok {
			os.Exit(e.status)
		}
		os.Exit(1)
	}
}
