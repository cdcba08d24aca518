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

// value reads a column. Whatever a scalar looks like, the column's type says what it is, so 0x6 can be text.
func (r *reader) value(row *Row, c *ovsdb.Column, m member) (d ovsdb.Datum) {
	base := c.Type.Key
	switch {
	case c.Type.IsMap():
		d = r.pairs(row, m)
	case base.Atomic == ovsdb.Integer:
		d = atoms(r, m, func(n *yaml.Node, text string) int64 {
			i, err := strconv.ParseInt(text, 10, 64)
			if err != nil || i < base.MinInteger || i > base.MaxInteger {
				r.fail(n, "%s cannot be %q: it takes %s", m.key, text, c.Type.String())
			}
			return i
		})
	case base.Atomic == ovsdb.Boolean:
		d = atoms(r, m, func(n *yaml.Node, text string) bool {
			return r.choice(n, m.key, text, []string{"true", "false"}) == "true"
		})
	default:
		d = atoms(r, m, func(n *yaml.Node, text string) string { return r.choice(n, m.key, text, ovsdb.Keys[string](base.Enum)) })
	}
	if d.Len() < c.Type.Min || d.Len() > c.Type.Max {
		r.fail(m.at, "%s cannot have %d values: it takes %s", m.key, d.Len(), c.Type.String())
	}
	if err := vswitch.CheckColumn(row.Table, m.key); err != nil && !d.Equal(Default(c)) {
		r.fail(m.at, "%w", err)
	}
	return d
}

func atoms[T ovsdb.Atom](r *reader, m member, parse func(*yaml.Node, string) T) ovsdb.Datum {
	var all []T
	for _, n := range r.list(m.value) {
		all = append(all, parse(n, r.text(n, m.key)))
	}
	return ovsdb.Of(all...)
}

// choice returns the one of the words that text is, in any case. If there are none, any text will do.
func (r *reader) choice(n *yaml.Node, key, text string, words []string) string {
	if i := slices.IndexFunc(words, func(word string) bool { return strings.EqualFold(word, text) }); i >= 0 {
		return words[i]
	}
	if len(words) > 0 {
		r.fail(n, "%w", spelling.Unknown(text, "a value of "+key, words))
	}
	return text
}

func (r *reader) pairs(row *Row, column member) ovsdb.Datum {
	pairs := map[string]string{}
	for _, m := range r.members(column.value, column.key) {
		pairs[m.key] = r.text(m.value, m.key)
		if err := vswitch.CheckKey(row.Table, column.key, row.Text("type"), m.key, pairs[m.key]); err != nil {
			r.fail(m.at, "%w", err)
		}
		if strings.HasPrefix(m.key, Bookkeeping) {
			r.fail(m.at, "keys that begin with %s are reserved", Bookkeeping)
		}
	}
	return ovsdb.MapOf(pairs)
}

// Default returns the value that a column has until it is set.
func Default(c *ovsdb.Column) ovsdb.Datum {
	switch {
	case c.Type.Min == 0:
		return ovsdb.Datum{}
	case c.Type.Key.Atomic == ovsdb.Integer:
		return ovsdb.Of[int64](0)
	case c.Type.Key.Atomic == ovsdb.Boolean:
		return ovsdb.Of(false)
	}
	return ovsdb.Of("")
}
