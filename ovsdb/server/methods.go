package server

import (
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// A method sends its own reply, or returns the error to reply with.
type method func(*session, *jsonrpc.Message) error

var methods = map[string]method{
	"list_dbs":            (*session).listDatabases,
	"get_schema":          (*session).getSchema,
	"transact":            (*session).refuseTransact,
	"monitor":             func(c *session, m *jsonrpc.Message) error { return c.monitor(m, update) },
	"monitor_cond":        func(c *session, m *jsonrpc.Message) error { return c.monitor(m, update2) },
	"monitor_cond_since":  func(c *session, m *jsonrpc.Message) error { return c.monitor(m, update3) },
	"monitor_cond_change": (*session).changeMonitor,
	"monitor_cancel":      (*session).cancelMonitor,
	"lock":                func(c *session, m *jsonrpc.Message) error { return c.server.locks.lock(c, m, false) },
	"steal":               func(c *session, m *jsonrpc.Message) error { return c.server.locks.lock(c, m, true) },
	"unlock":              func(c *session, m *jsonrpc.Message) error { return c.server.locks.unlock(c, m) },
	"echo":                func(c *session, m *jsonrpc.Message) error { return c.reply(m, m.Params.Raw()) },
	"get_server_id":       func(c *session, m *jsonrpc.Message) error { return c.reply(m, `"`+c.server.id.String()+`"`) },
	"set_db_change_aware": (*session).setAware,
	"convert":             (*session).convert,
}

// bareError is an error that the protocol sends as a string, not as an object. Clients compare its text.
type bareError string

func (e bareError) Error() string { return string(e) }

const (
	errCanceled       bareError = "canceled"
	errUnknownMethod  bareError = "unknown method"
	errUnknownMonitor bareError = "unknown monitor"
)

func syntaxError(json jsonrpc.Value, format string, args ...any) error {
	return ovsdb.Errorf(ovsdb.TagSyntax, format, args...).In(json)
}

func tooMany(what string) error {
	return ovsdb.Errorf(ovsdb.TagResources, "a connection may have at most %d %s", maxPerSession, what)
}

// answer handles messages in order. Consecutive transactions go to their database together.
func (c *session) answer(messages []*jsonrpc.Message) {
	for len(messages) > 0 && c.outbox.waitForRoom() {
		if n := c.transact(messages); n > 0 {
			messages = messages[n:]
			continue
		}
		switch m := messages[0]; {
		case m.Method == "": // the reply to a probe
		case m.IsNotification():
			if m.Method == "cancel" {
				c.cancelTransaction(m.Params.At(0))
			}
		default:
			serve, standard := methods[m.Method]
			if !standard {
				serve = (*session).extension
			}
			if err := serve(c, m); err != nil {
				c.send(appendFailure(nil, m, err))
			}
		}
		messages = messages[1:]
	}
}

// reply returns nil, for a method to return.
func (c *session) reply(to *jsonrpc.Message, result string) error {
	c.send(jsonrpc.AppendReply(nil, to.ID, result))
	return nil
}

func appendFailure(out []byte, to *jsonrpc.Message, err error) []byte {
	if bare, ok := err.(bareError); ok { //nolint:errorlint // never wrapped
		return jsonrpc.AppendError(out, to.ID, jsonrpc.AppendString(nil, string(bare)))
	}
	return jsonrpc.AppendError(out, to.ID, ovsdb.AppendError(nil, err))
}

// databaseOf returns the database that a request's first parameter names.
func (c *session) databaseOf(m *jsonrpc.Message) (*database, error) {
	name := m.Params.At(0)
	if name.Kind() != jsonrpc.String {
		return nil, syntaxError(m.Params, "the first parameter of %s is the name of a database", m.Method)
	}
	if d := c.server.database(name.Text()); d != nil {
		return d, nil
	}
	return nil, unknownDatabase(m)
}

func unknownDatabase(m *jsonrpc.Message) error {
	return ovsdb.Errorf("unknown database", "%.100q is not served here; list_dbs names the databases that are", m.Params.At(0).Text()).In(m.Params)
}

// refuseTransact explains a transaction that transact would not take.
func (c *session) refuseTransact(m *jsonrpc.Message) error {
	if _, err := c.databaseOf(m); err != nil {
		return err
	}
	return unknownDatabase(m) // it has only just been added
}

func (c *session) listDatabases(m *jsonrpc.Message) error {
	names := []byte{'['}
	for _, name := range c.server.Databases() {
		names = jsonrpc.AppendString(jsonrpc.Comma(names), name)
	}
	return c.reply(m, string(names)+"]")
}

func (c *session) getSchema(m *jsonrpc.Message) error {
	d, err := c.databaseOf(m)
	if err != nil {
		return err
	}
	return c.reply(m, *d.schemaJSON.Load())
}

func (c *session) setAware(m *jsonrpc.Message) error {
	if m.Params.Len() != 1 || m.Params.At(0).Kind() != jsonrpc.Bool {
		return syntaxError(m.Params, "%s takes one Boolean", m.Method)
	}
	c.aware.Store(m.Params.At(0).IsTrue())
	return c.reply(m, "{}")
}

func (c *session) convert(m *jsonrpc.Message) error {
	d, err := c.databaseOf(m)
	switch {
	case err != nil:
		return err
	case c.remote.options.Load().readOnly || d.name == CatalogName:
		return ovsdb.Errorf("not allowed", "a read-only connection or database cannot be given another schema")
	case m.Params.Len() != 2:
		return syntaxError(jsonrpc.Value{}, "convert takes a database's name and a schema")
	}
	schema, err := ovsdb.ParseSchema([]byte(m.Params.At(1).Raw()))
	if err != nil {
		return err
	} else if schema.Name != d.name {
		return ovsdb.Errorf("invalid parameters", "that schema is for %s, so it cannot replace that of %s", schema.Name, d.name)
	}
	if err := d.Convert(schema); err != nil {
		return err
	}
	return c.reply(m, "{}")
}
