package ovsdb

import (
	"iter"
	"slices"
	"strings"
)

// Datum is a column's value: a set of atoms, or a map from atoms to atoms. A
// scalar is a set of one. The zero Datum is empty, and fits any set or map column.
type Datum struct {
	// packed holds the elements in order of key, each a key and then its value.
	// So equal datums have equal bytes, and the collector has nothing to scan.
	packed string
	shape
}

type shape struct{ key, value AtomicType }

// Of returns the set of the given atoms: a scalar if there is one.
func Of[T Atom](atoms ...T) Datum {
	var packed []byte
	for _, atom := range atoms {
		packed = pack(packed, atom)
	}
	d, _ := shape{key: typeOf[T]()}.sorted(string(packed))
	return d
}

// MapOf returns a map datum.
func MapOf[K, V Atom](pairs map[K]V) Datum {
	var packed []byte
	for key, value := range pairs {
		packed = pack(pack(packed, key), value)
	}
	d, _ := shape{typeOf[K](), typeOf[V]()}.sorted(string(packed))
	return d
}

// Keys returns a set's atoms or a map's keys in order, or nil if they are not of type T.
func Keys[T Atom](d Datum) (keys []T) {
	if d.key == typeOf[T]() {
		for key := range d.all() {
			keys = append(keys, unpack[T](key))
		}
	}
	return keys
}

// First returns a scalar's or an optional's atom, if there is one of type T.
func First[T Atom](d Datum) (atom T, ok bool) {
	if d.key != typeOf[T]() || d.packed == "" {
		return atom, false
	}
	key, _ := d.cut(d.packed)
	return unpack[T](key), true
}

// Pairs returns a map datum as a Go map, which is empty if the types differ.
func Pairs[K, V Atom](d Datum) map[K]V {
	pairs := map[K]V{}
	if d.shape == (shape{typeOf[K](), typeOf[V]()}) {
		for key, value := range d.all() {
			pairs[unpack[K](key)] = unpack[V](value)
		}
	}
	return pairs
}

// Equal reports whether two datums hold the same elements.
func (d Datum) Equal(other Datum) bool {
	return d.packed == other.packed && (d.shape == other.shape || d.packed == "")
}

// Len counts the elements.
func (d Datum) Len() (n int) {
	if width := d.fixedWidth(); width > 0 {
		return len(d.packed) / width
	}
	for range d.all() {
		n++
	}
	return n
}

// Changes returns the elements that d has and old lacks, and those that old has
// and d lacks. A key whose value changed is in both. Either datum may be zero.
func (d Datum) Changes(old Datum) (added, removed Datum) {
	if d.key == Void {
		d.shape = old.shape
	} else if old.shape != d.shape {
		return d, old
	}
	var plus, minus []byte
	for was, is := range d.differences(old.packed, d.packed) {
		minus, plus = append(minus, was...), append(plus, is...)
	}
	return Datum{string(plus), d.shape}, Datum{string(minus), d.shape}
}

// String spells the datum for people, as [a, b] or {k=v}.
func (d Datum) String() string {
	if d.value != Void {
		return "{" + d.list() + "}"
	}
	return "[" + d.list() + "]"
}

func (d Datum) list() string {
	var elements []string
	for key, value := range d.all() {
		text := d.key.text(key)
		if d.value != Void {
			text += "=" + d.value.text(value)
		}
		elements = append(elements, text)
	}
	return strings.Join(elements, ", ")
}

// all yields each packed key and value.
func (d Datum) all() iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for rest := d.packed; rest != ""; {
			key, element := d.cut(rest)
			if !yield(key, element[len(key):]) {
				return
			}
			rest = rest[len(element):]
		}
	}
}

// cut returns the first element of packed, and the key that it starts with.
func (s shape) cut(packed string) (key, element string) {
	if packed == "" {
		return "", ""
	}
	n := s.key.width(packed)
	return packed[:n], packed[:n+s.value.width(packed[n:])]
}

// fixedWidth is the length of every element, or 0 if that varies.
func (s shape) fixedWidth() int {
	if s.key == String || s.value == String {
		return 0
	}
	return s.key.width("") + s.value.width("")
}

// sorted orders packed elements, keeps one for each key, and reports whether all keys differed.
func (s shape) sorted(packed string) (d Datum, distinct bool) {
	d = Datum{packed, s}
	previous, ordered := "", true
	for key := range d.all() {
		if ordered = previous < key; !ordered {
			break
		}
		previous = key
	}
	if ordered {
		return d, true
	}
	var elements []string
	for rest := packed; rest != ""; {
		_, element := s.cut(rest)
		elements, rest = append(elements, element), rest[len(element):]
	}
	slices.Sort(elements)
	elements = slices.CompactFunc(elements, func(a, b string) bool { return a[:s.key.width(a)] == b[:s.key.width(b)] })
	d.packed = strings.Join(elements, "")
	return d, len(d.packed) == len(packed)
}

// differences yields, for each key on which a and b disagree, the element of
// each; "" stands for none.
func (s shape) differences(a, b string) iter.Seq2[string, string] {
	return func(yield func(inA, inB string) bool) {
		a, b := s.trimCommon(a, b)
		for a != "" || b != "" {
			keyA, inA := s.cut(a)
			keyB, inB := s.cut(b)
			switch {
			case keyA == keyB:
			case b == "" || a != "" && keyA < keyB:
				inB = ""
			default:
				inA = ""
			}
			if inA != inB && !yield(inA, inB) {
				return
			}
			a, b = a[len(inA):], b[len(inB):]
		}
	}
}

// trimCommon drops equal blocks from both ends, so that finding one edit in a large set runs at memcmp's speed.
func (s shape) trimCommon(a, b string) (string, string) {
	block := 32 * s.fixedWidth()
	if block == 0 {
		return a, b
	}
	for min(len(a), len(b)) >= block && a[:block] == b[:block] {
		a, b = a[block:], b[block:]
	}
	for min(len(a), len(b)) >= block && a[len(a)-block:] == b[len(b)-block:] {
		a, b = a[:len(a)-block], b[:len(b)-block]
	}
	return a, b
}

// seek splits packed before the first element whose key is not below key, and
// returns that element too if it has that very key.
func (s shape) seek(packed, key string) (at int, match string) {
	if width := s.fixedWidth(); width > 0 {
		for count := len(packed) / width; count > 0; {
			half := count / 2
			if middle := at + half*width; packed[middle:middle+len(key)] < key {
				at, count = middle+width, count-half-1
			} else {
				count = half
			}
		}
	}
	for at < len(packed) {
		found, element := s.cut(packed[at:])
		if found == key {
			return at, element
		} else if found > key {
			break
		}
		at += len(element)
	}
	return at, ""
}

// edit returns d with, for each element of edits, whatever choose makes of it and
// of d's element with the same key ("" if none). What lies between is copied in bulk.
func (d Datum) edit(edits Datum, choose func(have, edit string) string) Datum {
	var out strings.Builder
	out.Grow(len(d.packed) + len(edits.packed))
	rest := d.packed
	for todo := edits.packed; todo != ""; {
		key, element := edits.cut(todo)
		at, have := d.seek(rest, key)
		out.WriteString(rest[:at])
		out.WriteString(choose(have, element))
		rest, todo = rest[at+len(have):], todo[len(element):]
	}
	out.WriteString(rest)
	if d.packed = out.String(); out.Len() < out.Cap()/2 {
		d.packed = strings.Clone(d.packed)
	}
	return d
}

// count returns how many elements of other are in d.
func (d Datum) count(other Datum) (n int) {
	rest := d.packed
	for key, value := range other.all() {
		at, have := d.seek(rest, key)
		if rest = rest[at:]; have != "" && have[len(key):] == value {
			n++
		}
	}
	return n
}
