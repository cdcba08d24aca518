package ovsdb

import (
	"slices"
	"strings"
)

// enforceIntegrity applies the rules that hold only between transactions. Its
// cost depends on what changed, not on what exists.
func (t *Txn) enforceIntegrity() error {
	if err := t.checkStrongReferences(); err != nil {
		return err
	}
	var shrunk []Change
	for len(t.store.suspects) > 0 {
		// Dropping a pair for its weak half may free the row in its strong half.
		shrunk = append(shrunk, t.dropWeakReferences(t.collectGarbage())...)
	}
	touched := t.touchedTables()
	for _, table := range touched {
		if n := len(table.rows); table.MaxRows > 0 && n > table.MaxRows {
			return Errorf(TagConstraint, "table %s would have %d rows, but its schema allows %d", table.Name, n, table.MaxRows)
		}
	}
	if err := t.checkShrunk(shrunk); err != nil {
		return err
	}
	for _, table := range touched {
		if err := t.checkIndexes(table); err != nil {
			return err
		}
	}
	return nil
}

// touchedTables returns the changed tables that have a limit or an index to check.
func (t *Txn) touchedTables() (touched []*tableStore) {
	for _, c := range t.changes.changes {
		table := &t.store.tables[c.Row().table.position]
		if (table.MaxRows > 0 || len(table.indexes) > 0) && !slices.Contains(touched, table) {
			touched = append(touched, table)
		}
	}
	return touched
}

// before returns a row as it was before the transaction, and whether the transaction changed it.
func (t *Txn) before(table *Table, id UUID) (old *Row, changed bool) {
	at := t.changes.find(changeKey{table.Name, string(id[:])})
	if at < 0 {
		return nil, false
	}
	return t.changes.changes[at].Old, true
}

func (t *Txn) checkStrongReferences() error {
	for _, suspect := range t.store.suspects {
		table := &t.store.tables[suspect.table]
		count := table.strong[suspect.uuid]
		if count == 0 || table.get(suspect.uuid) != nil {
			continue
		}
		if old, _ := t.before(table.Table, suspect.uuid); old != nil {
			return Errorf(TagReference, "%s row %v is still in use; remove the references to it first (there are %d)", table.Name, suspect.uuid, count)
		}
		return t.danglingError(table.Table, suspect.uuid)
	}
	return nil
}

// danglingError finds the changed row that refers to a row that never existed.
func (t *Txn) danglingError(target *Table, id UUID) error {
	for _, c := range t.changes.changes {
		for _, ref := range c.Row().table.references {
			if ref.weak || ref.target != target {
				continue
			}
			for _, added := range ref.column.shape.differences(ref.field(c.Old), ref.field(c.New)) {
				if added != "" && ref.targetOf(added) == id {
					return Errorf(TagReference, "table %s has no row %v, but %s row %v names it in %s; insert it, or drop the reference",
						target.Name, id, c.Table(), c.UUID(), ref.column.Name)
				}
			}
		}
	}
	return Errorf(TagReference, "table %s has no row %v; insert it, or drop the reference", target.Name, id)
}

// collectGarbage deletes the suspects that nothing keeps alive, and returns the rows that refer weakly to missing ones.
func (t *Txn) collectGarbage() (referrers map[rowID]struct{}) {
	s := t.store
	var missing map[rowID]struct{}
	for i := 0; i < len(s.suspects); i++ { // a deletion adds suspects, the deleted row among them
		suspect := s.suspects[i]
		table := &s.tables[suspect.table]
		row := table.get(suspect.uuid)
		if row != nil && !table.IsRoot && table.strong[suspect.uuid] == 0 {
			t.apply(Change{Old: row})
		} else if _, known := missing[suspect]; row == nil && !known && table.weak[suspect.uuid] != nil {
			if missing == nil {
				missing, referrers = map[rowID]struct{}{}, map[rowID]struct{}{}
			}
			missing[suspect] = struct{}{}
			for referrer := range table.weak[suspect.uuid] {
				referrers[referrer] = struct{}{}
			}
		}
	}
	s.suspects = nil
	return referrers
}

// dropWeakReferences rewrites each row once, and returns the changes.
func (t *Txn) dropWeakReferences(referrers map[rowID]struct{}) (shrunk []Change) {
	for referrer := range referrers {
		row := t.store.tables[referrer.table].get(referrer.uuid)
		if row == nil {
			continue
		}
		updated := row.clone()
		for _, ref := range row.table.references {
			if ref.weak {
				updated.fields[ref.column.position] = t.withoutDangling(&ref, ref.field(updated))
			}
		}
		t.apply(Change{row, updated})
		shrunk = append(shrunk, Change{row, updated})
	}
	return shrunk
}

func (t *Txn) withoutDangling(ref *reference, packed string) string {
	target := &t.store.tables[ref.target.position]
	kept := make([]byte, 0, len(packed))
	for packed != "" {
		_, element := ref.column.shape.cut(packed)
		if _, exists := target.positions[ref.targetOf(element)]; exists {
			kept = append(kept, element...)
		}
		packed = packed[len(element):]
	}
	return string(kept)
}

// checkShrunk refuses to leave a column empty that may not be.
func (t *Txn) checkShrunk(shrunk []Change) error {
	for _, c := range shrunk {
		for _, ref := range c.New.table.references {
			if ref.column.Type.Min > 0 && ref.field(c.New) == "" && t.Row(c.Table(), c.UUID()) != nil {
				return Errorf(TagConstraint, "%s row %v must name a row of table %s in %s, and names none that exists; set the column, or delete the row",
					c.Table(), c.UUID(), ref.target.Name, ref.column.Name)
			}
		}
	}
	return nil
}

func (t *Txn) checkIndexes(table *tableStore) error {
	for i, columns := range table.indexes {
		for key := range table.byKey[i].others {
			return t.duplicateError(table, table.byKey[i].find(key), columns)
		}
	}
	return nil
}

// duplicateError describes two rows that an index cannot tell apart.
func (t *Txn) duplicateError(table *tableStore, ids []UUID, columns []*Column) error {
	var values []string
	for _, c := range columns {
		values = append(values, c.Name+"="+c.Format(table.get(ids[0])))
	}
	history := func(id UUID) string {
		switch old, changed := t.before(table.Table, id); {
		case !changed:
			return "as it was"
		case old == nil:
			return "new"
		}
		return "changed"
	}
	return Errorf(TagConstraint, "only one row of table %s may have %s, but %v (%s) and %v (%s) both would; change or delete one",
		table.Name, strings.Join(values, " and "), ids[0], history(ids[0]), ids[1], history(ids[1]))
}
