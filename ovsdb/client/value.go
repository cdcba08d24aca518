package client

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/spelling"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// This file converts between columns and Go values: an atom for a scalar, a pointer
// for an optional one, a slice for a set and a map for a map.

const uuidColumn = "_uuid"

var atomTypes = map[ovsdb.AtomicType]reflect.Type{
	ovsdb.Integer: reflect.TypeFor[int64](), ovsdb.Real: reflect.TypeFor[float64](), ovsdb.Boolean: reflect.TypeFor[bool](),
	ovsdb.String: reflect.TypeFor[string](), ovsdb.Reference: reflect.TypeFor[ovsdb.UUID](),
}

// GoType returns the type that holds a column's values. Types derived from its atoms will do too, and so will int.
func GoType(t *ovsdb.Type) reflect.Type {
	switch atom := atomTypes[t.Key.Atomic]; {
	case t.IsMap():
		return reflect.MapOf(atom, atomTypes[t.Value.Atomic])
	case t.IsScalar():
		return atom
	case t.Max == 1:
		return reflect.PointerTo(atom)
	default:
		return reflect.SliceOf(atom)
	}
}

func holdsAtom(t reflect.Type, atomic ovsdb.AtomicType) bool {
	own := atomTypes[atomic]
	return own != nil && t.ConvertibleTo(own) && (t.Kind() == own.Kind() || t.Kind() == reflect.Int && atomic == ovsdb.Integer)
}

func holds(t reflect.Type, column *ovsdb.Type) bool {
	switch t.Kind() {
	case reflect.Map:
		return holdsAtom(t.Key(), column.Key.Atomic) && holdsAtom(t.Elem(), column.Value.Atomic)
	case reflect.Slice:
		return !column.IsMap() && holdsAtom(t.Elem(), column.Key.Atomic)
	case reflect.Pointer:
		return !column.IsMap() && column.Max == 1 && holdsAtom(t.Elem(), column.Key.Atomic)
	}
	return column.IsScalar() && holdsAtom(t, column.Key.Atomic)
}

func columnOf(table *ovsdb.Table, name string) (*ovsdb.Column, error) {
	if c := table.Column(name); c != nil {
		return c, nil
	}
	var names []string
	for _, c := range table.Columns {
		names = append(names, c.Name)
	}
	return nil, spelling.Unknown(name, "a column of "+table.Name, names)
}

// Get returns a column of a row. Unlike the row's own getters, it fails if there is no such column, or V cannot hold it.
func Get[V any](row *ovsdb.Row, column string) (value V, err error) {
	if row == nil {
		return value, errors.New("there is no such row")
	}
	err = read(row, column, reflect.ValueOf(&value).Elem())
	return value, err
}

func fit(table *ovsdb.Table, column string, t reflect.Type) (*ovsdb.Column, error) {
	c, err := columnOf(table, column)
	if err == nil && !holds(t, &c.Type) {
		err = fmt.Errorf("column %s of %s needs the type %v, not %v", column, table.Name, GoType(&c.Type), t)
	}
	return c, err
}

func read(row *ovsdb.Row, column string, to reflect.Value) error {
	t := to.Type()
	c, err := fit(row.Table(), column, t)
	if err != nil {
		return err
	}
	d := row.Field(c)
	atoms := atomsOf(d, c.Type.Key.Atomic)
	switch {
	case atoms.Len() == 0:
		to.SetZero()
	case t.Kind() == reflect.Map:
		to.Set(reflect.MakeMapWithSize(t, atoms.Len()))
		for key, value := range pairsOf(d, c.Type.Key.Atomic, c.Type.Value.Atomic).Seq2() {
			to.SetMapIndex(key.Convert(t.Key()), value.Convert(t.Elem()))
		}
	case t.Kind() == reflect.Slice:
		to.Set(reflect.MakeSlice(t, atoms.Len(), atoms.Len()))
		for i := range atoms.Len() {
			to.Index(i).Set(atoms.Index(i).Convert(t.Elem()))
		}
	case t.Kind() == reflect.Pointer:
		to.Set(reflect.New(t.Elem()))
		to.Elem().Set(atoms.Index(0).Convert(t.Elem()))
	default:
		to.Set(atoms.Index(0).Convert(t))
	}
	return nil
}

// atomsOf returns a slice.
func atomsOf(d ovsdb.Datum, atomic ovsdb.AtomicType) reflect.Value {
	switch atomic {
	case ovsdb.Integer:
		return reflect.ValueOf(ovsdb.Keys[int64](d))
	case ovsdb.Real:
		return reflect.ValueOf(ovsdb.Keys[float64](d))
	case ovsdb.Boolean:
		return reflect.ValueOf(ovsdb.Keys[bool](d))
	case ovsdb.Reference:
		return reflect.ValueOf(ovsdb.Keys[ovsdb.UUID](d))
	}
	return reflect.ValueOf(ovsdb.Keys[string](d))
}

// pairsOf returns a map.
func pairsOf(d ovsdb.Datum, key, value ovsdb.AtomicType) reflect.Value {
	switch key {
	case ovsdb.Integer:
		return pairsBy[int64](d, value)
	case ovsdb.Real:
		return pairsBy[float64](d, value)
	case ovsdb.Boolean:
		return pairsBy[bool](d, value)
	case ovsdb.Reference:
		return pairsBy[ovsdb.UUID](d, value)
	}
	return pairsBy[string](d, value)
}

func pairsBy[K ovsdb.Atom](d ovsdb.Datum, value ovsdb.AtomicType) reflect.Value {
	switch value {
	case ovsdb.Integer:
		return reflect.ValueOf(ovsdb.Pairs[K, int64](d))
	case ovsdb.Real:
		return reflect.ValueOf(ovsdb.Pairs[K, float64](d))
	case ovsdb.Boolean:
		return reflect.ValueOf(ovsdb.Pairs[K, bool](d))
	case ovsdb.Reference:
		return reflect.ValueOf(ovsdb.Pairs[K, ovsdb.UUID](d))
	}
	return reflect.ValueOf(ovsdb.Pairs[K, string](d))
}

// written returns a value as a Row holds it.
func written(v reflect.Value) any {
	elements := []any{}
	switch v.Kind() {
	case reflect.Map:
		for key, value := range v.Seq2() {
			elements = append(elements, [2]any{written(key), written(value)})
		}
		return []any{"map", elements}
	case reflect.Slice:
		for _, element := range v.Seq2() {
			elements = append(elements, written(element))
		}
	case reflect.Pointer:
		if !v.IsNil() {
			return written(v.Elem())
		}
	case reflect.Array:
		if id := atomTypes[ovsdb.Reference]; v.CanConvert(id) {
			return v.Convert(id).Interface()
		}
		fallthrough
	default:
		return v.Interface()
	}
	return Set(elements...)
}
