// Package jsonrpc reads and writes the JSON-RPC 1.0 messages of RFC 7047.
//
// A message is validated once and then indexed, not decoded: a Value is an
// immutable view of the text, so reading one allocates nothing and any
// goroutine may keep it. A Reader belongs to one goroutine.
package jsonrpc

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// MaxDepth is how deeply arrays and objects may nest.
const MaxDepth = 1000

// ErrTooDeep refuses a text nested beyond MaxDepth.
var ErrTooDeep = fmt.Errorf("JSON is nested more than %d levels deep", MaxDepth)

// Kind is the type of a JSON value.
type Kind byte

// The kinds. Absent is that of the zero Value.
const (
	Absent Kind = iota
	Null
	Bool
	Number
	String
	Array
	Object
)

func (k Kind) String() string {
	return [...]string{"nothing", "null", "boolean", "number", "string", "array", "object"}[k]
}

// node locates one value. Its descendants follow it, and an object's children alternate name and value.
type node struct {
	start, end uint32
	size       uint32 // nodes in the subtree, itself included
	kind       Kind
	escaped    bool
}

// Value is a piece of valid JSON. Asking it for what its kind lacks gives a zero result.
type Value struct {
	text  string
	nodes []node
}

// lastNameWins is how OVSDB treats a repeated member.
var lastNameWins = jsontext.AllowDuplicateNames(true)

// Parse validates and indexes one JSON text, which it copies. It skips a byte order mark.
func Parse(text []byte) (Value, error) {
	text = bytes.TrimPrefix(text, []byte("\uFEFF"))
	if !jsontext.Value(text).IsValid(lastNameWins) {
		if _, err := jsontext.NewDecoder(bytes.NewBuffer(text), lastNameWins).ReadValue(); err != nil {
			return Value{}, fmt.Errorf("invalid JSON: %w", err)
		}
		return Value{}, errors.New("invalid JSON: more text follows the first value")
	}
	return index(string(text))
}

// index lists the values of a valid text.
func index(text string) (Value, error) {
	if len(text) > math.MaxUint32 {
		return Value{}, errors.New("JSON text is longer than 4 GiB")
	}
	nodes := make([]node, 0, estimateNodes(text))
	open := make([]int, 0, 16)
	backslash := -1 // the next one, or the end of the text
	for i := 0; i < len(text); i++ {
		n := node{start: uint32(i), size: 1}
		switch text[i] {
		case ' ', '\t', '\r', '\n', ',', ':':
			continue
		case ']', '}':
			at := open[len(open)-1]
			open = open[:len(open)-1]
			nodes[at].end, nodes[at].size = uint32(i+1), uint32(len(nodes)-at)
			continue
		case '[', '{':
			if n.kind = Array; text[i] == '{' {
				n.kind = Object
			}
			if open = append(open, len(nodes)); len(open) > MaxDepth {
				return Value{}, ErrTooDeep
			}
		case '"':
			n.kind = String
			if backslash < i {
				backslash = nextBackslash(text, i)
			}
			if i += 1 + strings.IndexByte(text[i+1:], '"'); backslash < i {
				i, n.escaped = closingQuote(text, backslash), true
			}
		case 'n':
			n.kind, i = Null, i+len("null")-1
		case 't':
			n.kind, i = Bool, i+len("true")-1
		case 'f':
			n.kind, i = Bool, i+len("false")-1
		default:
			for n.kind = Number; i+1 < len(text) && strings.IndexByte("0123456789+-.eE", text[i+1]) >= 0; {
				i++
			}
		}
		n.end = uint32(i + 1)
		nodes = append(nodes, n)
	}
	return Value{text, nodes}, nil
}

// estimateNodes counts what can precede a value, which is exact but for empty containers and punctuation in strings.
func estimateNodes(text string) int {
	const denseNodeBytes = 4
	n := 1
	for _, mark := range [...]string{",", ":", "[", "{"} {
		n += strings.Count(text, mark)
	}
	return min(n, len(text)/denseNodeBytes+1)
}

func nextBackslash(text string, from int) int {
	if at := strings.IndexByte(text[from:], '\\'); at >= 0 {
		return from + at
	}
	return len(text)
}

// closingQuote finds the end of a string from one of its escapes.
func closingQuote(text string, at int) int {
	for ; text[at] != '"'; at++ {
		if text[at] == '\\' {
			at++
		}
	}
	return at
}

// Kind returns the value's type.
func (v Value) Kind() Kind {
	if len(v.nodes) == 0 {
		return Absent
	}
	return v.nodes[0].kind
}

// Exists tells a value, even null, from a missing one.
func (v Value) Exists() bool { return len(v.nodes) > 0 }

// Raw returns the value as it was written, or "null" if it is absent.
func (v Value) Raw() string {
	if !v.Exists() {
		return "null"
	}
	return v.text[v.nodes[0].start:v.nodes[0].end]
}

// Text returns a string's contents. They may share the whole message's memory: clone what you keep.
func (v Value) Text() string {
	if v.Kind() != String {
		return ""
	}
	n := &v.nodes[0]
	if !n.escaped {
		return v.text[n.start+1 : n.end-1]
	}
	unquoted, _ := jsontext.AppendUnquote(nil, v.Raw()) // validated already
	return string(unquoted)
}

// IsTrue reports whether the value is the literal true.
func (v Value) IsTrue() bool { return v.Raw() == "true" }

// Float returns a number that a float64 can hold.
func (v Value) Float() (float64, bool) {
	if v.Kind() != Number {
		return 0, false
	}
	f, err := strconv.ParseFloat(v.Raw(), 64)
	return f, err == nil
}

// Int returns a whole number that fits 64 bits, even one written as 1.0 or 1e3.
func (v Value) Int() (int64, bool) {
	if v.Kind() != Number {
		return 0, false
	}
	if i, err := strconv.ParseInt(v.Raw(), 10, 64); err == nil {
		return i, true
	}
	f, ok := v.Float()
	return int64(f), ok && f == math.Trunc(f) && math.Abs(f) < 1<<63
}

// children returns the nodes inside a value of the given kind.
func (v Value) children(kind Kind) []node {
	if v.Kind() != kind {
		return nil
	}
	return v.nodes[1:v.nodes[0].size]
}

// Len counts an array's elements.
func (v Value) Len() (n int) {
	for rest := v.children(Array); len(rest) > 0; rest = rest[rest[0].size:] {
		n++
	}
	return n
}

// At returns an array's element, in time proportional to i.
func (v Value) At(i int) Value {
	rest := v.children(Array)
	for ; i > 0 && len(rest) > 0; i-- {
		rest = rest[rest[0].size:]
	}
	return Value{v.text, rest}
}

// Elements iterates over an array.
func (v Value) Elements() iter.Seq2[int, Value] {
	return func(yield func(int, Value) bool) {
		for i, rest := 0, v.children(Array); len(rest) > 0; i, rest = i+1, rest[rest[0].size:] {
			if !yield(i, Value{v.text, rest}) {
				return
			}
		}
	}
}

// Members iterates over an object, in the order written.
func (v Value) Members() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		for rest := v.children(Object); len(rest) > 0; rest = rest[1+rest[1].size:] {
			if !yield(Value{v.text, rest}.Text(), Value{v.text, rest[1:]}) {
				return
			}
		}
	}
}

// Get returns the last member of that name.
func (v Value) Get(name string) (found Value) {
	for member, value := range v.Members() {
		if member == name {
			found = value
		}
	}
	return found
}

// Canonical returns the value without spaces and with members sorted, so that equal values read the same.
func (v Value) Canonical() string { return string(v.appendCanonical(nil)) }

func (v Value) appendCanonical(out []byte) []byte {
	switch v.Kind() {
	case String:
		return AppendString(out, v.Text())
	case Array:
		out = append(out, '[')
		for _, element := range v.Elements() {
			out = element.appendCanonical(Comma(out))
		}
		return append(out, ']')
	case Object:
		members := maps.Collect(v.Members())
		out = append(out, '{')
		for _, name := range slices.Sorted(maps.Keys(members)) {
			out = members[name].appendCanonical(append(AppendString(Comma(out), name), ':'))
		}
		return append(out, '}')
	default:
		return append(out, v.Raw()...)
	}
}

// AppendString appends text as a JSON string. Invalid UTF-8 becomes U+FFFD.
func AppendString(out []byte, text string) []byte {
	out, _ = jsontext.AppendQuote(out, text)
	return out
}

// Comma appends the separator, unless out has just opened an array or object.
func Comma(out []byte) []byte {
	if last := out[len(out)-1]; last == '[' || last == '{' {
		return out
	}
	return append(out, ',')
}
