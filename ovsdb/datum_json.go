package ovsdb

import (
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// AppendJSON appends the datum in the protocol's notation.
func (d Datum) AppendJSON(out []byte) []byte {
	if d.value != Void {
		out = append(out, `["map",[`...)
		for key, value := range d.all() {
			out = d.key.appendJSON(append(jsonrpc.Comma(out), '['), key)
			out = append(d.value.appendJSON(append(out, ','), value), ']')
		}
		return append(out, "]]"...)
	}
	if d.packed != "" && d.key.width(d.packed) == len(d.packed) {
		return d.key.appendJSON(out, d.packed)
	}
	out = append(out, `["set",[`...)
	for key := range d.all() {
		out = d.key.appendJSON(jsonrpc.Comma(out), key)
	}
	return append(out, "]]"...)
}

// MarshalJSON makes a Datum fit for any JSON encoder.
func (d Datum) MarshalJSON() ([]byte, error) { return d.AppendJSON(nil), nil }

// datumParser reads datums, reusing one buffer.
type datumParser struct {
	named  func(name string) UUID // resolves a "named-uuid"; nil where there are none
	packed []byte
}

// parse checks the datum against every constraint of t.
func (p *datumParser) parse(t *Type, json jsonrpc.Value) (Datum, error) {
	p.packed = p.packed[:0]
	class := "set"
	if t.IsMap() {
		class = "map"
	} else if json.At(0).Text() != class {
		err := p.atom(&t.Key, json)
		return Datum{string(p.packed), t.shape()}, err
	}
	elements := json.At(1)
	if json.Len() != 2 || json.At(0).Text() != class || elements.Kind() != jsonrpc.Array {
		return Datum{}, syntaxError(json, `write a %s as ["%[1]s", [ELEMENT, ...]]`, class)
	}
	if n := elements.Len(); n < t.Min || n > t.Max {
		return Datum{}, syntaxError(json, "there are %d elements, and the column takes %s", n, span(t.Min, t.Max, 0, Unlimited))
	}
	for _, element := range elements.Elements() {
		if err := p.element(t, element); err != nil {
			return Datum{}, err
		}
	}
	d, distinct := t.shape().sorted(string(p.packed))
	switch {
	case distinct:
		return d, nil
	case t.IsMap():
		return Datum{}, Errorf(TagOther, "two pairs of the map share a key; give each key once")
	default:
		return Datum{}, Errorf(TagOther, "the set repeats an element; give each once")
	}
}

func (p *datumParser) element(t *Type, json jsonrpc.Value) error {
	if !t.IsMap() {
		return p.atom(&t.Key, json)
	}
	if json.Len() != 2 {
		return syntaxError(json, "write each pair of a map as [KEY, VALUE]")
	}
	if err := p.atom(&t.Key, json.At(0)); err != nil {
		return err
	}
	return p.atom(&t.Value, json.At(1))
}

func (p *datumParser) atom(base *BaseType, json jsonrpc.Value) error {
	start, ok := len(p.packed), false
	switch base.Atomic {
	case Integer:
		var i int64
		i, ok = json.Int()
		p.packed = packInteger(p.packed, i)
	case Real:
		var f float64
		f, ok = json.Float()
		p.packed = packReal(p.packed, f)
	case Boolean:
		p.packed, ok = packBoolean(p.packed, json.IsTrue()), json.Kind() == jsonrpc.Bool
	case String:
		text := json.Text()
		if strings.IndexByte(text, 0) >= 0 {
			return syntaxError(json, "U+0000 cannot be stored; take it out of the string")
		}
		p.packed, ok = append(append(p.packed, text...), 0), json.Kind() == jsonrpc.String
	default:
		id, err := p.uuid(json)
		if p.packed, ok = append(p.packed, id[:]...), true; err != nil {
			return err
		}
	}
	if !ok {
		return syntaxError(json, "the value must be of type %s", base.Atomic)
	}
	if base.constrained() {
		return base.check(string(p.packed[start:]))
	}
	return nil
}

func (p *datumParser) uuid(json jsonrpc.Value) (UUID, error) {
	if text := json.At(1); text.Kind() == jsonrpc.String && !json.At(2).Exists() {
		switch tag := json.At(0).Text(); {
		case tag == "uuid":
			if id, ok := parseUUID(text.Text()); ok {
				return id, nil
			}
			return UUID{}, syntaxError(json, "%.100q does not have a UUID's form: %s", text.Text(), uuidForm)
		case tag == "named-uuid" && p.named != nil:
			if !IsIdentifier(text.Text()) {
				return UUID{}, syntaxError(json, "a row's name takes %s", identifierForm)
			}
			return p.named(text.Text()), nil
		}
	}
	return UUID{}, syntaxError(json, `write a UUID as ["uuid", TEXT], or within a transaction as ["named-uuid", NAME]`)
}
