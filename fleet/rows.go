package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/spelling"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
)

// rowPlan is the difference between a file and a database.
type rowPlan struct {
	early []client.Operation // before the flows change
	undo  []client.Operation // reverses early
	late  []client.Operation // removals, once no flow needs them
	// A row of a root table outlives its holders, and can be deleted only once they are gone.
	sweep, undoSweep []client.Operation // after late, and after undo

	changes  []Change
	doomed   map[ovsdb.UUID]bool // rows that go
	touched  map[string]bool     // interfaces that are new or changed
	reopened map[string]bool     // of those, the ones that will be another device, or have another number
	flushes  bool                // a bridge may empty its tables, as it does on a new fail mode or first controller

	*session
	prune      bool
	ids        map[[2]string]ovsdb.UUID     // of the bridges, ports and interfaces to be, by table and name
	holders    map[ovsdb.UUID]int           // how many rows hold each; a QoS often has several
	named      map[ovsdb.UUID]*manifest.Row // a row that refers to each by name
	claims     map[string]*manifest.Row
	undeclared map[*manifest.Row]bool
	err        error
}

func planRows(s *session, file *manifest.Row, prune bool) (*rowPlan, error) {
	p := newRowPlan(s, prune)
	p.ids, p.claims = map[[2]string]ovsdb.UUID{}, map[string]*manifest.Row{}
	for _, table := range s.schema.Tables {
		for _, row := range s.rows.Rows(table.Name) {
			if manifest.Named(table.Name) {
				p.ids[[2]string{table.Name, nameOf(row)}] = row.UUID()
			}
			for _, link := range manifest.Links(table.Name) {
				for _, id := range referents(row, link) {
					p.holders[id]++
				}
			}
		}
	}
	p.claimAll(file, s.root(), "")
	p.update(file, s.root(), "")
	for id, user := range p.named {
		if p.doomed[id] {
			p.fail(user.Errorf("this %s names a bridge or port that the file removes; keep that, or take its name out", manifest.Noun(user.Table)))
		}
	}
	p.restoreReferences()
	return p, p.err
}

func newRowPlan(s *session, prune bool) *rowPlan {
	return &rowPlan{
		session: s, prune: prune, doomed: map[ovsdb.UUID]bool{}, touched: map[string]bool{}, reopened: map[string]bool{},
		holders: map[ovsdb.UUID]int{}, named: map[ovsdb.UUID]*manifest.Row{}, undeclared: map[*manifest.Row]bool{},
	}
}

func (p *rowPlan) fail(err error) { p.err = cmp.Or(p.err, err) }

// claims lists what a row holds that no other can: its name, device, tunnel and port number.
func claims(table, name, bridge string, row interface{ Get(string) ovsdb.Datum }) []string {
	if !manifest.Named(table) {
		return nil
	}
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
	for _, column := range []string{manifest.RequestColumn, manifest.NumberColumn} {
		if n, ok := ovsdb.First[int64](row.Get(column)); ok {
			held = append(held, fmt.Sprint("number ", n, " ", bridge))
		}
	}
	return held
}

func within(table, name, bridge string) string {
	if table == manifest.BridgeTable {
		return name
	}
	return bridge
}

// claimAll notes what the wanted rows hold, and gives an id to those that have to be made. Have may be nil.
func (p *rowPlan) claimAll(want *manifest.Row, have *ovsdb.Row, bridge string) {
	bridge = within(want.Table, want.Name, bridge)
	for _, claim := range claims(want.Table, want.Name, bridge, want) {
		if what, _, _ := strings.Cut(claim, " "); p.claims[claim] != nil && (what == "tunnel" || what == "dpdk-devargs") {
			p.fail(want.Errorf("%q has the same %s as %q, and only one of them could open", want.Name, what, p.claims[claim].Name))
		}
		p.claims[claim] = want
	}
	if have == nil {
		p.ids[[2]string{want.Table, want.Name}] = ovsdb.NewUUID()
	}
	for table, children := range want.Children {
		if !manifest.Named(table) {
			continue
		}
		present := map[string]*ovsdb.Row{}
		for _, row := range p.children(have, table) {
			present[nameOf(row)] = row
		}
		for _, child := range children {
			p.claimAll(child, present[child.Name], bridge)
		}
	}
}

func (p *rowPlan) note(sign byte, table, name, detail string) {
	p.changes = append(p.changes, Change{sign, manifest.Noun(table), strings.TrimSpace(printable(name) + " " + detail)})
	if table == manifest.InterfaceTable && sign != '-' {
		p.touched[name] = true
	}
}

// values returns the columns of a wanted row as the database has them. Have may be nil.
func (p *rowPlan) values(want *manifest.Row, have *ovsdb.Row) ovsdb.Values {
	values, table := maps.Clone(want.Values), p.schema.Table(want.Table)
	if number, given := values[manifest.NumberColumn]; given {
		delete(values, manifest.NumberColumn)
		if !number.Equal(have.Get(manifest.NumberColumn)) || readLedger(have, settingLedger)[manifest.RequestColumn] {
			values[manifest.RequestColumn] = number
		}
	}
	for column, value := range values {
		if table.Column(column) == nil {
			p.fail(want.Errorf("the switch's schema has no column %s; upgrade it with \"dpdkswitchd db convert\"", column))
			delete(values, column)
		} else if referent := manifest.Referent(want.Table, column); referent != "" {
			values[column] = p.resolve(want, referent, ovsdb.Keys[string](value))
		}
	}
	for _, link := range manifest.Links(want.Table) {
		if len(want.Children[link.Table]) > 0 && link.Column != "" && table.Column(link.Column) == nil {
			p.fail(want.Errorf("the switch's schema has no column %s", link.Column))
		}
	}
	return values
}

func (p *rowPlan) resolve(user *manifest.Row, table string, names []string) ovsdb.Datum {
	var ids []ovsdb.UUID
	for _, name := range names {
		id, known := p.ids[[2]string{table, name}]
		if !known {
			var valid []string
			for key := range p.ids {
				if key[0] == table {
					valid = append(valid, key[1])
				}
			}
			slices.Sort(valid)
			p.fail(user.Errorf("%w", spelling.Unknown(name, "a "+manifest.Noun(table)+" here", valid)))
		}
		ids, p.named[id] = append(ids, id), user
	}
	return ovsdb.Of(ids...)
}

// insert returns a new row, with all that it holds, and the operations that remove what would outlive its parent.
func (p *rowPlan) insert(want *manifest.Row) (id ovsdb.UUID, remove []client.Operation) {
	table := p.schema.Table(want.Table)
	if table == nil {
		p.fail(want.Errorf("the switch's schema has no table %s", want.Table))
		return id, nil
	}
	p.note('+', want.Table, want.Name, "")
	if id = ovsdb.NewUUID(); manifest.Named(want.Table) {
		id = p.ids[[2]string{want.Table, want.Name}]
	}
	if want.Table == manifest.InterfaceTable {
		p.reopened[want.Name] = true
	}
	row, mine := client.Row{}, ledger{wholeRow: true}
	if column := manifest.NameColumn(want.Table); column != "" {
		row[column] = want.Name
	}
	for column, value := range p.values(want, nil) {
		row[column] = orEmpty(table.Column(column), value)
		for item := range settings(column, value) {
			mine[item] = true
		}
	}
	if table.Column(ledgerColumn) != nil {
		ids := ovsdb.Pairs[string, string](want.Values[ledgerColumn])
		ids[settingLedger] = mine.String()
		row[ledgerColumn] = ovsdb.MapOf(ids)
	}
	p.early = append(p.early, client.Insert(want.Table, row).WithUUID(id))
	if table.IsRoot {
		remove = append(remove, client.Delete(want.Table, client.Is(id)))
	}
	for _, link := range manifest.Links(want.Table) {
		var children []linked
		for _, child := range want.Children[link.Table] {
			childID, removeChild := p.insert(child)
			children, remove = append(children, linked{child.Name, childID, nil}), append(remove, removeChild...)
		}
		if len(children) > 0 && p.err == nil {
			row[link.Column] = references(table, link, children...)
		}
	}
	return id, remove
}

// settings splits a column's value into what the ledger lists: each key of a map of texts, or else the whole.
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
func assign(table *ovsdb.Table, id ovsdb.UUID, item string, value ovsdb.Datum) []client.Operation {
	column, key, keyed := strings.Cut(item, ":")
	if !keyed {
		return []client.Operation{client.Update(table.Name, client.Row{column: orEmpty(table.Column(column), value)}, client.Is(id))}
	}
	operations := []client.Operation{client.Mutate(table.Name, column, "delete", client.Set(key), client.Is(id))}
	if text, ok := ovsdb.First[string](value); ok {
		operations = append(operations, client.Mutate(table.Name, column, "insert", client.Map(map[string]string{key: text}), client.Is(id)))
	}
	return operations
}

func orEmpty(c *ovsdb.Column, value ovsdb.Datum) any {
	switch {
	case value.Len() > 0:
		return value
	case c.Type.IsMap():
		return client.Map(map[string]string{})
	}
	return client.Set[string]()
}

// set reports whether the item has to change.
func (p *rowPlan) set(row *ovsdb.Row, item string, value ovsdb.Datum) bool {
	old := setting(row, item)
	if column, _, _ := strings.Cut(item, ":"); old.Equal(value) || row.Table().Column(column) == nil {
		return false
	}
	p.early = append(p.early, assign(row.Table(), row.UUID(), item, value)...)
	p.undo = append(p.undo, assign(row.Table(), row.UUID(), item, old)...)
	p.flushes = p.flushes || item == "fail_mode"
	if column, _, _ := strings.Cut(item, ":"); row.Table().Name == manifest.InterfaceTable && slices.Contains([]string{"type", "options", manifest.RequestColumn}, column) {
		p.reopened[nameOf(row)] = true
	}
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
	for column, value := range p.values(want, have) {
		if !manifest.IsTextMap(have.Table().Column(column)) || value.Len() > 0 {
			maps.Copy(wanted, settings(column, value))
		}
	}
	for _, item := range slices.Sorted(maps.Keys(wanted)) {
		changed, shown := p.set(have, item, wanted[item]), wanted[item]
		if manifest.Referent(want.Table, item) != "" {
			shown = want.Get(item)
		}
		if changed {
			p.note('~', want.Table, want.Name, printable(item)+"="+printable(strings.Trim(shown.String(), `"`)))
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
		} else if !mine[item] && (c == nil || !manifest.IsTextMap(c)) && p.set(have, item, unset) {
			p.note('~', want.Table, want.Name, "unset "+printable(item))
		}
	}
	p.set(have, ledgerColumn+":"+settingLedger, ledgerValue(mine))
	for _, link := range manifest.Links(want.Table) {
		if p.err == nil {
			p.updateChildren(want, have, link, within(want.Table, want.Name, bridge))
		}
	}
}

// differs reports whether update would change what a row, or one that it holds, says.
func (p *rowPlan) differs(want *manifest.Row, have *ovsdb.Row) bool {
	trial := newRowPlan(p.session, p.prune)
	trial.ids = p.ids
	trial.update(want, have, "")
	p.fail(trial.err)
	return len(trial.changes) > 0
}
