package fleet

import (
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

// Rows and flows cannot change in one transaction, so in between a port could meet flows
// that were not written for it, or a bridge could be a plain learning switch. Such rows are held
// (see vswitch.HeldKey) from the transaction that makes them until the flows are in.
const (
	held = "true"
	// defaultDue holds a bridge that would by now have made its default flow, if it is standalone.
	defaultDue = "default-flow-due"
)

func holdOf(row *ovsdb.Row) string {
	value, _ := row.Lookup(ledgerColumn, vswitch.HeldKey)
	return value
}

// hold releases the row if value is "".
func (s *session) hold(table string, id ovsdb.UUID, value string) []client.Operation {
	var datum ovsdb.Datum
	if value != "" {
		datum = ovsdb.Of(value)
	}
	return assign(s.schema.Table(table), id, ledgerColumn+":"+vswitch.HeldKey, datum)
}

// learns reports whether a bridge makes a flow for itself when its tables are emptied.
func (s *session) learns(bridge *ovsdb.Row) bool {
	return bridge != nil && bridge.Text("fail_mode") != "secure" && !slices.ContainsFunc(s.children(bridge, manifest.ControllerTable), func(c *ovsdb.Row) bool {
		return c.Text("type") == "primary" || c.Text("type") == "" && !strings.HasPrefix(nameOf(c), "p")
	})
}

// owesDefault reports whether a hold has kept its default flow from a bridge.
func (j *job) owesDefault(bridge *ovsdb.Row, found contents) bool {
	empty := !slices.ContainsFunc(found.objects, func(o *object) bool { return o.kind == manifest.Flow })
	return j.learns(bridge) && (holdOf(bridge) == defaultDue || empty && (holdOf(bridge) != "" || j.Starting))
}

// changesFate reports whether packets will be treated otherwise once the job is done. A patch port carries that to any bridge.
func (j *job) changesFate() bool {
	return slices.ContainsFunc(j.pipelines, func(p *pipeline) bool { return len(p.bundle) > 0 }) || len(j.extras.edits) > 0
}

// earlyHolds go with the operations that make and change rows.
func (j *job) earlyHolds() (operations []client.Operation) {
	for _, p := range j.pipelines {
		value, have := held, j.bridge(p.want.Name)
		if !j.learns(have) {
			value = defaultDue
		}
		if have == nil || j.plan.flushes && holdOf(have) != defaultDue {
			operations = append(operations, j.hold(manifest.BridgeTable, j.plan.ids[[2]string{manifest.BridgeTable, p.want.Name}], value)...)
		}
	}
	if j.changesFate() {
		for name := range j.plan.reopened {
			operations = append(operations, j.hold(manifest.InterfaceTable, j.plan.ids[[2]string{manifest.InterfaceTable, name}], held)...)
		}
	}
	return operations
}

// lateHolds stop the ports that will outlast their flows by a moment.
func (j *job) lateHolds() (operations []client.Operation) {
	if j.changesFate() {
		for _, device := range j.rows.Rows(manifest.InterfaceTable) {
			if j.plan.doomed[device.UUID()] {
				operations = append(operations, j.hold(manifest.InterfaceTable, device.UUID(), held)...)
			}
		}
	}
	return operations
}

// setHolds returns the operations that leave each row with the hold that value gives it.
func (j *job) setHolds(value func(*ovsdb.Row) string) (operations []client.Operation) {
	for _, row := range j.holdable() {
		if want := value(row); want != holdOf(row) {
			operations = append(operations, j.hold(row.Table().Name, row.UUID(), want)...)
		}
	}
	return operations
}

func (s *session) holdable() []*ovsdb.Row {
	return slices.Concat(s.rows.Rows(manifest.BridgeTable), s.rows.Rows(manifest.InterfaceTable))
}

// lastingHold is what a row has once the file is applied. A bridge that is watched comes back from a stop closed.
func (j *job) lastingHold(row *ovsdb.Row) string {
	if j.watched && row.Table().Name == manifest.BridgeTable && j.learns(row) && slices.Contains(Awaited(j.file), nameOf(row)) {
		return held
	}
	return ""
}

// Awaited lists the bridges that must not forward by themselves before a file is applied.
func Awaited(file *manifest.Row) (names []string) {
	for _, bridge := range file.Children[manifest.BridgeTable] {
		if _, declared := bridge.Objects[manifest.Flow]; declared || bridge.NoDefaultFlow || len(bridge.Extras) > 0 {
			names = append(names, bridge.Name)
		}
	}
	return names
}
