package manifest

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/spelling"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

// value reads a column. Whatever a scalar looks like, the column's type says what it is, so 0x6 can be text.
func (r *reader) value(row *Row, m member) (d ovsdb.Datum) {
	c := schema().Table(row.Table).Column(m.key)
	if m.key == NumberColumn {
		c = schema().Table(row.Table).Column(RequestColumn)
	}
	text := func(base ovsdb.BaseType) func(*yaml.Node) string {
		return func(n *yaml.Node) string { return r.choice(n, m.key, ovsdb.Keys[string](base.Enum)) }
	}
	integer := func(base ovsdb.BaseType) func(*yaml.Node) int64 {
		return func(n *yaml.Node) int64 { return r.integer(n, m.key, base) }
	}
	switch key, value := c.Type.Key, c.Type.Value; {
	case IsTextMap(c):
		d = r.settings(row, m)
	case c.Type.IsMap() && key.Atomic == ovsdb.String:
		d = pairs(r, m, text(key), integer(value))
	case c.Type.IsMap() && value.Atomic == ovsdb.String:
		d = pairs(r, m, integer(key), text(value))
	case c.Type.IsMap():
		d = pairs(r, m, integer(key), integer(value))
	case isNull(r.open(m.value)):
		// The empty value of most columns lets more through: no tag is a trunk, and no fail mode is standalone.
		r.fail(m.at, "%s has no value; give it one, or leave the key out", m.key)
	case key.Atomic == ovsdb.Integer:
		d = atoms(r, m, integer(key))
	case key.Atomic == ovsdb.Boolean:
		d = atoms(r, m, func(n *yaml.Node) bool { return r.boolean(n, m.key) })
	default:
		d = atoms(r, m, text(key))
	}
	switch {
	case d.Len() < c.Type.Min:
		r.fail(m.at, "%s needs a value", m.key)
	case d.Len() > c.Type.Max:
		r.fail(m.at, "%s cannot have %d values; it takes at most %d", m.key, d.Len(), c.Type.Max)
	case !d.Equal(Default(c)):
		r.check(m.at, vswitch.CheckColumn(row.Table, m.key))
	}
	return d
}

func atoms[T ovsdb.Atom](r *reader, m member, parse func(*yaml.Node) T) ovsdb.Datum {
	var all []T
	for _, n := range r.list(m.value) {
		all = append(all, parse(n))
	}
	return ovsdb.Of(all...)
}

func pairs[K, V ovsdb.Atom](r *reader, column member, key func(*yaml.Node) K, value func(*yaml.Node) V) ovsdb.Datum {
	all := map[K]V{}
	for i, m := range r.members(column.value, column.key) {
		if all[key(m.at)] = value(m.value); len(all) <= i {
			r.fail(m.at, "%q is given twice", m.key)
		}
	}
	return ovsdb.MapOf(all)
}

func (r *reader) integer(n *yaml.Node, key string, base ovsdb.BaseType) int64 {
	text, span := r.text(n, key), ""
	i, err := strconv.ParseInt(text, 10, 64)
	switch {
	case err == nil && i >= base.MinInteger && i <= base.MaxInteger:
		return i
	case base.MaxInteger != math.MaxInt64:
		span = fmt.Sprintf(" from %d to %d", base.MinInteger, base.MaxInteger)
	case base.MinInteger != math.MinInt64:
		span = fmt.Sprint(" of at least ", base.MinInteger)
	}
	r.fail(n, "%s cannot be %.60q; use a whole number%s", key, text, span)
	return 0
}

func (r *reader) boolean(n *yaml.Node, key string) bool {
	return r.choice(n, key, []string{"true", "false"}) == "true"
}

// choice returns the one of the words that a node is, in any case. If there are none, any text will do.
func (r *reader) choice(n *yaml.Node, key string, words []string) string {
	const fewEnoughToList = 3
	text := r.text(n, key)
	switch i := slices.IndexFunc(words, func(word string) bool { return strings.EqualFold(word, text) }); {
	case i >= 0:
		return words[i]
	case len(words) > fewEnoughToList:
		r.check(n, spelling.Unknown(text, "a value of "+key, words))
	case len(words) > 0:
		r.fail(n, "%s cannot be %.60q; use %s", key, text, strings.Join(words, " or "))
	}
	return text
}

func (r *reader) settings(row *Row, column member) ovsdb.Datum {
	all := map[string]string{}
	for _, m := range r.members(column.value, column.key) {
		all[m.key] = r.text(m.value, m.key)
		r.check(m.at, vswitch.CheckKey(row.Table, column.key, row.Text("type"), m.key, all[m.key]))
		if strings.HasPrefix(m.key, Bookkeeping) {
			r.fail(m.at, "keys that begin with %s are reserved", Bookkeeping)
		}
	}
	return ovsdb.MapOf(all)
}
