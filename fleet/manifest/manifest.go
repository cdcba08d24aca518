// Package manifest reads and writes the file that declares a switch's bridges,
// ports, groups, meters and flows.
//
// The file is a tree of rows of the Open_vSwitch database, and the schema says
// which keys and values each may have. A File never changes once it is read.
package manifest

import (
	"fmt"
	"slices"
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

// The tables that a file describes.
const (
	SwitchTable     = "Open_vSwitch"
	BridgeTable     = "Bridge"
	PortTable       = "Port"
	InterfaceTable  = "Interface"
	ControllerTable = "Controller"
)

// Link is how the rows of one table hold those of another.
type Link struct {
	Key    string // in the file
	Column string // of the parent
	Table  string // of the children
	ID     string // the column that names a child
}

// Links lists the children of each table.
var Links = map[string][]Link{
	SwitchTable: {{"bridges", "bridges", BridgeTable, "name"}},
	BridgeTable: {{"controllers", "controller", ControllerTable, "target"}, {"ports", "ports", PortTable, "name"}},
	PortTable:   {{"interfaces", "interfaces", InterfaceTable, "name"}},
}

// Kind is a kind of OpenFlow object. Each may refer only to those before it, and a group to other groups.
type Kind uint8

// The kinds.
const (
	TunnelOption Kind = iota
	Meter
	Group
	Flow
	NumKinds
)

var kindKeys = []string{"tunnel_options", "meters", "groups", "flows"}

func (k Kind) String() string { return [...]string{"tunnel option", "meter", "group", "flow"}[k] }

// Position is a line of a file.
type Position struct {
	Path string
	Line int
}

// Errorf returns an error that begins with the position.
func (p Position) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", p.Path, p.Line, fmt.Errorf(format, args...))
}

// Line is an OpenFlow object in ovs-ofctl's syntax.
type Line struct {
	Position
	Text string
}

// Row is what a file declares of one row. The file itself is the row of SwitchTable.
type Row struct {
	Position
	Table, Name string
	Values      ovsdb.Values      // by column, without the name and the children
	Children    map[string][]*Row // by table
	Objects     map[Kind][]Line   // of a bridge; a kind that is declared is present, even if it is empty
}

// NewRow returns a row that declares nothing but its name.
func NewRow(table, name string) *Row {
	return &Row{Table: table, Name: name, Values: ovsdb.Values{}, Children: map[string][]*Row{}, Objects: map[Kind][]Line{}}
}

// Text returns a string column, or "".
func (r *Row) Text(column string) string {
	text, _ := ovsdb.First[string](r.Values[column])
	return text
}

// Get returns a column's value, which is empty if it is not declared.
func (r *Row) Get(column string) ovsdb.Datum { return r.Values[column] }

// statusColumns are written by the switch or its start script, though they are not ephemeral.
var statusColumns = []string{
	"cur_cfg", "next_cfg", "ovs_version", "db_version", "system_type", "system_version", "datapath_types", "iface_types",
	"dpdk_initialized", "dpdk_version", "datapath_id", "datapath_version", "bond_active_slave", "ofport", "error", "mtu", "link_resets",
}

var schema = sync.OnceValue(vswitch.Schema)

func refers(c *ovsdb.Column) bool {
	return c.Type.Key.Atomic == ovsdb.Reference || c.Type.Value.Atomic == ovsdb.Reference
}

// settable lists the columns that a file may give values.
func settable(table string) (names []string) {
	for _, c := range schema().Table(table).UserColumns() {
		if !c.Ephemeral && !refers(&c) && !slices.Contains(statusColumns, c.Name) && c.Name != idColumn(table) {
			names = append(names, c.Name)
		}
	}
	return names
}

func idColumn(table string) string {
	switch table {
	case SwitchTable:
		return ""
	case ControllerTable:
		return "target"
	}
	return "name"
}

// Bookkeeping begins the keys of external_ids in which a switch remembers what files have made of it.
const Bookkeeping = "dpdkswitchd-"
