package client

import (
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/spelling"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// Model is a struct that stands for a row. Each field with a tag such as `ovsdb:"name"` is
// that column, in the type that GoType gives. The command ovsdb/cmd/ovsdbgen writes models from a schema.
type Model interface{ Table() string }

// layout is the columns of a model, and the field of each.
type layout struct {
	columns []string
	fields  []reflect.StructField
}

var layouts sync.Map

func layoutOf(t reflect.Type) *layout {
	if known, ok := layouts.Load(t); ok {
		return known.(*layout)
	}
	l := new(layout)
	for field := range t.Fields() {
		if column := field.Tag.Get("ovsdb"); column != "" {
			l.columns, l.fields = append(l.columns, column), append(l.fields, field)
		}
	}
	layouts.Store(t, l)
	return l
}

func structOf(m Model) reflect.Value { return reflect.Indirect(reflect.ValueOf(m)) }

// Tables returns what a monitor needs to replicate for these models.
func Tables(models ...Model) map[string]Interest {
	tables := map[string]Interest{}
	for _, m := range models {
		columns := slices.Concat(tables[m.Table()].Columns, layoutOf(structOf(m).Type()).columns)
		slices.Sort(columns)
		tables[m.Table()] = Interest{Columns: slices.DeleteFunc(slices.Compact(columns), func(c string) bool { return c == uuidColumn })}
	}
	return tables
}

// Decode returns rows as models. It fails if they are of another table, or a field has no column of its name and type.
func Decode[T Model](rows ...*ovsdb.Row) ([]T, error) {
	models, l := make([]T, len(rows)), layoutOf(reflect.TypeFor[T]())
	for i, row := range rows {
		if table := models[i].Table(); row == nil || row.Table().Name != table {
			return nil, fmt.Errorf("a %T needs a row of %s", models[i], table)
		}
		for f, column := range l.columns {
			if err := read(row, column, reflect.ValueOf(&models[i]).Elem().FieldByIndex(l.fields[f].Index)); err != nil {
				return nil, fmt.Errorf("%T.%s: %w", models[i], l.fields[f].Name, err)
			}
		}
	}
	return models, nil
}

func idOf(m Model) (id ovsdb.UUID) {
	v := structOf(m)
	l := layoutOf(v.Type())
	if i := slices.Index(l.columns, uuidColumn); i >= 0 {
		id, _ = written(v.FieldByIndex(l.fields[i].Index)).(ovsdb.UUID)
	}
	return id
}

// Create inserts a model, under its UUID if it has one. A field that is zero leaves its column's default.
func Create(m Model) Operation {
	v, row := structOf(m), Row{}
	l := layoutOf(v.Type())
	for i, column := range l.columns {
		if field := v.FieldByIndex(l.fields[i].Index); column != uuidColumn && !field.IsZero() {
			row[column] = written(field)
		}
	}
	if id := idOf(m); id != (ovsdb.UUID{}) {
		return Insert(m.Table(), row).WithUUID(id)
	}
	return Insert(m.Table(), row)
}

// Save updates these columns of the row that has the model's UUID. The others may have changed since it was read.
func Save(m Model, columns ...string) (Operation, error) {
	v, row := structOf(m), Row{}
	l := layoutOf(v.Type())
	if idOf(m) == (ovsdb.UUID{}) || len(columns) == 0 {
		return nil, fmt.Errorf("saving a %T needs its UUID, and the columns to write", m)
	}
	for _, column := range columns {
		i := slices.Index(l.columns, column)
		if i < 0 {
			return nil, spelling.Unknown(column, fmt.Sprintf("a column of %T", m), l.columns)
		}
		row[column] = written(v.FieldByIndex(l.fields[i].Index))
	}
	return Update(m.Table(), row, Is(idOf(m))), nil
}

// Cache is one table of a replica, as models. Each is a copy, which the caller may change.
// Its methods fail only if the server's schema has been converted, and no longer suits the model.
type Cache[T Model] struct {
	monitor *Monitor
	table   string
}

// NewCache fails unless the monitor replicates a column of the right type for each field of the model.
func NewCache[T Model](m *Monitor) (*Cache[T], error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var model T
	l := layoutOf(reflect.TypeFor[T]())
	table, err := m.monitored(model.Table(), l.columns...)
	for i := 0; err == nil && i < len(l.columns); i++ {
		_, err = fit(table, l.columns[i], l.fields[i].Type)
	}
	if err != nil {
		return nil, fmt.Errorf("%T: %w", model, err)
	}
	return &Cache[T]{m, table.Name}, nil
}

// All returns every row, in no particular order.
func (c *Cache[T]) All() ([]T, error) { return Decode[T](c.monitor.Rows(c.table)...) }

// Get returns nil if there is no such row.
func (c *Cache[T]) Get(id ovsdb.UUID) (*T, error) { return decodeOrNil[T](c.monitor.Row(c.table, id)) }

func decodeOrNil[T Model](row *ovsdb.Row) (*T, error) {
	if row == nil {
		return nil, nil
	}
	models, err := Decode[T](row)
	if err != nil {
		return nil, err
	}
	return &models[0], nil
}

// Index keeps one as Monitor.Index does, and returns its Find.
func (c *Cache[T]) Index(parts ...string) (find func(values ...any) ([]T, error), err error) {
	index, err := c.monitor.Index(c.table, parts...)
	if err != nil {
		return nil, err
	}
	return func(values ...any) ([]T, error) {
		rows, err := index.Find(values...)
		if err != nil {
			return nil, err
		}
		return Decode[T](rows...)
	}, nil
}

// Change is what happened to one row. Old is nil if it was inserted, and New if it was deleted.
type Change[T Model] struct{ Old, New *T }

// Changes picks those of its table from what the monitor's Take returned.
func (c *Cache[T]) Changes(taken []ovsdb.Change) (changes []Change[T], err error) {
	for _, raw := range taken {
		if raw.Table() != c.table {
			continue
		}
		var change Change[T]
		if change.Old, err = decodeOrNil[T](raw.Old); err == nil {
			change.New, err = decodeOrNil[T](raw.New)
		}
		if err != nil {
			return nil, err
		}
		changes = append(changes, change)
	}
	return changes, nil
}
