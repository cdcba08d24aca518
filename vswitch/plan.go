package vswitch

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// plan lists what a batch of changes asks for, by name: a row that is replaced
// by one of the same name keeps its device, its number and its flows.
type plan struct {
	findings []finding
	global   bool // the settings of the whole switch changed

	bridges    []row
	ports      []row
	interfaces []interfaceSpec

	removedBridges, removedPorts, removedInterfaces []string
}

// planner collects the names that a batch of changes touches.
type planner struct {
	*snapshot
	global                     bool
	bridges, ports, interfaces set[string]
}

type set[T comparable] map[T]struct{}

func (s set[T]) add(item T) { s[item] = struct{}{} }

// plan brings the snapshot up to date. Its cost follows the changes, not the database.
func (s *snapshot) plan(changes []ovsdb.Change, runDir string) *plan {
	result := new(plan)
	touched := planner{snapshot: s, bridges: set[string]{}, ports: set[string]{}, interfaces: set[string]{}}
	var moved []ovsdb.UUID
	for _, c := range changes {
		moved = append(moved, s.update(c)...)
	}
	configuring, faulty := slices.DeleteFunc(slices.Clone(changes), func(c ovsdb.Change) bool { return !configures(c) }), set[ovsdb.UUID]{}
	for _, c := range configuring {
		if found := audit(c); len(found) > 0 {
			result.findings = append(result.findings, found...)
			faulty.add(c.UUID())
		}
		touched.noteChange(c)
	}
	s.noteRefusals(configuring, faulty)
	for _, id := range moved {
		r := s.rows[id]
		if touched.noteRow(r); tableOf(r) == bridgeTable {
			touched.interfaces.add(nameOf(r))
			touched.notePorts(r)
		}
		if owners := s.owners[id]; len(owners) > 1 && (tableOf(r) == portTable || tableOf(r) == interfaceTable) {
			result.findings = append(result.findings, finding{text: fmt.Sprintf("%s belongs to %s; %s cannot have it too",
				label(r), label(s.owner(r)), label(s.rows[owners[1]]))})
		}
	}

	result.global = touched.global
	result.bridges, result.removedBridges = s.sortOut(bridgeTable, touched.bridges)
	result.ports, result.removedPorts = s.sortOut(portTable, touched.ports)
	for _, name := range inNaturalOrder(touched.interfaces) {
		if spec, wanted := s.interfaceSpec(name, runDir); wanted {
			result.interfaces = append(result.interfaces, spec)
		} else {
			result.removedInterfaces = append(result.removedInterfaces, name)
		}
	}
	return result
}

func (s *snapshot) sortOut(table string, names set[string]) (present []row, absent []string) {
	for _, name := range inNaturalOrder(names) {
		if r := s.find(table, name); r != nil {
			present = append(present, r)
		} else {
			absent = append(absent, name)
		}
	}
	return present, absent
}

// naturally puts p2 before p10.
func naturally(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

func inNaturalOrder[V any](byName map[string]V) []string {
	return slices.SortedFunc(maps.Keys(byName), naturally)
}

func (p *planner) noteChange(c ovsdb.Change) {
	switch c.Table() {
	case switchTable:
		p.global = p.global || c.Old == nil || c.Touches("other_config")
		if keyVhostSocketDir.of(c.Old) != keyVhostSocketDir.of(c.New) || keyVhostOwner.of(c.Old) != keyVhostOwner.of(c.New) {
			for _, bridge := range p.followAll(c.New, "bridges") {
				p.notePorts(bridge)
			}
		}
	case bridgeTable:
		name := nameOf(c.Row())
		p.bridges.add(name)
		if c.Old == nil || c.New == nil || c.Touches("datapath_type") {
			p.interfaces.add(name) // its local interface needs no row
			p.notePorts(c.New)
		} else if c.Touches("stp_enable") || c.Touches("rstp_enable") {
			p.notePorts(c.New)
		}
	default:
		p.noteRow(c.Row())
	}
}

func (p *planner) notePorts(bridge row) {
	for _, port := range p.followAll(bridge, "ports") {
		p.noteRow(port)
	}
}

// noteRow marks whatever the row configures.
func (p *planner) noteRow(r row) {
	switch tableOf(r) {
	case bridgeTable:
		p.bridges.add(nameOf(r))
	case portTable:
		p.ports.add(nameOf(r))
		for _, member := range p.followAll(r, "interfaces") {
			p.interfaces.add(nameOf(member))
		}
	case interfaceTable:
		p.interfaces.add(nameOf(r))
	default:
		for _, owner := range p.owners[idOf(r)] {
			p.noteRow(p.rows[owner])
		}
	}
}
