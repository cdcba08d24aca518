package client

import (
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// Row holds values by column. A value is a Go string, number or bool, an
// ovsdb.UUID, a Named, an ovsdb.Datum, or what Set or Map returns.
type Row map[string]any

// Named refers to the row that an Insert of the same transaction gives this name.
type Named string

var valueMarshalers = json.WithMarshalers(json.JoinMarshalers(
	json.MarshalFunc(func(id ovsdb.UUID) ([]byte, error) { return ovsdb.Of(id).MarshalJSON() }),
	json.MarshalFunc(func(name Named) ([]byte, error) { return json.Marshal([]string{"named-uuid", string(name)}) }),
))

// Set returns a set of values.
func Set[T any](values ...T) any { return []any{"set", values} }

// Map returns a map of values.
func Map[K comparable, V any](values map[K]V) any {
	var pairs [][2]any
	for key, value := range values {
		pairs = append(pairs, [2]any{key, value})
	}
	return []any{"map", pairs}
}

// Condition tests a column.
type Condition [3]any

// Where returns a condition. Function is one of == != < <= > >= includes excludes.
func Where(column, function string, value any) Condition { return Condition{column, function, value} }

// Is selects one row.
func Is(id ovsdb.UUID) Condition { return Where("_uuid", "==", id) }

// Operation is one step of a transaction, as its JSON members.
type Operation map[string]any

// Insert adds a row.
func Insert(table string, row Row) Operation {
	return Operation{"op": "insert", "table": table, "row": row}
}

// As names the row of an Insert.
func (o Operation) As(name Named) Operation { return o.with("uuid-name", string(name)) }

// WithUUID chooses the UUID of an Insert.
func (o Operation) WithUUID(id ovsdb.UUID) Operation { return o.with("uuid", id.String()) }

// Select reads the rows that meet every condition.
func Select(table string, where ...Condition) Operation {
	return Operation{"op": "select", "table": table, "where": where}
}

// Columns narrows a Select. The other columns of its rows read as their defaults.
func (o Operation) Columns(names ...string) Operation { return o.with("columns", names) }

// Update sets columns of the rows that meet every condition.
func Update(table string, row Row, where ...Condition) Operation {
	return Select(table, where...).with("op", "update").with("row", row)
}

// Mutate changes a column of the rows that meet every condition. Mutator is one of += -= *= /= %= insert delete.
func Mutate(table, column, mutator string, value any, where ...Condition) Operation {
	return Select(table, where...).with("op", "mutate").with("mutations", [][3]any{{column, mutator, value}})
}

// Delete removes the rows that meet every condition.
func Delete(table string, where ...Condition) Operation {
	return Select(table, where...).with("op", "delete")
}

// Wait holds the transaction until selection, a Select, gives exactly these rows, for as long as the context allows.
func Wait(selection Operation, rows ...Row) Operation {
	wait := Operation{"until": "==", "rows": rows}
	for name, value := range selection {
		wait[name] = value
	}
	return wait.with("op", "wait")
}

// Timeout makes a Wait fail with ovsdb.TagTimedOut after a time. With 0 it is a precondition.
func (o Operation) Timeout(limit time.Duration) Operation {
	return o.with("timeout", limit.Milliseconds())
}

// Comment adds a line to the transaction's record in the server's file.
func Comment(text string) Operation { return Operation{"op": "comment", "comment": text} }

// Assert fails the transaction unless the client holds the lock.
func Assert(lock string) Operation { return Operation{"op": "assert", "lock": lock} }

func (o Operation) with(name string, value any) Operation {
	o[name] = value
	return o
}

// Result is what an operation gave.
type Result struct {
	UUID  ovsdb.UUID   // of an Insert
	Count int          // of an Update, Mutate or Delete
	Rows  []*ovsdb.Row // of a Select
}

// Transact carries out all the operations, or on an error none. If the context
// ends first, the transaction may or may not have happened.
func (c *Client) Transact(ctx context.Context, database string, operations ...Operation) ([]Result, error) {
	schema, err := c.Schema(ctx, database)
	if err != nil {
		return nil, err
	}
	params := []any{database}
	for _, operation := range operations {
		params = append(params, operation)
	}
	reply, err := c.call(ctx, "transact", params, nil)
	if err != nil {
		return nil, err
	}
	results := make([]Result, len(operations))
	for i, outcome := range reply.Elements() {
		switch failed := outcome.Get("error").Exists(); {
		case i >= len(operations):
			return nil, fmt.Errorf("commit: %w", asError(outcome))
		case failed:
			err = asError(outcome)
		default:
			table, _ := operations[i]["table"].(string)
			err = results[i].parse(schema.Table(table), outcome)
		}
		if err != nil {
			return nil, fmt.Errorf("operation %d (%v): %w", i+1, operations[i]["op"], err)
		}
	}
	return results, nil
}

func (r *Result) parse(table *ovsdb.Table, outcome jsonrpc.Value) (err error) {
	if id := outcome.Get("uuid"); id.Exists() {
		r.UUID, err = uuid.Parse(id.At(1).Text())
	}
	count, _ := outcome.Get("count").Int()
	r.Count = int(count)
	for _, json := range outcome.Get("rows").Elements() {
		if table == nil {
			return fmt.Errorf("the server sent rows of no known table: %.100s", json.Raw())
		}
		row, err := table.ParseRow(ovsdb.UUID{}, nil, json, false)
		if err != nil {
			return err
		}
		r.Rows = append(r.Rows, row)
	}
	return err
}
