package ovsdb

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// Convert gives the database another schema, atomically and durably. Tables and
// columns that it lacks are dropped, new columns get their defaults, and all of
// its constraints must hold.
func (db *Database) Convert(schema *Schema) (err error) {
	db.rewriting.Lock()
	defer db.rewriting.Unlock()
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.closed {
		return ErrClosed
	}
	var position *cluster
	if db.file != nil && db.file.cluster != nil {
		position = db.file.cluster.next()
		if schema, err = schema.withoutEphemeral(); err != nil {
			return err
		}
	}
	old, txn := db.txn.store, Txn{View: View{newStore(schema)}}
	inserted, err := txn.run(func(t *Txn) error { return t.copyRows(old) })
	if err != nil {
		return err
	}
	if db.file != nil {
		draft, err := db.file.journal.Draft(txn.store.snapshot().contents(position))
		if err == nil {
			defer draft.Close()
			err = db.file.adopt(draft, draft.Size())
		}
		if err != nil {
			return Errorf(TagIO, "%v; the database was not converted", err)
		}
		db.file.cluster = position
	}
	var net ChangeSet
	for _, table := range old.tables {
		for _, row := range table.rows {
			net.Add(Change{Old: row})
		}
	}
	net.Add(inserted...)
	db.txn.store = txn.store
	db.schema.Store(schema)
	db.publish(Commit{ID: position.lastID(), Changes: net.changes, Converted: true})
	return nil
}

// LostBy names the tables and columns that hold data which Convert would drop.
func (db *Database) LostBy(schema *Schema) (lost []string) {
	taken := db.snapshot()
	for i, table := range taken.schema.Tables {
		rows, kept := taken.tables[i], schema.Table(table.Name)
		if kept == nil && len(rows) > 0 {
			lost = append(lost, table.Name)
			continue
		}
		for _, c := range table.UserColumns() {
			if !c.Ephemeral && slices.ContainsFunc(rows, func(row *Row) bool { return !row.IsDefault(&c) }) && kept.Column(c.Name) == nil {
				lost = append(lost, table.Name+"."+c.Name)
			}
		}
	}
	return lost
}

func (t *Txn) copyRows(from *store) error {
	for _, source := range from.tables {
		target := t.store.schema.Table(source.Name)
		if target == nil {
			continue
		}
		for _, row := range source.rows {
			values, err := t.convertRow(row, target)
			if err == nil {
				err = t.insert(target, row.UUID(), values)
			}
			if err != nil {
				return within("table "+source.Name+" row "+row.UUID().String(), err)
			}
		}
	}
	return nil
}

// convertRow leaves out default values, as a file does: they become the new type's.
func (t *Txn) convertRow(row *Row, target *Table) (values []assignment, err error) {
	for i := firstUserColumn; i < len(row.fields); i++ {
		from := &row.table.Columns[i]
		to := target.Column(from.Name)
		if to == nil || row.IsDefault(from) && (from.shape != to.shape || from.Type.Min < to.Type.Min) {
			continue
		}
		d := row.Field(from)
		if from.shape == to.shape {
			err = to.Type.check(d)
		} else { // JSON knows which changes of type lose nothing, such as integer to real
			json, _ := jsonrpc.Parse(d.AppendJSON(nil))
			d, err = t.parser.parse(&to.Type, json)
		}
		if err != nil {
			return nil, within("column "+from.Name, err)
		}
		values = append(values, assignment{to, d.packed})
	}
	return values, nil
}
