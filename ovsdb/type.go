package ovsdb

import (
	"fmt"
	"math"
	"unicode/utf8"
)

// Unlimited is the bound of a size that has none.
const Unlimited = math.MaxUint32

// BaseType is an atomic type and its constraints. Start from Base or another
// constructor: a zero bound is a bound.
type BaseType struct {
	Atomic                 AtomicType
	Enum                   Datum // the allowed values, unless empty
	MinInteger, MaxInteger int64
	MinReal, MaxReal       float64
	MinLength, MaxLength   int // of a string, in characters
	RefTable               string
	Weak                   bool
}

// Base returns an atomic type without constraints.
func Base(atomic AtomicType) BaseType {
	return BaseType{
		Atomic:     atomic,
		MinInteger: math.MinInt64, MaxInteger: math.MaxInt64,
		MinReal: -math.MaxFloat64, MaxReal: math.MaxFloat64,
		MaxLength: Unlimited,
	}
}

// IntegerRange returns the integers from low to high, inclusive.
func IntegerRange(low, high int64) BaseType {
	b := Base(Integer)
	b.MinInteger, b.MaxInteger = low, high
	return b
}

// Enum returns a type that allows only the given values.
func Enum[T Atom](values ...T) BaseType {
	b := Base(typeOf[T]())
	b.Enum = Of(values...)
	return b
}

// StrongRef returns a reference that keeps a row of the table alive.
func StrongRef(table string) BaseType {
	b := Base(Reference)
	b.RefTable = table
	return b
}

// WeakRef returns a reference that vanishes with its row.
func WeakRef(table string) BaseType {
	b := StrongRef(table)
	b.Weak = true
	return b
}

// Type is a column's type: from Min to Max keys, each with a value if it is a map.
type Type struct {
	Key, Value BaseType
	Min, Max   int
}

// Scalar returns the type of exactly one atom.
func Scalar(base BaseType) Type { return Type{Key: base, Min: 1, Max: 1} }

// Optional returns the type of one atom or none.
func Optional(base BaseType) Type { return Type{Key: base, Max: 1} }

// Set returns the type of any number of atoms.
func Set(base BaseType) Type { return Type{Key: base, Max: Unlimited} }

// Map returns the type of any number of pairs.
func Map(key, value BaseType) Type { return Type{Key: key, Value: value, Max: Unlimited} }

// Sized returns t with other bounds on its number of elements.
func (t Type) Sized(least, most int) Type {
	t.Min, t.Max = least, most
	return t
}

// IsMap reports whether keys have values.
func (t *Type) IsMap() bool { return t.Value.Atomic != Void }

// IsScalar reports whether the type holds exactly one atom.
func (t *Type) IsScalar() bool { return t.Min == 1 && t.Max == 1 && !t.IsMap() }

func (t *Type) isNumeric() bool {
	return !t.IsMap() && (t.Key.Atomic == Integer || t.Key.Atomic == Real)
}

func (t *Type) shape() shape { return shape{t.Key.Atomic, t.Value.Atomic} }

// String describes the type in English.
func (t *Type) String() string {
	var size string
	switch {
	case t.IsScalar():
		return t.Key.Atomic.String()
	case t.Max == Unlimited && t.Min > 0:
		size = fmt.Sprintf("%d or more ", t.Min)
	case t.Max == Unlimited:
	case t.Min > 0:
		size = fmt.Sprintf("%d to %d ", t.Min, t.Max)
	default:
		size = fmt.Sprintf("up to %d ", t.Max)
	}
	if t.IsMap() {
		return fmt.Sprintf("map of %s(%s, %s) pairs", size, t.Key.Atomic, t.Value.Atomic)
	}
	return fmt.Sprintf("set of %s%ss", size, t.Key.Atomic)
}

// check returns why d is no value of the type, if it is none.
func (t *Type) check(d Datum) error {
	if d.packed != "" && d.shape != t.shape() {
		return Errorf(TagSyntax, "%v is not of type %v", d, t)
	}
	if err := t.checkSize(d); err != nil {
		return err
	}
	return t.checkAtoms(d)
}

func (t *Type) checkSize(d Datum) error {
	if t.Min == 0 && t.Max == Unlimited {
		return nil
	}
	if n := d.Len(); n < t.Min || n > t.Max {
		return Errorf(TagConstraint, "the column is a %v, so it cannot hold %d elements", t, n)
	}
	return nil
}

func (t *Type) checkAtoms(d Datum) error {
	if !t.Key.constrained() && !t.Value.constrained() {
		return nil
	}
	for key, value := range d.all() {
		if err := t.Key.check(key); err != nil {
			return err
		}
		if err := t.Value.check(value); err != nil {
			return err
		}
	}
	return nil
}

// constrained is false where check cannot fail. A real always can: it must be finite.
func (b *BaseType) constrained() bool {
	return b.Enum.packed != "" || b.Atomic == Real ||
		b.Atomic == Integer && (b.MinInteger != math.MinInt64 || b.MaxInteger != math.MaxInt64) ||
		b.Atomic == String && (b.MinLength != 0 || b.MaxLength != Unlimited)
}

func (b *BaseType) check(atom string) error {
	if b.Enum.packed != "" {
		if _, match := b.Enum.seek(b.Enum.packed, atom); match == "" {
			return Errorf(TagConstraint, "the column cannot hold %s; choose from %s", b.Atomic.text(atom), b.Enum.list())
		}
		return nil
	}
	switch b.Atomic {
	case Integer:
		return checkRange(unpackInteger(atom), b.MinInteger, b.MaxInteger, math.MinInt64, math.MaxInt64)
	case Real:
		return checkRange(unpackReal(atom), b.MinReal, b.MaxReal, -math.MaxFloat64, math.MaxFloat64)
	case String:
		text := unpackString(atom)
		if n := utf8.RuneCountInString(text); n < b.MinLength || n > b.MaxLength {
			return Errorf(TagConstraint, "%.100q has %d characters, and the column takes %s", text, n, span(b.MinLength, b.MaxLength, 0, Unlimited))
		}
	}
	return nil
}

// checkRange takes the column's bounds, and then those of any number of its type.
func checkRange[T int64 | float64](n, low, high, lowest, highest T) error {
	if n >= low && n <= high {
		return nil
	}
	return Errorf(TagConstraint, "the column cannot hold %v; it takes %s", n, span(low, high, lowest, highest))
}

// span words a range by those of its bounds that restrict anything.
func span[T int | int64 | float64](low, high, lowest, highest T) string {
	switch {
	case low == high:
		return fmt.Sprint("exactly ", low)
	case low == lowest:
		return fmt.Sprint("at most ", high)
	case high == highest:
		return fmt.Sprint("at least ", low)
	}
	return fmt.Sprintf("%v to %v", low, high)
}

func (t *Type) validate() error {
	switch {
	case t.Key.Atomic == Void:
		return Errorf(TagSyntax, "the key needs a type")
	case t.Min < 0 || t.Min > 1 || t.Max < 1 || t.Max > Unlimited:
		return Errorf(TagSyntax, `"min" must be 0 or 1, and "max" at least 1`)
	}
	for _, b := range []*BaseType{&t.Key, &t.Value} {
		if b.MinInteger > b.MaxInteger || b.MinReal > b.MaxReal || b.MinLength > b.MaxLength || b.MinLength < 0 {
			return Errorf(TagSyntax, "a minimum exceeds its maximum, or a length is negative")
		}
	}
	return nil
}
