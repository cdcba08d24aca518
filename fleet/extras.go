package fleet

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
)

// extraKind is a kind of state that is neither a row nor part of a bundle. Each
// is a set of entries, which a file has as lines.
type extraKind struct {
	noun string
	// parse returns the entry of a line. Ports maps the names of the bridge's interfaces to those of their ports.
	parse func(line string, ports map[string]string) (extra, error)
	read  func(ctx context.Context, s *session, bridge *ovsdb.Row) ([]extra, error)
	// write with an empty value removes the entry.
	write func(ctx context.Context, s *session, bridge *ovsdb.Row, e extra) error
	text  func(extra) string
}

// extra is an entry. There is at most one of each key.
type extra struct{ key, value string }

type extraEdit struct {
	extra
	kind   manifest.Extra
	sign   byte
	holder string // a bridge's name, or "" for the switch
	at     manifest.Position
}

// extraPlan is the difference between the extras of a file and of a switch.
type extraPlan struct {
	edits []extraEdit
	owned map[string]ledger // by holder, once the edits are made
}

func (s *session) holder(name string) *ovsdb.Row {
	if name == "" {
		return s.root()
	}
	return s.bridge(name)
}

// planExtras reads only the kinds that the file has, or that an earlier one had.
func (j *job) planExtras(ctx context.Context, ahead bool) error {
	j.extras = extraPlan{owned: map[string]ledger{}}
	for _, want := range append(j.wantedBridges(), j.file) {
		have := j.holder(want.Name)
		old, ports := readLedger(have, extraLedger), j.portsToBe(want, have)
		if len(want.Extras) == 0 && len(old) == 0 {
			continue
		}
		j.extras.owned[want.Name] = ledger{}
		if ahead && want != j.file && !j.reaches(have) {
			have = nil
		}
		for _, kind := range manifest.Extras[want.Table] {
			if err := j.compareExtras(ctx, kind, want, have, old, ports); err != nil {
				return err
			}
		}
	}
	return nil
}

func (j *job) portsToBe(want *manifest.Row, have *ovsdb.Row) map[string]string {
	ports := map[string]string{}
	for _, port := range j.children(have, manifest.PortTable) {
		for _, device := range j.children(port, manifest.InterfaceTable) {
			if !j.plan.doomed[device.UUID()] {
				ports[nameOf(device)] = nameOf(port)
			}
		}
	}
	for _, port := range want.Children[manifest.PortTable] {
		for _, device := range port.Children[manifest.InterfaceTable] {
			ports[device.Name] = port.Name
		}
	}
	return ports
}

func (j *job) compareExtras(ctx context.Context, name manifest.Extra, want *manifest.Row, have *ovsdb.Row, old ledger, ports map[string]string) (err error) {
	kind, prefix := extraKinds[name], string(name)+":"
	lines, declared := want.Extras[name]
	if !declared && !slices.ContainsFunc(slices.Collect(maps.Keys(old)), func(id string) bool { return strings.HasPrefix(id, prefix) }) {
		return nil
	}
	var found []extra
	if have != nil {
		if found, err = kind.read(ctx, &j.session, have); err != nil {
			return want.Errorf("%s: %w", name, err)
		}
	}
	present, seen := map[string]string{}, map[string]int{}
	for _, e := range found {
		present[e.key] = e.value
	}
	for _, line := range lines {
		e, err := kind.parse(line.Text, ports)
		if err != nil {
			return line.Errorf("%w", err)
		} else if seen[e.key] != 0 {
			return line.Errorf("this %s would replace the one on line %d", kind.noun, seen[e.key])
		}
		seen[e.key] = line.Line
		sign, changes := byte('~'), present[e.key] != e.value
		if present[e.key] == "" {
			sign = '+'
		}
		if changes {
			j.extras.edits = append(j.extras.edits, extraEdit{e, name, sign, want.Name, line.Position})
		}
		if changes || old[prefix+e.key] {
			j.extras.owned[want.Name][prefix+e.key] = true
		}
	}
	for _, e := range found {
		if seen[e.key] == 0 && (old[prefix+e.key] || j.Prune && declared) {
			j.extras.edits = append(j.extras.edits, extraEdit{e, name, '-', want.Name, want.Position})
		}
	}
	return nil
}

func (p *extraPlan) changes() (changes []Change) {
	for _, e := range p.edits {
		kind := extraKinds[e.kind]
		changes = append(changes, Change{e.sign, kind.noun, printable(strings.TrimSpace(e.holder + " " + kind.text(e.extra)))})
	}
	return changes
}

// writeExtras makes the removals, or all the other edits.
func (j *job) writeExtras(ctx context.Context, removals bool) error {
	for _, e := range j.extras.edits {
		if (e.sign == '-') != removals {
			continue
		}
		kind := extraKinds[e.kind]
		text := kind.text(e.extra)
		if removals {
			e.value = ""
		}
		if err := kind.write(ctx, &j.session, j.holder(e.holder), e.extra); err != nil {
			return fmt.Errorf("%s %s: %w", kind.noun, text, err)
		}
	}
	return nil
}

// ledgerEdits returns the operations that give each row its ledgers, and those that undo them. Until
// the job is done, a ledger keeps what it had, so that a crash orphans nothing.
func (j *job) ledgerEdits(done bool) (operations, undo []client.Operation) {
	var edits rowPlan
	write := func(row *ovsdb.Row, key string, owned ledger) {
		if !done {
			owned = union(readLedger(row, key), owned)
		}
		if row != nil {
			edits.set(row, ledgerColumn+":"+key, ledgerValue(owned))
		}
	}
	for _, p := range j.pipelines {
		write(j.bridge(p.want.Name), objectLedger, p.owned)
	}
	for holder, owned := range j.extras.owned {
		write(j.holder(holder), extraLedger, owned)
	}
	return edits.early, edits.undo
}

func (s *session) portDescs(ctx context.Context, bridge *ovsdb.Row) (map[string]openflow.PortDesc, error) {
	byNumber, byName := map[openflow.Port]openflow.PortDesc{}, map[string]openflow.PortDesc{}
	err := ask(ctx, s, bridge, &openflow.PortDescRequest{Port: openflow.PortAny}, func(r *openflow.PortDescReply) {
		for _, desc := range r.Ports {
			byNumber[desc.Port] = desc
		}
	})
	for _, device := range s.interfaces(bridge) {
		if number, ok := portNumber(device); ok && byNumber[number].Port != 0 {
			byName[nameOf(device)] = byNumber[number]
		}
	}
	return byName, err
}
