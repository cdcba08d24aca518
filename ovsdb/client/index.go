package client

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// Index finds rows of a replica without a scan. Any number of rows may share a key.
type Index struct {
	monitor *Monitor
	table   string
	parts   []indexPart
	ids     map[string]map[ovsdb.UUID]struct{} // guarded by the monitor's mutex
}

type indexPart struct {
	column, key string
	keyed       bool
	atomic      ovsdb.AtomicType
}

// Index keeps one for a table from now on. Each part is a column, or COLUMN:KEY of a map
// of strings. A row is found by each element of a set, and not at all if a part is empty.
func (m *Monitor) Index(table string, parts ...string) (*Index, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	x := &Index{monitor: m, table: table, ids: map[string]map[ovsdb.UUID]struct{}{}}
	if len(parts) == 0 {
		return nil, fmt.Errorf("an index of %s needs a column", table)
	}
	for _, text := range parts {
		var part indexPart
		part.column, part.key, part.keyed = strings.Cut(text, ":")
		t, err := m.monitored(table, part.column)
		if err != nil {
			return nil, err
		}
		kind := &t.Column(part.column).Type
		if part.keyed != kind.IsMap() || part.keyed && (kind.Key.Atomic != ovsdb.String || kind.Value.Atomic != ovsdb.String) {
			return nil, fmt.Errorf("%s of %s is of type %v; index a map of strings as COLUMN:KEY, and no other map", part.column, table, kind)
		}
		part.atomic = kind.Key.Atomic
		x.parts = append(x.parts, part)
	}
	for _, row := range m.rows[table] {
		x.follow(ovsdb.Change{New: row})
	}
	m.indexes[table] = append(m.indexes[table], x)
	return x, nil
}

func keyPart(atom reflect.Value) string { return fmt.Sprintf("%q", fmt.Sprint(atom.Interface())) }

func (x *Index) keys(row *ovsdb.Row) []string {
	keys := []string{""}
	for _, part := range x.parts {
		d := row.Get(part.column)
		if text, present := row.Lookup(part.column, part.key); present && part.keyed {
			d = ovsdb.Of(text)
		} else if part.keyed {
			return nil
		}
		var longer []string
		for _, atom := range atomsOf(d, part.atomic).Seq2() {
			for _, key := range keys {
				longer = append(longer, key+keyPart(atom))
			}
		}
		keys = longer
	}
	return keys
}

func (x *Index) follow(c ovsdb.Change) {
	for _, key := range x.keys(c.Old) {
		if delete(x.ids[key], c.UUID()); len(x.ids[key]) == 0 {
			delete(x.ids, key)
		}
	}
	for _, key := range x.keys(c.New) {
		if x.ids[key] == nil {
			x.ids[key] = map[ovsdb.UUID]struct{}{}
		}
		x.ids[key][c.UUID()] = struct{}{}
	}
}

// Find returns the rows that have a value for each part, in no particular order. A value of another type than its column's is an error.
func (x *Index) Find(values ...any) (rows []*ovsdb.Row, err error) {
	if len(values) != len(x.parts) {
		return nil, fmt.Errorf("this index of %s takes %d values, not %d", x.table, len(x.parts), len(values))
	}
	key := ""
	for i, value := range values {
		v, part := reflect.ValueOf(value), x.parts[i]
		if !v.IsValid() || !holdsAtom(v.Type(), part.atomic) {
			return nil, fmt.Errorf("%s of %s holds a value of type %v, not %T", part.column, x.table, part.atomic, value)
		}
		key += keyPart(v.Convert(atomTypes[part.atomic]))
	}
	x.monitor.mu.Lock()
	defer x.monitor.mu.Unlock()
	for id := range x.ids[key] {
		rows = append(rows, x.monitor.rows[x.table][id])
	}
	return rows, nil
}
