package ovsdb

import (
	"fmt"
	"strings"
)

// The details in this file, and no others, are worded as ovsdb-server words them,
// a misspelling included: tests of OVSDB servers compare them to the letter.

const (
	detailsUUIDTaken   = "This UUID would duplicate a UUID already present within the table or deleted within the same transaction."
	detailsWaitFailed  = `"where" clause test failed`
	detailsTooSmall    = "%v is less than minimum allowed value %v"
	detailsWrongSize   = "Attempted to store %d elements in %v."
	detailsImmutable   = "Cannot %s immutable column %s in table %s."
	detailsTooManyRows = `transaction causes "%s" table to contain %d rows, greater than the schema-defined limit of %d row(s)`
	detailsReferredTo  = "cannot delete %s row %v because of %d remaining reference(s)"
	detailsDangling    = "Table %s column %s row %v references nonexistent row %v in table %s."
)

func (t *Txn) emptiedError(c Change, ref *reference) error {
	row := c.New
	place := fmt.Sprintf(`column "%s" in "%s" row %v`, ref.column.Name, row.table.Name, row.UUID())
	old, _ := t.before(row.table, row.UUID())
	if old == nil {
		place += " (inserted within this transaction)"
	}
	if c.Old.IsDefault(ref.column) {
		return Errorf(TagConstraint, "Weak reference %s contained all-zeros UUID (probably as the default value for this column) "+
			"but deleting this value caused a constraint volation because this column is not allowed to be empty.", place)
	}
	return Errorf(TagConstraint, "Deletion of %d weak reference(s) to deleted (or never-existing) rows from %s caused this column to become empty, "+
		"but constraints on this column disallow an empty column.", c.Old.Field(ref.column).Len(), place)
}

func (t *Txn) duplicateError(table *tableStore, ids []UUID, columns []*Column) error {
	if _, changed := t.before(table.Table, ids[0]); changed { // the later change is named first
		ids[0], ids[1] = ids[1], ids[0]
	}
	return Errorf(TagConstraint, `Transaction causes multiple rows in "%s" table to have identical values (%s) for index on %s.  %s  %s`,
		table.Name, indexValues(table.get(ids[0]), columns), indexName(columns),
		t.describeDuplicate("First", table, ids[0], columns), t.describeDuplicate("Second", table, ids[1], columns))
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
