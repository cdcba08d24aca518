package manifest

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

// FromDatabase returns what a file would say of a row, without its children. Value reads a
// column, with names in place of UUIDs. It also names each setting that a file cannot hold.
func FromDatabase(source *ovsdb.Row, name string, value func(column string) ovsdb.Datum) (row *Row, omitted []string) {
	table := source.Table().Name
	row = NewRow(table, name)
	omit := func(what any) { omitted = append(omitted, fmt.Sprintf("%s %q: %v", table, row.Name, what)) }
	for _, c := range source.Table().UserColumns() {
		switch err := vswitch.CheckColumn(table, c.Name); {
		case source.IsDefault(&c) || IsStatus(&c) || c.Name == NameColumn(table):
		case err != nil:
			omit(err)
		case isLink(table, c.Name):
		case !slices.Contains(settable(table), c.Name):
			omit(c.Name + " is not a column that this version knows")
		case !IsTextMap(&c):
			row.Values[c.Name] = value(c.Name)
		default:
			pairs := source.TextMap(c.Name)
			for _, key := range slices.Sorted(maps.Keys(pairs)) {
				err := vswitch.CheckKey(table, c.Name, source.Text("type"), key, pairs[key])
				if err != nil {
					omit(err)
				}
				if err != nil || strings.HasPrefix(key, Bookkeeping) {
					delete(pairs, key)
				}
			}
			if len(pairs) > 0 {
				row.Values[c.Name] = ovsdb.MapOf(pairs)
			}
		}
	}
	row.keepNumber()
	return row, omitted
}

// keepNumber leaves an interface the one column that says which number it has. Flows may compute that number.
func (r *Row) keepNumber() {
	const local = 0xfffe
	if n, _ := ovsdb.First[int64](r.Get(NumberColumn)); n <= 0 || n == local || r.Get(NumberColumn).Equal(r.Get(RequestColumn)) {
		delete(r.Values, NumberColumn)
	} else {
		delete(r.Values, RequestColumn)
	}
}

// Write writes a file as YAML that has nothing which a terminal would act on.
func (r *Row) Write(w io.Writer) error {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	root := r.node()
	quoteUnprintable(root)
	if err := encoder.Encode(root); err != nil {
		return err
	} else if err := encoder.Close(); err != nil {
		return err
	}
	// The library leaves such as the marks of direction as they are. YAML has Go's escapes.
	_, err := io.WriteString(w, logging.PrintableLines(text.String()))
	return err
}

func quoteUnprintable(n *yaml.Node) {
	if logging.PrintableLines(n.Value) != n.Value || strings.Contains(n.Value, "\t") {
		n.Style = yaml.DoubleQuotedStyle
	}
	for _, child := range n.Content {
		quoteUnprintable(child)
	}
}

func textNode(text string) *yaml.Node {
	n := new(yaml.Node)
	n.SetString(text)
	return n
}

func put(mapping *yaml.Node, key string, value *yaml.Node) {
	mapping.Content = append(mapping.Content, textNode(key), value)
}

// soleInterface returns the interface whose keys can stand among those of a port, or nil.
func (r *Row) soleInterface() *Row {
	list := r.Children[InterfaceTable]
	if len(list) != 1 || list[0].Name != r.Name || slices.ContainsFunc(settable(InterfaceTable), func(c string) bool { return r.Values[c].Len() > 0 }) {
		return nil
	}
	return list[0]
}

// implied reports whether the row is a bridge's local port, with nothing special about it.
func (r *Row) implied(parent *Row) bool {
	device := r.soleInterface()
	return device != nil && r.Name == parent.Name && len(r.Values) == 0 && len(r.Children) == 1 && len(device.Values) == 1 && device.Text("type") == "internal"
}

func (r *Row) node() *yaml.Node {
	n := &yaml.Node{Kind: yaml.MappingNode}
	if column := NameColumn(r.Table); column != "" {
		put(n, column, textNode(r.Name))
	}
	r.putValues(n)
	if r.NoDefaultFlow {
		put(n, defaultFlowKey, &yaml.Node{Kind: yaml.ScalarNode, Value: "false"})
	}
	for _, link := range Links(r.Table) {
		if device := r.soleInterface(); device != nil && link.Table == InterfaceTable {
			device.putValues(n)
		} else if children := r.childrenNode(link); children != nil {
			put(n, link.Key, children)
		}
	}
	for _, extra := range slices.Sorted(maps.Keys(r.Extras)) {
		put(n, string(extra), linesNode(r.Extras[extra]))
	}
	for _, kind := range slices.Sorted(maps.Keys(r.Objects)) {
		put(n, kindKeys[kind], linesNode(r.Objects[kind]))
	}
	return n
}

// childrenNode returns nil if there is nothing to say.
func (r *Row) childrenNode(link Link) *yaml.Node {
	n := &yaml.Node{Kind: yaml.SequenceNode}
	for _, child := range r.Children[link.Table] {
		switch {
		case link.Shape == Single:
			return child.node()
		case link.Shape == Keyed:
			key := textNode(child.Name)
			if schema().Table(r.Table).Column(link.Column).Type.Key.Atomic == ovsdb.Integer {
				key.Tag = "!!int"
			}
			n.Kind, n.Content = yaml.MappingNode, append(n.Content, key, child.node())
		case !child.implied(r):
			n.Content = append(n.Content, child.node())
		}
	}
	if len(n.Content) == 0 && link.Table != BridgeTable {
		return nil
	}
	return n
}

func linesNode(lines []Line) *yaml.Node {
	var block strings.Builder
	for _, line := range lines {
		block.WriteString(line.Text)
		block.WriteByte('\n')
	}
	return textNode(block.String())
}

func (r *Row) putValues(n *yaml.Node) {
	for _, column := range slices.Sorted(maps.Keys(r.Values)) {
		d, t := r.Values[column], &schema().Table(r.Table).Column(column).Type
		value := new(yaml.Node)
		_ = value.Encode(plain(d, t)) // it cannot fail on these types
		if !t.IsMap() {
			if value.Style = yaml.FlowStyle; t.Max == 1 && d.Len() == 1 {
				value = value.Content[0]
			}
		}
		put(n, column, value)
	}
}

// plain returns a datum as a Go map or slice.
func plain(d ovsdb.Datum, t *ovsdb.Type) any {
	switch [2]ovsdb.AtomicType{t.Key.Atomic, t.Value.Atomic} {
	case [2]ovsdb.AtomicType{ovsdb.String, ovsdb.String}:
		return ovsdb.Pairs[string, string](d)
	case [2]ovsdb.AtomicType{ovsdb.String, ovsdb.Integer}:
		return ovsdb.Pairs[string, int64](d)
	case [2]ovsdb.AtomicType{ovsdb.Integer, ovsdb.String}:
		return ovsdb.Pairs[int64, string](d)
	case [2]ovsdb.AtomicType{ovsdb.Integer, ovsdb.Integer}:
		return ovsdb.Pairs[int64, int64](d)
	case [2]ovsdb.AtomicType{ovsdb.Integer}:
		return ovsdb.Keys[int64](d)
	case [2]ovsdb.AtomicType{ovsdb.Boolean}:
		return ovsdb.Keys[bool](d)
	}
	return ovsdb.Keys[string](d)
}
