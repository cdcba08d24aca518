package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/fleet"
	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
)

const applyTimeout = time.Minute

type applyFlags struct {
	switchFlags
	fleet.Options
	watch    bool
	interval time.Duration
}

func init() {
	var f applyFlags
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Make one or more switches what a YAML or JSON file declares",
		Long: `Make one or more switches what a YAML or JSON file declares ("-" is standard input).

Only the difference is sent, and only what an earlier apply created is removed.
No switch commits its flows until all have staged them. If one cannot, all are
put back as they were. With --keep-going or --watch, each switch is on its own.`,
		Example: "  dpdkswitchd apply switch.yaml\n  dpdkswitchd apply switch.yaml --inventory fleet.yaml --watch",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	f.registerWithTimeout(cmd, applyTimeout)
	flags := cmd.Flags()
	flags.BoolVarP(&f.DryRun, "dry-run", "n", false, "print the difference, and change nothing")
	flags.BoolVar(&f.Prune, "prune", false, "also remove the bridges, ports, controllers, flows, groups and meters that others created")
	flags.BoolVarP(&f.KeepGoing, "keep-going", "k", false, "apply the file to the switches that can take it, though others cannot")
	flags.BoolVar(&f.watch, "watch", false, "keep the switches so until interrupted; SIGHUP reads the files again")
	flags.DurationVar(&f.interval, "interval", 30*time.Second, "with --watch, the time between full comparisons")
	cmd.MarkFlagsMutuallyExclusive("watch", "dry-run")
	root.AddCommand(cmd)
}

func (f *switchFlags) assign(path string) ([]fleet.Assignment, error) {
	switches, err := f.switches()
	if err != nil {
		return nil, err
	}
	document, err := manifest.Open(path)
	if err != nil {
		return nil, err
	}
	return fleet.Assign(document, switches)
}

func (f *applyFlags) run(cmd *cobra.Command, path string) error {
	assignments, err := f.assign(path)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	f.Progress = func(name, doing string, elapsed time.Duration) {
		cmd.PrintErrf("%s: still %s, after %v\n", logging.Printable(name), doing, elapsed.Round(time.Second))
	}
	if f.watch {
		return f.keep(ctx, cmd, path, assignments)
	}
	outcomes, ok := fleet.Apply(ctx, assignments, f.Options)
	for _, o := range outcomes {
		writeOutcome(cmd.OutOrStdout(), "", o)
	}
	has := func(state fleet.State) bool {
		return slices.ContainsFunc(outcomes, func(o fleet.Outcome) bool { return o.State == state })
	}
	switch {
	case ok:
		return nil
	case has(fleet.Partial) || has(fleet.Applied):
		return exitError{2, errors.New("the file is only partly applied; correct the cause, and apply it again")}
	}
	return errors.New("the file is not applied, and every switch is as it was")
}

func writeOutcome(out io.Writer, prefix string, o fleet.Outcome) {
	lines := []string{fmt.Sprintf("%s%s: %s", prefix, o.Switch, o.State)}
	if o.Err != nil {
		lines[0] += ": " + strings.ReplaceAll(o.Err.Error(), "\n", "; ")
	} else if len(o.Changes) > 0 {
		lines[0] += ": " + o.Summary()
	}
	for i := 0; o.State == fleet.Planned && i < len(o.Changes); i++ {
		lines = append(lines, o.Changes[i].String())
	}
	lines = append(lines, o.Notes...)
	for i := range lines {
		lines[i] = logging.Printable(lines[i])
	}
	fmt.Fprintln(out, strings.Join(lines, "\n  "))
}

// keep reads the files again only when it is told to, as one that is half written may be valid.
func (f *applyFlags) keep(ctx context.Context, cmd *cobra.Command, path string, assignments []fleet.Assignment) error {
	if f.interval < time.Second {
		return errors.New("--interval must be at least 1s")
	}
	now := func() string { return time.Now().Format(time.RFC3339) + " " }
	lists, hangups := make(chan []fleet.Assignment, 1), make(chan os.Signal, 1)
	lists <- assignments
	signal.Notify(hangups, syscall.SIGHUP)
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() {
		fleet.Watcher{Options: f.Options, Interval: f.interval, Report: func(o fleet.Outcome) { writeOutcome(cmd.OutOrStdout(), now(), o) }}.Run(ctx, lists)
	})
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-hangups:
		}
		assignments, err := f.assign(path)
		if err != nil {
			cmd.PrintErrln(now()+"the switches are kept as before:", logging.Printable(err.Error()))
			continue
		}
		cmd.PrintErrln(now() + "read the files again")
		select {
		case <-ctx.Done():
		case lists <- assignments:
		}
	}
}

// startupFile is the file of "run --config".
type startupFile struct {
	assignments []fleet.Assignment
	err         error
}

func (d *daemon) readConfig() (f startupFile) {
	if d.config != "" {
		f.assignments, f.err = (&switchFlags{runDir: d.runDir, timeout: applyTimeout}).assign(d.config)
	}
	return f
}

// awaited lists the bridges that must not forward before the file is applied.
func (f startupFile) awaited() []string {
	if len(f.assignments) == 0 {
		return nil
	}
	return fleet.Awaited(f.assignments[0].File)
}

// applyConfig applies the file of --config to the daemon's own switch.
func (d *daemon) applyConfig(ctx context.Context) error {
	if d.startup.assignments == nil {
		return cmp.Or(d.startup.err, errors.New("--config needs a database that describes a switch"))
	}
	outcomes, _ := fleet.Apply(ctx, d.startup.assignments, fleet.Options{Starting: true})
	d.startup = startupFile{} // it may be large
	if o := outcomes[0]; o.Err == nil {
		d.log.Info("applied the configuration", zap.String("file", d.config), zap.String("changes", o.Summary()))
	}
	return outcomes[0].Err
}
