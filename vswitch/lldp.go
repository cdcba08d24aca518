package vswitch

import (
	"cmp"
	"os"
	"strconv"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lldp"
)

var keyLLDP = declare(keyedColumn{interfaceTable, "lldp"}, "enable", boolean)

// lldpConfig returns nil for an interface without LLDP.
func (s *Switch) lldpConfig(i *iface) *lldp.Config {
	if !keyLLDP.of(i.row) {
		return nil
	}
	host, _ := os.Hostname() // the name is left out if there is none
	return &lldp.Config{Port: i.name, PortDescription: i.name + " on " + i.bridge, SystemName: cmp.Or(hostnameOf(s.snapshot.root), host), SystemDescription: "dpdkswitchd"}
}

func hostnameOf(root row) string {
	name, _ := root.Lookup("external_ids", "hostname")
	return name
}

// describeNeighbors adds to an interface's status the neighbour that it has had longest.
func describeNeighbors(neighbors []lldp.Neighbor, status map[string]string) {
	if len(neighbors) == 0 {
		return
	}
	n := &neighbors[0]
	for key, value := range map[string]string{
		"lldp_neighbors": strconv.Itoa(len(neighbors)), "lldp_chassis_id": n.Chassis, "lldp_port_id": n.Port,
		"lldp_port_description": n.PortDescription, "lldp_system_name": n.SystemName,
	} {
		if value != "" {
			status[key] = value
		}
	}
}
