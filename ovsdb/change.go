package ovsdb

import (
	"cmp"
	"slices"
)

// Change is what happened to one row. Old is nil if it was inserted, and New if it was deleted.
type Change struct {
	Old, New *Row
}

// Row returns the row's latest version, even if it was deleted.
func (c Change) Row() *Row { return cmp.Or(c.New, c.Old) }

// Table returns the name of the row's table.
func (c Change) Table() string { return c.Row().table.Name }

// UUID identifies the row.
func (c Change) UUID() UUID { return c.Row().UUID() }

// Touches reports whether any of the columns differs between Old and New.
func (c Change) Touches(columns ...string) bool {
	return slices.ContainsFunc(columns, func(name string) bool { return !c.Old.Get(name).Equal(c.New.Get(name)) })
}

// changeKey uses the table's name, which outlasts a conversion.
type changeKey struct {
	table, uuid string
}

func (c Change) key() changeKey {
	row := c.Row()
	return changeKey{row.table.Name, row.fields[uuidColumn]}
}

// ChangeSet merges successive changes into one for each row, so its size is
// bounded by the database's, however many it is given. The zero value is empty.
type ChangeSet struct {
	changes   []Change
	positions map[changeKey]int // only once a scan would be slower
}

const scannedChanges = 8

// Changes returns the net changes, which the next Add may overwrite.
func (s *ChangeSet) Changes() []Change { return s.changes }

// Add merges in changes that followed those so far.
func (s *ChangeSet) Add(changes ...Change) {
	for _, c := range changes {
		key := c.key()
		switch at := s.find(key); {
		case at < 0:
			s.append(key, c)
		case s.changes[at].Old == nil && c.New == nil:
			s.remove(key, at)
		default:
			s.changes[at].New = c.New
		}
	}
}

func (s *ChangeSet) find(key changeKey) int {
	if s.positions == nil {
		return slices.IndexFunc(s.changes, func(c Change) bool { return c.key() == key })
	}
	if at, ok := s.positions[key]; ok {
		return at
	}
	return -1
}

func (s *ChangeSet) append(key changeKey, c Change) {
	if s.positions == nil && len(s.changes) == scannedChanges {
		s.positions = map[changeKey]int{}
		for at, c := range s.changes {
			s.positions[c.key()] = at
		}
	}
	if s.positions != nil {
		s.positions[key] = len(s.changes)
	}
	s.changes = append(s.changes, c)
}

func (s *ChangeSet) remove(key changeKey, at int) {
	last := len(s.changes) - 1
	if s.positions != nil {
		s.positions[s.changes[last].key()] = at
		delete(s.positions, key)
	}
	s.changes[at], s.changes[last] = s.changes[last], Change{}
	s.changes = s.changes[:last]
}
