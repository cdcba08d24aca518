package server

import (
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// idElement is a transaction's ID as it precedes <table-updates2>.
func idElement(id ovsdb.UUID) []byte { return append(ovsdb.AppendUUID(nil, id), ',') }

const monitorIDTaken = "another monitor of this connection has that ID; choose a new one"

var endNotification = []byte("]}")

// monitor is guarded by its session's mutex.
type monitor struct {
	session   *session
	db        *database
	schema    *ovsdb.Schema
	id        string
	header    []byte // a notification up to its second parameter
	lastID    []byte // the idElement of the latest commit
	selection *selection
	// pending is what happened since the last notification, while the client is slow or the monitor paused.
	pending ovsdb.ChangeSet
	// paused holds notifications back while a snapshot is encoded, outside the database's lock.
	paused   bool
	canceled bool
}

func (m *monitor) rename(id string) {
	m.id, m.header = id, []byte(`{"id":null,"method":"`+string(m.selection.format)+`","params":[`+id+",")
}

// notify runs under the database's lock.
func (m *monitor) notify(changes []ovsdb.Change, id []byte, encoded encodings) {
	m.session.mu.Lock()
	defer m.session.mu.Unlock()
	if m.lastID = id; m.paused || len(m.pending.Changes()) > 0 || m.session.outbox.full() {
		for _, c := range changes {
			if _, monitored := m.selection.tables[c.Row().Table()]; monitored {
				m.pending.Add(c)
			}
		}
		return
	}
	body, known := encoded[m.selection.key]
	if !known {
		body = m.selection.encode(changes, inserted)
		encoded[m.selection.key] = body
	}
	m.send(id, body)
}

func (m *monitor) send(id, body []byte) {
	switch {
	case string(body) == noUpdates:
	case m.selection.format == update3:
		m.session.send(m.header, id, body, endNotification)
	default:
		m.session.send(m.header, body, endNotification)
	}
}

func (m *monitor) flush() {
	if changes := m.pending.Changes(); len(changes) > 0 && !m.paused {
		m.send(m.lastID, m.selection.encode(ovsdb.ByTable(changes), inserted))
		m.pending = ovsdb.ChangeSet{}
	}
}

// catchUp sends merged updates once there is room for them.
func (c *session) catchUp() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.monitors {
		if len(m.pending.Changes()) > 0 && !c.outbox.full() {
			m.flush()
		}
	}
}

// sendAfterUpdates sends replies to transactions: a client must first hear what they changed.
func (c *session) sendAfterUpdates(replies []byte) {
	if len(replies) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.monitors {
		m.flush()
	}
	c.send(replies)
}

// resume sends what a paused monitor held back, after whatever first sends.
func (m *monitor) resume(first func()) {
	m.session.mu.Lock()
	defer m.session.mu.Unlock()
	first()
	if m.paused = false; m.canceled {
		m.announceCancellation()
	} else {
		m.flush()
	}
}

// cancel ends the monitor from the server's side, under the database's lock.
func (m *monitor) cancel() {
	m.session.mu.Lock()
	defer m.session.mu.Unlock()
	delete(m.session.monitors, m.id)
	if m.canceled = true; !m.paused {
		m.announceCancellation()
	}
}

func (m *monitor) announceCancellation() {
	if m.session.aware.Load() {
		m.session.send(jsonrpc.AppendRequest(nil, "null", "monitor_canceled", "["+m.id+"]"))
	}
}

func (m *monitor) detach() { m.db.View(func(ovsdb.View) { delete(m.db.monitors, m) }) }

func (c *session) monitor(request *jsonrpc.Message, f format) error {
	if f != update && c.server.plainMonitorsOnly.Load() {
		return errUnknownMethod
	}
	d, err := c.databaseOf(request)
	if err != nil {
		return err
	}
	params := request.Params
	since, err := uuid.Parse(params.At(3).Text())
	if f == update3 && (params.Len() != 4 || err != nil) || f != update3 && params.Len() != 3 {
		return syntaxError(params, "a monitor takes a database, an ID and the requests; monitor_cond_since also a transaction's UUID")
	}
	m := &monitor{session: c, db: d, schema: d.Schema(), paused: true}
	if m.selection, err = parseSelection(m.schema, f, params.At(2)); err != nil {
		return err
	}
	m.rename(params.At(1).Canonical())
	var start beginning
	d.View(func(v ovsdb.View) {
		if err = m.attach(params.At(1)); err == nil {
			start = m.selection.begin(v, since)
		}
	})
	if err != nil {
		return err
	}
	head, body, tail := jsonrpc.BeginReply(nil, request.ID), start.encode(m.selection), []byte(nil)
	if f == update3 {
		head, tail = fmt.Appendf(head, "[%t,%s", start.found, idElement(start.lastID)), []byte{']'}
	}
	m.resume(func() { c.send(head, body, jsonrpc.EndReply(tail)) })
	return nil
}

// beginning is what a new monitor is told first: all rows, or what it missed.
type beginning struct {
	lastID ovsdb.UUID
	found  bool
	missed []ovsdb.Change
	tables [][]*ovsdb.Row
}

func (s *selection) begin(v ovsdb.View, since ovsdb.UUID) beginning {
	b := beginning{lastID: v.LastID()}
	if b.missed, b.found = v.ChangesSince(since); b.found {
		return b
	}
	for table, t := range s.tables {
		if t.selected[initial] {
			b.tables = append(b.tables, v.Rows(table.Name))
		}
	}
	return b
}

func (b beginning) encode(s *selection) []byte {
	if b.found {
		return s.encode(ovsdb.ByTable(b.missed), inserted)
	}
	var changes []ovsdb.Change
	for _, rows := range b.tables {
		changes = slices.Grow(changes, len(rows))
		for _, row := range rows {
			changes = append(changes, ovsdb.Change{New: row})
		}
	}
	return s.encode(changes, initial)
}

// attach runs under the database's lock.
func (m *monitor) attach(id jsonrpc.Value) error {
	c := m.session
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case m.db.removed || m.db.Schema() != m.schema:
		return errCanceled
	case c.monitors[m.id] != nil:
		return syntaxError(id, monitorIDTaken)
	case len(c.monitors) >= maxPerSession:
		return tooMany("monitors")
	}
	c.monitors[m.id], m.db.monitors[m] = m, struct{}{}
	return nil
}

func (c *session) findMonitor(id jsonrpc.Value) *monitor {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.monitors[id.Canonical()]
}

func (c *session) cancelMonitor(request *jsonrpc.Message) error {
	if request.Params.Len() != 1 {
		return bareError("invalid parameters")
	}
	m := c.findMonitor(request.Params.At(0))
	if m == nil {
		return errUnknownMonitor
	}
	m.detach()
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.monitors, m.id)
	return c.reply(request, "{}")
}

func (c *session) changeMonitor(request *jsonrpc.Message) error {
	params := request.Params
	if params.Len() != 3 {
		return syntaxError(params, "%s takes a monitor's ID, its next ID and the requests", request.Method)
	}
	m := c.findMonitor(params.At(0))
	if m == nil {
		return syntaxError(params.At(0), "this connection has no monitor with that ID")
	} else if other := c.findMonitor(params.At(1)); other != nil && other != m {
		return syntaxError(params.At(1), monitorIDTaken)
	}
	old := m.selection // which only this goroutine replaces
	next, err := old.withConditions(m.schema, params.At(2))
	if err != nil {
		return err
	}
	var lastID []byte
	affected := map[*ovsdb.Table][]*ovsdb.Row{}
	m.db.View(func(v ovsdb.View) {
		if err = m.reselect(params.At(1).Canonical(), next); err != nil {
			return
		}
		lastID = idElement(v.LastID())
		for table, t := range next.tables {
			if t.where != old.tables[table].where {
				affected[table] = v.Rows(table.Name)
			}
		}
	})
	if err != nil {
		return err
	}
	body := encodeReselection(old, next, affected)
	m.resume(func() {
		m.send(lastID, body)
		_ = c.reply(request, "{}")
	})
	return nil
}

// reselect brings the client up to date by the old selection and pauses, under the database's lock.
func (m *monitor) reselect(id string, next *selection) error {
	c := m.session
	c.mu.Lock()
	defer c.mu.Unlock()
	if m.canceled {
		return errCanceled
	}
	m.flush()
	delete(c.monitors, m.id)
	m.selection, m.paused, c.monitors[id] = next, true, m
	m.rename(id)
	return nil
}

// encodeReselection reports the rows that only one of two selections passes.
func encodeReselection(old, next *selection, affected map[*ovsdb.Table][]*ovsdb.Row) []byte {
	unfiltered := selection{format: next.format, tables: maps.Clone(next.tables)}
	var changes []ovsdb.Change
	for table, rows := range affected {
		t, before := next.tables[table], old.tables[table].filter
		for _, row := range rows {
			if was, is := before.Passes(row), t.filter.Passes(row); was && !is {
				changes = append(changes, ovsdb.Change{Old: row})
			} else if is && !was {
				changes = append(changes, ovsdb.Change{New: row})
			}
		}
		t.filter = nil
		unfiltered.tables[table] = t
	}
	return unfiltered.encode(changes, inserted)
}
