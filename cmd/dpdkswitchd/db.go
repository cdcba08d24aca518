package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

// dbTool is the options that the db subcommands share.
type dbTool struct {
	keys    client.TLSFiles
	timeout time.Duration
	name    string // of the database to back up from a server
	force   bool
	more    int
}

func init() {
	var tool dbTool
	db := &cobra.Command{
		Use:   "db",
		Short: "Create, inspect, convert, back up and restore databases",
		Long: `Create, inspect, convert, back up and restore databases.

DATABASE is a file, or a running server as unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT.
FILE and DATABASE default to the switch's file, and SCHEMA to the switch's built-in schema.`,
	}
	flags := db.PersistentFlags()
	flags.StringVar(&tool.keys.PrivateKey, "private-key", "", "PEM `FILE` of the key for an ssl: server")
	flags.StringVar(&tool.keys.Certificate, "certificate", "", "PEM `FILE` of the certificate for an ssl: server")
	flags.StringVar(&tool.keys.CACert, "ca-cert", "", "PEM `FILE` of the CA that signed an ssl: server")
	flags.DurationVar(&tool.timeout, "timeout", 5*time.Minute, "how long to wait for a server")
	add := func(use, short string, args cobra.PositionalArgs, run func(*cobra.Command, []string) error) *cobra.Command {
		cmd := &cobra.Command{Use: use, Short: short, Args: args, RunE: run}
		db.AddCommand(cmd)
		return cmd
	}
	add("create [FILE [SCHEMA]]", "Make an empty database", cobra.MaximumNArgs(2), tool.create)
	add("compact [FILE]", "Shrink a file that no server has open", cobra.MaximumNArgs(1), tool.compact)
	add("convert [DATABASE [SCHEMA]]", "Give a database another version of its schema", cobra.MaximumNArgs(2), tool.convert).
		Flags().BoolVar(&tool.force, "force", false, "convert even if tables or columns that hold data are dropped")
	add("show-log [FILE]", "List the transactions in a file", cobra.MaximumNArgs(1), tool.showLog).
		Flags().CountVarP(&tool.more, "more", "m", "also list the rows changed; twice, their columns too")
	add("backup [DATABASE] BACKUP", "Copy a database, even one in use, to a new file (- for standard output)", cobra.RangeArgs(1, 2), tool.backup).
		Flags().StringVar(&tool.name, "name", vswitch.DatabaseName, "which of a server's `database`s")
	add("restore BACKUP [DATABASE]", "Replace a database's contents with a backup", cobra.RangeArgs(1, 2), tool.restore)
	root.AddCommand(db)
}

func databaseArgument(args []string) string {
	if len(args) == 0 {
		return defaultDatabase()
	}
	return args[0]
}

// schemaArgument reads the schema that follows the database.
func schemaArgument(args []string) (*ovsdb.Schema, error) {
	if len(args) < 2 {
		return vswitch.Schema(), nil
	}
	text, err := os.ReadFile(args[1])
	if err != nil {
		return nil, err
	}
	schema, err := ovsdb.ParseSchema(text)
	if err != nil {
		return nil, fmt.Errorf("%s is not a schema: %w", args[1], err)
	}
	return schema, nil
}

func isServer(database string) bool {
	scheme, _, found := strings.Cut(database, ":")
	return found && slices.Contains([]string{"unix", "tcp", "ssl"}, scheme)
}

func (t *dbTool) withServer(cmd *cobra.Command, target string, use func(context.Context, *client.Client) error) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), t.timeout)
	defer cancel()
	c, err := client.Dial(ctx, target, t.keys)
	if err != nil {
		return err
	}
	defer c.Close()
	return use(ctx, c)
}

func withFile(path string, use func(*ovsdb.Database) error) error {
	log, _, err := newLog([]string{"warn"})
	if err != nil {
		return err
	}
	db, err := ovsdb.Open(path, ovsdb.Options{Log: log})
	if err != nil {
		return err
	}
	return errors.Join(use(db), db.Close())
}

func (t *dbTool) create(_ *cobra.Command, args []string) error {
	schema, err := schemaArgument(args)
	if err != nil {
		return err
	}
	return ovsdb.Create(databaseArgument(args), schema)
}

func (t *dbTool) compact(_ *cobra.Command, args []string) error {
	const online = "`ovs-appctl -t ovsdb-server ovsdb-server/compact` compacts a running server's files"
	if isServer(databaseArgument(args)) {
		return errors.New("compact takes a file; " + online)
	}
	err := withFile(databaseArgument(args), (*ovsdb.Database).Compact)
	if errors.Is(err, ovsdb.ErrLocked) {
		return fmt.Errorf("%w: %s", err, online)
	}
	return err
}

func (t *dbTool) convert(cmd *cobra.Command, args []string) error {
	schema, err := schemaArgument(args)
	if err != nil {
		return err
	}
	database := databaseArgument(args)
	if !isServer(database) {
		return withFile(database, func(db *ovsdb.Database) error {
			if err := t.checkConversion(db, schema); err != nil {
				return err
			}
			return db.Convert(schema)
		})
	}
	return t.withServer(cmd, database, func(ctx context.Context, c *client.Client) error {
		db, err := c.Snapshot(ctx, schema.Name)
		if err == nil {
			err = t.checkConversion(db, schema)
		}
		if err != nil {
			return err
		}
		return c.Convert(ctx, schema)
	})
}

// checkConversion guards against the wrong schema, which would quietly empty a database.
func (t *dbTool) checkConversion(db *ovsdb.Database, schema *ovsdb.Schema) error {
	if t.force {
		return nil
	} else if name := db.Schema().Name; name != schema.Name {
		return fmt.Errorf("the database is %s but the schema is %s; name the right schema, or add --force", name, schema.Name)
	} else if lost := db.LostBy(schema); len(lost) > 0 {
		return fmt.Errorf("the schema has no place for the data in %s; add --force to drop it", strings.Join(lost, ", "))
	}
	return nil
}

func (t *dbTool) backup(cmd *cobra.Command, args []string) (err error) {
	source, destination := databaseArgument(args[:len(args)-1]), args[len(args)-1]
	var db *ovsdb.Database
	if isServer(source) {
		err = t.withServer(cmd, source, func(ctx context.Context, c *client.Client) (err error) {
			db, err = c.Snapshot(ctx, t.name)
			return err
		})
	} else { // a torn last record is one that its server is writing, or never acknowledged
		db, _, err = ovsdb.Read(source, nil)
	}
	if err != nil {
		return err
	} else if destination != "-" {
		return db.SaveAs(destination)
	}
	_, err = cmd.OutOrStdout().Write(db.Bytes())
	return err
}

func (t *dbTool) restore(cmd *cobra.Command, args []string) error {
	backup, torn, err := ovsdb.Read(args[0], nil)
	if err != nil {
		return err
	} else if torn {
		return fmt.Errorf("%s is cut short or damaged at its end; copy it again, or keep what is whole with `dpdkswitchd db compact`", args[0])
	}
	database := databaseArgument(args[1:])
	if isServer(database) {
		return t.withServer(cmd, database, func(ctx context.Context, c *client.Client) error { return c.Restore(ctx, backup) })
	}
	if present, _, err := ovsdb.Read(database, nil); err == nil && present.Schema().Name != backup.Schema().Name {
		return fmt.Errorf("%s holds %s but the backup is of %s; remove the file first if you mean to replace it",
			database, present.Schema().Name, backup.Schema().Name)
	}
	return backup.SaveOver(database)
}
