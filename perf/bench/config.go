package bench

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
)

const rootTable = "Open_vSwitch" // which is also the database's name

type options = map[string]string

func named(name string) client.Condition { return client.Where("name", "==", name) }

func (s *subject) transact(operations ...client.Operation) []client.Result {
	if s.err != nil {
		return nil
	}
	results, err := s.db.Transact(s.ctx, rootTable, operations...)
	s.check(err)
	return results
}

// commit also waits for the switch, as ovs-vsctl does.
func (s *subject) commit(operations ...client.Operation) {
	results := s.transact(append(operations, client.Mutate(rootTable, "next_cfg", "+=", 1), client.Select(rootTable).Columns("next_cfg"))...)
	if s.err == nil {
		next := results[len(results)-1].Rows[0].Get("next_cfg")
		s.transact(client.Wait(client.Select(rootTable).Columns("cur_cfg"), client.Row{"cur_cfg": next}).Timeout(time.Minute))
	}
}

// apply commits, and checks that every port works.
func (s *subject) apply(operations ...client.Operation) {
	s.commit(operations...)
	// Without root, a bridge has no local port.
	for _, result := range s.transact(client.Select("Interface", client.Where("type", "!=", "internal")).Columns("name", "error")) {
		for _, row := range result.Rows {
			if problem := row.Text("error"); problem != "" {
				s.check(fmt.Errorf("port %s: %s", row.Text("name"), problem))
			}
		}
	}
}

func (s *subject) set(settings options) {
	s.apply(client.Mutate(rootTable, "other_config", "delete", client.Set(slices.Collect(maps.Keys(settings))...)),
		client.Mutate(rootTable, "other_config", "insert", client.Map(settings)))
}

// iface is a row of Interface. Number 0 leaves the choice to the switch.
type iface struct {
	name, kind  string
	number      int
	options     options
	externalIDs options
}

func dpdkPort(number int, driver, arguments string) iface {
	return iface{
		name: fmt.Sprint("p", number), kind: "dpdk", number: number,
		options: options{"dpdk-devargs": strings.TrimSuffix(fmt.Sprintf("net_%s%d,%s", driver, number, arguments), ",")},
	}
}

func sink(number int) iface { return dpdkPort(number, "null", "no-rx=1") }

// insertPort makes the rows of a port, which is a bond if it has several members.
func insertPort(name string, columns client.Row, members ...iface) (port client.Named, operations []client.Operation) {
	port = client.Named("port_" + strings.ReplaceAll(name, "-", "_"))
	var refs []client.Named
	for i, m := range members {
		row := client.Row{"name": m.name, "type": m.kind, "options": client.Map(m.options), "external_ids": client.Map(m.externalIDs)}
		if m.number != 0 {
			row["ofport_request"] = m.number
		}
		refs = append(refs, client.Named(fmt.Sprint(port, "_", i)))
		operations = append(operations, client.Insert("Interface", row).As(refs[i]))
	}
	row := client.Row{"name": name, "interfaces": client.Set(refs...)}
	maps.Copy(row, columns)
	return port, append(operations, client.Insert("Port", row).As(port))
}

func (s *subject) addBridge(name string) {
	local, operations := insertPort(name, nil, iface{name: name, kind: "internal"})
	bridge := client.Row{"name": name, "ports": local, "datapath_type": "netdev", "fail_mode": "secure"}
	s.apply(append(operations, client.Insert("Bridge", bridge).As("bridge"), client.Mutate(rootTable, "bridges", "insert", client.Named("bridge")))...)
	if s.stock {
		s.appctl("upcall/set-flow-limit", "200000") // its default, which it would take minutes to grow to
	}
}

func (s *subject) addPorts(bridge string, ports ...iface) { s.apply(insertPorts(bridge, ports...)...) }

func insertPorts(bridge string, ports ...iface) (all []client.Operation) {
	for _, p := range ports {
		port, operations := insertPort(p.name, nil, p)
		all = append(append(all, operations...), client.Mutate("Bridge", "ports", "insert", port, named(bridge)))
	}
	return all
}

func (s *subject) addBond(bridge, mode string, members ...iface) {
	port, operations := insertPort("bond", client.Row{"bond_mode": mode}, members...)
	s.apply(append(operations, client.Mutate("Bridge", "ports", "insert", port, named(bridge)))...)
}

// addMirror copies all of a bridge's traffic to a new port.
func (s *subject) addMirror(bridge string, output iface) {
	port, operations := insertPort(output.name, nil, output)
	s.apply(append(operations,
		client.Insert("Mirror", client.Row{"name": "mirror", "select_all": true, "output_port": port}).As("mirror"),
		client.Mutate("Bridge", "ports", "insert", port, named(bridge)),
		client.Mutate("Bridge", "mirrors", "insert", client.Named("mirror"), named(bridge)))...)
}
