package client

import (
	"context"
	"fmt"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// Snapshot copies a whole database, as it was at one moment, into memory.
func (c *Client) Snapshot(ctx context.Context, database string) (*ovsdb.Database, error) {
	schema, err := c.Schema(ctx, database)
	if err != nil {
		return nil, err
	}
	var selects []Operation
	for _, table := range schema.Tables {
		selects = append(selects, Select(table.Name))
	}
	results, err := c.Transact(ctx, database, selects...)
	if err != nil {
		return nil, err
	}
	db := ovsdb.New(schema)
	return db, db.Update(func(txn *ovsdb.Txn) error {
		for _, result := range results {
			for _, row := range result.Rows {
				if err := txn.InsertRow(row); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// Restore makes the server's database of the same name equal to backup, UUIDs
// included, in one transaction. Ephemeral columns are left alone.
func (c *Client) Restore(ctx context.Context, backup *ovsdb.Database) error {
	name := backup.Schema().Name
	present, err := c.Snapshot(ctx, name)
	if err != nil {
		return err
	} else if present.Schema().JSON() != backup.Schema().JSON() {
		return fmt.Errorf("the backup has schema version %q and the server another, %q; convert one of them first",
			backup.Schema().Version, present.Schema().Version)
	}
	operations := []Operation{Comment("restored from a backup")}
	backup.View(func(want ovsdb.View) {
		present.View(func(have ovsdb.View) {
			for _, table := range want.Schema().Tables {
				operations = append(operations, restoreTable(table, have, want)...)
			}
		})
	})
	if _, err = c.Transact(ctx, name, operations...); IsTag(err, ovsdb.TagTimedOut) {
		return fmt.Errorf("another client added or removed rows meanwhile, so nothing was restored; try again: %w", err)
	}
	return err
}

// restoreTable updates a row that both have, since a UUID cannot be deleted and inserted in one transaction.
func restoreTable(table *ovsdb.Table, have, want ovsdb.View) []Operation {
	var existing []Row
	var edits []Operation
	for _, row := range have.Rows(table.Name) {
		if existing = append(existing, Row{"_uuid": row.UUID()}); want.Row(table.Name, row.UUID()) == nil {
			edits = append(edits, Delete(table.Name, Is(row.UUID())))
		}
	}
	for _, row := range want.Rows(table.Name) {
		exists, values := have.Row(table.Name, row.UUID()) != nil, Row{}
		for _, c := range table.UserColumns() {
			if !c.Ephemeral && (!exists || !c.Immutable) {
				values[c.Name] = row.Field(&c)
			}
		}
		if exists {
			edits = append(edits, Update(table.Name, values, Is(row.UUID())))
		} else {
			edits = append(edits, Insert(table.Name, values).WithUUID(row.UUID()))
		}
	}
	return append([]Operation{Wait(Select(table.Name).Columns("_uuid"), existing...).Timeout(0)}, edits...)
}
