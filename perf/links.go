package perf

var (
	bfdPorts  = ports.where(func(p port) bool { return p.BFD != nil })
	treePorts = ports.where(func(p port) bool { return p.Tree != nil })
	lldpPorts = ports.where(func(p port) bool { return p.LLDP })
)

func (s *Snapshot) treeTable() Table {
	table := Table{{"BRIDGE", "INTERFACE", "TREE ROLE", "STATE", "ROOT"}}
	treePorts.each(s, func(p port, _ ...string) { table.Add(p.Bridge, p.Name, p.Tree.Role, p.Tree.State, p.Tree.Root) })
	return table
}

func (s *Snapshot) neighborTable() Table {
	table := Table{{"INTERFACE", "NEIGHBOUR", "CHASSIS", "ITS PORT"}}
	lldpPorts.each(s, func(p port, _ ...string) {
		for _, n := range p.Neighbors {
			table.Add(p.Name, n.SystemName, n.Chassis, n.Port)
		}
	})
	return table
}
