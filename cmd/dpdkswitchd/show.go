package main

import (
	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/perf"
)

func init() {
	root.AddCommand(remoteCommand(&cobra.Command{
		Use:   "show",
		Short: "Show the bridges, ports and PMDs, with their counters and failures",
		Args:  cobra.NoArgs,
	}, perf.ShowCommand))
}
