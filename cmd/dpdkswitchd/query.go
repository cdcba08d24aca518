package main

import (
	"fmt"
	"slices"
	"time"

	v1 "github.com/go-json-experiment/json/v1"
	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/fleet"
)

func init() {
	var (
		targets  switchFlags
		batching fleet.Batching
		format   string
	)
	cmd := &cobra.Command{
		Use:   "query [NAME...]",
		Short: "Ask many switches where a port or bridge is, with its state and counters",
		Long: `Ask many switches at once about bridges, ports, interfaces or iface-ids; with no NAME, about all.

The exit status is 2 if a switch did not answer in time, else 1 if no switch has one of the names.`,
		RunE: func(cmd *cobra.Command, names []string) error {
			switches, err := targets.switches()
			if err != nil {
				return err
			} else if format != "table" && format != "json" {
				return fmt.Errorf("--format is table or json, not %q", format)
			}
			table := fleet.Table{Out: cmd.OutOrStdout()}
			missing, silent := slices.Clone(names), []string(nil)
			fleet.Query(cmd.Context(), switches, names, batching, func(batch []fleet.Answer) {
				for _, a := range batch {
					if missing = slices.DeleteFunc(missing, a.Is); a.Silence != "" {
						silent = append(silent, a.Switch)
					}
					if format == "json" && err == nil {
						err = writeJSON(cmd.OutOrStdout(), a, v1.DefaultOptionsV1())
					}
				}
				if format == "table" {
					table.Add(batch)
				}
			})
			switch table.Finish(); {
			case len(silent) > 0:
				return exitError{2, fmt.Errorf("no answer from %q", silent)}
			case len(missing) > 0:
				return fmt.Errorf("no switch has a bridge, port, interface or iface-id named %q", missing)
			}
			return err
		},
	}
	targets.register(cmd, 5*time.Second)
	cmd.Flags().StringVar(&format, "format", "table", "table, or json for one object a line")
	cmd.Flags().IntVar(&batching.Size, "batch-size", 100, "print when this many answers have come")
	cmd.Flags().DurationVar(&batching.Wait, "batch-time", 200*time.Millisecond, "or when the first of them has waited this long")
	root.AddCommand(cmd)
}
