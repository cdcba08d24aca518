package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	ofclient "github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow/client"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

// job takes one switch through the steps of Apply.
type job struct {
	session
	Options
	file    *manifest.Row
	watched bool // someone will apply the file again when the switch comes back from a stop

	plan      *rowPlan
	pipelines []*pipeline
	extras    extraPlan
	holds     map[ovsdb.UUID]string // of each row before anything was changed
	original  map[string]contents   // each bridge before anything was changed
	devices   []*ovsdb.Row          // and each interface
	undo      []client.Operation    // reverses what the database has taken
	changed   bool                  // something has been sent that abort must take back
	guessed   bool                  // the pipelines were planned with spare port numbers
	outcome   Outcome
}

// applyLock keeps two runs from changing a switch at once.
const applyLock = "dpdkswitchd_apply"

// survey finds the difference, and has the database try its part without keeping it.
func (j *job) survey(ctx context.Context) error {
	if err := j.open(ctx); err != nil {
		return err
	}
	lock, err := j.db.Lock(ctx, applyLock)
	for err == nil && !lock.Held() {
		if err = j.wait(ctx, lock.Changed()); err != nil {
			err = fmt.Errorf("another apply is changing the switch: %w", err)
		}
	}
	if err != nil {
		return err
	}
	if j.plan, err = planRows(&j.session, j.file, j.Prune); err != nil {
		return err
	}
	trial := slices.Concat(j.plan.early, j.plan.late, []client.Operation{{"op": "abort"}})
	if _, err := j.db.Transact(ctx, vswitch.DatabaseName, trial...); !client.IsTag(err, "aborted") {
		return err
	}
	if err := j.planPipelines(ctx, true); err != nil {
		return err
	}
	if err := j.foresee(ctx); err != nil {
		return err
	}
	j.holds = map[ovsdb.UUID]string{}
	for _, row := range j.holdable() {
		j.holds[row.UUID()] = holdOf(row)
	}
	j.original, j.devices = map[string]contents{}, j.rows.Rows(manifest.InterfaceTable)
	for _, p := range j.pipelines {
		if p.conn != nil {
			j.original[p.want.Name] = contents{objects: p.found.objects[len(p.owed):]}
		}
	}
	return nil
}

// wantedBridges returns those of the file, and an empty one for each other that stays.
func (j *job) wantedBridges() []*manifest.Row {
	wanted := slices.Clone(j.file.Children[manifest.BridgeTable])
	for _, have := range j.bridges() {
		if !j.plan.doomed[have.UUID()] && !slices.ContainsFunc(wanted, func(want *manifest.Row) bool { return want.Name == nameOf(have) }) {
			wanted = append(wanted, manifest.NewRow(manifest.BridgeTable, nameOf(have)))
		}
	}
	return wanted
}

// planPipelines compares the bridges that the file declares, or that an earlier
// one left objects on. If ahead, the database has yet to change.
func (j *job) planPipelines(ctx context.Context, ahead bool) error {
	var pipelines []*pipeline
	for _, want := range j.wantedBridges() {
		have := j.bridge(want.Name)
		version, versionErr := versionOf(ovsdb.Keys[string](toBe(want, have, "protocols")))
		// A bridge whose tables may be emptied is read too, so that they can be put back.
		atRisk := (j.plan.flushes || holdOf(have) != "") && j.reaches(have) && versionErr == nil
		declared := len(want.Objects)+len(want.Extras) > 0 || want.NoDefaultFlow
		if !declared && len(readLedger(have, objectLedger)) == 0 && !j.Prune && !atRisk {
			continue
		} else if versionErr != nil {
			return fmt.Errorf("bridge %q: %w", want.Name, versionErr)
		}
		p := &pipeline{want: want, codec: &openflow.Codec{Version: version}}
		ports := j.portNames(want, have, ahead)
		// The file may be about to give it a controller that listens, or another version.
		if now, _ := versionOf(have.Texts("protocols")); ahead && (!j.reaches(have) || now == 0) {
			have = nil
		}
		if err := j.planPipeline(ctx, p, have, ports); err != nil {
			return err
		}
		pipelines = append(pipelines, p)
	}
	j.pipelines = pipelines
	return j.planExtras(ctx, ahead)
}

func (j *job) planPipeline(ctx context.Context, p *pipeline, have *ovsdb.Row, ports map[string]openflow.Port) (err error) {
	if have != nil {
		if p.conn, err = j.channel(ctx, have); err != nil {
			return err
		}
		if p.found, err = j.dump(ctx, p.want.Name, p.conn); err != nil {
			return p.explain(err)
		}
		p.codec = &p.conn.Codec
	}
	if j.Prune && p.found.unreadable > 0 {
		return fmt.Errorf("bridge %q has %d flows with fields or actions that are not supported, so they cannot be pruned", p.want.Name, p.found.unreadable)
	}
	if owed := defaultFlow(p.codec); j.owesDefault(have, p.found) && index(p.found.objects)[owed.id] == nil {
		p.owed, p.found.objects = []edit{{owed, '+'}}, slices.Insert(p.found.objects, 0, owed)
	}
	objects, err := compile(p.want, p.codec, ports)
	if err != nil {
		return err
	}
	p.syntax = j.syntax(have, p.codec)
	if err := p.compare(objects, readLedger(have, objectLedger), j.Prune); err != nil {
		return err
	}
	if i := slices.IndexFunc(p.bundle, func(e edit) bool { return e.as10 && e.sign != '-' }); i >= 0 && !j.own {
		return p.bundle[i].line.Errorf("this switch cannot take an %s%v in a bundle; add it there with ovs-ofctl", word10, p.bundle[i].kind)
	}
	return nil
}

// syntax writes a bridge's ports under the names of their interfaces.
func (s *session) syntax(bridge *ovsdb.Row, c *openflow.Codec) openflow.Syntax {
	names := map[openflow.Port]string{}
	for _, device := range s.interfaces(bridge) {
		if n, ok := portNumber(device); ok {
			names[n] = nameOf(device)
		}
	}
	return openflow.Syntax{TLV: c.TLV, PortNames: names}
}

// portNames maps names and iface-ids to this switch's numbers. An iface-id that
// two interfaces have is no name. If ahead, the ports to come get spare numbers.
func (j *job) portNames(want *manifest.Row, have *ovsdb.Row, ahead bool) map[string]openflow.Port {
	ports, ids := map[string]openflow.Port{}, map[string]string{}
	for _, device := range j.interfaces(have) {
		if n, ok := portNumber(device); ok && !j.plan.doomed[device.UUID()] {
			ports[nameOf(device)] = n
			ids[nameOf(device)], _ = device.Lookup("external_ids", logicalName)
		}
	}
	spare := openflow.MaxPort
	for _, port := range want.Children[manifest.PortTable] {
		for _, device := range port.Children[manifest.InterfaceTable] {
			if _, exists := ports[device.Name]; !exists && ahead {
				spare--
				j.guessed = true
				ports[device.Name] = spare
			}
			if id, ok := ovsdb.Pairs[string, string](device.Get("external_ids"))[logicalName]; ok {
				ids[device.Name] = id
			}
		}
	}
	holders := map[string][]string{}
	for name, id := range ids {
		if _, isName := ports[id]; id != "" && !isName {
			holders[id] = append(holders[id], name)
		}
	}
	for id, names := range holders {
		if n, ok := ports[names[0]]; ok && len(names) == 1 {
			ports[id] = n
		}
	}
	return ports
}

// commitRows keeps what undoes the operations, unless the database refused them.
func (j *job) commitRows(ctx context.Context, operations, undo []client.Operation) error {
	err := j.transact(ctx, operations)
	if _, refused := errors.AsType[*ovsdb.Error](err); !refused && len(operations) > 0 {
		j.undo, j.changed = append(slices.Clip(undo), j.undo...), true
	}
	return err
}

// prepare makes the bridges and ports, as flows cannot be staged without their numbers.
func (j *job) prepare(ctx context.Context) error {
	if len(j.plan.early) == 0 && !j.guessed && !slices.ContainsFunc(j.pipelines, func(p *pipeline) bool { return p.conn == nil }) {
		return nil
	}
	j.closeChannels() // a bridge may drop them on a change of its settings
	if err := j.commitRows(ctx, slices.Concat(j.plan.early, j.earlyHolds()), j.plan.undo); err != nil {
		return err
	}
	for _, bridge := range j.bridges() {
		for _, device := range j.interfaces(bridge) {
			declared := j.plan.claims[manifest.InterfaceTable+" "+nameOf(device)]
			if n, _ := device.Int("ofport"); n < 0 && declared != nil && j.plan.touched[declared.Name] {
				return declared.Errorf("interface %q cannot be opened: %s", nameOf(device), printable(device.Text("error")))
			}
		}
	}
	if err := j.refill(ctx, false); err != nil {
		return err
	}
	return j.planPipelines(ctx, false)
}

// stage streams the bundles. The ledgers learn of the new objects first, so that a crash orphans none.
func (j *job) stage(ctx context.Context) error {
	operations, undo := j.ledgerEdits(false)
	if err := j.commitRows(ctx, operations, undo); err != nil {
		return err
	}
	for _, p := range j.pipelines {
		j.changed = j.changed || len(p.before) > 0
		if err := p.stage(ctx); err != nil {
			return err
		}
	}
	return nil
}

// seal closes the bundles, which shows that each is still there now that the slowest switch is ready.
func (j *job) seal(ctx context.Context) error {
	if err := j.commitRows(ctx, j.lateHolds(), nil); err != nil {
		return err
	}
	for _, p := range j.pipelines {
		if err := p.control(ctx, openflow.BundleCloseRequest); err != nil {
			return err
		}
	}
	return nil
}

const stillHeld = "ports that come or go may pass nothing until a file is applied"

func (j *job) commit(ctx context.Context) error {
	if err := j.writeExtras(ctx, false); err != nil {
		j.outcome.Notes = append(j.outcome.Notes, "it has the new bridges, ports and settings, but its old flows and groups; "+stillHeld)
		return err
	}
	var failures []error
	var has []string
	for _, p := range j.pipelines {
		err, state := p.control(ctx, openflow.BundleCommitRequest), "has the new flows and groups"
		if _, refused := errors.AsType[*ofclient.Refusal](err); refused {
			state = "keeps its old flows and groups"
		} else if err != nil {
			state = "did not answer the commit, and has either all its new flows and groups or none"
		} else if err = p.send(ctx, p.after, false); err != nil {
			state += ", but not every change to its meters and tunnel options"
		}
		failures, has = append(failures, err), append(has, fmt.Sprintf("bridge %s %s", printable(p.want.Name), state))
	}
	err := errors.Join(failures...)
	if err == nil {
		err = j.writeExtras(ctx, true)
	}
	if err == nil {
		operations, _ := j.ledgerEdits(true)
		err = j.transact(ctx, slices.Concat(operations, j.setHolds(j.lastingHold), j.plan.late))
	}
	if err == nil {
		if err = j.transact(ctx, j.plan.sweep); err == nil {
			return nil
		}
	}
	j.outcome.Notes = slices.Concat(j.outcome.Notes, []string{"it has the new bridges, ports and settings, and may still have those to be removed; " + stillHeld}, has)
	return err
}

// abort takes back all that was sent. Closing a connection discards its bundle.
func (j *job) abort(ctx context.Context) error {
	j.closeChannels()
	if err := j.transact(ctx, j.undo); err != nil {
		return err
	}
	if err := j.transact(ctx, j.plan.undoSweep); err != nil {
		return err
	}
	if err := j.restoreNumbers(ctx); err != nil {
		return err
	}
	if err := j.refill(ctx, true); err != nil {
		return err
	}
	for _, p := range j.pipelines {
		if bridge := j.bridge(p.want.Name); bridge != nil && p.staged && len(p.before) > 0 {
			var err error
			if p.conn, err = j.channel(ctx, bridge); err == nil {
				err = p.unstage(ctx)
			}
			if err != nil {
				return err
			}
		}
	}
	return j.transact(ctx, j.setHolds(func(row *ovsdb.Row) string { return j.holds[row.UUID()] }))
}

// refill puts back the flows and groups that a change of fail mode or controllers took from a bridge.
func (j *job) refill(ctx context.Context, exactly bool) error {
	for name, original := range j.original {
		bridge := j.bridge(name)
		if !j.plan.flushes || !j.reaches(bridge) {
			continue
		}
		conn, err := j.channel(ctx, bridge)
		if err != nil {
			return err
		}
		now, err := j.dump(ctx, name, conn)
		if err == nil {
			p := pipeline{want: manifest.NewRow(manifest.BridgeTable, name), conn: conn, codec: &conn.Codec}
			err = p.refill(ctx, original, now, exactly)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// restoreNumbers gives each port that was reopened the number by which the old flows know it.
func (j *job) restoreNumbers(ctx context.Context) error {
	requests := newRowPlan(&j.session, false)
	for _, old := range j.devices {
		_, numbered := portNumber(old)
		if now := j.rows.Row(manifest.InterfaceTable, old.UUID()); numbered && now != nil && !now.Get("ofport").Equal(old.Get("ofport")) {
			requests.set(now, "ofport_request", old.Get("ofport"))
		}
	}
	if err := j.transact(ctx, requests.early); err != nil {
		return err
	}
	return j.transact(ctx, requests.undo) // a port keeps its number when the request goes
}
