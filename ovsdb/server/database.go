package server

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// CatalogName is the name of the database that describes the others.
const CatalogName = "_Server"

const catalogTable = "Database"

func catalogSchema() *ovsdb.Schema {
	text, flag, id := ovsdb.Base(ovsdb.String), ovsdb.Base(ovsdb.Boolean), ovsdb.Base(ovsdb.Reference)
	schema, err := ovsdb.NewSchema(CatalogName, "1.2.0", ovsdb.Table{Name: catalogTable, Columns: []ovsdb.Column{
		{Name: "name", Type: ovsdb.Scalar(text)},
		{Name: "model", Type: ovsdb.Scalar(ovsdb.Enum("standalone", "clustered", "relay"))},
		{Name: "schema", Type: ovsdb.Optional(text)},
		{Name: "connected", Type: ovsdb.Scalar(flag)},
		{Name: "leader", Type: ovsdb.Scalar(flag)},
		{Name: "cid", Type: ovsdb.Optional(id)},
		{Name: "sid", Type: ovsdb.Optional(id)},
		{Name: "index", Type: ovsdb.Optional(ovsdb.Base(ovsdb.Integer))},
	}})
	if err != nil {
		panic(err)
	}
	return schema
}

// database is a database while it is served.
type database struct {
	*ovsdb.Database
	server        *Server
	name          string
	schemaJSON    atomic.Pointer[string]
	catalogRow    ovsdb.UUID
	stopObserving func()

	// Guarded by the database's lock.
	monitors map[*monitor]struct{}
	changed  chan struct{} // closed by the next commit; nil if nobody waits
	epoch    int           // counts conversions
	removed  bool
}

// AddDatabase starts serving a database under its schema's name.
func (s *Server) AddDatabase(db *ovsdb.Database) error {
	s.configuring.Lock()
	defer s.configuring.Unlock()
	if name := db.Schema().Name; s.database(name) != nil {
		return fmt.Errorf("a database named %s is served already", name)
	}
	s.attach(db)
	s.reconfigure()
	return nil
}

func (s *Server) attach(db *ovsdb.Database) {
	d := &database{Database: db, server: s, name: db.Schema().Name, monitors: map[*monitor]struct{}{}}
	d.describe()
	d.stopObserving = db.Observe(nil, d.committed)
	s.mu.Lock()
	s.databases[d.name] = d
	s.mu.Unlock()
	s.hangUp((*session).isUnaware)
}

// RemoveDatabase stops serving a database, and returns it, still open.
func (s *Server) RemoveDatabase(name string) (*ovsdb.Database, error) {
	s.configuring.Lock()
	defer s.configuring.Unlock()
	d := s.database(name)
	if d == nil {
		return nil, fmt.Errorf("no database named %q is served; these are: %s", name, strings.Join(s.Databases(), ", "))
	} else if name == CatalogName {
		return nil, fmt.Errorf("%s is built in and cannot be removed", name)
	}
	s.mu.Lock()
	delete(s.databases, name)
	s.mu.Unlock()
	d.stopObserving()
	d.View(func(ovsdb.View) {
		d.removed = true
		d.cancelClients()
	})
	s.updateCatalog(func(txn *ovsdb.Txn) error {
		txn.Delete(catalogTable, d.catalogRow)
		return nil
	})
	s.reconfigure()
	return d.Database, nil
}

func (s *Server) database(name string) *database {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.databases[name]
}

// Database returns the database served under a name, or nil.
func (s *Server) Database(name string) *ovsdb.Database {
	if d := s.database(name); d != nil {
		return d.Database
	}
	return nil
}

// Databases lists the names served, in order.
func (s *Server) Databases() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.databases))
}

func (s *Server) updateCatalog(body func(*ovsdb.Txn) error) {
	if err := s.catalog.Update(body); err != nil {
		s.log.Error("cannot update the "+CatalogName+" database", zap.Error(err))
	}
}

// describe publishes the schema.
func (d *database) describe() {
	schema := d.Schema().JSON()
	d.schemaJSON.Store(&schema)
	values := ovsdb.Values{
		"name": ovsdb.Of(d.name), "model": ovsdb.Of("standalone"), "schema": ovsdb.Of(schema),
		"connected": ovsdb.Of(true), "leader": ovsdb.Of(true),
	}
	d.server.updateCatalog(func(txn *ovsdb.Txn) (err error) {
		if d.catalogRow != (ovsdb.UUID{}) {
			return txn.Set(catalogTable, d.catalogRow, values)
		}
		d.catalogRow, err = txn.Insert(catalogTable, values)
		return err
	})
}

// committed runs under the database's lock.
func (d *database) committed(commit ovsdb.Commit) {
	d.server.noticeSettings(commit)
	if commit.Converted {
		d.describe()
		d.cancelClients()
		return
	}
	d.wake()
	if len(d.monitors) == 0 {
		return
	}
	changes, id, encoded := ovsdb.ByTable(commit.Changes), idElement(commit.ID), encodings{}
	for m := range d.monitors {
		m.notify(changes, id, encoded)
	}
}

// nextCommit returns a channel that the next commit closes. Call it under the database's lock.
func (d *database) nextCommit() <-chan struct{} {
	if d.changed == nil {
		d.changed = make(chan struct{})
	}
	return d.changed
}

func (d *database) wake() {
	if d.changed != nil {
		close(d.changed)
		d.changed = nil
	}
}

// cancelClients ends all that was asked of the old schema, under the database's lock.
func (d *database) cancelClients() {
	d.epoch++
	d.wake()
	for m := range d.monitors {
		m.cancel()
	}
	clear(d.monitors)
	d.server.hangUp((*session).isUnaware)
}
