package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/pmd"
)

func init() {
	var verbose []string
	cmd := &cobra.Command{
		Use:    "forwarder RUNDIR",
		Short:  `Move packets; "run" starts this`,
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			log, _, err := newLog(verbose)
			if err != nil {
				return err
			}
			return pmd.Main(args[0], log.Named("pmd"))
		},
	}
	cmd.Flags().StringArrayVar(&verbose, "verbose", nil, "a log level")
	root.AddCommand(cmd)
}

func forwarderCommand(runDir string, verbose []string) ([]string, error) {
	self, err := os.Executable()
	command := []string{self, "forwarder", runDir}
	for _, spec := range verbose {
		command = append(command, "--verbose="+spec)
	}
	return command, err
}
