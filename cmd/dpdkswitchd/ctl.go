package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
)

// remoteCommand makes cmd run a control command, the fixed words and then its arguments.
func remoteCommand(cmd *cobra.Command, fixed ...string) *cobra.Command {
	client := switchClient(cmd)
	format := cmd.Flags().StringP("format", "f", "text", "text or json")
	timeout := cmd.Flags().Duration("timeout", time.Minute, "how long to wait for the answer")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		text, err := runRemotely(ctx, client, *format, append(fixed, args...))
		if err == nil && text != "" {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.TrimSuffix(text, "\n"))
		}
		return err
	}
	return cmd
}

func runRemotely(ctx context.Context, client *unixctl.Client, format string, words []string) (string, error) {
	switch strings.ToLower(format) {
	case "text":
		return client.Text(ctx, words[0], words[1:]...)
	case "json":
		var value jsontext.Value
		if err := client.JSON(ctx, &value, words[0], words[1:]...); err != nil {
			return "", err
		}
		err := value.Indent(jsontext.WithIndent("  "))
		return logging.PrintableJSON(string(value)), err
	}
	return "", fmt.Errorf("--format is text or json, not %q", format)
}

// writeJSON prints a value and a line end, safely for a terminal.
func writeJSON(out io.Writer, value any, options ...json.Options) error {
	text, err := json.Marshal(value, options...)
	if err == nil {
		_, err = fmt.Fprintln(out, logging.PrintableJSON(string(text)))
	}
	return err
}

func init() {
	ctl := remoteCommand(&cobra.Command{
		Use:     "ctl [flags] COMMAND [ARGUMENT...]",
		Short:   "Run a control command in the switch, as ovs-appctl does",
		Example: "  dpdkswitchd ctl list-commands\n  dpdkswitchd ctl --format json dpif-netdev/pmd-stats-show",
		Args:    cobra.MinimumNArgs(1),
	})
	ctl.Flags().SetInterspersed(false) // what follows the command is the command's
	root.AddCommand(ctl)
}
