package vswitch

import (
	"maps"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// refusalsKey is where a row's status names the settings that the audit refuses.
const refusalsKey = "refused_settings"

// statusColumns gives the tables whose rows show their own refusals. Those of any other row are
// shown by its owner, or else by the root. A Manager's status is the database server's to write.
var statusColumns = map[string]string{
	switchTable: "statistics", bridgeTable: "status", portTable: "status", interfaceTable: "status", controllerTable: "status",
}

// dependents lists the references to rows whose refusals a row shows as well.
var dependents = map[string][]string{bridgeTable: {"mirrors", "flow_tables"}, portTable: {"qos"}}

// refusals remembers what is refused. Most rows have no entry.
type refusals struct {
	own     map[ovsdb.UUID][]finding
	shown   map[ovsdb.UUID]string // by the row that shows it
	restate set[ovsdb.UUID]       // whose status is out of date
}

func newRefusals() refusals {
	return refusals{map[ovsdb.UUID][]finding{}, map[ovsdb.UUID]string{}, set[ovsdb.UUID]{}}
}

// noteRefusals follows changes of configuration. News holds those that brought a finding.
func (s *snapshot) noteRefusals(changes []ovsdb.Change, news set[ovsdb.UUID]) {
	due := set[ovsdb.UUID]{}
	for _, c := range changes {
		id := c.UUID()
		_, isNew := news[id]
		if due.add(id); !isNew && s.refused.own[id] == nil {
			continue
		}
		delete(s.refused.own, id)
		if found := slices.DeleteFunc(audit(ovsdb.Change{New: c.New}), func(f finding) bool { return f.harmless }); len(found) > 0 {
			s.refused.own[id] = found
		}
		if statusColumns[c.Table()] == "" {
			due.add(idOf(s.root))
			for _, owner := range s.owners[id] {
				due.add(owner)
			}
		}
	}
	for id := range due {
		text := s.refusalsShownBy(s.rows[id])
		if _, showed := s.refused.shown[id]; showed || text != "" {
			s.refused.restate.add(id)
		}
		if delete(s.refused.shown, id); text != "" {
			s.refused.shown[id] = text
		}
	}
}

func (s *snapshot) refusalsShownBy(r row) string {
	if len(s.refused.own) == 0 || statusColumns[tableOf(r)] == "" {
		return ""
	}
	var texts []string
	for _, f := range s.refused.own[idOf(r)] {
		texts = append(texts, strings.TrimPrefix(f.text, label(r)+": "))
	}
	var others []ovsdb.UUID
	for _, column := range dependents[tableOf(r)] {
		others = append(others, references(r, column)...)
	}
	if r == s.root {
		others = slices.DeleteFunc(slices.Collect(maps.Keys(s.refused.own)), func(id ovsdb.UUID) bool {
			return statusColumns[tableOf(s.rows[id])] != "" || len(s.owners[id]) > 0
		})
	}
	for _, id := range others {
		for _, f := range s.refused.own[id] {
			texts = append(texts, f.text)
		}
	}
	slices.Sort(texts)
	return strings.Join(slices.Compact(texts), "\n")
}

// showRefusals puts a row's refusals in its status, beside whatever the transaction has left there.
func (s *snapshot) showRefusals(txn *ovsdb.Txn, id ovsdb.UUID) error {
	table := tableOf(s.rows[id])
	column := statusColumns[table]
	if column == "" || txn.Schema().Table(table) == nil || txn.Schema().Table(table).Column(column) == nil {
		return nil
	}
	status := map[string]string{}
	maps.Copy(status, txn.Row(table, id).TextMap(column))
	if delete(status, refusalsKey); s.refused.shown[id] != "" {
		status[refusalsKey] = s.refused.shown[id]
	}
	return txn.Set(table, id, ovsdb.Values{column: ovsdb.MapOf(status)})
}
