package journal

import (
	"encoding"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"reflect"
	"sync"
	"unsafe"
)

// Values are written field by field, the unexported ones too, behind a hash of
// their type's shape. So a later version of the program reads back exactly the
// types that it has not changed, and refuses the others.

var (
	shapes     sync.Map // of each reflect.Type
	registered = map[uint64]reflect.Type{}

	marshaler = reflect.TypeFor[encoding.BinaryMarshaler]()

	errShape = errors.New("the journal holds a value whose form this version has changed")
)

// maxDepth is far beyond any real value, and keeps a bad file off the stack.
const maxDepth = 2000

// Register lets the types of some pointers to structs stand in interfaces. It is for init functions.
func Register[T any](pointers ...T) {
	for _, p := range pointers {
		t := reflect.TypeOf(p).Elem()
		registered[shapeOf(t)] = t
	}
}

func shapeOf(t reflect.Type) uint64 {
	if shape, ok := shapes.Load(t); ok {
		return shape.(uint64)
	}
	h := fnv.New32a()
	fmt.Fprint(h, t.Name())
	describe(h, t)
	shapes.Store(t, uint64(h.Sum32()))
	return uint64(h.Sum32())
}

func describe(w io.Writer, t reflect.Type) {
	fmt.Fprint(w, " ", t.Kind())
	switch kind := t.Kind(); {
	case kind == reflect.Struct && t.Implements(marshaler):
		fmt.Fprint(w, t)
	case kind == reflect.Struct:
		for f := range t.Fields() {
			fmt.Fprint(w, " ", f.Name)
			describe(w, f.Type)
		}
	case kind == reflect.Array:
		fmt.Fprint(w, t.Len())
		fallthrough
	case kind == reflect.Slice, kind == reflect.Pointer:
		describe(w, t.Elem())
	}
}

// exposed returns an addressable value that may be used even if it is an unexported field.
func exposed(v reflect.Value) reflect.Value {
	return reflect.NewAt(v.Type(), unsafe.Pointer(v.UnsafeAddr())).Elem()
}

// Value appends what a pointer points to. That may hold numbers, strings, arrays,
// slices, structs, pointers without cycles, and registered types in interfaces.
func (e *Encoder) Value(pointer any) {
	v := reflect.ValueOf(pointer).Elem()
	e.Uint(shapeOf(v.Type()))
	e.value(v)
}

// flag appends and returns a truth value.
func (e *Encoder) flag(set bool) bool {
	e.b = append(e.b, 0)
	if set {
		e.b[len(e.b)-1] = 1
	}
	return set
}

func (e *Encoder) value(v reflect.Value) {
	switch kind := v.Kind(); {
	case v.CanUint():
		e.Uint(v.Uint())
	case v.CanInt():
		e.Uint(uint64(v.Int()))
	case kind == reflect.Bool:
		e.flag(v.Bool())
	case kind == reflect.String:
		e.Bytes([]byte(v.String()))
	case kind == reflect.Struct && v.Type().Implements(marshaler):
		b, _ := v.Interface().(encoding.BinaryMarshaler).MarshalBinary() // addresses and times have no failure
		e.Bytes(b)
	case kind == reflect.Struct:
		for i := range v.NumField() {
			e.value(exposed(v.Field(i)))
		}
	case kind == reflect.Slice:
		e.Uint(uint64(v.Len()))
		fallthrough
	case kind == reflect.Array:
		for i := range v.Len() {
			e.value(v.Index(i))
		}
	case kind == reflect.Pointer:
		if e.flag(!v.IsNil()) {
			e.value(v.Elem())
		}
	case kind == reflect.Interface:
		e.Value(v.Interface())
	default:
		panic("journal: cannot write a " + v.Type().String())
	}
}

// Value reads what Encoder.Value wrote into a zero value.
func (d *Decoder) Value(pointer any) {
	v := reflect.ValueOf(pointer).Elem()
	if d.Uint() != shapeOf(v.Type()) {
		d.Fail(errShape)
	}
	d.value(v, 0)
}

func (d *Decoder) value(v reflect.Value, depth int) {
	if depth++; depth > maxDepth {
		d.Fail(errShape)
	}
	switch kind := v.Kind(); {
	case d.err != nil:
	case v.CanUint():
		v.SetUint(d.Uint())
	case v.CanInt():
		v.SetInt(int64(d.Uint()))
	case kind == reflect.Bool:
		v.SetBool(d.Uint() != 0)
	case kind == reflect.String:
		v.SetString(string(d.Bytes()))
	case kind == reflect.Struct && v.Type().Implements(marshaler):
		d.Fail(v.Addr().Interface().(encoding.BinaryUnmarshaler).UnmarshalBinary(d.Bytes()))
	case kind == reflect.Struct:
		for i := range v.NumField() {
			d.value(exposed(v.Field(i)), depth)
		}
	case kind == reflect.Slice:
		for i, n := 0, d.Count(); i < n && d.err == nil; i++ {
			v.Grow(1)
			v.SetLen(i + 1)
			d.value(v.Index(i), depth)
		}
	case kind == reflect.Array:
		for i := range v.Len() {
			d.value(v.Index(i), depth)
		}
	case kind == reflect.Pointer:
		if d.Uint() != 0 {
			v.Set(reflect.New(v.Type().Elem()))
			d.value(v.Elem(), depth)
		}
	default:
		t := registered[d.Uint()]
		if t == nil || !reflect.PointerTo(t).AssignableTo(v.Type()) {
			d.Fail(errShape)
			return
		}
		v.Set(reflect.New(t))
		d.value(v.Elem().Elem(), depth)
	}
}
