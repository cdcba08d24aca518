package ovsdb

import (
	"fmt"
	"maps"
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
			return Errorf(TagConstraint, `transaction causes "%s" table to contain %d rows, greater than the schema-defined limit of %d row(s)`,
				table.Name, n, table.MaxRows)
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
			return Errorf(TagReference, "cannot delete %s row %v because of %d remaining reference(s)", table.Name, suspect.uuid, count)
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
					return Errorf(TagReference, "Table %s column %s row %v references nonexistent row %v in table %s.",
						c.Table(), ref.column.Name, c.UUID(), id, target.Name)
				}
			}
		}
	}
	return Errorf(TagReference, "reference to nonexistent row %v in table %s", id, target.Name)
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
				return t.emptiedError(c, &ref)
			}
		}
	}
	return nil
}

func (t *Txn) emptiedError(c Change, ref *reference) error {
	row := c.New
	place := fmt.Sprintf(`column "%s" in "%s" row %v`, ref.column.Name, row.table.Name, row.UUID())
	old, _ := t.before(row.table, row.UUID())
	if old == nil {
		place += " (inserted within this transaction)"
	}
	// These replies are ovsdb-server's to the letter, its misspelling included, since its test suite compares them.
	if c.Old.IsDefault(ref.column) {
		return Errorf(TagConstraint, "Weak reference %s contained all-zeros UUID (probably as the default value for this column) "+
			"but deleting this value caused a constraint volation because this column is not allowed to be empty.", place)
	}
	return Errorf(TagConstraint, "Deletion of %d weak reference(s) to deleted (or never-existing) rows from %s caused this column to become empty, "+
		"but constraints on this column disallow an empty column.", c.Old.Field(ref.column).Len(), place)
}

func (t *Txn) checkIndexes(table *tableStore) error {
	for i, columns := range table.indexes {
		for key := range maps.Keys(table.byKey[i].others) {
			ids := table.byKey[i].find(key)
			if _, changed := t.before(table.Table, ids[0]); changed { // as ovsdb-server does, name the later change first
				ids[0], ids[1] = ids[1], ids[0]
			}
			return Errorf(TagConstraint, `Transaction causes multiple rows in "%s" table to have identical values (%s) for index on %s.  %s  %s`,
				table.Name, indexValues(table.get(ids[0]), columns), indexName(columns),
				t.describeDuplicate("First", table, ids[0], columns), t.describeDuplicate("Second", table, ids[1], columns))
		}
	}
	return nil
}

func (t *Txn) describeDuplicate(ordinal string, table *tableStore, id UUID, columns []*Column) string {
	history := "existed in the database before this transaction and was not modified by the transaction."
	if old, changed := t.before(table.Table, id); old != nil {
		history = "had the following index values before the transaction: " + indexValues(old, columns) + "."
	} else if changed {
		history = "was inserted by this transaction."
	}
	return fmt.Sprintf("%s row, with UUID %v, %s", ordinal, id, history)
}

func indexValues(row *Row, columns []*Column) string {
	return inEnglish(columns, func(c *Column) string { return c.Format(row) })
}

func indexName(columns []*Column) string {
	names := inEnglish(columns, func(c *Column) string { return `"` + c.Name + `"` })
	if len(columns) == 1 {
		return "column " + names
	}
	return "columns " + names
}

// inEnglish lists "a", "a and b" or "a, b, and c".
func inEnglish(columns []*Column, word func(*Column) string) string {
	var words []string
	for _, c := range columns {
		words = append(words, word(c))
	}
	if last := len(words) - 1; last > 1 {
		return strings.Join(words[:last], ", ") + ", and " + words[last]
	}
	return strings.Join(words, " and ")
}
