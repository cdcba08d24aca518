package main

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/fleet"
	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
)

const applyTimeout = time.Minute

// switchFlags choose the switches that a command talks to.
type switchFlags struct {
	targets []string
	keys    stream.TLSFiles
	timeout time.Duration
}

func (f *switchFlags) register(cmd *cobra.Command, timeout time.Duration) {
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.targets, "switch", "s", []string{defaultRunDir()},
		"a switch, as `[NAME=]TARGET`: its run directory, or its database as unix:PATH, tcp:HOST[:PORT] or ssl:HOST[:PORT]")
	flags.DurationVar(&f.timeout, "timeout", timeout, "how long a switch may take over one step")
	flags.StringVar(&f.keys.PrivateKey, "private-key", "", "the `file` of the private key, for ssl:")
	flags.StringVar(&f.keys.Certificate, "certificate", "", "the `file` of its certificate")
	flags.StringVar(&f.keys.CACert, "ca-cert", "", "the `file` of the certificate that signed the switches' own")
}

func (f *switchFlags) switches() (switches []fleet.Switch, err error) {
	keys := new(stream.TLS)
	if err := keys.Set(f.keys); err != nil {
		return nil, err
	}
	for _, target := range f.targets {
		s, err := fleet.ParseSwitch(target)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(switches, func(other fleet.Switch) bool { return other.Name == s.Name || other.Database == s.Database }) {
			return nil, fmt.Errorf("the switch %q is given twice", target)
		}
		s.Keys, s.Timeout = keys, f.timeout
		switches = append(switches, s)
	}
	return switches, nil
}

func init() {
	var targets switchFlags
	var options fleet.Options
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Make one or more switches what a YAML or JSON file declares",
		Long: `Make one or more switches what a YAML or JSON file declares ("-" is standard input).

Only the difference is sent, and only what an earlier apply created is removed.
No switch commits its flows until all have staged them. If one cannot, all are
put back as they were.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			switches, err := targets.switches()
			if err != nil {
				return err
			}
			file, err := manifest.Load(args[0])
			if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
			defer stop()
			outcomes, ok := fleet.Apply(ctx, file, switches, options)
			return reportOutcomes(cmd, outcomes, ok)
		},
	}
	targets.register(cmd, applyTimeout)
	cmd.Flags().BoolVarP(&options.DryRun, "dry-run", "n", false, "print the difference, and change nothing")
	cmd.Flags().BoolVar(&options.Prune, "prune", false, "also remove the bridges, ports, controllers, flows, groups and meters that others created")
	root.AddCommand(cmd, exportCommand())
}

func reportOutcomes(cmd *cobra.Command, outcomes []fleet.Outcome, ok bool) error {
	out := cmd.OutOrStdout()
	for _, o := range outcomes {
		switch fmt.Fprintf(out, "%s: %s", o.Switch, o.State); {
		case o.Err != nil:
			fmt.Fprintf(out, ": %v", o.Err)
		case len(o.Changes) > 0:
			fmt.Fprintf(out, ": %s", o.Summary())
		}
		fmt.Fprintln(out)
		for i := 0; o.State == fleet.Planned && i < len(o.Changes); i++ {
			fmt.Fprintln(out, " ", o.Changes[i])
		}
		for _, note := range o.Notes {
			fmt.Fprintln(out, " ", note)
		}
	}
	switch {
	case ok:
		return nil
	case slices.ContainsFunc(outcomes, func(o fleet.Outcome) bool { return o.State == fleet.Partial }):
		return exitError{2, errors.New("the file is only partly applied; correct the cause, and apply it again")}
	}
	return errors.New("the file is not applied, and every switch is as it was")
}

func exportCommand() *cobra.Command {
	var targets switchFlags
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Write a switch's bridges, ports, groups, meters and flows as a file for apply",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switches, err := targets.switches()
			if err != nil {
				return err
			} else if len(switches) > 1 {
				return errors.New("a file describes one switch; give --switch once")
			}
			file, omitted, err := fleet.Export(cmd.Context(), switches[0])
			if err != nil {
				return fmt.Errorf("%s: %w", switches[0].Name, err)
			}
			for _, what := range omitted {
				cmd.PrintErrln("dpdkswitchd: left out:", what)
			}
			return file.Write(cmd.OutOrStdout())
		},
	}
	targets.register(cmd, applyTimeout)
	return cmd
}

// applyConfig applies the file of --config to the daemon's own switch.
func (d *daemon) applyConfig(ctx context.Context) error {
	file, err := manifest.Load(d.config)
	if err != nil {
		return err
	}
	self, err := (&switchFlags{targets: []string{d.runDir}, timeout: applyTimeout}).switches()
	if err != nil {
		return err
	}
	outcomes, _ := fleet.Apply(ctx, file, self, fleet.Options{})
	if o := outcomes[0]; o.Err == nil {
		d.log.Info("applied the configuration", zap.String("file", d.config), zap.String("changes", o.Summary()))
	}
	return outcomes[0].Err
}
