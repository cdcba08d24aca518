package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/spelling"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// MaxSize is the most bytes that a file may have, and that its aliases may expand to.
const MaxSize = 128 << 20

// Load reads a file, or standard input for "-".
func Load(path string) (*Row, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	text, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if err != nil {
		return nil, err
	}
	return Parse(path, text)
}

// Parse reads YAML or JSON. Path is only for messages. It checks all but the
// OpenFlow objects, whose meaning depends on a switch's ports.
func Parse(path string, text []byte) (*Row, error) {
	if len(text) > MaxSize {
		return nil, fmt.Errorf("%s is larger than %d MiB; load that many flows through OpenFlow", path, MaxSize>>20)
	}
	var document, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	err := decoder.Decode(&document)
	switch {
	case errors.Is(err, io.EOF):
		return nil, fmt.Errorf(`%s is empty; to declare a switch with nothing on it, write "bridges: []"`, path)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", path, err)
	case !errors.Is(decoder.Decode(&second), io.EOF):
		return nil, fmt.Errorf("%s has something after its first YAML document; join them into one", path)
	}
	r := &reader{path: path, names: map[[2]string]int{}}
	root := r.row(SwitchTable, document.Content[0])
	return root, r.err
}

// reader keeps the first error, and then reads no further.
type reader struct {
	path  string
	err   error
	names map[[2]string]int // the line on which each table has each name
	size  int               // of what has been read, counting each use of an alias
}

func (r *reader) at(n *yaml.Node) Position { return Position{r.path, n.Line} }

func (r *reader) fail(n *yaml.Node, format string, args ...any) {
	if r.err == nil {
		r.err = r.at(n).Errorf(format, args...)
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

func (r *reader) text(n *yaml.Node, what string) string {
	if n = r.open(n); n.Kind != yaml.ScalarNode || isNull(n) {
		r.fail(n, "%s needs a single value; put quotes around one that has punctuation", what)
	}
	return n.Value
}

func (r *reader) newRow(table, name string, n *yaml.Node) *Row {
	row := NewRow(table, name)
	row.Position = r.at(n)
	if name == "" && table != SwitchTable {
		r.fail(n, "every %s needs a %s", strings.ToLower(table), idColumn(table))
	}
	if line, twice := r.names[[2]string{table, name}]; twice {
		r.fail(n, "the %s %q is declared twice, first on line %d", strings.ToLower(table), name, line)
	}
	r.names[[2]string{table, name}] = n.Line
	return row
}

// row reads keys and values, or just a name.
func (r *reader) row(table string, n *yaml.Node) *Row {
	var name string
	var members []member
	if r.open(n).Kind == yaml.ScalarNode && table != SwitchTable {
		name = r.text(n, idColumn(table))
	} else {
		members = r.members(n, "the "+strings.ToLower(table))
	}
	if i := slices.IndexFunc(members, func(m member) bool { return m.key == idColumn(table) }); i >= 0 {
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
	row := rows[len(rows)-1]
	r.complete(row, n)
	return row
}

// member reports whether the row has such a key.
func (r *reader) member(row *Row, m member) bool {
	link := slices.IndexFunc(Links[row.Table], func(l Link) bool { return l.Key == m.key })
	switch kind := slices.Index(kindKeys, m.key); {
	case link >= 0:
		table := Links[row.Table][link].Table
		for _, n := range r.list(m.value) {
			row.Children[table] = append(row.Children[table], r.row(table, n))
		}
	case kind >= 0 && row.Table == BridgeTable:
		row.Objects[Kind(kind)] = r.lines(m)
	case slices.Contains(settable(row.Table), m.key):
		row.Values[m.key] = r.value(row, schema().Table(row.Table).Column(m.key), m)
	default:
		return false
	}
	return true
}

func (r *reader) unknown(m member, rows []*Row) {
	var valid []string
	for _, row := range rows {
		valid = append(append(valid, idColumn(row.Table)), settable(row.Table)...)
		for _, link := range Links[row.Table] {
			valid = append(valid, link.Key)
		}
		if row.Table == BridgeTable {
			valid = append(valid, kindKeys...)
		}
		if c := schema().Table(row.Table).Column(m.key); c != nil && m.key != "controller" {
			r.fail(m.at, "a file cannot set %s: the switch writes it, or it refers to other rows", m.key)
		}
	}
	r.fail(m.at, "%w", spelling.Unknown(m.key, "a key of the "+strings.ToLower(rows[len(rows)-1].Table), valid))
}

// complete adds what every row of the table needs.
func (r *reader) complete(row *Row, n *yaml.Node) {
	if row.Table == PortTable && len(row.Children[InterfaceTable]) == 0 {
		r.fail(n, "the port %q needs at least one interface", row.Name)
	}
	if row.Table != BridgeTable || r.err != nil {
		return
	}
	for _, controller := range row.Children[ControllerTable] {
		delete(r.names, [2]string{ControllerTable, controller.Name}) // another bridge may have the same one
	}
	local := slices.IndexFunc(row.Children[PortTable], func(port *Row) bool { return port.Name == row.Name })
	if local < 0 {
		local = len(row.Children[PortTable])
		name := &yaml.Node{Kind: yaml.ScalarNode, Value: row.Name, Line: n.Line}
		row.Children[PortTable] = append(row.Children[PortTable], r.row(PortTable, name))
	}
	if device := row.Children[PortTable][local].Children[InterfaceTable][0]; device.Text("type") == "" {
		device.Values["type"] = ovsdb.Of("internal")
	}
}

// lines reads a block of text or a list, with one object on each line that is not blank or a comment.
func (r *reader) lines(m member) (lines []Line) {
	for _, item := range r.list(m.value) {
		text, at := r.text(item, "each of the "+m.key), r.at(item)
		if item.Style == yaml.LiteralStyle {
			at.Line++
		}
		for line := range strings.Lines(text) {
			if line = strings.TrimSpace(withoutComment(line)); line != "" {
				lines = append(lines, Line{at, line})
			}
			if item.Style == yaml.LiteralStyle {
				at.Line++
			}
		}
	}
	return lines
}

func withoutComment(line string) string {
	quoted := false
	for i := 0; i < len(line); i++ {
		switch {
		case line[i] == '\\':
			i++
		case line[i] == '"':
			quoted = !quoted
		case line[i] == '#' && !quoted:
			return line[:i]
		}
	}
	return line
}
