// Package dbtest gives the database's tests a schema with one of everything,
// and seeded random transactions on it. Only tests import it.
package dbtest

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// Name is the database's.
const Name = "Library"

// SchemaJSON has roots and collected tables, each kind of reference, and each constraint.
const SchemaJSON = `{"name": "Library", "version": "1.0.0", "tables": {
  "Shelf": {"isRoot": true, "indexes": [["name"]], "columns": {
    "name":     {"type": "string"},
    "count":    {"type": "integer"},
    "width":    {"type": {"key": {"type": "real", "minReal": -50, "maxReal": 50}}},
    "open":     {"type": "boolean"},
    "floor":    {"type": {"key": {"type": "integer", "minInteger": -2, "maxInteger": 9}, "min": 0}},
    "colour":   {"type": {"key": {"type": "string", "enum": ["set", ["a", "b", "c", "d", "e", "f"]]}, "min": 0}},
    "sizes":    {"type": {"key": "integer", "min": 0, "max": 4}},
    "tags":     {"type": {"key": {"type": "string", "maxLength": 3}, "min": 0, "max": "unlimited"}},
    "notes":    {"type": {"key": "string", "value": "string", "min": 0, "max": "unlimited"}},
    "serial":   {"type": "integer", "mutable": false},
    "visits":   {"type": "integer", "ephemeral": true},
    "books":    {"type": {"key": {"type": "uuid", "refTable": "Book"}, "min": 0, "max": "unlimited"}},
    "featured": {"type": {"key": "integer", "value": {"type": "uuid", "refTable": "Book", "refType": "weak"}, "min": 0, "max": "unlimited"}},
    "next":     {"type": {"key": {"type": "uuid", "refTable": "Shelf"}, "min": 0}}}},
  "Book": {"indexes": [["title", "edition"]], "columns": {
    "title":    {"type": "string"},
    "edition":  {"type": "integer"},
    "sequel":   {"type": {"key": {"type": "uuid", "refTable": "Book"}, "min": 0}},
    "seen_on":  {"type": {"key": {"type": "uuid", "refTable": "Shelf", "refType": "weak"}, "min": 0, "max": "unlimited"}}}},
  "Reader": {"isRoot": true, "maxRows": 2, "columns": {
    "haunts":   {"type": {"key": {"type": "uuid", "refTable": "Shelf", "refType": "weak"}, "min": 1, "max": 3}},
    "loans":    {"type": {"key": "string", "value": {"type": "uuid", "refTable": "Book"}, "min": 0, "max": "unlimited"}}}}}}`

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Schema parses SchemaJSON, after replacing pairs of old and new text in it.
func Schema(t testing.TB, replacements ...string) *ovsdb.Schema {
	t.Helper()
	schema, err := ovsdb.ParseSchema([]byte(strings.NewReplacer(replacements...).Replace(SchemaJSON)))
	Must(t, err)
	return schema
}

// File creates an empty database file, with the schema that Schema returns.
func File(t testing.TB, replacements ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "library.db")
	Must(t, ovsdb.Create(path, Schema(t, replacements...)))
	return path
}

// Open opens a file until the test ends.
func Open(t testing.TB, path string) *ovsdb.Database {
	t.Helper()
	db, err := ovsdb.Open(path, ovsdb.Options{})
	Must(t, err)
	t.Cleanup(func() { Must(t, db.Close()) })
	return db
}

// Request returns a transaction of comma-separated operations.
func Request(t testing.TB, operations string) *ovsdb.Transaction {
	params, err := jsonrpc.Parse([]byte(`["` + Name + `",` + operations + "]"))
	Must(t, err)
	return &ovsdb.Transaction{Params: params}
}

// Transact runs comma-separated operations, and returns their results.
func Transact(t testing.TB, db *ovsdb.Database, operations string) string {
	request := Request(t, operations)
	db.Submit(request)
	return string(request.Result)
}

// Dump describes every row of a database.
func Dump(db *ovsdb.Database) []string {
	var rows []*ovsdb.Row
	db.View(func(v ovsdb.View) {
		for _, table := range v.Schema().Tables {
			rows = append(rows, v.Rows(table.Name)...)
		}
	})
	return Describe(rows)
}

// Describe gives a sorted line for each row, without its ephemeral columns.
func Describe(rows []*ovsdb.Row) (lines []string) {
	for _, row := range rows {
		line := fmt.Sprint(row.Table().Name, " ", row.UUID())
		for _, c := range row.Table().UserColumns() {
			if !c.Ephemeral {
				line += fmt.Sprintf(" %s=%v", c.Name, row.Field(&c))
			}
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return lines
}
