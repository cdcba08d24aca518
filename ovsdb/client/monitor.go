package client

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// Interest is what to monitor in a table. The zero value is all of it.
type Interest struct {
	Columns []string    `json:"columns,omitempty"` // the others read as their defaults
	AnyOf   []Condition `json:"where"`             // a row must meet one, if there are any
}

// Monitor is a replica of part of a database. It is up to date with a
// transaction of the same Client by the time Transact returns.
type Monitor struct {
	client *Client
	id     int64
	schema *ovsdb.Schema
	ready  chan struct{}

	// Guarded by the client's mutex.
	rows    map[string]map[ovsdb.UUID]*ovsdb.Row
	pending ovsdb.ChangeSet
}

// Monitor replicates the given tables, and returns once it has their present rows.
func (c *Client) Monitor(ctx context.Context, database string, tables map[string]Interest) (*Monitor, error) {
	schema, err := c.Schema(ctx, database)
	if err != nil {
		return nil, err
	}
	m := &Monitor{client: c, id: c.nextID(), schema: schema, ready: make(chan struct{}, 1), rows: map[string]map[ovsdb.UUID]*ovsdb.Row{}}
	requests := map[string][]Interest{}
	for table, interest := range tables {
		requests[table], m.rows[table] = []Interest{interest}, map[ovsdb.UUID]*ovsdb.Row{}
	}
	_, err = c.call(ctx, "monitor_cond", []any{database, m.id, requests}, func(initial jsonrpc.Value) error {
		c.monitors[m.id] = m
		return m.apply(initial)
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (m *Monitor) apply(updates jsonrpc.Value) error {
	for name, rows := range updates.Members() {
		table := m.schema.Table(name)
		if table == nil || m.rows[name] == nil {
			return fmt.Errorf("the server sent an update for table %q, which is not monitored", name)
		}
		for id, update := range rows.Members() {
			if err := m.applyRow(table, id, update); err != nil {
				return fmt.Errorf("update for table %s row %s: %w", name, id, err)
			}
		}
	}
	if len(m.pending.Changes()) > 0 {
		signal(m.ready)
	}
	return nil
}

func (m *Monitor) applyRow(table *ovsdb.Table, text string, update jsonrpc.Value) error {
	id, err := uuid.Parse(text)
	if err != nil {
		return err
	}
	rows := m.rows[table.Name]
	for event, json := range update.Members() {
		change := ovsdb.Change{Old: rows[id]}
		if exists := change.Old != nil; exists != (event == "modify" || event == "delete") {
			return fmt.Errorf("%q does not fit what came before", event)
		}
		if event == "delete" {
			delete(rows, id)
		} else if change.New, err = table.ParseRow(id, change.Old, json, true); err != nil {
			return err
		} else {
			rows[id] = change.New
		}
		m.pending.Add(change)
	}
	return nil
}

// Row returns a row of the replica, or nil.
func (m *Monitor) Row(table string, id ovsdb.UUID) *ovsdb.Row {
	m.client.mu.Lock()
	defer m.client.mu.Unlock()
	return m.rows[table][id]
}

// Rows returns a table of the replica, in no particular order.
func (m *Monitor) Rows(table string) []*ovsdb.Row {
	m.client.mu.Lock()
	defer m.client.mu.Unlock()
	return slices.Collect(maps.Values(m.rows[table]))
}

// Ready receives when Take may have something to return. Select on the Client's Done beside it.
func (m *Monitor) Ready() <-chan struct{} { return m.ready }

// Take returns the net changes since the last call; the first are insertions of the initial rows.
func (m *Monitor) Take() []ovsdb.Change {
	m.client.mu.Lock()
	defer m.client.mu.Unlock()
	changes := m.pending.Changes()
	m.pending = ovsdb.ChangeSet{}
	return changes
}

// Filter replaces a table's conditions. The replica has followed when it returns.
func (m *Monitor) Filter(ctx context.Context, table string, anyOf ...Condition) error {
	_, err := m.client.Call(ctx, "monitor_cond_change", m.id, m.id, map[string][]Interest{table: {{AnyOf: anyOf}}})
	return err
}

// Cancel stops the updates.
func (m *Monitor) Cancel(ctx context.Context) error {
	_, err := m.client.call(ctx, "monitor_cancel", []any{m.id}, func(jsonrpc.Value) error {
		delete(m.client.monitors, m.id)
		return nil
	})
	return err
}

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
