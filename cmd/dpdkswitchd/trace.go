package main

import "github.com/spf13/cobra"

func init() {
	cmd := remoteCommand(&cobra.Command{
		Use:   "trace BRIDGE FLOW [FRAME]",
		Short: "Say what would become of a packet, and why",
		Long: "Follows a packet through flow tables, patch ports, tunnels and the real connection table,\n" +
			"and changes nothing. FLOW has ovs-ofctl's syntax; FRAME, in hexadecimal, replaces its headers.\n" +
			"Addresses, ports and the TTL that FLOW leaves out get typical values, which the answer names.",
		Example: "  dpdkswitchd trace br0 in_port=vm1,tcp,nw_src=10.0.0.1,nw_dst=10.0.0.2,tp_dst=80",
		Args:    cobra.RangeArgs(2, 3),
	}, "switch/trace")
	brief, run := cmd.Flags().BoolP("brief", "b", false, "print only the verdict"), cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *brief {
			args = append(args, "--brief")
		}
		return run(cmd, args)
	}
	root.AddCommand(cmd)
}
