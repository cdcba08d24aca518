package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/link"
	"github.com/dpdkswitchd/dpdkswitchd/pmd"
)

func init() {
	root.AddCommand(&cobra.Command{
		Use:    "forwarder RUNDIR",
		Short:  `Move packets; "run" starts this`,
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE:   func(_ *cobra.Command, args []string) error { return pmd.Main(args[0], os.Stderr, link.NewEngine) },
	})
}

func forwarderCommand(runDir string) ([]string, error) {
	self, err := os.Executable()
	return []string{self, "forwarder", runDir}, err
}
