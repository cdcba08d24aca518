package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/perf/bench"
)

type benchFlags struct {
	bench.Options
	list                 bool
	json, html, markdown string
	nics, eal            string
}

func init() {
	var f benchFlags
	cmd := &cobra.Command{
		Use:   "bench [WORKLOAD... | all]",
		Short: "Measure a private switch, alone or beside OVS-DPDK and VPP",
		Long: "Start a private switch and measure it: with no arguments, on a short standard set of workloads.\n" +
			"It touches no running switch and no NIC, but keeps two cores busy.\n" +
			"With --nic it tries two ports that a cable joins instead: every offload, MTU and queue count, and their rates.",
		Example: "  dpdkswitchd bench\n  dpdkswitchd bench all --ovs --runs 3 --html report.html\n  dpdkswitchd bench --nic 0000:01:00.0,0000:01:00.1 >report.txt",
		RunE:    f.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.list, "list", false, "list the workloads")
	flags.BoolVar(&f.OVS, "ovs", false, "also measure Debian's openvswitch-switch-dpdk (needs root and huge pages)")
	flags.StringVar(&f.VPP, "vpp", "", "also measure the VPP whose bin/vpp is in this `directory` (needs root and huge pages)")
	flags.IntVar(&f.Runs, "runs", 1, "how often to measure each, for a median and a spread")
	flags.DurationVar(&f.Window, "window", time.Second, "how long each measurement lasts")
	flags.StringVar(&f.json, "json", "", "also write the results to this `file` as JSON; - prints them in place of the table")
	flags.StringVar(&f.html, "html", "", "also write this `file`, one page with plots")
	flags.StringVar(&f.markdown, "markdown", "", "also write the table to this `file` as Markdown")
	flags.StringVar(&f.nics, "nic", "", "try these two `devices`, as A,B, which no running switch may have")
	flags.StringVar(&f.eal, "eal", "", "with --nic, further EAL `arguments`, as in other_config:dpdk-extra")
	for _, name := range []string{"list", "ovs", "vpp", "runs", "html", "markdown"} {
		cmd.MarkFlagsMutuallyExclusive("nic", name)
	}
	root.AddCommand(cmd)
}

func (f *benchFlags) run(cmd *cobra.Command, names []string) (err error) {
	if f.list {
		return listWorkloads(cmd.OutOrStdout())
	}
	if f.Runs < 1 || f.Window < 10*time.Millisecond || f.Window > time.Minute {
		return errors.New("--runs must be at least 1, and --window 10ms to 1m")
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	switch {
	case f.nics != "" && len(names) > 0:
		return errors.New("--nic takes no workloads; join its two devices with a comma")
	case f.nics != "":
		return f.runNICs(ctx, cmd.OutOrStdout())
	case f.eal != "":
		return errors.New("--eal goes only with --nic")
	}
	if f.Workloads, err = bench.Select(names...); err != nil {
		return err
	}
	if f.Binary, err = os.Executable(); err != nil {
		return err
	}
	f.Version, f.Progress = version(), showProgress
	report, err := bench.Run(ctx, f.Options)
	if err != nil {
		return err
	}
	err = f.publish(cmd.OutOrStdout(), report, report.WriteTable)
	for _, failure := range report.Failures() {
		err = errors.Join(err, errors.New(failure))
	}
	return errors.Join(err, writeReport(f.html, report.WriteHTML), writeReport(f.markdown, report.WriteMarkdown))
}

// publish prints a report, and writes it as JSON where --json says.
func (f *benchFlags) publish(out io.Writer, report any, asText func(io.Writer) error) error {
	asJSON := func(out io.Writer) error {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(report)
	}
	if f.json == "-" {
		return asJSON(out)
	}
	return errors.Join(asText(out), writeReport(f.json, asJSON))
}

func writeReport(path string, write func(io.Writer) error) error {
	var contents bytes.Buffer
	if path == "" {
		return nil
	} else if err := write(&contents); err != nil {
		return err
	}
	return os.WriteFile(path, contents.Bytes(), 0o644)
}

func listWorkloads(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, w := range bench.Workloads() {
		fmt.Fprintf(table, "%s\t%s\t%s\n", w.Name, map[bool]string{true: "standard"}[w.Standard], w.About)
	}
	return table.Flush()
}

// showProgress redraws a bar on a terminal, and writes plain lines elsewhere.
func showProgress(done, total int, doing string) {
	const width, erase = 24, "\r\x1b[K"
	_, notTerminal := unix.IoctlGetTermios(unix.Stderr, unix.TCGETS)
	switch filled := width * done / total; {
	case notTerminal == nil && done == total:
		fmt.Fprint(os.Stderr, erase)
	case notTerminal == nil:
		fmt.Fprintf(os.Stderr, "%s%s%s %d/%d %.44s", erase, strings.Repeat("█", filled), strings.Repeat("░", width-filled), done+1, total, doing)
	case done < total:
		fmt.Fprintf(os.Stderr, "%d/%d %s\n", done+1, total, doing)
	}
}
