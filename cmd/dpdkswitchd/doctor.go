package main

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	dbclient "github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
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
	beforeMove := cmd.Flags().Bool("before-move", false, "read a running Open vSwitch instead, and say what a move from it would break")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		ctx, cancel := context.WithTimeout(cmd.Context(), time.Minute)
		defer cancel()
		report := new(doctor.Report)
		if *beforeMove {
			if report, err = examineMove(ctx, client.RunDir); err != nil {
				return err
			}
		} else if err := client.JSON(ctx, report, "switch/doctor"); err != nil {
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

func examineMove(ctx context.Context, runDir string) (*doctor.Report, error) {
	c, err := dbclient.Dial(ctx, "unix:"+filepath.Join(runDir, "db.sock"), dbclient.TLSFiles{})
	if err != nil {
		return nil, fmt.Errorf("%w; run this as root while Open vSwitch runs, or name its directory with --rundir", err)
	}
	defer c.Close()
	db, err := c.Snapshot(ctx, vswitch.DatabaseName)
	if err != nil {
		return nil, err
	}
	return vswitch.ExamineMove(ctx, db, runDir), nil
}
