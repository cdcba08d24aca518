package main

import (
	"fmt"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
)

func init() {
	root.Version = version()
	cobra.AddTemplateFunc("versionText", versionText)
	root.SetVersionTemplate("{{versionText}}")
	root.AddCommand(&cobra.Command{
		Use:   "version",
		Short: "Print the version, and DPDK's",
		Args:  cobra.NoArgs,
		Run:   func(cmd *cobra.Command, _ []string) { fmt.Fprint(cmd.OutOrStdout(), versionText()) },
	})
}

// version is what the Go toolchain derived from the repository's tags.
func version() string {
	info, _ := debug.ReadBuildInfo()
	return info.Main.Version
}

func versionText() string { return "dpdkswitchd " + version() + "\n" + dpdk.Version() + "\n" }
