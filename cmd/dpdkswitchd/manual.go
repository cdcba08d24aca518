package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func init() {
	root.AddCommand(&cobra.Command{
		Use:    "manual",
		Short:  "Print the man page, made from the commands' own help",
		Hidden: true,
		Args:   cobra.NoArgs,
		Run:    func(cmd *cobra.Command, _ []string) { writeManual(cmd.OutOrStdout()) },
	})
}

const manualEnd = `.SH FILES
.TP
.I /etc/openvswitch/conf.db
The database, which holds every setting.
.TP
.I /var/run/openvswitch
The sockets and pid files.
.TP
.I /etc/default/dpdkswitchd
The flags that the systemd unit gives to \fBrun\fR.
.TP
.I /usr/share/doc/dpdkswitchd
The rest of the manual, and examples.
.SH SEE ALSO
.BR ovs\-vsctl (8),
.BR ovs\-ofctl (8),
.BR ovs\-appctl (8),
.BR ovs\-vswitchd.conf.db (5)
`

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "\n\n", "\n.PP\n\\&", "\n", "\n\\&")

// roff makes text print as it is, even a line that starts with a dot.
func roff(text string) string { return `\&` + roffEscapes.Replace(strings.TrimSpace(text)) }

func writeManual(out io.Writer) {
	fmt.Fprintf(out, ".TH DPDKSWITCHD 8 \"\" \"%s\"\n.SH NAME\ndpdkswitchd \\- %s\n", roff(version()), root.Short)
	fmt.Fprint(out, ".SH SYNOPSIS\n.B dpdkswitchd\n.I COMMAND\n.RI [ FLAG ...]\n.SH COMMANDS\n")
	writeCommands(out, root)
	fmt.Fprint(out, manualEnd)
}

func writeCommands(out io.Writer, parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if !cmd.IsAvailableCommand() {
			continue
		}
		fmt.Fprintf(out, ".SS %s\n%s.\n", roff(parent.CommandPath()+" "+cmd.Use), roff(cmd.Short))
		if cmd.Name() == "completion" { // its help is several pages on setting up each shell
			continue
		}
		// Both are laid out already, for --help.
		for _, text := range []string{strings.TrimPrefix(cmd.Long, cmd.Short+"."), strings.ReplaceAll(cmd.Example, "\n  ", "\n")} {
			if text != "" {
				fmt.Fprintf(out, ".PP\n.nf\n%s\n.fi\n", roff(text))
			}
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) { writeFlag(out, flag) })
		writeCommands(out, cmd)
	}
}

func writeFlag(out io.Writer, flag *pflag.Flag) {
	if flag.Hidden {
		return
	}
	argument, usage := pflag.UnquoteUsage(flag)
	name := "--" + flag.Name
	if flag.Shorthand != "" {
		name = "-" + flag.Shorthand + ", " + name
	}
	switch value := strings.Trim(flag.DefValue, "[]"); value {
	case "", "0", "0s", "false":
	default:
		usage += " (default " + value + ")"
	}
	fmt.Fprintf(out, ".TP\n\\fB%s\\fR \\fI%s\\fR\n%s\n", roff(name), roff(argument), roff(usage))
}
