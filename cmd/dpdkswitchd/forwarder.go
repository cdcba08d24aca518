package main

import (
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/link"
	"github.com/dpdkswitchd/dpdkswitchd/pmd"
)

func init() {
	cmd := &cobra.Command{
		Use:    "forwarder RUNDIR",
		Short:  `Move packets; "run" starts this`,
		Hidden: true,
		Args:   cobra.ExactArgs(1),
	}
	standbyFor := cmd.Flags().Int("standby-for", 0, "leave the ports to the running forwarder until the control `process` says otherwise")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		keepName()
		return pmd.Main(args[0], *standbyFor, os.Stderr, link.NewEngine)
	}
	root.AddCommand(cmd)
}

// keepName shows the process under the name that it was given, though its program was opened through /proc.
func keepName() {
	_ = os.WriteFile("/proc/self/comm", []byte(filepath.Base(os.Args[0])), 0) // it is only for show
}

func forwarderCommand(runDir string) ([]string, error) {
	self, err := os.Executable()
	return []string{self, "forwarder", runDir}, err
}
