package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/fleet"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
)

func init() {
	var targets switchFlags
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Write a switch's settings, ports and flows as a file for apply",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := targets.one()
			if err != nil {
				return err
			}
			file, omitted, err := fleet.Export(cmd.Context(), s)
			if err != nil {
				return fmt.Errorf("%s: %w", s.Name, err)
			}
			for _, what := range omitted {
				cmd.PrintErrln("dpdkswitchd: left out:", logging.Printable(what))
			}
			return file.Write(cmd.OutOrStdout())
		},
	}
	targets.registerWithTimeout(cmd, applyTimeout)
	root.AddCommand(cmd)
}
