package manifest

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/spelling"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

// reader keeps the first error, and then reads no further.
type reader struct {
	*Document
	values      Values
	err         error
	names       map[[2]string]int // the line on which each table has each name
	size        int               // of what has been read, counting each use of an alias
	lastComment int               // the offset at which one was last found
}

func (r *reader) at(n *yaml.Node) Position { return Position{r.path, n.Line} }

func (r *reader) fail(n *yaml.Node, format string, args ...any) {
	if r.err == nil {
		r.err = r.at(n).Errorf(format, args...)
	}
}

func (r *reader) check(n *yaml.Node, err error) {
	if err != nil {
		r.fail(n, "%w", err)
	}
}

// open follows an alias, and counts the node.
func (r *reader) open(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if r.size += len(n.Value) + len(n.Content); r.size > MaxSize {
		r.fail(n, "aliases expand the file beyond %d MiB", MaxSize>>20)
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Tag == "!!null" }

// list returns the items of a sequence. Anything else is a list of one, or of none if it is null.
func (r *reader) list(n *yaml.Node) []*yaml.Node {
	switch n = r.open(n); {
	case r.err != nil || isNull(n):
		return nil
	case n.Kind == yaml.SequenceNode:
		return n.Content
	}
	return []*yaml.Node{n}
}

type member struct {
	key       string
	at, value *yaml.Node
}

func (r *reader) members(n *yaml.Node, what string) (members []member) {
	if n = r.open(n); n.Kind != yaml.MappingNode && !isNull(n) {
		r.fail(n, "%s needs keys and values", what)
	}
	seen := map[string]int{}
	for i := 0; i+1 < len(n.Content) && r.err == nil; i += 2 {
		m := member{r.text(n.Content[i], "a key"), n.Content[i], n.Content[i+1]}
		if line, twice := seen[m.key]; twice {
			r.fail(m.at, "%q is given twice, first on line %d", m.key, line)
		}
		seen[m.key], members = m.at.Line, append(members, m)
	}
	return members
}

func (r *reader) scalar(n *yaml.Node, what string) *yaml.Node {
	if n = r.open(n); isNull(n) {
		r.fail(n, `%s has no value; give it one, or write "" for empty text`, what)
	} else if n.Kind != yaml.ScalarNode {
		r.fail(n, "%s needs a single value; check the indentation, and put quotes around a value that has punctuation", what)
	}
	return n
}

func (r *reader) text(n *yaml.Node, what string) string {
	return r.expand(r.at(n), r.scalar(n, what).Value)
}

func (r *reader) newRow(table, name string, n *yaml.Node) *Row {
	row := NewRow(table, name)
	row.Position = r.at(n)
	if column := NameColumn(table); column == "target" || Named(table) {
		if name == "" {
			r.fail(n, "every %s needs a %s", Noun(table), column)
		}
		r.unique(row, n)
	}
	return row
}

func (r *reader) unique(row *Row, n *yaml.Node) {
	if line, twice := r.names[[2]string{row.Table, row.Name}]; twice {
		r.fail(n, "the %s %q is declared twice, first on line %d", Noun(row.Table), row.Name, line)
	}
	r.names[[2]string{row.Table, row.Name}] = n.Line
}

// row reads keys and values, or just a name.
func (r *reader) row(table string, n *yaml.Node) *Row {
	var name string
	var members []member
	nameColumn := NameColumn(table)
	if r.open(n).Kind == yaml.ScalarNode && nameColumn != "" {
		name = r.text(n, nameColumn)
	} else {
		members = r.members(n, "the "+Noun(table))
	}
	if i := slices.IndexFunc(members, func(m member) bool { return m.key == nameColumn && m.key != "" }); i >= 0 {
		name = r.text(members[i].value, members[i].key)
		members = slices.Delete(members, i, i+1)
	}
	// A port that lists no interfaces has one of its own name, and takes that one's keys too.
	rows := []*Row{r.newRow(table, name, n)}
	if table == PortTable && !slices.ContainsFunc(members, func(m member) bool { return m.key == "interfaces" }) {
		rows = slices.Insert(rows, 0, r.newRow(InterfaceTable, name, n))
		rows[1].Children[InterfaceTable] = rows[:1]
	}
	// The type says which options are valid, so it goes first.
	if i := slices.IndexFunc(members, func(m member) bool { return m.key == "type" }); i >= 0 {
		members[0], members[i] = members[i], members[0]
	}
	for _, m := range members {
		if r.err == nil && !slices.ContainsFunc(rows, func(row *Row) bool { return r.member(row, m) }) {
			r.unknown(m, rows)
		}
	}
	for _, row := range rows {
		r.complete(row, n)
	}
	return rows[len(rows)-1]
}

// member reports whether the row has such a key.
func (r *reader) member(row *Row, m member) bool {
	link := slices.IndexFunc(Links(row.Table), func(l Link) bool { return l.Key == m.key })
	switch kind := slices.Index(kindKeys, m.key); {
	case link >= 0:
		r.children(row, Links(row.Table)[link], m)
	case kind >= 0 && row.Table == BridgeTable:
		row.Objects[Kind(kind)] = r.lines(m)
	case m.key == defaultFlowKey && row.Table == BridgeTable:
		row.NoDefaultFlow = !r.boolean(m.value, m.key)
	case slices.Contains(Extras[row.Table], Extra(m.key)):
		row.Extras[Extra(m.key)] = r.lines(m)
	case slices.Contains(settable(row.Table), m.key):
		row.Values[m.key] = r.value(row, m)
	default:
		return false
	}
	return true
}

func (r *reader) children(parent *Row, link Link, m member) {
	var rows []*Row
	if link.Shape == Keyed {
		rows = r.keyed(schema().Table(parent.Table).Column(link.Column).Type.Key, link, m)
	} else {
		for _, n := range r.list(m.value) {
			row := r.row(link.Table, n)
			if rows = append(rows, row); link.Shape == List && NameColumn(link.Table) == "" {
				row.Name = IndexName(link.Table, row.Get)
				r.unique(row, n)
			}
		}
	}
	switch {
	case link.Shape == Single && isNull(r.open(m.value)):
		r.fail(m.at, "%s has no value; give it keys, or write [] for none", m.key)
	case link.Shape == Single && len(rows) > 1:
		r.fail(m.at, "a %s has at most one %s", Noun(parent.Table), m.key)
	case len(rows) > 0:
		r.check(m.at, vswitch.CheckColumn(parent.Table, link.Column))
	}
	parent.Children[link.Table] = rows
}

func (r *reader) keyed(key ovsdb.BaseType, link Link, column member) (rows []*Row) {
	seen := map[string]bool{}
	for _, m := range r.members(column.value, column.key) {
		row := r.row(link.Table, m.value)
		if row.Name = m.key; key.Atomic == ovsdb.Integer {
			row.Name = strconv.FormatInt(r.integer(m.at, "a key of "+column.key, key), 10)
		}
		if seen[row.Name] {
			r.fail(m.at, "%q is given twice", row.Name)
		}
		rows, seen[row.Name] = append(rows, row), true
	}
	return rows
}

// keys lists all that a row of the table may have.
func keys(table string) []string {
	all := slices.Clone(settable(table))
	if column := NameColumn(table); column != "" {
		all = append(all, column)
	}
	for _, link := range Links(table) {
		all = append(all, link.Key)
	}
	for _, extra := range Extras[table] {
		all = append(all, string(extra))
	}
	if table == BridgeTable {
		all = append(append(all, kindKeys...), defaultFlowKey)
	}
	return all
}

func (r *reader) unknown(m member, rows []*Row) {
	var valid []string
	for _, row := range rows {
		valid = append(valid, keys(row.Table)...)
		if c := schema().Table(row.Table).Column(m.key); c != nil && IsStatus(c) {
			r.fail(m.at, "a file cannot set %s: the switch writes it", m.key)
		}
	}
	noun := Noun(rows[len(rows)-1].Table)
	for _, table := range []string{BridgeTable, PortTable, InterfaceTable, SwitchTable} {
		if slices.Contains(keys(table), m.key) {
			r.fail(m.at, "%q is a key of the %s, not of the %s; check its indentation", m.key, Noun(table), noun)
		}
	}
	r.check(m.at, spelling.Unknown(m.key, "a key of the "+noun, valid))
}

// complete adds what every row of the table needs.
func (r *reader) complete(row *Row, n *yaml.Node) {
	for _, column := range settable(row.Table) {
		c := schema().Table(row.Table).Column(column)
		required := c.Type.Min > 0 && (c.Type.Max > 1 || Referent(row.Table, column) != "")
		if _, given := row.Values[column]; required && !given {
			r.fail(n, "every %s needs %q", Noun(row.Table), column)
		}
	}
	if number, request := row.Get(NumberColumn), row.Get(RequestColumn); number.Len()+request.Len() > 1 && !number.Equal(request) {
		r.fail(n, "%s and %s of %q differ; leave one out", NumberColumn, RequestColumn, row.Name)
	}
	if row.Table == PortTable && len(row.Children[InterfaceTable]) == 0 {
		r.fail(n, "the port %q needs at least one interface", row.Name)
	}
	if row.Table != BridgeTable || r.err != nil {
		return
	}
	if strings.ContainsAny(row.Name, `/\`) {
		r.fail(n, "the name of a bridge becomes that of its socket; use one without a slash")
	}
	for _, controller := range row.Children[ControllerTable] {
		delete(r.names, [2]string{ControllerTable, controller.Name}) // another bridge may have the same one
	}
	local := slices.IndexFunc(row.Children[PortTable], func(port *Row) bool { return port.Name == row.Name })
	if local < 0 {
		local = len(row.Children[PortTable])
		port := r.newRow(PortTable, row.Name, n)
		port.Children[InterfaceTable] = []*Row{r.newRow(InterfaceTable, row.Name, n)}
		row.Children[PortTable] = append(row.Children[PortTable], port)
	}
	if device := row.Children[PortTable][local].Children[InterfaceTable][0]; device.Text("type") == "" {
		device.Values["type"] = ovsdb.Of("internal")
	}
}
