package fleet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/spelling"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	ofclient "github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow/client"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// foresee finds, before anything is changed, what would make a later step fail.
func (j *job) foresee(ctx context.Context) error {
	for _, bridge := range j.file.Children[manifest.BridgeTable] {
		if err := j.foreseeInterfaces(ctx, bridge); err != nil {
			return err
		}
	}
	listeners := map[string]string{}
	for _, p := range j.pipelines {
		targets, err := j.waysIn(p.want.Name, j.controllersToBe(p.want))
		if err != nil {
			return err
		}
		if other, taken := listeners[targets[0]]; taken && len(targets) == 1 {
			return p.want.Errorf("bridge %q: %w", p.want.Name, errSharedListener(targets[0], other))
		}
		listeners[targets[0]] = p.want.Name
		if err := p.foreseeLimits(); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) controllersToBe(bridge *manifest.Row) (targets []string) {
	for _, controller := range bridge.Children[manifest.ControllerTable] {
		targets = append(targets, controller.Name)
	}
	for _, controller := range j.children(j.bridge(bridge.Name), manifest.ControllerTable) {
		if !j.plan.doomed[controller.UUID()] && !slices.Contains(targets, nameOf(controller)) {
			targets = append(targets, nameOf(controller))
		}
	}
	return targets
}

// toBe returns what a column will hold. Have may be nil.
func toBe(want *manifest.Row, have *ovsdb.Row, column string) ovsdb.Datum {
	mine := readLedger(have, settingLedger)
	if pairs := have.TextMap(column); len(pairs) > 0 {
		maps.DeleteFunc(pairs, func(key, _ string) bool { return mine[column+":"+key] })
		maps.Copy(pairs, ovsdb.Pairs[string, string](want.Get(column)))
		return ovsdb.MapOf(pairs)
	}
	if value, given := want.Values[column]; given || mine[column] {
		return value
	}
	return have.Get(column)
}

func (j *job) foreseeInterfaces(ctx context.Context, bridge *manifest.Row) error {
	datapathType, _ := ovsdb.First[string](toBe(bridge, j.bridge(bridge.Name), "datapath_type"))
	devices, args, types := []*manifest.Row(nil), []string{datapathType}, j.root().Texts("iface_types")
	for _, port := range bridge.Children[manifest.PortTable] {
		for _, device := range port.Children[manifest.InterfaceTable] {
			if !j.plan.touched[device.Name] {
				continue
			}
			have := j.rows.Row(manifest.InterfaceTable, j.plan.ids[[2]string{manifest.InterfaceTable, device.Name}])
			kind, _ := ovsdb.First[string](toBe(device, have, "type"))
			if kind != "" && len(types) > 0 && !slices.Contains(types, kind) {
				return device.Errorf("%w", spelling.Unknown(kind, "a type of interface on this switch", types))
			}
			options := orEmpty(j.schema.Table(manifest.InterfaceTable).Column("options"), toBe(device, have, "options"))
			row, err := json.Marshal(map[string]any{"name": device.Name, "type": kind, "options": options})
			if err != nil {
				return err
			}
			devices, args = append(devices, device), append(args, string(row))
		}
	}
	if !j.own || len(devices) == 0 {
		return nil
	}
	verdicts, err := j.control(ctx, "switch/check-interfaces", args...)
	for i, verdict := range strings.Split(verdicts, "\n") {
		if verdict != "" && i < len(devices) {
			return devices[i].Errorf("interface %q cannot be opened: %s", devices[i].Name, verdict)
		}
	}
	return err
}

// foreseeLimits counts the file's flows against its own limits.
func (p *pipeline) foreseeLimits() error {
	for _, table := range p.want.Children["Flow_Table"] {
		limit, limited := ovsdb.First[int64](table.Get("flow_limit"))
		number, _ := strconv.Atoi(table.Name)
		for _, o := range p.wanted {
			if limited && o.kind == manifest.Flow && int(o.rank>>16) == number && table.Text("overflow_policy") != "evict" {
				if limit--; limit < 0 {
					return o.line.Errorf("table %d is full: its flow_limit is on line %d", number, table.Line)
				}
			}
		}
	}
	return nil
}

// rehearse has each bridge judge its bundle. The bundle ends by adding one group twice, so none of it can take effect.
func (j *job) rehearse(ctx context.Context) error {
	if j.plan.flushes || slices.ContainsFunc(j.plan.changes, func(c Change) bool { return c.What == manifest.Noun("Flow_Table") }) {
		return nil // the tables will not be as they are
	}
	for _, p := range j.pipelines {
		// Only this switch takes meters in a bundle, and none takes tunnel options.
		if p.conn == nil || len(p.bundle) == 0 || slices.ContainsFunc(p.before, func(e edit) bool { return !j.own || e.kind != manifest.Meter }) {
			continue
		}
		poison := groupObject(p.codec, &openflow.GroupDesc{ID: openflow.MaxGroup}, false)
		if err := p.send(ctx, slices.Concat(p.before, p.bundle, []edit{{poison, '+'}, {poison, '+'}}), true); err != nil {
			return err
		}
		err := ofclient.Request[openflow.BundleControl](ctx, p.conn, &openflow.BundleControl{Type: openflow.BundleCommitRequest, Flags: bundleFlags}, nil)
		if refusal, ok := errors.AsType[*ofclient.Refusal](err); !ok || p.sent[refusal.XID].object != poison {
			return p.explain(err)
		}
	}
	return nil
}
