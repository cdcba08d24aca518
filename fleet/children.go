package fleet

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
)

// linked is a row under the name by which its parent has it.
type linked struct {
	name string
	id   ovsdb.UUID
	row  *ovsdb.Row // nil if it is yet to be made
}

// referents returns what a link's column holds, by key if it is a map, and else by the ids themselves.
func referents(parent *ovsdb.Row, link manifest.Link) map[string]ovsdb.UUID {
	d := parent.Get(link.Column)
	ids := ovsdb.Pairs[string, ovsdb.UUID](d)
	for key, id := range ovsdb.Pairs[int64, ovsdb.UUID](d) {
		ids[strconv.FormatInt(key, 10)] = id
	}
	for _, id := range ovsdb.Keys[ovsdb.UUID](d) {
		ids[string(id[:])] = id
	}
	return ids
}

// references is the reverse of referents.
func references(parent *ovsdb.Table, link manifest.Link, children ...linked) any {
	var ids []ovsdb.UUID
	pairs := map[any]ovsdb.UUID{}
	for _, child := range children {
		var key any = child.name
		if parent.Column(link.Column).Type.Key.Atomic == ovsdb.Integer {
			key, _ = strconv.ParseInt(child.name, 10, 64)
		}
		ids, pairs[key] = append(ids, child.id), child.id
	}
	if link.Shape == manifest.Keyed {
		return client.Map(pairs)
	}
	return client.Set(ids...)
}

// linked returns the rows that a row holds, in order of name.
func (s *session) linked(parent *ovsdb.Row, link manifest.Link) (children []linked) {
	add := func(name string, row *ovsdb.Row) {
		switch {
		case row == nil:
			return
		case link.Shape == manifest.Single:
			name = ""
		case link.Shape == manifest.List && manifest.NameColumn(link.Table) == "":
			name = manifest.IndexName(link.Table, s.withNames(row))
		case link.Shape == manifest.List:
			name = nameOf(row)
		}
		children = append(children, linked{name, row.UUID(), row})
	}
	if link.Column == "" {
		for _, row := range s.rows.Rows(link.Table) {
			add("", row)
		}
	}
	for key, id := range referents(parent, link) {
		add(key, s.rows.Row(link.Table, id))
	}
	slices.SortFunc(children, func(a, b linked) int {
		return cmp.Or(strings.Compare(a.name, b.name), slices.Compare(a.id[:], b.id[:]))
	})
	return children
}

// withNames reads a row's columns as a file has them.
func (s *session) withNames(row *ovsdb.Row) func(column string) ovsdb.Datum {
	return func(column string) ovsdb.Datum {
		table := manifest.Referent(row.Table().Name, column)
		if table == "" {
			return row.Get(column)
		}
		var names []string
		for _, id := range row.Refs(column) {
			names = append(names, nameOf(s.rows.Row(table, id)))
		}
		return ovsdb.Of(names...)
	}
}

func relink(parent *ovsdb.Row, link manifest.Link, how string, child linked) []client.Operation {
	if link.Column == "" {
		return nil
	}
	return []client.Operation{client.Mutate(parent.Table().Name, link.Column, how, references(parent.Table(), link, child), client.Is(parent.UUID()))}
}

func (p *rowPlan) updateChildren(want *manifest.Row, have *ovsdb.Row, link manifest.Link, bridge string) {
	wanted, declared := want.Children[link.Table]
	present, matched := p.linked(have, link), map[ovsdb.UUID]bool{}
	byName := map[string][]linked{} // only mirrors can share a name
	for _, child := range present {
		byName[child.name] = append(byName[child.name], child)
	}
	var unlink, relinkShared []client.Operation
	for _, child := range wanted {
		if namesakes := byName[child.Name]; len(namesakes) > 0 {
			i := 0
			if len(namesakes) > 1 {
				i = max(slices.IndexFunc(namesakes, func(l linked) bool { return !p.differs(child, l.row) }), 0)
			}
			old := namesakes[i]
			matched[old.id], byName[child.Name] = true, slices.Delete(namesakes, i, i+1)
			if link.Core || p.holders[old.id] < 2 {
				p.update(child, old.row, bridge)
				continue
			} else if !p.differs(child, old.row) {
				continue
			}
			// The others who hold it keep it as it is.
			p.holders[old.id]--
			p.early, relinkShared = append(p.early, relink(have, link, "delete", old)...), append(relinkShared, relink(have, link, "insert", old)...)
		}
		// A port must have an interface at every step, so additions come first, and are undone last.
		id, remove := p.insert(child)
		if p.err != nil {
			return
		}
		p.early = append(p.early, relink(have, link, "insert", linked{child.Name, id, nil})...)
		if link.Column == "" { // such a row keeps the bridge that it names
			unlink, remove = append(unlink, remove...), nil
		}
		unlink, p.undoSweep = append(unlink, relink(have, link, "delete", linked{child.Name, id, nil})...), append(p.undoSweep, remove...)
		p.flushes = p.flushes || link.Table == manifest.ControllerTable
	}
	for _, child := range present {
		isLocal := link.Table == manifest.PortTable && child.name == bridge // it goes only with its bridge
		if !matched[child.id] && !isLocal {
			p.retire(have, child, link, bridge, p.prune && (link.Core || declared))
		}
	}
	p.undo = slices.Concat(p.undo, unlink, relinkShared)
}

// allMine reports whether files made a row and all in it. Of a bridge, only the core counts.
func (p *rowPlan) allMine(row *ovsdb.Row, core bool) bool {
	for _, link := range manifest.Links(row.Table().Name) {
		if link.Core == core && slices.ContainsFunc(p.linked(row, link), func(l linked) bool { return !p.allMine(l.row, core) }) {
			return false
		}
	}
	return readLedger(row, settingLedger)[wholeRow]
}

// release takes one holder from a row, and returns the rows that go as a result, parents first.
func (p *rowPlan) release(child linked) []linked {
	p.holders[child.id]--
	if mine := readLedger(child.row, settingLedger)[wholeRow]; p.holders[child.id] > 0 || child.row.Table().IsRoot && p.holders[child.id] == 0 && !mine {
		return nil
	}
	gone := []linked{child}
	for _, link := range manifest.Links(child.row.Table().Name) {
		for _, held := range p.linked(child.row, link) {
			gone = append(gone, p.release(held)...)
		}
	}
	return gone
}

// retire removes a row that the file does not declare, or else just what earlier files made of it.
func (p *rowPlan) retire(parent *ovsdb.Row, child linked, link manifest.Link, bridge string, prune bool) {
	if !prune && !p.allMine(child.row, link.Core) {
		if rival := p.claims[link.Table+" "+child.name]; rival != nil {
			p.fail(rival.Errorf("%q already belongs to %s %q, and no file put it there; remove it, or use --prune",
				child.name, manifest.Noun(parent.Table().Name), nameOf(parent)))
		}
		empty := manifest.NewRow(link.Table, child.name)
		p.undeclared[empty] = true
		p.update(empty, child.row, bridge)
		return
	}
	// It goes early only if a new row needs what it holds, or if its going may empty the flow tables.
	early := link.Table == manifest.ControllerTable
	p.flushes = p.flushes || early
	gone, operations := p.release(child), relink(parent, link, "delete", child)
	if len(gone) == 0 {
		p.note('-', link.Table, child.name, "")
	}
	for _, l := range gone {
		table := l.row.Table()
		p.doomed[l.id] = true
		p.note('-', table.Name, l.name, "")
		if table.IsRoot && link.Column == "" { // it keeps the bridge that it names
			operations = append(operations, client.Delete(table.Name, client.Is(l.id)))
		} else if table.IsRoot {
			p.sweep = append(p.sweep, client.Delete(table.Name, client.Is(l.id)))
		}
		early = early || slices.ContainsFunc(claims(table.Name, l.name, within(link.Table, child.name, bridge), requested{l.row}), func(c string) bool { return p.claims[c] != nil })
	}
	if !early {
		p.late = append(p.late, operations...)
		return
	}
	p.early = append(p.early, operations...)
	for _, l := range slices.DeleteFunc(gone, func(l linked) bool { return l.row.Table().IsRoot }) {
		values := client.Row{}
		for _, c := range l.row.Table().UserColumns() {
			if !c.Ephemeral && !l.row.IsDefault(&c) {
				values[c.Name] = l.row.Get(c.Name)
			}
		}
		p.undo = append(p.undo, client.Insert(l.row.Table().Name, values).WithUUID(l.id))
	}
	p.undo = append(p.undo, relink(parent, link, "insert", child)...)
}

// requested hides a number that an interface merely has, as a request takes it away.
type requested struct{ *ovsdb.Row }

func (r requested) Get(column string) ovsdb.Datum {
	if column == manifest.NumberColumn {
		return ovsdb.Datum{}
	}
	return r.Row.Get(column)
}

// restoreReferences has the undo give back to each mirror the ports that it forgot when they went.
func (p *rowPlan) restoreReferences() {
	for _, table := range p.schema.Tables {
		for _, c := range table.UserColumns() {
			if !c.Type.Key.Weak || len(p.undo) == 0 {
				continue
			}
			for _, row := range p.rows.Rows(table.Name) {
				if slices.ContainsFunc(row.Refs(c.Name), func(id ovsdb.UUID) bool { return p.doomed[id] }) {
					p.undo = append(p.undo, assign(table, row.UUID(), c.Name, row.Get(c.Name))...)
				}
			}
		}
	}
}
