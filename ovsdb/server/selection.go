package server

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unique"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// format is the notification that a monitor sends, by its method's name.
type format string

const (
	update  format = "update"
	update2 format = "update2"
	update3 format = "update3"
)

// event is what a monitor can select.
type event int

const (
	initial event = iota
	inserted
	deleted
	modified
	events
)

var eventNames = [events]string{"initial", "insert", "delete", "modify"}

// selection is what a monitor asks for. It never changes; a new condition makes a new selection.
type selection struct {
	format format
	tables map[*ovsdb.Table]tableSelection
	// key is the same for selections that encode every change alike.
	key unique.Handle[string]
}

type tableSelection struct {
	selected [events]bool
	columns  [events][]*ovsdb.Column
	filter   *ovsdb.Filter
	where    string // the filter's text
}

// eachRequest visits an array of requests, or a lone one.
func eachRequest(requests jsonrpc.Value, visit func(jsonrpc.Value) error) error {
	if requests.Kind() != jsonrpc.Array {
		return visit(requests)
	}
	for _, request := range requests.Elements() {
		if err := visit(request); err != nil {
			return err
		}
	}
	return nil
}

func checkObject(json jsonrpc.Value, allowed ...string) error {
	if json.Kind() != jsonrpc.Object {
		return syntaxError(json, "write an object here, with any of: %s", strings.Join(allowed, ", "))
	}
	for name := range json.Members() {
		if !slices.Contains(allowed, name) {
			return syntaxError(json, "%.100q has no meaning here; the members are %s", name, strings.Join(allowed, ", "))
		}
	}
	return nil
}

func parseSelection(schema *ovsdb.Schema, f format, json jsonrpc.Value) (*selection, error) {
	if json.Kind() != jsonrpc.Object {
		return nil, syntaxError(json, "write the requests as an object, with a member for each table")
	}
	s := &selection{format: f, tables: map[*ovsdb.Table]tableSelection{}}
	for name, requests := range json.Members() {
		table := schema.Table(name)
		if table == nil {
			return nil, syntaxError(jsonrpc.Value{}, "database %s has no table %.100q; get_schema lists its tables", schema.Name, name)
		}
		var t tableSelection
		var seen []*ovsdb.Column
		err := eachRequest(requests, func(request jsonrpc.Value) error { return t.add(table, request, &seen) })
		if err == nil {
			err = t.setFilter(table, requests)
		}
		if err != nil {
			return nil, err
		} else if f == update && t.filter != nil {
			return nil, syntaxError(requests, `"where" needs monitor_cond`)
		}
		s.tables[table] = t
	}
	return s.withKey(), nil
}

func (t *tableSelection) add(table *ovsdb.Table, request jsonrpc.Value, seen *[]*ovsdb.Column) error {
	if err := checkObject(request, "columns", "select", "where"); err != nil {
		return err
	}
	names, choices := request.Get("columns"), request.Get("select")
	columns, err := table.ParseColumns(names)
	switch {
	case err != nil:
		return err
	case !names.Exists():
		columns = columns[1:] // _uuid is the row's name in an update
	case names.Kind() != jsonrpc.Array:
		return syntaxError(names, `write "columns" as an array`)
	}
	if slices.ContainsFunc(columns, func(c *ovsdb.Column) bool { return slices.Contains(*seen, c) }) {
		return syntaxError(names, "two requests for table %s share a column; give each column to one", table.Name)
	}
	*seen = append(*seen, columns...)
	if err := checkObject(choices, eventNames[:]...); err != nil && choices.Exists() {
		return err
	}
	for e, name := range eventNames {
		if choice := choices.Get(name); !choice.Exists() || choice.IsTrue() {
			t.selected[e], t.columns[e] = true, append(t.columns[e], columns...)
		} else if choice.Kind() != jsonrpc.Bool {
			return syntaxError(choices, "%q takes true or false", name)
		}
	}
	return nil
}

func (t *tableSelection) setFilter(table *ovsdb.Table, requests jsonrpc.Value) (err error) {
	var wheres []jsonrpc.Value
	var text strings.Builder
	_ = eachRequest(requests, func(request jsonrpc.Value) error {
		if where := request.Get("where"); where.Exists() {
			wheres = append(wheres, where)
			text.WriteString(where.Raw())
		}
		return nil
	})
	if t.filter, err = table.ParseFilter(wheres...); t.filter == nil {
		text.Reset()
	}
	t.where = text.String()
	return err
}

// withConditions applies the requests of monitor_cond_change.
func (s *selection) withConditions(schema *ovsdb.Schema, json jsonrpc.Value) (*selection, error) {
	if s.format == update || json.Kind() != jsonrpc.Object {
		return nil, syntaxError(json, "a conditional monitor and an object of requests are needed")
	}
	next := &selection{format: s.format, tables: maps.Clone(s.tables)}
	for name, requests := range json.Members() {
		table := schema.Table(name)
		t, monitored := next.tables[table]
		if !monitored {
			return nil, syntaxError(jsonrpc.Value{}, "the monitor does not cover table %.100q; start another for it", name)
		}
		err := eachRequest(requests, func(request jsonrpc.Value) error {
			if request.Get("columns").Exists() {
				return syntaxError(request, "a monitor keeps its columns; start another for other ones")
			}
			return checkObject(request, "where")
		})
		if err == nil {
			err = t.setFilter(table, requests)
		}
		if err != nil {
			return nil, err
		}
		next.tables[table] = t
	}
	return next.withKey(), nil
}

func (s *selection) withKey() *selection {
	var parts []string
	for table, t := range s.tables {
		part := fmt.Append(nil, table.Name, t.selected[inserted:], t.where)
		for _, columns := range t.columns[inserted:] {
			for _, c := range columns {
				part = append(append(part, c.Name...), ' ')
			}
			part = append(part, '|')
		}
		parts = append(parts, string(part))
	}
	slices.Sort(parts)
	s.key = unique.Make(fmt.Sprint(s.format == update, parts))
	return s
}
