package manifest

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

// FromDatabase returns what a file would say of a row, without its children. It
// also names each setting that a file cannot hold.
func FromDatabase(source *ovsdb.Row) (row *Row, omitted []string) {
	table := source.Table().Name
	row = NewRow(table, source.Text(idColumn(table)))
	omit := func(what any) { omitted = append(omitted, fmt.Sprintf("%s %q: %v", table, row.Name, what)) }
	columns := settable(table)
	for _, c := range source.Table().UserColumns() {
		linked := slices.ContainsFunc(Links[table], func(l Link) bool { return l.Column == c.Name })
		switch err := vswitch.CheckColumn(table, c.Name); {
		case source.IsDefault(&c) || linked || !refers(&c) && !slices.Contains(columns, c.Name):
		case err != nil:
			omit(err)
		case refers(&c):
			omit(c.Name + " refers to other rows")
		case !c.Type.IsMap():
			row.Values[c.Name] = source.Get(c.Name)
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
	return row, omitted
}

// Write writes a file as YAML.
func (r *Row) Write(w io.Writer) error {
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	if err := encoder.Encode(r.node()); err != nil {
		return err
	}
	return encoder.Close()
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
	return device != nil && r.Name == parent.Name && len(r.Values) == 0 && len(device.Values) == 1 && device.Text("type") == "internal"
}

func (r *Row) node() *yaml.Node {
	n := &yaml.Node{Kind: yaml.MappingNode}
	if r.Table != SwitchTable {
		put(n, idColumn(r.Table), textNode(r.Name))
	}
	r.putValues(n)
	if device := r.soleInterface(); device != nil {
		device.putValues(n)
		return n
	}
	for _, link := range Links[r.Table] {
		list := &yaml.Node{Kind: yaml.SequenceNode}
		for _, child := range r.Children[link.Table] {
			if !child.implied(r) {
				list.Content = append(list.Content, child.node())
			}
		}
		if len(list.Content) > 0 || r.Table == SwitchTable {
			put(n, link.Key, list)
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(r.Objects)) {
		var block strings.Builder
		for _, line := range r.Objects[kind] {
			block.WriteString(line.Text + "\n")
		}
		put(n, kindKeys[kind], textNode(block.String()))
	}
	return n
}

func (r *Row) putValues(n *yaml.Node) {
	for _, column := range slices.Sorted(maps.Keys(r.Values)) {
		d, c := r.Values[column], schema().Table(r.Table).Column(column)
		var plain any
		switch {
		case c.Type.IsMap():
			plain = ovsdb.Pairs[string, string](d)
		case c.Type.Key.Atomic == ovsdb.Integer:
			plain = ovsdb.Keys[int64](d)
		case c.Type.Key.Atomic == ovsdb.Boolean:
			plain = ovsdb.Keys[bool](d)
		default:
			plain = ovsdb.Keys[string](d)
		}
		value := new(yaml.Node)
		_ = value.Encode(plain) // it cannot fail on these types
		if !c.Type.IsMap() {
			if value.Style = yaml.FlowStyle; c.Type.Max == 1 && d.Len() == 1 {
				value = value.Content[0]
			}
		}
		put(n, column, value)
	}
}
