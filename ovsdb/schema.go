package ovsdb

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Schema describes a database. NewSchema and ParseSchema make one; it must not change afterwards.
type Schema struct {
	Name, Version, Checksum string
	Tables                  []*Table // in order of name

	byName map[string]*Table
}

// Table describes a table.
type Table struct {
	Name string
	// Columns are as declared. In a Schema, _uuid and _version come first and the rest are sorted by name.
	Columns []Column
	IsRoot  bool       // its rows live without a strong reference; true for all tables if for none
	MaxRows int        // 0 for no limit
	Indexes [][]string // each a set of columns on which no two rows agree

	position   int
	byName     map[string]*Column
	indexes    [][]*Column
	references []reference
	defaults   []string  // a packed datum for each column
	mandatory  []*Column // their default breaks their constraints
}

// Column describes a column.
type Column struct {
	Name      string
	Type      Type
	Ephemeral bool // never written to disk
	Immutable bool // set only by the insert

	position int
	shape    shape
	label    string // `"name":`
}

// reference is the keys or the values of a column, which refer to rows.
type reference struct {
	column  *Column
	inValue bool
	weak    bool
	target  *Table
}

// The positions of the columns that every table has.
const (
	uuidColumn = iota
	versionColumn
	firstUserColumn
)

var versionPattern = regexp.MustCompile(`^(\d+\.\d+\.\d+)?$`)

// NewSchema checks the tables and returns a schema that holds copies of them.
func NewSchema(name, version string, tables ...Table) (*Schema, error) {
	if !IsIdentifier(name) {
		return nil, Errorf(TagSyntax, "%q cannot name a database; use %s", name, identifierForm)
	} else if !versionPattern.MatchString(version) {
		return nil, Errorf(TagSyntax, "%q cannot be a schema's version; use three numbers, such as 1.0.0", version)
	}
	s := &Schema{Name: name, Version: version, byName: map[string]*Table{}}
	noRoots := !slices.ContainsFunc(tables, func(t Table) bool { return t.IsRoot })
	for _, table := range tables {
		if err := checkName("table", table.Name, s.byName[table.Name] != nil); err != nil {
			return nil, err
		}
		table.IsRoot = table.IsRoot || noRoots
		s.Tables, s.byName[table.Name] = append(s.Tables, &table), &table
	}
	slices.SortFunc(s.Tables, func(a, b *Table) int { return strings.Compare(a.Name, b.Name) })
	for position, table := range s.Tables {
		table.position = position
		if err := table.compile(s); err != nil {
			return nil, within("table "+table.Name, err)
		}
	}
	return s, nil
}

// within says where in a schema an error lies.
func within(place string, err error) error {
	if e, ok := err.(*Error); ok { //nolint:errorlint // it is rewritten, so a wrapped one must stay as it is
		return &Error{Tag: e.Tag, Details: place + ": " + e.Details, Syntax: e.Syntax}
	}
	return fmt.Errorf("%s: %w", place, err)
}

func checkName(what, name string, taken bool) error {
	switch {
	case !IsIdentifier(name):
		return Errorf(TagSyntax, "%q cannot name a %s; use %s", name, what, identifierForm)
	case name[0] == '_':
		return Errorf(TagSyntax, "%q cannot name a %s, as a leading underscore is kept for the server's own", name, what)
	case taken:
		return Errorf(TagSyntax, "%s %s is declared twice", what, name)
	}
	return nil
}

func (s *Schema) lacks(table string) string {
	return fmt.Sprintf("database %s has no table %.100q; get_schema lists its tables", s.Name, table)
}

// Table returns the table of that name, or nil.
func (s *Schema) Table(name string) *Table { return s.byName[name] }

// Column returns the column of that name, or nil.
func (t *Table) Column(name string) *Column { return t.byName[name] }

// UserColumns returns the columns but for _uuid and _version.
func (t *Table) UserColumns() []Column { return t.Columns[firstUserColumn:] }

func (t *Table) compile(s *Schema) error {
	declared := t.Columns
	if t.byName != nil { // taken from another schema
		declared = t.UserColumns()
	}
	if len(declared) == 0 || t.MaxRows < 0 {
		return Errorf(TagSyntax, "a table needs a column, and any maxRows a positive number")
	}
	t.Columns = append([]Column{
		uuidColumn:    {Name: "_uuid", Type: Scalar(Base(Reference)), Immutable: true},
		versionColumn: {Name: "_version", Type: Scalar(Base(Reference)), Immutable: true, Ephemeral: true},
	}, declared...)
	slices.SortFunc(t.UserColumns(), func(a, b Column) int { return strings.Compare(a.Name, b.Name) })
	t.byName, t.indexes, t.references, t.defaults, t.mandatory = map[string]*Column{}, nil, nil, nil, nil
	for position := range t.Columns {
		c := &t.Columns[position]
		if err := checkName("column", c.Name, t.byName[c.Name] != nil); err != nil && position >= firstUserColumn {
			return err
		}
		c.position, c.shape, c.label = position, c.Type.shape(), `"`+c.Name+`":`
		if err := t.addColumn(c, s); err != nil {
			return within("column "+c.Name, err)
		}
	}
	for _, names := range t.Indexes {
		if err := t.addIndex(names); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) addColumn(c *Column, s *Schema) error {
	if err := c.Type.validate(); err != nil {
		return err
	}
	t.byName[c.Name] = c
	initial := strings.Repeat(atomicTypes[c.shape.key].zero+atomicTypes[c.shape.value].zero, c.Type.Min)
	if t.defaults = append(t.defaults, initial); c.Type.checkAtoms(Datum{initial, c.shape}) != nil {
		t.mandatory = append(t.mandatory, c)
	}
	for i, base := range []*BaseType{&c.Type.Key, &c.Type.Value} {
		if base.RefTable == "" {
			continue
		}
		target := s.Table(base.RefTable)
		if target == nil || base.Atomic != Reference {
			return Errorf(TagSyntax, "refTable is %s, which the schema does not declare", base.RefTable)
		}
		t.references = append(t.references, reference{column: c, inValue: i == 1, weak: base.Weak, target: target})
		if base.Weak {
			c.Immutable = false // it changes when its row goes
		} else if !target.IsRoot {
			c.Ephemeral = false // or a restart would collect its rows
		}
	}
	return nil
}

func (t *Table) addIndex(names []string) error {
	if len(names) == 0 {
		return Errorf(TagSyntax, "an index is empty; name its columns, or take it out")
	}
	var index []*Column
	for _, name := range names {
		c := t.Column(name)
		if c == nil || slices.Contains(index, c) {
			return Errorf(TagSyntax, "an index needs distinct columns of its table, which %q is not", name)
		} else if c.Ephemeral {
			return Errorf(TagSyntax, "column %s is ephemeral, so a restart would make its rows alike; take it out of the index", name)
		}
		index = append(index, c)
	}
	t.indexes = append(t.indexes, index)
	return nil
}
