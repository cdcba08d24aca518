// Package manifest reads and writes the file that declares a switch, and reads
// the inventory that names many.
//
// The file is a tree of rows of the Open_vSwitch database, and the schema says
// which keys and values each may have. A tree never changes once it is read.
package manifest

import (
	"fmt"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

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

// Extra is the key of something that is neither a row nor an OpenFlow object.
type Extra string

// The extras.
const (
	ConnectionLimits Extra = "connection_limits"
	StaticAddresses  Extra = "static_addresses"
	PortModes        Extra = "port_modes"
	Fragments        Extra = "fragments"
)

// Extras lists those of each table.
var Extras = map[string][]Extra{SwitchTable: {ConnectionLimits}, BridgeTable: {Fragments, PortModes, StaticAddresses}}

const defaultFlowKey = "default_flow"

// Position is a line of a file.
type Position struct {
	Path string
	Line int
}

// Errorf returns an error that begins with the position.
func (p Position) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", p.Path, p.Line, fmt.Errorf(format, args...))
}

// Line is an OpenFlow object in ovs-ofctl's syntax, or an extra.
type Line struct {
	Position
	Text string
}

// Row is what a file declares of one row. The file itself is the row of SwitchTable.
type Row struct {
	Position
	Table, Name string
	Values      ovsdb.Values // by column, without the name and the children; other rows are referred to by name
	// A key that the file has is present in these, even if it lists nothing.
	Children map[string][]*Row // by table
	Objects  map[Kind][]Line
	Extras   map[Extra][]Line
	// NoDefaultFlow says that a standalone bridge is not to have the flow that it makes for itself.
	NoDefaultFlow bool
}

// NewRow returns a row that declares nothing but its name.
func NewRow(table, name string) *Row {
	return &Row{Table: table, Name: name, Values: ovsdb.Values{}, Children: map[string][]*Row{}, Objects: map[Kind][]Line{}, Extras: map[Extra][]Line{}}
}

// Text returns a string column, or "".
func (r *Row) Text(column string) string {
	text, _ := ovsdb.First[string](r.Values[column])
	return text
}

// Get returns a column's value, which is empty if it is not declared.
func (r *Row) Get(column string) ovsdb.Datum { return r.Values[column] }

// Bookkeeping begins the keys of external_ids in which a switch remembers what files have made of it.
const Bookkeeping = "dpdkswitchd-"
