package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "github.com/go-json-experiment/json/v1"
	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/fleet"
)

type queryFlags struct {
	switchFlags
	batching      fleet.Batching
	about, format string
}

func init() {
	var f queryFlags
	cmd := &cobra.Command{
		Use:   "query [NAME...]",
		Short: "Ask many switches about ports, flows, addresses or connections",
		Long: `Ask many switches at once about bridges, ports, interfaces or iface-ids; with no NAME, about all.

With --about, the answers are combined into one result with totals. A NAME is then
as above, a COOKIE[/MASK], an Ethernet address, or an IP address at either end.

The exit status is 2 if a switch did not answer in time, else 1 if no switch has one of the names.`,
		Example: "  dpdkswitchd query web --inventory fleet.yaml\n  dpdkswitchd query --about flows 0x2a --inventory fleet.yaml --format json",
		RunE: func(cmd *cobra.Command, names []string) error {
			switches, err := f.switches()
			switch {
			case err != nil:
				return err
			case f.format != "table" && f.format != "text" && f.format != "json":
				return fmt.Errorf("--format is table or json, not %q", f.format)
			case f.about != "":
				return f.combine(cmd, switches, names)
			}
			return f.stream(cmd, switches, names)
		},
	}
	f.registerWithTimeout(cmd, 5*time.Second)
	flags := cmd.Flags()
	flags.StringVar(&f.about, "about", "", "combine the answers about this `subject`: "+strings.Join(fleet.Subjects(), ", "))
	flags.StringVarP(&f.format, "format", "f", "table", "table, or json: one object a line, or with --about one in all")
	flags.IntVar(&f.batching.Size, "batch-size", 100, "print when this many answers have come")
	flags.DurationVar(&f.batching.Wait, "batch-time", 200*time.Millisecond, "or when the first of them has waited this long")
	root.AddCommand(cmd)
}

func (f *queryFlags) stream(cmd *cobra.Command, switches []fleet.Switch, names []string) (err error) {
	table := fleet.Table{Out: cmd.OutOrStdout()}
	missing, silent := slices.Clone(names), []string(nil)
	fleet.Query(cmd.Context(), switches, names, f.batching, func(batch []fleet.Answer) {
		for _, a := range batch {
			if missing = slices.DeleteFunc(missing, a.Is); a.Silence != "" {
				silent = append(silent, a.Switch)
			}
			if f.format == "json" && err == nil {
				err = writeJSON(cmd.OutOrStdout(), a, v1.DefaultOptionsV1())
			}
		}
		if f.format != "json" {
			table.Add(batch)
		}
	})
	table.Finish()
	return errors.Join(err, incomplete(silent, "a bridge, port, interface or iface-id named", missing))
}

func (f *queryFlags) combine(cmd *cobra.Command, switches []fleet.Switch, names []string) error {
	result, err := fleet.Combine(cmd.Context(), switches, f.about, names)
	if err != nil {
		return err
	}
	if f.format == "json" {
		err = writeJSON(cmd.OutOrStdout(), result, v1.DefaultOptionsV1())
	} else {
		result.WriteTable(cmd.OutOrStdout())
	}
	return errors.Join(err, incomplete(slices.Sorted(maps.Keys(result.NoAnswer)), f.about+" for", result.Missing))
}

func incomplete(silent []string, what string, missing []string) error {
	switch {
	case len(silent) > 0:
		return exitError{2, fmt.Errorf("no answer from %q", silent)}
	case len(missing) > 0:
		return fmt.Errorf("no switch has %s %q", what, missing)
	}
	return nil
}
