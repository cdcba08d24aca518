// Command ovsdbgen writes a Go struct for each table of an OVSDB schema, for package client.
//
//	ovsdbgen [-package NAME] [-o FILE] [-database NAME] SCHEMA
//
// SCHEMA is a file, or a server as unix:PATH or tcp:HOST:PORT.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
)

func main() {
	name := flag.String("package", "models", "the `name` of the package")
	path := flag.String("o", "", "the `file` to write, in place of standard output")
	database := flag.String("database", "Open_vSwitch", "the `name` of a server's database")
	flag.Parse()
	if err := run(*name, *path, *database, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "ovsdbgen:", err)
		os.Exit(1)
	}
}

func run(name, path, database string, args []string) error {
	if len(args) != 1 {
		return errors.New("after the flags, give one schema: a file, unix:PATH or tcp:HOST:PORT")
	}
	schema, err := load(args[0], database)
	if err != nil {
		return err
	}
	source, err := generate(schema, name)
	if err != nil {
		return err
	} else if path != "" {
		return os.WriteFile(path, source, 0o644)
	}
	_, err = os.Stdout.Write(source)
	return err
}

func load(from, database string) (*ovsdb.Schema, error) {
	if !strings.HasPrefix(from, "unix:") && !strings.HasPrefix(from, "tcp:") {
		text, err := os.ReadFile(from)
		if err != nil {
			return nil, err
		}
		return ovsdb.ParseSchema(text)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c, err := client.Dial(ctx, from, client.TLSFiles{})
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.Schema(ctx, database)
}
