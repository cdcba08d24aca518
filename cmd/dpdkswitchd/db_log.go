package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// showLog prints what it can read of a damaged file, too.
func (t *dbTool) showLog(cmd *cobra.Command, args []string) error {
	out, number := bufio.NewWriter(cmd.OutOrStdout()), 0
	_, torn, err := ovsdb.Read(databaseArgument(args), func(record ovsdb.Record) {
		fmt.Fprintf(out, "record %d:", number)
		if number++; record.Schema != nil {
			fmt.Fprintf(out, " %q schema, version=%q, cksum=%q", record.Schema.Name, record.Schema.Version, record.Schema.Checksum)
		}
		if record.UnixMilli != 0 {
			fmt.Fprint(out, time.UnixMilli(record.UnixMilli).UTC().Format(" 2006-01-02 15:04:05.000"))
		}
		if record.Comment != "" {
			fmt.Fprintf(out, " %q", record.Comment)
		}
		fmt.Fprintln(out)
		for _, change := range record.Changes {
			printChange(out, change, t.more)
		}
	})
	if torn {
		fmt.Fprintf(out, "record %d: incomplete\n", number)
	}
	return errors.Join(out.Flush(), err)
}

func printChange(out io.Writer, c ovsdb.Change, detail int) {
	if detail == 0 {
		return
	}
	verb, name := "modify", ""
	if c.Old == nil {
		verb = "insert"
	} else if c.New == nil {
		verb = "delete"
	}
	if text := c.Row().Text("name"); text != "" {
		name = fmt.Sprintf(" %q", text)
	}
	fmt.Fprintf(out, "  table %s %s row%s (%.8s)\n", c.Table(), verb, name, c.UUID())
	if detail == 1 || c.New == nil {
		return
	}
	for _, column := range c.New.Table().UserColumns() {
		if c.Old == nil && !c.New.IsDefault(&column) || c.Old != nil && c.Touches(column.Name) {
			fmt.Fprintf(out, "    %s=%s\n", column.Name, logging.PrintableJSON(column.Format(c.New)))
		}
	}
}
