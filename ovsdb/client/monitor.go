package client

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/google/uuid"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/spelling"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// Interest is what to monitor in a table. The zero value is all of it.
type Interest struct {
	Columns []string    `json:"columns,omitempty"` // the others read as their defaults
	AnyOf   []Condition `json:"where"`             // a row must meet one, if there are any
}

// Monitor is a replica of part of a database. It is up to date with a
// transaction of the same Client or Session by the time Transact returns.
type Monitor struct {
	database string
	session  *Session // that resumes it, or nil
	ready    chan struct{}

	mu        sync.Mutex // guards the rest; a client's mutex is taken first
	client    *Client
	id        int64
	schema    *ovsdb.Schema
	interests map[string]Interest
	rows      map[string]map[ovsdb.UUID]*ovsdb.Row
	indexes   map[string][]*Index
	pending   ovsdb.ChangeSet
}

func newMonitor(database string, tables map[string]Interest) *Monitor {
	return &Monitor{database: database, interests: maps.Clone(tables), ready: make(chan struct{}, 1), indexes: map[string][]*Index{}}
}

// Monitor replicates the given tables, and returns once it has their present rows.
func (c *Client) Monitor(ctx context.Context, database string, tables map[string]Interest) (*Monitor, error) {
	m := newMonitor(database, tables)
	if err := m.attach(ctx, c); err != nil {
		return nil, err
	}
	return m, nil
}

// attach makes the replica follow a connection. Whatever differs from what it had counts as a change.
func (m *Monitor) attach(ctx context.Context, c *Client) error {
	schema, err := c.Schema(ctx, m.database)
	if err != nil {
		return err
	}
	id, requests := c.nextID(), map[string][]Interest{}
	fresh := &Monitor{schema: schema, rows: map[string]map[ovsdb.UUID]*ovsdb.Row{}}
	m.mu.Lock()
	for table, interest := range m.interests {
		requests[table], fresh.rows[table] = []Interest{interest}, map[ovsdb.UUID]*ovsdb.Row{}
	}
	m.mu.Unlock()
	_, err = c.call(ctx, "monitor_cond", []any{m.database, id, requests}, func(initial jsonrpc.Value) error {
		if err := fresh.apply(initial); err != nil {
			return err
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		c.monitors[id], m.client, m.id = m, c, id
		m.become(fresh)
		return nil
	})
	return err
}

func (m *Monitor) become(fresh *Monitor) {
	for table, rows := range m.rows {
		for id, row := range rows {
			if fresh.rows[table][id] == nil {
				m.record(ovsdb.Change{Old: row})
			}
		}
	}
	for _, c := range fresh.pending.Changes() {
		c.Old = m.rows[c.Table()][c.UUID()]
		if c.Old == nil || slices.ContainsFunc(c.New.Table().UserColumns(), func(column ovsdb.Column) bool { return c.Touches(column.Name) }) {
			m.record(c)
		}
	}
	m.schema, m.rows = fresh.schema, fresh.rows
	m.announce()
}

func (m *Monitor) record(c ovsdb.Change) {
	m.pending.Add(c)
	for _, index := range m.indexes[c.Table()] {
		index.follow(c)
	}
}

func (m *Monitor) announce() {
	if len(m.pending.Changes()) > 0 {
		signal(m.ready)
	}
}

func (m *Monitor) apply(updates jsonrpc.Value) error {
	m.mu.Lock()
	defer m.mu.Unlock()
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
	m.announce()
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
		m.record(change)
	}
	return nil
}

// monitored returns a table of the schema, or an error unless all of these columns of it are replicated.
func (m *Monitor) monitored(table string, columns ...string) (*ovsdb.Table, error) {
	interest, ok := m.interests[table]
	if !ok {
		return nil, spelling.Unknown(table, "a table of the monitor", slices.Sorted(maps.Keys(m.interests)))
	}
	for _, name := range columns {
		if _, err := columnOf(m.schema.Table(table), name); err != nil {
			return nil, err
		} else if len(interest.Columns) > 0 && name != uuidColumn && !slices.Contains(interest.Columns, name) {
			return nil, fmt.Errorf("column %s of %s is not monitored, and would read as empty; add it to the Interest", name, table)
		}
	}
	return m.schema.Table(table), nil
}

// Row returns a row of the replica, or nil.
func (m *Monitor) Row(table string, id ovsdb.UUID) *ovsdb.Row {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.rows[table][id]
}

// Rows returns a table of the replica, in no particular order.
func (m *Monitor) Rows(table string) []*ovsdb.Row {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.rows[table]))
}

// Ready receives when Take may have something to return. With a Client, select on its Done beside it.
func (m *Monitor) Ready() <-chan struct{} { return m.ready }

// Take returns the net changes since the last call; the first are insertions of the initial rows.
func (m *Monitor) Take() []ovsdb.Change {
	m.mu.Lock()
	defer m.mu.Unlock()
	changes := m.pending.Changes()
	m.pending = ovsdb.ChangeSet{}
	return changes
}

// connection returns the client that serves the monitor, and its id there.
func (m *Monitor) connection(ctx context.Context) (*Client, int64, error) {
	if m.session != nil {
		if _, err := m.session.Client(ctx); err != nil {
			return nil, 0, err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.client, m.id, nil
}

// Filter replaces a table's conditions. The replica has followed when it returns.
func (m *Monitor) Filter(ctx context.Context, table string, anyOf ...Condition) error {
	c, id, err := m.connection(ctx)
	if err != nil {
		return err
	}
	_, err = c.call(ctx, "monitor_cond_change", []any{id, id, map[string][]Interest{table: {{AnyOf: anyOf}}}}, func(jsonrpc.Value) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.interests[table] = Interest{m.interests[table].Columns, anyOf}
		return nil
	})
	return err
}

// Cancel stops the updates.
func (m *Monitor) Cancel(ctx context.Context) error {
	if m.session != nil {
		m.session.forget(m)
	}
	m.mu.Lock()
	c, id := m.client, m.id
	m.mu.Unlock()
	_, err := c.call(ctx, "monitor_cancel", []any{id}, func(jsonrpc.Value) error {
		delete(c.monitors, id)
		return nil
	})
	if m.session != nil && c.Err() != nil {
		return nil // it ended with its connection
	}
	return err
}

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
