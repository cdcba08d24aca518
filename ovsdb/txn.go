package ovsdb

import (
	"slices"
)

// View reads a database. It is valid only during the call that was given it;
// the rows that it returns are valid for ever.
type View struct {
	store *store
}

// Schema returns the database's schema.
func (v View) Schema() *Schema { return v.store.schema }

func (v View) table(name string) *tableStore {
	if t := v.store.schema.Table(name); t != nil {
		return &v.store.tables[t.position]
	}
	return nil
}

// Row returns a row, or nil if it or its table does not exist.
func (v View) Row(table string, id UUID) *Row {
	if t := v.table(table); t != nil {
		return t.get(id)
	}
	return nil
}

// Rows returns a table's rows, in no particular order.
func (v View) Rows(table string) []*Row {
	if t := v.table(table); t != nil {
		return slices.Clone(t.rows)
	}
	return nil
}

// Values are new values by column name.
type Values map[string]Datum

// Txn is a transaction in progress. It sees its own changes. If one of its
// methods fails, that call changed nothing, and the transaction may go on.
type Txn struct {
	View
	changes   ChangeSet
	comments  []string
	parser    datumParser
	values    []assignment // scratch
	execution execution
}

func (t *Txn) apply(c Change) {
	t.store.replace(c)
	t.changes.Add(c)
}

// Comment adds a line to the transaction's record in the file.
func (t *Txn) Comment(text string) { t.comments = append(t.comments, text) }

// Insert adds a row. Columns that are left out get their defaults.
func (t *Txn) Insert(table string, values Values) (UUID, error) {
	target := t.store.schema.Table(table)
	if target == nil {
		return UUID{}, Errorf(TagSyntax, "%s", t.Schema().lacks(table))
	}
	assignments, err := target.checkValues(values)
	if err != nil {
		return UUID{}, err
	}
	id := NewUUID()
	return id, t.insert(target, id, assignments)
}

// InsertRow adds a row that Table.ParseRow made for this very schema, under its own UUID.
func (t *Txn) InsertRow(row *Row) error {
	if t.Schema().Table(row.table.Name) != row.table || t.Row(row.table.Name, row.UUID()) != nil {
		return Errorf("duplicate uuid", "row %v exists, or is of another schema", row.UUID())
	}
	return t.add(row.clone())
}

func (t *Txn) insert(table *Table, id UUID, values []assignment) error {
	row := newRow(table, id)
	row.assign(slices.DeleteFunc(values, func(a assignment) bool { return a.column.position < firstUserColumn }))
	return t.add(row)
}

func (t *Txn) add(row *Row) error {
	for _, c := range row.table.mandatory {
		if err := c.Type.checkAtoms(row.Field(c)); err != nil {
			return err
		}
	}
	t.apply(Change{New: row})
	return nil
}

// Set changes columns of a row, and does nothing if the row is gone.
func (t *Txn) Set(table string, id UUID, values Values) error {
	row := t.Row(table, id)
	if row == nil {
		return nil
	}
	assignments, err := row.table.checkValues(values)
	if err != nil {
		return err
	}
	if err := checkMutable(row.table, assignments); err != nil {
		return err
	}
	t.update(row, assignments)
	return nil
}

func (t *Txn) update(row *Row, values []assignment) {
	if slices.ContainsFunc(values, func(a assignment) bool { return row.fields[a.column.position] != a.packed }) {
		updated := row.clone()
		updated.assign(values)
		t.apply(Change{row, updated})
	}
}

// Delete removes a row, if it exists.
func (t *Txn) Delete(table string, id UUID) {
	if row := t.Row(table, id); row != nil {
		t.apply(Change{Old: row})
	}
}

func (t *Table) checkValues(values Values) ([]assignment, error) {
	assignments := make([]assignment, 0, len(values))
	for name, value := range values {
		c := t.Column(name)
		if c == nil {
			return nil, Errorf("unknown column", "%s", t.lacks(name))
		}
		if err := c.Type.check(value); err != nil {
			return nil, within("table "+t.Name+" column "+name, err)
		}
		assignments = append(assignments, assignment{c, value.packed})
	}
	return assignments, nil
}

func checkMutable(t *Table, values []assignment) *Error {
	for _, value := range values {
		if value.column.Immutable {
			return immutableError(t, value.column)
		}
	}
	return nil
}

// run makes the edits of body and all that they imply, and returns the net
// changes. On an error the store is as it was.
func (t *Txn) run(body func(*Txn) error) ([]Change, error) {
	t.changes, t.comments = ChangeSet{}, nil
	defer func() { t.parser.named = nil }()
	err := body(t)
	if err == nil {
		err = t.enforceIntegrity()
	}
	if err != nil {
		t.store.undo(t.changes.changes)
		return nil, err
	}
	return slices.DeleteFunc(t.changes.changes, t.settle), nil
}

// settle gives a modified row its new version, or, if it ended as it began, puts the old one back and returns true.
func (t *Txn) settle(c Change) (unchanged bool) {
	if c.Old == nil || c.New == nil {
		return false
	}
	if slices.Equal(c.Old.fields[firstUserColumn:], c.New.fields[firstUserColumn:]) {
		t.store.replace(Change{c.New, c.Old})
		return true
	}
	version := NewUUID()
	c.New.fields[versionColumn] = string(version[:])
	return false
}

func immutableError(t *Table, c *Column) *Error {
	return Errorf(TagConstraint, "%s.%s is fixed once its row exists; delete the row and insert another", t.Name, c.Name)
}
