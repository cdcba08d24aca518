package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
)

// rowPlan is the difference between a file and a database.
type rowPlan struct {
	early []client.Operation // before the flows change
	undo  []client.Operation // reverses early
	late  []client.Operation // removals, once no flow needs them

	changes []Change
	doomed  map[ovsdb.UUID]bool // rows that go
	touched map[string]bool     // interfaces that are new or changed
	flushes bool                // a bridge may empty its tables, as it does on a new fail mode or first controller

	*session
	prune      bool
	claims     map[string]*manifest.Row
	undeclared map[*manifest.Row]bool
	err        error
}

func planRows(s *session, file *manifest.Row, prune bool) (*rowPlan, error) {
	p := &rowPlan{
		session: s, prune: prune, doomed: map[ovsdb.UUID]bool{}, touched: map[string]bool{},
		claims: map[string]*manifest.Row{}, undeclared: map[*manifest.Row]bool{},
	}
	p.claimAll(file, "")
	p.update(file, s.root(), "")
	return p, p.err
}

// claims lists what a row holds that no other can: its name, device, tunnel and port number.
func claims(table, name, bridge string, row interface{ Get(string) ovsdb.Datum }) []string {
	held := []string{table + " " + name}
	options := ovsdb.Pairs[string, string](row.Get("options"))
	for _, key := range []string{"dpdk-devargs", "vhost-server-path"} {
		if options[key] != "" {
			held = append(held, key+" "+options[key])
		}
	}
	if options["remote_ip"] != "" {
		held = append(held, fmt.Sprint("tunnel ", row.Get("type"), options))
	}
	if n, ok := ovsdb.First[int64](row.Get("ofport_request")); ok {
		held = append(held, fmt.Sprint("number ", n, " ", bridge))
	}
	return held
}

func within(table, name, bridge string) string {
	if table == manifest.BridgeTable {
		return name
	}
	return bridge
}

func (p *rowPlan) claimAll(want *manifest.Row, bridge string) {
	bridge = within(want.Table, want.Name, bridge)
	for _, claim := range claims(want.Table, want.Name, bridge, want) {
		p.claims[claim] = want
	}
	for table, children := range want.Children {
		for _, child := range children {
			if table != manifest.ControllerTable {
				p.claimAll(child, bridge)
			}
		}
	}
}

// subtree returns a row and all that it holds, children first.
func (p *rowPlan) subtree(row *ovsdb.Row) (rows []*ovsdb.Row) {
	for _, link := range manifest.Links[row.Table().Name] {
		for _, child := range p.children(row, link.Table) {
			rows = append(rows, p.subtree(child)...)
		}
	}
	return append(rows, row)
}

func (p *rowPlan) note(sign byte, table, name, detail string) {
	what := strings.ToLower(table)
	if table == manifest.SwitchTable {
		what = "switch"
	} else {
		detail = strings.TrimSpace(printable(name) + " " + detail)
	}
	p.changes = append(p.changes, Change{sign, what, detail})
	if table == manifest.InterfaceTable {
		p.touched[name] = true
	}
}

// insert returns a new row, with all that it holds.
func (p *rowPlan) insert(want *manifest.Row, link manifest.Link) ovsdb.UUID {
	p.note('+', want.Table, want.Name, "")
	row, mine := client.Row{link.ID: want.Name}, ledger{wholeRow: true}
	for column, value := range want.Values {
		row[column] = value
		for item := range settings(column, value) {
			mine[item] = true
		}
	}
	ids := ovsdb.Pairs[string, string](want.Values[ledgerColumn])
	ids[settingLedger] = mine.String()
	row[ledgerColumn] = ovsdb.MapOf(ids)
	for _, link := range manifest.Links[want.Table] {
		var children []ovsdb.UUID
		for _, child := range want.Children[link.Table] {
			children = append(children, p.insert(child, link))
		}
		row[link.Column] = client.Set(children...)
	}
	id := ovsdb.NewUUID()
	p.early = append(p.early, client.Insert(want.Table, row).WithUUID(id))
	return id
}

// settings splits a column's value into what the ledger lists: each key of a map, or else the whole.
func settings(column string, value ovsdb.Datum) map[string]ovsdb.Datum {
	pairs := ovsdb.Pairs[string, string](value)
	if len(pairs) == 0 {
		return map[string]ovsdb.Datum{column: value}
	}
	items := make(map[string]ovsdb.Datum, len(pairs))
	for key, text := range pairs {
		items[column+":"+key] = ovsdb.Of(text)
	}
	return items
}

// setting returns the present value of an item of the ledger; for a missing key, the empty datum.
func setting(row *ovsdb.Row, item string) ovsdb.Datum {
	column, key, keyed := strings.Cut(item, ":")
	if !keyed {
		return row.Get(column)
	}
	if text, ok := row.Lookup(column, key); ok {
		return ovsdb.Of(text)
	}
	return ovsdb.Datum{}
}

// assign returns the operations that set an item, and leave the column's other keys alone.
func assign(row *ovsdb.Row, item string, value ovsdb.Datum) []client.Operation {
	table, is := row.Table().Name, client.Is(row.UUID())
	column, key, keyed := strings.Cut(item, ":")
	if !keyed {
		return []client.Operation{client.Update(table, client.Row{column: orEmpty(value)}, is)}
	}
	operations := []client.Operation{client.Mutate(table, column, "delete", client.Set(key), is)}
	if text, ok := ovsdb.First[string](value); ok {
		operations = append(operations, client.Mutate(table, column, "insert", client.Map(map[string]string{key: text}), is))
	}
	return operations
}

func orEmpty(value ovsdb.Datum) any {
	if value.Len() == 0 {
		return client.Set[string]()
	}
	return value
}

// set reports whether the item has to change.
func (p *rowPlan) set(row *ovsdb.Row, item string, value ovsdb.Datum) bool {
	old := setting(row, item)
	if old.Equal(value) {
		return false
	}
	p.early, p.undo = append(p.early, assign(row, item, value)...), append(p.undo, assign(row, item, old)...)
	p.flushes = p.flushes || item == "fail_mode"
	return true
}

func ledgerValue(l ledger) ovsdb.Datum {
	if len(l) == 0 {
		return ovsdb.Datum{}
	}
	return ovsdb.Of(l.String())
}

// update makes an existing row what the file wants.
func (p *rowPlan) update(want *manifest.Row, have *ovsdb.Row, bridge string) {
	old, mine, wanted := readLedger(have, settingLedger), ledger{}, map[string]ovsdb.Datum{}
	for column, value := range want.Values {
		if c := have.Table().Column(column); c == nil {
			p.err = cmp.Or(p.err, want.Errorf("the switch's schema has no column %s", column))
		} else if !c.Type.IsMap() || value.Len() > 0 {
			maps.Copy(wanted, settings(column, value))
		}
	}
	for _, item := range slices.Sorted(maps.Keys(wanted)) {
		changed := p.set(have, item, wanted[item])
		if changed {
			p.note('~', want.Table, want.Name, printable(item)+"="+printable(strings.Trim(wanted[item].String(), `"`)))
		}
		if changed || old[item] {
			mine[item] = true
		}
	}
	for _, item := range slices.Sorted(maps.Keys(old)) {
		var unset ovsdb.Datum
		c := have.Table().Column(item)
		if c != nil {
			unset = manifest.Default(c)
		}
		// A row that stays only for what others put in it keeps its settings, such as a secure fail mode.
		if item == wholeRow || old[wholeRow] && p.undeclared[want] {
			mine[item] = true
		} else if !mine[item] && (c == nil || !c.Type.IsMap()) && p.set(have, item, unset) {
			p.note('~', want.Table, want.Name, "unset "+printable(item))
		}
	}
	p.set(have, ledgerColumn+":"+settingLedger, ledgerValue(mine))
	for _, link := range manifest.Links[want.Table] {
		p.updateChildren(want, have, link, within(want.Table, want.Name, bridge))
	}
}

func (p *rowPlan) updateChildren(want *manifest.Row, have *ovsdb.Row, link manifest.Link, bridge string) {
	missing := map[string]*manifest.Row{}
	for _, child := range want.Children[link.Table] {
		missing[child.Name] = child
	}
	var stale []*ovsdb.Row
	for _, child := range p.children(have, link.Table) {
		if wanted, ok := missing[nameOf(child)]; ok {
			delete(missing, wanted.Name)
			p.update(wanted, child, bridge)
		} else if link.Table != manifest.PortTable || nameOf(child) != bridge { // the local port goes only with its bridge
			stale = append(stale, child)
		}
	}
	// A port must have an interface at every step, so additions come first, and are undone last.
	var unlink []client.Operation
	for _, child := range want.Children[link.Table] {
		if missing[child.Name] != nil {
			id := p.insert(child, link)
			p.early, unlink = append(p.early, relink(have, link, "insert", id)), append(unlink, relink(have, link, "delete", id))
			p.flushes = p.flushes || link.Table == manifest.ControllerTable
		}
	}
	for _, child := range stale {
		p.retire(have, child, link, bridge)
	}
	p.undo = append(p.undo, unlink...)
}

func relink(parent *ovsdb.Row, link manifest.Link, how string, child ovsdb.UUID) client.Operation {
	return client.Mutate(parent.Table().Name, link.Column, how, client.Set(child), client.Is(parent.UUID()))
}

// retire removes a row that the file does not declare, or else just what earlier files made of it.
func (p *rowPlan) retire(parent, row *ovsdb.Row, link manifest.Link, bridge string) {
	rows, name := p.subtree(row), nameOf(row)
	if !p.prune && slices.ContainsFunc(rows, func(r *ovsdb.Row) bool { return !readLedger(r, settingLedger)[wholeRow] }) {
		if rival := p.claims[link.Table+" "+name]; rival != nil {
			p.err = cmp.Or(p.err, rival.Errorf("%q already belongs to %s %q, and no file put it there; remove it, or use --prune",
				name, strings.ToLower(parent.Table().Name), nameOf(parent)))
		}
		empty := manifest.NewRow(link.Table, name)
		p.undeclared[empty] = true
		p.update(empty, row, bridge)
		return
	}
	// It goes early only if a new row needs what it holds, or if its going may empty the flow tables.
	early := link.Table == manifest.ControllerTable
	p.flushes = p.flushes || early
	for _, r := range slices.Backward(rows) {
		table := r.Table().Name
		p.doomed[r.UUID()] = true
		p.changes = append(p.changes, Change{'-', strings.ToLower(table), printable(nameOf(r))})
		early = early || slices.ContainsFunc(claims(table, nameOf(r), within(link.Table, name, bridge), r), func(c string) bool { return p.claims[c] != nil })
	}
	if !early {
		p.late = append(p.late, relink(parent, link, "delete", row.UUID()))
		return
	}
	p.early = append(p.early, relink(parent, link, "delete", row.UUID()))
	for _, r := range rows {
		values := client.Row{}
		for _, c := range r.Table().UserColumns() {
			if !c.Ephemeral && !r.IsDefault(&c) {
				values[c.Name] = r.Get(c.Name)
			}
		}
		p.undo = append(p.undo, client.Insert(r.Table().Name, values).WithUUID(r.UUID()))
	}
	p.undo = append(p.undo, relink(parent, link, "insert", row.UUID()))
}
