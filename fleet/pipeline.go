package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	ofclient "github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow/client"
)

// edit is one message that changes an object.
type edit struct {
	*object
	sign byte
}

func (e edit) message() []byte {
	switch e.sign {
	case '+':
		return e.add
	case '~':
		return e.modify
	}
	return e.remove
}

// pipeline is the difference between a file's bridge and a switch's.
type pipeline struct {
	want   *manifest.Row
	conn   *ofclient.Conn // nil if the bridge does not exist yet
	codec  *openflow.Codec
	syntax openflow.Syntax
	found  contents
	wanted []*object
	// owed is the default flow, if a hold kept the bridge from making it. It counts as found, and leads the bundle.
	owed []edit

	// Only flows and groups can be in a bundle.
	before []edit // new meters and tunnel options
	bundle []edit
	after  []edit // the other changes to those

	owned  ledger // once the edits are made
	notes  []string
	staged bool
	sent   map[uint32]edit // by xid
}

// compare finds the edits that turn what was found into the wanted objects.
func (p *pipeline) compare(wanted []*object, old ledger, prune bool) error {
	p.wanted = wanted
	found, kept := index(p.found.objects), index(wanted)
	p.owned = ledger{}
	removals := p.removals(kept, found, old, prune)
	for _, o := range inDependencyOrder(wanted, kept) {
		if i := slices.IndexFunc(o.needs, func(id string) bool { return kept[id] == nil }); i >= 0 {
			return o.line.Errorf("this %v uses %s, which is not declared", o.kind, o.needs[i])
		}
		have := found[o.id]
		switch {
		case have == nil:
			p.record(edit{o, '+'})
		case have.content != o.content:
			p.record(edit{o, '~'})
		case !have.marked && !old[o.id]:
			continue // it is someone else's, and stays so
		}
		p.own(o)
	}
	// Flows go first, to make room in a full table. Groups go last, as removing one removes the flows that use it.
	for _, o := range slices.Backward(removals) {
		if o.kind != manifest.Flow {
			p.record(edit{o, '-'})
		}
	}
	var flows []edit
	for _, o := range removals {
		if o.kind == manifest.Flow {
			flows = append(flows, edit{o, '-'})
		}
	}
	p.bundle = append(flows, p.bundle...)
	return nil
}

func (p *pipeline) own(o *object) {
	if o.marked {
		p.owned[markedFlows] = true
	} else {
		p.owned[o.id] = true
	}
}

func (p *pipeline) record(e edit) {
	switch {
	case e.kind >= manifest.Group:
		p.bundle = append(p.bundle, e)
	case e.sign == '+':
		p.before = append(p.before, e)
	default:
		p.after = append(p.after, e)
	}
}

// removals returns the found objects that go, users last, and adds to kept those that stay.
func (p *pipeline) removals(kept, found map[string]*object, old ledger, prune bool) []*object {
	var keep func(o *object)
	keep = func(o *object) {
		kept[o.id] = o
		for _, id := range o.needs {
			if needed := found[id]; needed != nil && kept[id] == nil {
				if keep(needed); old[id] {
					p.own(needed)
					p.notes = append(p.notes, fmt.Sprintf("%s stays on %s, because a %v that no file made uses it", id, printable(p.want.Name), o.kind))
				}
			}
		}
	}
	_, declaresFlows := p.want.Objects[manifest.Flow]
	for _, o := range p.found.objects {
		foreign := !o.marked && !old[o.id]
		// A standalone bridge makes its own flow, which goes only if the file takes over the flows.
		stays := !prune
		if p.isDefault(o) {
			stays = !p.want.NoDefaultFlow && (!prune || !declaresFlows)
		}
		if kept[o.id] == nil && foreign && stays {
			keep(o)
		}
	}
	return slices.DeleteFunc(inDependencyOrder(p.found.objects, found), func(o *object) bool { return kept[o.id] != nil })
}

// inDependencyOrder puts each of the objects after those of them that it needs.
func inDependencyOrder(objects []*object, byID map[string]*object) (ordered []*object) {
	pending := make(map[*object]bool, len(objects))
	for _, o := range objects {
		pending[o] = true
	}
	var visit func(o *object)
	visit = func(o *object) {
		if !pending[o] {
			return
		}
		delete(pending, o)
		for _, id := range o.needs {
			visit(byID[id])
		}
		ordered = append(ordered, o)
	}
	for _, o := range objects {
		visit(o)
	}
	return ordered
}

func (p *pipeline) changes() (changes []Change) {
	for _, e := range slices.Concat(p.before, p.bundle, p.after) {
		changes = append(changes, Change{e.sign, e.kind.String(), printable(p.want.Name) + " " + printable(e.text(p.codec, p.syntax))})
	}
	return changes
}

const bundleFlags = openflow.BundleAtomic | openflow.BundleOrdered

// send makes edits at once, or adds them to the bundle.
func (p *pipeline) send(ctx context.Context, edits []edit, bundled bool) error {
	p.sent = make(map[uint32]edit, len(edits))
	for _, e := range edits {
		if bundled && e.sign != '+' && e.removeTwin != nil {
			p.conn.Send(&openflow.BundleAdd{Flags: bundleFlags, Message: e.removeTwin})
		}
		var m openflow.Message = openflow.Encoded(e.message())
		if bundled {
			m = &openflow.BundleAdd{Flags: bundleFlags, Message: e.message()}
		}
		p.sent[p.conn.Send(m)] = e
	}
	return p.explain(p.conn.Barrier(ctx))
}

func (p *pipeline) control(ctx context.Context, request openflow.BundleControlType) error {
	if len(p.owed)+len(p.bundle) == 0 {
		return nil // no bundle is opened for nothing
	}
	return p.explain(ofclient.Request[openflow.BundleControl](ctx, p.conn, &openflow.BundleControl{Type: request, Flags: bundleFlags}, nil))
}

// explain adds to a refusal the line, or the object, that caused it.
func (p *pipeline) explain(err error) error {
	if refusal, ok := errors.AsType[*ofclient.Refusal](err); ok {
		if e, ok := p.sent[refusal.XID]; ok && e.line.Text != "" {
			return e.line.Errorf("%w", err)
		} else if ok {
			err = fmt.Errorf("%s: %w", e.text(p.codec, p.syntax), err)
		}
	}
	if err != nil {
		return fmt.Errorf("bridge %q: %w", p.want.Name, err)
	}
	return nil
}

// stage sends all that can be sent without changing what happens to a packet.
func (p *pipeline) stage(ctx context.Context) error {
	p.staged = true
	if err := p.send(ctx, p.before, false); err != nil {
		return err
	}
	if err := p.control(ctx, openflow.BundleOpenRequest); err != nil {
		return err
	}
	return p.send(ctx, slices.Concat(p.owed, p.bundle), true)
}

// isDefault reports whether the object is the flow that a standalone bridge makes for itself.
func (p *pipeline) isDefault(o *object) bool {
	return o.rank == 0xffff && !o.marked && o.content == defaultFlow(p.codec).content
}

// refill puts back what a bridge lost when a change of its settings emptied its
// tables. Unless exactly is set, the default flow is left to the bridge.
func (p *pipeline) refill(ctx context.Context, original, now contents, exactly bool) error {
	before, after := index(original.objects), index(now.objects)
	for _, o := range now.objects {
		if exactly && before[o.id] == nil && p.isDefault(o) {
			p.record(edit{o, '-'})
		}
	}
	for _, o := range inDependencyOrder(original.objects, before) {
		if have := after[o.id]; (have == nil || p.isDefault(have)) && (exactly || !p.isDefault(o)) {
			p.record(edit{o, '+'})
		}
	}
	// In one bundle, or a flow that allows could be back before the one that forbids.
	if err := p.stage(ctx); err != nil {
		return err
	}
	return p.control(ctx, openflow.BundleCommitRequest)
}

// unstage removes the meters and tunnel options that stage added.
func (p *pipeline) unstage(ctx context.Context) error {
	var edits []edit
	for _, e := range p.before {
		edits = append(edits, edit{e.object, '-'})
	}
	return p.send(ctx, edits, false)
}

func index(objects []*object) map[string]*object {
	byID := make(map[string]*object, len(objects))
	for _, o := range objects {
		byID[o.id] = o
	}
	return byID
}

func union(a, b ledger) ledger {
	both := maps.Clone(a)
	maps.Copy(both, b)
	return both
}
