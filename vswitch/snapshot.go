package vswitch

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// ownedColumns are the references along which a change to a row becomes a
// change to the bridge or port that uses it.
var ownedColumns = map[string][]string{
	switchTable: {"bridges"},
	bridgeTable: {"ports", "controller", "flow_tables", "mirrors"},
	portTable:   {"interfaces", "qos"},
	qosTable:    {"queues"},
}

type rowName struct{ table, name string }

// snapshot is the database as of the latest change that was planned.
type snapshot struct {
	root   row
	rows   map[ovsdb.UUID]row
	named  map[rowName]ovsdb.UUID      // bridges, ports and interfaces
	owners map[ovsdb.UUID][]ovsdb.UUID // the reverse of ownedColumns, oldest first

	refused refusals
}

func newSnapshot() *snapshot {
	return &snapshot{rows: map[ovsdb.UUID]row{}, named: map[rowName]ovsdb.UUID{}, owners: map[ovsdb.UUID][]ovsdb.UUID{}, refused: newRefusals()}
}

// update takes in a change, and returns the rows that gained or lost an owner by it.
func (s *snapshot) update(c ovsdb.Change) (moved []ovsdb.UUID) {
	if c.New != nil {
		s.rows[c.UUID()] = c.New
	} else {
		delete(s.rows, c.UUID())
	}
	switch c.Table() {
	case switchTable:
		if c.New != nil || idOf(s.root) == c.UUID() {
			s.root = c.New
		}
	case bridgeTable, portTable, interfaceTable:
		// A row may be replaced by another of the same name, in either order.
		if c.New != nil {
			s.named[rowName{c.Table(), nameOf(c.New)}] = c.UUID()
		} else if name := (rowName{c.Table(), nameOf(c.Old)}); s.named[name] == c.UUID() {
			delete(s.named, name)
		}
	}
	for _, column := range ownedColumns[c.Table()] {
		gained, lost := changedReferences(c, column)
		for _, id := range lost {
			if s.owners[id] = slices.DeleteFunc(s.owners[id], func(owner ovsdb.UUID) bool { return owner == c.UUID() }); len(s.owners[id]) == 0 {
				delete(s.owners, id)
			}
		}
		for _, id := range gained {
			s.owners[id] = append(s.owners[id], c.UUID())
		}
		moved = append(append(moved, gained...), lost...)
	}
	return moved
}

// find returns the bridge, port or interface of that name.
func (s *snapshot) find(table, name string) row { return s.inForce(s.named[rowName{table, name}]) }

// inForce returns a row, or nil for a bridge that was deleted and whose row only a collector set keeps.
func (s *snapshot) inForce(id ovsdb.UUID) row {
	if r := s.rows[id]; tableOf(r) != bridgeTable || len(s.owners[id]) > 0 {
		return r
	}
	return nil
}

// owner returns a port's bridge or an interface's port. The schema allows
// several; the first one keeps it.
func (s *snapshot) owner(r row) row {
	for _, id := range s.owners[idOf(r)] {
		if owner := s.inForce(id); owner != nil {
			return owner
		}
	}
	return nil
}

// follow returns the row that a column refers to.
func (s *snapshot) follow(r row, column string) row {
	if all := s.followAll(r, column); len(all) > 0 {
		return all[0]
	}
	return nil
}

// followAll returns the rows that a set, or the values of a map, refer to.
func (s *snapshot) followAll(r row, column string) []row {
	var rows []row
	for _, id := range references(r, column) {
		if referred := s.rows[id]; referred != nil {
			rows = append(rows, referred)
		}
	}
	return rows
}
