package ovsdb

import (
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/internal/journal"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// Record is a transaction in a file. One that sets the schema has nothing else.
type Record struct {
	Schema    *Schema
	UnixMilli int64
	Comment   string
	Changes   []Change
}

// loader rebuilds a store from a file's records.
type loader struct {
	visit       func(Record) // may be nil
	txn         Txn
	cluster     *cluster // nil for a standalone file
	records     int
	compactSize int64 // of the schema and the first transaction
}

func (l *loader) load(format journal.Format, body []byte) error {
	if l.records++; l.records <= 2 {
		l.compactSize += int64(len(body))
	}
	record, err := jsonrpc.Parse(body)
	var data jsonrpc.Value
	switch {
	case err != nil:
		return err
	case format == journal.Standalone && l.records == 1:
		return l.setSchema(record)
	case format == journal.Standalone:
		return l.transact(record)
	case l.records == 1:
		l.cluster, data, err = parseCluster(record)
	default:
		data, err = l.cluster.follow(record)
	}
	if err == nil && (l.records == 1 || data.At(0).Kind() > jsonrpc.Null) {
		err = l.setSchema(data.At(0))
	}
	if err == nil && data.At(1).Kind() > jsonrpc.Null {
		err = l.transact(data.At(1))
	}
	return err
}

func (l *loader) setSchema(json jsonrpc.Value) error {
	schema, err := parseSchema(json)
	if err == nil && l.cluster != nil {
		schema, err = schema.withoutEphemeral()
	}
	if err != nil {
		return err
	}
	if l.txn.store = newStore(schema); l.visit != nil {
		l.visit(Record{Schema: schema})
	}
	return nil
}

func (l *loader) transact(record jsonrpc.Value) error {
	changes, err := l.txn.run(func(t *Txn) error { return t.replay(record) })
	if err != nil {
		return err
	}
	if l.cluster != nil {
		l.txn.store.history.add(Commit{ID: l.cluster.last, Changes: changes})
	}
	if l.visit != nil {
		date, _ := record.Get("_date").Int()
		if date < 1<<32 { // early files count seconds
			date *= 1000
		}
		l.visit(Record{UnixMilli: date, Comment: record.Get("_comment").Text(), Changes: changes})
	}
	return nil
}

// replay makes the edits of a file's record.
func (t *Txn) replay(record jsonrpc.Value) error {
	if record.Kind() != jsonrpc.Object {
		return Errorf(TagSyntax, "a transaction must be a JSON object")
	}
	isDiff := record.Get("_is_diff").IsTrue()
	for name, rows := range record.Members() {
		if name == "_date" || name == "_comment" || name == "_is_diff" {
			continue
		}
		table := t.table(name)
		if table == nil || rows.Kind() != jsonrpc.Object {
			return Errorf("unknown table", "the record's member %q is not the rows of a table in the schema", name)
		}
		for id, row := range rows.Members() {
			if err := t.replayRow(table, id, row, isDiff); err != nil {
				return within("table "+name+" row "+id, err)
			}
		}
	}
	return nil
}

func (t *Txn) replayRow(table *tableStore, text string, json jsonrpc.Value, isDiff bool) (err error) {
	id, ok := parseUUID(text)
	if !ok {
		return Errorf(TagSyntax, "a row's name must be a UUID: %s", uuidForm)
	}
	c := Change{Old: table.get(id)}
	if json.Kind() != jsonrpc.Null {
		if c.New, err = t.parser.row(table.Table, id, c.Old, json, isDiff); err != nil {
			return err
		} else if c.New.UUID() != id {
			return Errorf(TagSyntax, "the row gives itself another _uuid")
		}
	} else if c.Old == nil {
		return Errorf(TagSyntax, "the transaction deletes a row that does not exist")
	}
	t.apply(c)
	return nil
}
