package manifest

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

// The tables that every switch is made of.
const (
	SwitchTable     = "Open_vSwitch"
	BridgeTable     = "Bridge"
	PortTable       = "Port"
	InterfaceTable  = "Interface"
	ControllerTable = "Controller"
)

// Shape is how a parent lists its children.
type Shape uint8

// The shapes.
const (
	List   Shape = iota // a child's name is in its own columns
	Single              // at most one child, which has no name
	Keyed               // a child's name is its key in a map
)

// Link is how the rows of one table hold those of another.
type Link struct {
	Key    string // in the file
	Column string // of the parent; "" for rows that nothing refers to, which the switch's row holds
	Table  string // of the children
	Shape  Shape
	// Core children are always the file's concern. The others are so only where it has their key.
	Core bool
}

var coreLinks = map[string][]Link{
	SwitchTable: {{"bridges", "bridges", BridgeTable, List, true}},
	BridgeTable: {{"controllers", "controller", ControllerTable, List, true}, {"ports", "ports", PortTable, List, true}},
	PortTable:   {{"interfaces", "interfaces", InterfaceTable, List, true}},
}

// Links lists the children of a table. They follow from the schema, so a new table needs no code here.
func Links(table string) []Link { return links()[table] }

var links = sync.OnceValue(func() map[string][]Link {
	all, held := map[string][]Link{}, map[string]bool{SwitchTable: true}
	for _, table := range schema().Tables {
		for _, c := range table.UserColumns() {
			link := Link{Key: strings.Replace(c.Name, "manager_options", "managers", 1), Column: c.Name, Table: referent(&c)}
			switch held[link.Table] = true; {
			case link.Table == "" || Named(link.Table) || link.Table == ControllerTable:
				continue
			case c.Type.IsMap():
				link.Shape = Keyed
			case c.Type.Max == 1:
				link.Shape = Single
			}
			all[table.Name] = append(all[table.Name], link)
		}
		all[table.Name] = append(all[table.Name], coreLinks[table.Name]...)
	}
	for _, table := range schema().Tables {
		if !held[table.Name] {
			all[SwitchTable] = append(all[SwitchTable], Link{Key: strings.ToLower(table.Name) + "s", Table: table.Name})
		}
	}
	return all
})

// Named reports whether the rows of a table have names that are unique in a switch. Other rows refer to them by those.
func Named(table string) bool {
	return table == BridgeTable || table == PortTable || table == InterfaceTable
}

// Referent returns the table whose rows a column names in a file, or "".
func Referent(table, column string) string {
	if c := schema().Table(table).Column(column); c != nil && Named(referent(c)) && !isLink(table, column) {
		return referent(c)
	}
	return ""
}

func referent(c *ovsdb.Column) string { return cmp.Or(c.Type.Key.RefTable, c.Type.Value.RefTable) }

func isLink(table, column string) bool {
	return slices.ContainsFunc(Links(table), func(l Link) bool { return l.Column == column })
}

// NameColumn returns the column that names the rows of a table, or "".
func NameColumn(table string) string {
	for _, name := range []string{"name", "target"} {
		if c := schema().Table(table).Column(name); c != nil && c.Type.IsScalar() {
			return name
		}
	}
	return ""
}

// IndexName returns the name of a row in a List whose table has no NameColumn: the values of its index.
func IndexName(table string, value func(column string) ovsdb.Datum) string {
	var parts []string
	for _, column := range slices.Concat(schema().Table(table).Indexes...) {
		parts = append(parts, column+"="+strings.Trim(value(column).String(), `[]"`))
	}
	return strings.Join(parts, " ")
}

// statusColumns are written by the switch or its start script, though they are not ephemeral.
var statusColumns = []string{
	"cur_cfg", "next_cfg", "ovs_version", "db_version", "system_type", "system_version", "datapath_types", "iface_types",
	"dpdk_initialized", "dpdk_version", "datapath_id", "datapath_version", "bond_active_slave", "error", "mtu", "link_resets",
	"capabilities", "cfm_flap_count",
}

// IsStatus reports whether the switch writes a column, and no file.
func IsStatus(c *ovsdb.Column) bool { return c.Ephemeral || slices.Contains(statusColumns, c.Name) }

// NumberColumn says in a file which number an interface has. It is requested only if the interface has another.
const NumberColumn, RequestColumn = "ofport", "ofport_request"

var schema = sync.OnceValue(vswitch.Schema)

// settable lists the columns that a file may give values.
func settable(table string) []string { return settableColumns()[table] }

var settableColumns = sync.OnceValue(func() map[string][]string {
	names := map[string][]string{}
	for _, t := range schema().Tables {
		for _, c := range t.UserColumns() {
			if !IsStatus(&c) && !isLink(t.Name, c.Name) && c.Name != NameColumn(t.Name) {
				names[t.Name] = append(names[t.Name], c.Name)
			}
		}
	}
	return names
})

// IsTextMap reports whether a column maps strings to strings. Each of its keys is then a setting of its own.
func IsTextMap(c *ovsdb.Column) bool {
	return c.Type.Key.Atomic == ovsdb.String && c.Type.Value.Atomic == ovsdb.String
}

// Noun returns what a person calls a row of a table.
func Noun(table string) string {
	if table == SwitchTable {
		return "switch"
	}
	return strings.ToLower(table)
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
