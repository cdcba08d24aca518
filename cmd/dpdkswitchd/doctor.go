package main

import (
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch/doctor"
)

func init() {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the machine, the settings, the ports and the flows",
		Long: "Prints each finding with a command that fixes it, and runs none of them.\n" +
			"The exit status is 1 if there is a problem; advice alone leaves it 0.",
		Args: cobra.NoArgs,
	}
	client := switchClient(cmd)
	format := cmd.Flags().StringP("format", "f", "text", "text or json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		ctx, cancel := context.WithTimeout(cmd.Context(), time.Minute)
		defer cancel()
		report := new(doctor.Report)
		if err := client.JSON(ctx, report, "switch/doctor"); err != nil {
			report.Add(doctor.Problem, doctor.Command("dpdkswitchd", "run", "--rundir", client.RunDir), "%v", err)
			(&doctor.Host{Sysfs: hugepages.System, UsesDPDK: true}).Check(report)
		}
		switch out := cmd.OutOrStdout(); *format {
		case "text":
			_, err = fmt.Fprint(out, report)
		case "json":
			err = writeJSON(out, report, jsontext.WithIndent("  "))
		default:
			err = fmt.Errorf("--format is text or json, not %q", *format)
		}
		if err == nil && report.Problems() > 0 {
			err = fmt.Errorf("problems found: %d", report.Problems())
		}
		return err
	}
	root.AddCommand(cmd)
}
