package ovsdb

import (
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// ParseSchema reads a schema in JSON, as an .ovsschema file holds it.
func ParseSchema(text []byte) (*Schema, error) {
	value, err := jsonrpc.Parse(text)
	if err != nil {
		return nil, err
	}
	schema, err := parseSchema(value)
	if err == nil {
		err = schema.checkEnums()
	}
	if err != nil {
		return nil, err
	}
	return schema, nil
}

// checkEnums refuses an enum beside another constraint (RFC 7047, 3.2). It is not
// applied to the schema in a file, which must open whatever wrote it.
func (s *Schema) checkEnums() error {
	for _, t := range s.Tables {
		for _, c := range t.UserColumns() {
			for _, base := range []BaseType{c.Type.Key, c.Type.Value} {
				free := Base(base.Atomic)
				if free.Enum = base.Enum; base.Enum.packed != "" && base != free {
					return Errorf(TagSyntax, "table %s: column %s: an enum lists all that is allowed; take out the type's other constraints", t.Name, c.Name)
				}
			}
		}
	}
	return nil
}

func parseSchema(value jsonrpc.Value) (*Schema, error) {
	if err := checkObject("schema", value, required("name", jsonrpc.String), optional("version", jsonrpc.String),
		optional("cksum", jsonrpc.String), required("tables", jsonrpc.Object)); err != nil {
		return nil, err
	}
	var tables []Table
	for name, definition := range value.Get("tables").Members() {
		table, err := parseTable(name, definition)
		if err != nil {
			return nil, within("table "+name, err)
		}
		tables = append(tables, table)
	}
	schema, err := NewSchema(value.Get("name").Text(), value.Get("version").Text(), tables...)
	if err != nil {
		return nil, err
	}
	schema.Checksum = value.Get("cksum").Text()
	return schema, nil
}

func parseTable(name string, value jsonrpc.Value) (Table, error) {
	if err := checkObject("table", value, required("columns", jsonrpc.Object), optional("maxRows", jsonrpc.Number),
		optional("isRoot", jsonrpc.Bool), optional("indexes", jsonrpc.Array), optional("mutable", jsonrpc.Bool)); err != nil {
		return Table{}, err
	}
	table := Table{Name: name, IsRoot: value.Get("isRoot").IsTrue()}
	if limit := value.Get("maxRows"); limit.Exists() {
		if table.MaxRows = parseSize(limit); table.MaxRows < 1 {
			return Table{}, syntaxError(limit, "maxRows takes a positive whole number; leave it out for no limit")
		}
	}
	for name, definition := range value.Get("columns").Members() {
		column, err := parseColumn(name, definition)
		if err != nil {
			return Table{}, within("column "+name, err)
		}
		column.Immutable = column.Immutable || value.Get("mutable").Raw() == "false"
		table.Columns = append(table.Columns, column)
	}
	for _, index := range value.Get("indexes").Elements() {
		var names []string
		for _, name := range index.Elements() {
			names = append(names, name.Text())
		}
		table.Indexes = append(table.Indexes, names)
	}
	return table, nil
}

// parseSize returns -1 for what is no size, which validation then refuses.
func parseSize(value jsonrpc.Value) int {
	if n, ok := value.Int(); ok && n >= 0 {
		return int(min(n, Unlimited))
	}
	return -1
}

func parseColumn(name string, value jsonrpc.Value) (Column, error) {
	if err := checkObject("column", value, required("type", jsonrpc.Absent),
		optional("ephemeral", jsonrpc.Bool), optional("mutable", jsonrpc.Bool)); err != nil {
		return Column{}, err
	}
	t, err := parseType(value.Get("type"))
	return Column{Name: name, Type: t, Ephemeral: value.Get("ephemeral").IsTrue(), Immutable: value.Get("mutable").Raw() == "false"}, err
}

func parseType(value jsonrpc.Value) (Type, error) {
	if value.Kind() == jsonrpc.String {
		base, err := parseBase(value)
		return Scalar(base), err
	}
	if err := checkObject("type", value, required("key", jsonrpc.Absent), optional("value", jsonrpc.Absent),
		optional("min", jsonrpc.Number), optional("max", jsonrpc.Absent)); err != nil {
		return Type{}, err
	}
	key, err := parseBase(value.Get("key"))
	t := Scalar(key)
	if base := value.Get("value"); base.Exists() && err == nil {
		t.Value, err = parseBase(base)
	}
	if least := value.Get("min"); least.Exists() {
		t.Min = parseSize(least)
	}
	if most := value.Get("max"); most.Text() == "unlimited" {
		t.Max = Unlimited
	} else if most.Exists() {
		t.Max = parseSize(most)
	}
	return t, err
}

var constraintMembers = [...][]member{
	Integer:   {optional("minInteger", jsonrpc.Number), optional("maxInteger", jsonrpc.Number)},
	Real:      {optional("minReal", jsonrpc.Number), optional("maxReal", jsonrpc.Number)},
	String:    {optional("minLength", jsonrpc.Number), optional("maxLength", jsonrpc.Number)},
	Reference: {optional("refTable", jsonrpc.String), optional("refType", jsonrpc.String)},
}

func parseBase(value jsonrpc.Value) (BaseType, error) {
	name := value
	if value.Kind() == jsonrpc.Object {
		name = value.Get("type")
	}
	base := Base(Integer)
	for base.Atomic.String() != name.Text() {
		if base.Atomic++; base.Atomic > Reference {
			return base, syntaxError(value, "%.100s is not a type; use integer, real, boolean, string or uuid", name.Raw())
		}
	}
	if value.Kind() == jsonrpc.String {
		return base, nil
	}
	allowed := append([]member{required("type", jsonrpc.String), optional("enum", jsonrpc.Absent)}, constraintMembers[base.Atomic]...)
	if err := checkObject("type", value, allowed...); err != nil {
		return base, err
	}
	for name, setting := range value.Members() {
		if err := base.constrain(name, setting); err != nil {
			return base, err
		}
	}
	if value.Get("refType").Exists() && base.RefTable == "" {
		return base, syntaxError(value, "refType says how rows are referred to; add refTable to say which")
	}
	return base, nil
}

func (b *BaseType) constrain(name string, setting jsonrpc.Value) (err error) {
	ok := true
	switch name {
	case "enum":
		values := Set(Base(b.Atomic)).Sized(1, Unlimited)
		b.Enum, err = new(datumParser).parse(&values, setting)
	case "minInteger":
		b.MinInteger, ok = setting.Int()
	case "maxInteger":
		b.MaxInteger, ok = setting.Int()
	case "minReal":
		b.MinReal, ok = setting.Float()
	case "maxReal":
		b.MaxReal, ok = setting.Float()
	case "minLength":
		b.MinLength = parseSize(setting)
	case "maxLength":
		b.MaxLength = parseSize(setting)
	case "refTable":
		b.RefTable, ok = setting.Text(), IsIdentifier(setting.Text())
	case "refType":
		b.Weak = setting.Text() == "weak"
		ok = b.Weak || setting.Text() == "strong"
	}
	if !ok {
		return syntaxError(setting, "%s cannot have that value", name)
	}
	return err
}

// object is a JSON object that leaves out what is at its default.
type object map[string]any

func (o object) unless(isDefault bool, name string, value any) object {
	if !isDefault {
		o[name] = value
	}
	return o
}

// MarshalJSON gives the schema in a normal form: equal schemas give equal bytes.
func (s *Schema) MarshalJSON() ([]byte, error) {
	allRoots := true
	for _, t := range s.Tables {
		allRoots = allRoots && t.IsRoot
	}
	tables := object{}
	for _, t := range s.Tables {
		columns := object{}
		for _, c := range t.UserColumns() {
			columns[c.Name] = object{"type": c.Type.json()}.unless(!c.Ephemeral, "ephemeral", true).unless(!c.Immutable, "mutable", false)
		}
		tables[t.Name] = object{"columns": columns}.
			unless(allRoots || !t.IsRoot, "isRoot", true).
			unless(t.MaxRows == 0 || t.MaxRows == Unlimited, "maxRows", t.MaxRows).
			unless(len(t.Indexes) == 0, "indexes", t.Indexes)
	}
	return json.Marshal(object{"name": s.Name, "tables": tables}.
		unless(s.Version == "", "version", s.Version).
		unless(s.Checksum == "", "cksum", strings.ToValidUTF8(s.Checksum, "\uFFFD")), json.Deterministic(true))
}

// JSON is MarshalJSON, which cannot fail on a checked schema.
func (s *Schema) JSON() string {
	text, _ := s.MarshalJSON()
	return string(text)
}

func (t *Type) json() any {
	key := t.Key.json()
	if name, plain := key.(string); plain && t.IsScalar() {
		return name
	}
	var most any = t.Max
	if t.Max == Unlimited {
		most = "unlimited"
	}
	return object{"key": key}.unless(!t.IsMap(), "value", t.Value.json()).unless(t.Min == 1, "min", t.Min).unless(t.Max == 1, "max", most)
}

func (b *BaseType) json() any {
	free := Base(b.Atomic)
	o := object{"type": b.Atomic.String()}.unless(b.Enum.packed == "", "enum", b.Enum)
	switch b.Atomic {
	case Integer:
		o.unless(b.MinInteger == free.MinInteger, "minInteger", b.MinInteger).unless(b.MaxInteger == free.MaxInteger, "maxInteger", b.MaxInteger)
	case Real:
		o.unless(b.MinReal == free.MinReal, "minReal", b.MinReal).unless(b.MaxReal == free.MaxReal, "maxReal", b.MaxReal)
	case String:
		o.unless(b.MinLength == free.MinLength, "minLength", b.MinLength).unless(b.MaxLength == free.MaxLength, "maxLength", b.MaxLength)
	case Reference:
		o.unless(b.RefTable == "", "refTable", b.RefTable).unless(b.RefTable == "" || !b.Weak, "refType", "weak")
	}
	if len(o) == 1 {
		return b.Atomic.String()
	}
	return o
}
