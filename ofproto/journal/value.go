package journal

import (
	"bytes"
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"sync"
)

// A value is a number, or a length and that many bytes. A struct's bytes are its members
// that are not zero, each behind the number in its `journal:"N"` tag. So a member can be
// renamed, moved, widened, added under a new number, or removed; no number may come to
// mean something else. A member with the tag "-" is left out.

// form is how the values of one type are stored. They must be addressable.
type form struct {
	long  bool // it has a length
	write func(*Encoder, reflect.Value)
	read  func(*Decoder, reflect.Value)
}

// binaryValue is a type with an encoding of its own.
type binaryValue interface {
	encoding.BinaryAppender
	encoding.BinaryUnmarshaler
}

var (
	forms sync.Map // of each reflect.Type

	byType   = map[reflect.Type]*registered{}
	byNumber = map[uint64]*registered{}

	errUnknown = errors.New("the journal holds what this version does not know")
)

// registered is a struct to which an interface may point.
type registered struct {
	*form
	number     uint64
	of, inside reflect.Type
}

// maxDepth is far beyond any real value, and keeps a bad file off the stack.
const maxDepth = 1000

// Register lets some pointers to structs stand in interfaces, each under a
// number that is stored. It is for init functions.
func Register[T any](pointers map[uint64]T) {
	for number, p := range pointers {
		t := reflect.TypeOf(p).Elem()
		r := &registered{formOf(t), number, t, reflect.TypeFor[T]()}
		byType[t], byNumber[number] = r, r
	}
}

// Value appends what a pointer points to. That may hold numbers, strings, arrays, slices,
// tagged structs, pointers, types with a binary encoding, and registered types in
// interfaces. A type can contain itself only through an interface.
func (e *Encoder) Value(pointer any) {
	v := reflect.ValueOf(pointer).Elem()
	formOf(v.Type()).put(e, v)
}

// Value reads what Encoder.Value wrote into a zero value.
func (d *Decoder) Value(pointer any) {
	v := reflect.ValueOf(pointer).Elem()
	formOf(v.Type()).get(d, v)
}

// Marshal returns what Encoder.Value would append.
func Marshal(pointer any) []byte {
	var e Encoder
	e.Value(pointer)
	return e.b
}

// Unmarshal reads what Marshal returned into a zero value.
func Unmarshal(encoded []byte, pointer any) error {
	d := Decoder{b: encoded}
	d.Value(pointer)
	return d.err
}

func (f *form) put(e *Encoder, v reflect.Value) {
	if !f.long {
		f.write(e, v)
		return
	}
	start := e.open()
	f.write(e, v)
	e.close(start)
}

func (f *form) get(d *Decoder, v reflect.Value) {
	if !f.long {
		f.read(d, v)
		return
	}
	if d.depth++; d.depth > maxDepth {
		d.Fail(errUnknown)
	}
	inner := d.Bytes()
	rest := d.b
	d.b = inner
	if f.read(d, v); d.err == nil {
		d.b = rest
	}
	d.depth--
}

func formOf(t reflect.Type) *form {
	f, ok := forms.Load(t)
	if !ok {
		f, _ = forms.LoadOrStore(t, newForm(t))
	}
	return f.(*form)
}

func newForm(t reflect.Type) *form {
	switch kind, zero := t.Kind(), reflect.Zero(t); {
	case reflect.PointerTo(t).Implements(reflect.TypeFor[binaryValue]()):
		return &form{true, func(e *Encoder, v reflect.Value) {
			e.b, _ = v.Addr().Interface().(binaryValue).AppendBinary(e.b) // addresses, times and fields have no failure
		}, func(d *Decoder, v reflect.Value) { d.Fail(v.Addr().Interface().(binaryValue).UnmarshalBinary(d.b)) }}
	case zero.CanUint():
		return &form{false, func(e *Encoder, v reflect.Value) { e.Uint(v.Uint()) }, func(d *Decoder, v reflect.Value) { v.SetUint(d.Uint()) }}
	case zero.CanInt():
		return &form{false, func(e *Encoder, v reflect.Value) { e.Uint(uint64(v.Int())) }, func(d *Decoder, v reflect.Value) { v.SetInt(int64(d.Uint())) }}
	case kind == reflect.Bool:
		return &form{false, func(e *Encoder, v reflect.Value) { e.Uint(bit(v.Bool())) }, func(d *Decoder, v reflect.Value) { v.SetBool(d.Uint() != 0) }}
	case kind == reflect.String:
		return &form{true, func(e *Encoder, v reflect.Value) { e.b = append(e.b, v.String()...) }, func(d *Decoder, v reflect.Value) { v.SetString(string(d.b)) }}
	case (kind == reflect.Slice || kind == reflect.Array) && t.Elem().Kind() == reflect.Uint8:
		return &form{true, func(e *Encoder, v reflect.Value) { e.b = append(e.b, v.Bytes()...) }, readOctets}
	case kind == reflect.Slice || kind == reflect.Array:
		return listForm(formOf(t.Elem()))
	case kind == reflect.Struct:
		return structForm(t)
	case kind == reflect.Pointer: // as a member, which is left out when nil
		elem := formOf(t.Elem())
		return &form{elem.long, func(e *Encoder, v reflect.Value) { elem.write(e, v.Elem()) }, func(d *Decoder, v reflect.Value) {
			v.Set(reflect.New(t.Elem()))
			elem.read(d, v.Elem())
		}}
	case kind == reflect.Interface:
		return &form{true, writeRegistered, readRegistered}
	}
	panic("journal: cannot store a " + t.String())
}

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

func readOctets(d *Decoder, v reflect.Value) {
	if v.Kind() == reflect.Array {
		copy(v.Bytes(), d.b)
	} else if len(d.b) > 0 {
		v.SetBytes(bytes.Clone(d.b))
	}
}

func listForm(elem *form) *form {
	return &form{true, func(e *Encoder, v reflect.Value) {
		for i := range v.Len() {
			elem.put(e, v.Index(i))
		}
	}, func(d *Decoder, v reflect.Value) {
		for i := 0; d.More(); i++ {
			if v.Kind() == reflect.Slice {
				v.Grow(1)
				v.SetLen(i + 1)
			} else if i == v.Len() {
				return
			}
			elem.get(d, v.Index(i))
		}
	}}
}

// memberKey precedes a member. It says enough to skip one that is not known.
func memberKey(number uint64, long bool) uint64 { return number<<1 | bit(long) }

type member struct {
	*form
	key   uint64
	index int
}

func structForm(t reflect.Type) *form {
	var members []*member
	var numbered [256]*member
	for field := range t.Fields() {
		tag := field.Tag.Get("journal")
		if tag == "-" {
			continue
		}
		number, err := strconv.ParseUint(tag, 10, 8)
		if err != nil || numbered[number] != nil || !field.IsExported() {
			panic(fmt.Sprintf(`journal: %v.%s must be exported, and needs a tag journal:"N" with a number that the struct has never used`, t, field.Name))
		}
		f := formOf(field.Type)
		numbered[number] = &member{f, memberKey(number, f.long), field.Index[0]}
		members = append(members, numbered[number])
	}
	return &form{true, func(e *Encoder, v reflect.Value) {
		for _, m := range members {
			if value := v.Field(m.index); !value.IsZero() {
				e.Uint(m.key)
				m.put(e, value)
			}
		}
	}, func(d *Decoder, v reflect.Value) {
		for d.More() {
			key := d.Uint()
			switch m := numbered[uint8(key>>1)]; {
			case m != nil && m.key == key:
				m.get(d, v.Field(m.index))
			case m != nil:
				d.Fail(fmt.Errorf("%w: a member of %v", errUnknown, t))
			case key&1 != 0:
				d.Bytes()
			default:
				d.Uint()
			}
		}
	}}
}

func writeRegistered(e *Encoder, v reflect.Value) {
	v = v.Elem().Elem()
	r := byType[v.Type()]
	if r == nil {
		panic("journal: register " + v.Type().String())
	}
	e.Uint(r.number)
	r.write(e, v)
}

func readRegistered(d *Decoder, v reflect.Value) {
	r := byNumber[d.Uint()]
	if r == nil || r.inside != v.Type() {
		d.Fail(fmt.Errorf("%w: a kind of %v", errUnknown, v.Type()))
		return
	}
	pointer := reflect.New(r.of)
	v.Set(pointer)
	r.read(d, pointer.Elem())
}
