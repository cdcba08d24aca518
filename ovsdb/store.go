package ovsdb

import (
	"maps"
	"slices"
)

// store holds the rows of a database. All else in its tables is a function of the
// rows, kept so by replace; so replacing the rows back undoes anything. While a
// transaction runs it may hold dangling references and duplicate keys.
type store struct {
	schema *Schema
	tables []tableStore // by the table's position
	// suspects are the rows whose existence or references changed since the last commit.
	suspects []rowID
	history  history
}

type rowID struct {
	table int32
	uuid  UUID
}

type tableStore struct {
	*Table
	rows      []*Row // dense, so that a snapshot is one copy
	positions map[UUID]int32
	strong    map[UUID]int32           // how many strong references each UUID has
	weak      map[UUID]map[rowID]int32 // who refers to each UUID weakly, and how often
	byKey     []index                  // one for each of the table's indexes
}

// index finds rows by the projection of some columns.
type index struct {
	first  map[string]UUID
	others map[string]map[UUID]struct{} // empty between transactions
}

func newStore(schema *Schema) *store {
	s := &store{schema: schema}
	for _, table := range schema.Tables {
		t := tableStore{Table: table, positions: map[UUID]int32{}, strong: map[UUID]int32{}, weak: map[UUID]map[rowID]int32{}}
		for range table.indexes {
			t.byKey = append(t.byKey, index{map[string]UUID{}, map[string]map[UUID]struct{}{}})
		}
		s.tables = append(s.tables, t)
	}
	return s
}

func (t *tableStore) get(id UUID) *Row {
	if at, ok := t.positions[id]; ok {
		return t.rows[at]
	}
	return nil
}

// replace makes one change.
func (s *store) replace(c Change) {
	row := c.Row()
	t, id := &s.tables[row.table.position], row.UUID()
	t.place(id, c)
	self := rowID{int32(t.position), id}
	if c.New == nil || c.Old == nil && !t.IsRoot {
		s.suspects = append(s.suspects, self)
	}
	for i, columns := range t.indexes {
		if c.Old != nil && c.New != nil && sameFields(c.Old, c.New, columns) {
			continue
		}
		if c.Old != nil {
			t.byKey[i].remove(c.Old.project(columns), id)
		}
		if c.New != nil {
			t.byKey[i].add(c.New.project(columns), id)
		}
	}
	for i := range t.references {
		ref := &t.references[i]
		was, is := ref.field(c.Old), ref.field(c.New)
		if was == is {
			continue
		}
		for removed, added := range ref.column.shape.differences(was, is) {
			s.count(self, ref, removed, -1)
			s.count(self, ref, added, +1)
		}
	}
}

func (s *store) undo(changes []Change) {
	for _, c := range slices.Backward(changes) {
		s.replace(Change{Old: c.New, New: c.Old})
	}
	s.suspects = nil
}

func sameFields(a, b *Row, columns []*Column) bool {
	return !slices.ContainsFunc(columns, func(c *Column) bool { return a.fields[c.position] != b.fields[c.position] })
}

func (t *tableStore) place(id UUID, c Change) {
	switch {
	case c.Old == nil:
		t.positions[id] = int32(len(t.rows))
		t.rows = append(t.rows, c.New)
	case c.New != nil:
		t.rows[t.positions[id]] = c.New
	default:
		at, last := t.positions[id], len(t.rows)-1
		t.positions[t.rows[last].UUID()] = at
		t.rows[at], t.rows[last] = t.rows[last], nil
		t.rows = t.rows[:last]
		delete(t.positions, id)
	}
}

func (r *reference) field(row *Row) string {
	if row == nil {
		return ""
	}
	return row.fields[r.column.position]
}

// targetOf returns the UUID in an element of the column.
func (r *reference) targetOf(element string) UUID {
	if r.inValue {
		return unpackUUID(element[len(element)-len(UUID{}):])
	}
	return unpackUUID(element)
}

// count records that a row gained or lost the reference in an element, if there is one.
func (s *store) count(from rowID, ref *reference, element string, delta int32) {
	if element == "" {
		return
	}
	to := rowID{int32(ref.target.position), ref.targetOf(element)}
	if to == from { // a row does not keep itself alive
		return
	}
	s.suspects = append(s.suspects, to)
	t := &s.tables[to.table]
	if !ref.weak {
		adjust(t.strong, to.uuid, delta)
		return
	}
	if t.weak[to.uuid] == nil {
		t.weak[to.uuid] = map[rowID]int32{}
	}
	if adjust(t.weak[to.uuid], from, delta); len(t.weak[to.uuid]) == 0 {
		delete(t.weak, to.uuid)
	}
}

func adjust[K comparable](counts map[K]int32, key K, delta int32) {
	if n := counts[key] + delta; n == 0 {
		delete(counts, key)
	} else {
		counts[key] = n
	}
}

func (x index) add(key string, id UUID) {
	if _, taken := x.first[key]; !taken {
		x.first[key] = id
	} else if others := x.others[key]; others != nil {
		others[id] = struct{}{}
	} else {
		x.others[key] = map[UUID]struct{}{id: {}}
	}
}

func (x index) remove(key string, id UUID) {
	others := x.others[key]
	if others == nil {
		delete(x.first, key)
		return
	}
	if x.first[key] == id {
		for id = range others {
			break
		}
		x.first[key] = id
	}
	if delete(others, id); len(others) == 0 {
		delete(x.others, key)
	}
}

func (x index) find(key string) []UUID {
	id, ok := x.first[key]
	if !ok {
		return nil
	}
	return slices.AppendSeq([]UUID{id}, maps.Keys(x.others[key]))
}
