package table

import (
	"reflect"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/journal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// The numbers are stored: a new action takes the next one.
func init() {
	journal.Register(map[uint64]openflow.Action{
		1: &openflow.Bundle{}, 2: &openflow.CT{}, 3: &openflow.CTClear{}, 4: &openflow.CheckPktLarger{},
		5: &openflow.ClearActions{}, 6: &openflow.Clone{}, 7: &openflow.Conjunction{}, 8: &openflow.Controller{},
		9: &openflow.DecMPLSTTL{}, 10: &openflow.DecTTL{}, 11: &openflow.Decap{}, 12: &openflow.DeleteField{},
		13: &openflow.Encap{}, 14: &openflow.Enqueue{}, 15: &openflow.Exit{}, 16: &openflow.FinTimeout{},
		17: &openflow.GotoTable{}, 18: &openflow.Group{}, 19: &openflow.Learn{}, 20: &openflow.Meter{},
		21: &openflow.Move{}, 22: &openflow.Multipath{}, 23: &openflow.NAT{}, 24: &openflow.Note{},
		25: &openflow.Output{}, 26: &openflow.OutputReg{}, 27: &openflow.OutputTrunc{}, 28: &openflow.PopMPLS{},
		29: &openflow.PopQueue{}, 30: &openflow.PopVLAN{}, 31: &openflow.PushMPLS{}, 32: &openflow.PushVLAN{},
		33: &openflow.Resubmit{}, 34: &openflow.SetField{}, 35: &openflow.SetQueue{}, 36: &openflow.SetVLANPCP{},
		37: &openflow.SetVLANVID{}, 38: &openflow.StackPop{}, 39: &openflow.StackPush{}, 40: &openflow.WriteActions{},
		41: &openflow.WriteMetadata{}, 42: &openflow.Sample{}, 43: &openflow.DecNSHTTL{},
	})
}

// journalledTables counts the tables in the record of a set: all that OpenFlow can number.
const journalledTables = int(openflow.MaxTable) + 1

// address is how a record names an object. It is the object's own for as long as anything can count in it.
func address[T any](object *T) uint64 { return uint64(reflect.ValueOf(object).Pointer()) }

// address differs from that of the set's first table.
func (s *Set) address() uint64 { return address(&s.txn) }

// Journal writes the records from which Replay makes sets again.
//
// Counters are written in full only by Snapshot. After that, each credit must be
// reported to a Count method, however late, and never twice.
type Journal struct {
	*journal.File
	current *Set // the one that records are about
}

// Snapshot writes all of a set, which takes the place of any other of its name.
func (j *Journal) Snapshot(name string, s *Set) {
	j.SnapshotRules(name, s)
	j.SnapshotRest(s)
}

// SnapshotRules is the long part of Snapshot, which packets may be credited during. It may pause.
func (j *Journal) SnapshotRules(name string, s *Set) {
	j.current = s
	j.Begin(journal.KindSet, s.address())
	j.Bytes([]byte(name))
	for i := range journalledTables {
		j.Uint(address(&s.Tables[i]), 0, 0)
	}
	for r := range s.Select(openflow.AllFlows()) {
		j.rule(r, false)
	}
}

// SnapshotRest ends the snapshot of a set that no transaction has changed since SnapshotRules.
func (j *Journal) SnapshotRest(s *Set) {
	j.use(s)
	for _, m := range s.Meters {
		j.meter(m)
	}
	for _, g := range s.Groups {
		j.group(g, true)
	}
	pause := s.Pause
	s.Pause = nil // the counters must be those of one moment
	for i := range s.Tables {
		if t := &s.Tables[i]; t.Lookups > 0 {
			j.CountTable(t, t.Lookups, t.Matches)
		}
	}
	for r := range s.Select(openflow.AllFlows()) {
		if r.Packets > 0 || r.timer != nil {
			j.CountRule(r, r.Packets, r.Bytes)
		}
	}
	s.Pause = pause
}

func (j *Journal) use(s *Set) {
	if j.current != s {
		j.current = s
		j.Begin(journal.KindUseSet, s.address())
	}
}

// changesPerHold is how many rules are written between two pauses.
const changesPerHold = 1024

// Change writes what a prepared transaction did. It may pause, and the journal be committed
// meanwhile: what it has written by then is held back, so that all counts or none.
func (j *Journal) Change(s *Set, diff *Diff) {
	held := len(diff.Rules) > changesPerHold && s.Busy()
	for _, removals := range [...]bool{true, false} {
		for changes := range slices.Chunk(diff.Rules, changesPerHold) {
			if held {
				j.Hold(s.address())
				j.current = nil
			}
			if j.changeRules(s, changes, removals); held {
				j.Unhold()
				j.current = nil
				s.Pause()
			}
		}
	}
	if held {
		j.Release(s.address())
		j.current = nil
	}
	j.use(s)
	for id := range diff.Groups {
		if g := s.Groups[id]; g != nil {
			j.group(g, false)
		} else {
			j.Begin(journal.KindRemoveGroup, uint64(id))
		}
	}
	for id := range diff.Meters {
		if m := s.Meters[id]; m != nil {
			j.meter(m)
		} else {
			j.Begin(journal.KindRemoveMeter, uint64(id))
		}
	}
}

func (j *Journal) changeRules(s *Set, changes []RuleChange, removals bool) {
	j.use(s)
	for i := range changes {
		switch change := &changes[i]; {
		case removals != (change.Kind == Removed):
		case removals:
			j.Begin(journal.KindRemoveRule, address(change.Rule))
		default:
			j.rule(change.Rule, change.Kind == Added)
		}
	}
}

func (j *Journal) meter(m *Meter) {
	j.Begin(journal.KindMeter)
	j.Value(m)
}

func (j *Journal) rule(r *Rule, withCounters bool) {
	if a := r.Actions; a.journalled != j {
		a.journalled = j
		j.Begin(journal.KindActions, address(a))
		j.Value(&a.List)
	}
	j.Begin(journal.KindRule, address(r), uint64(r.table), uint64(r.Priority()), uint64(len(r.Mask())))
	for i, bits := range r.Mask() {
		j.MatchWord(bits.Word, bits.Mask, r.Values()[i])
	}
	j.Uint(address(r.Actions), r.Cookie, uint64(r.Importance), uint64(r.Flags))
	j.Word(uint64(r.created))
	j.timeouts(r)
	j.counters(withCounters, r.Packets, r.Bytes)
}

func (j *Journal) timeouts(r *Rule) {
	j.Uint(uint64(r.IdleTimeout), uint64(r.HardTimeout), uint64(r.modified-r.created), uint64(r.used-r.created))
}

// counters writes a pair of counters, or that the journal's stand.
func (j *Journal) counters(given bool, packets, bytes uint64) {
	if given {
		j.Uint(1, packets, bytes)
	} else {
		j.Uint(0)
	}
}

func (j *Journal) group(g *Group, withCounters bool) {
	j.Begin(journal.KindGroup)
	j.Value(&g.GroupDesc)
	j.Word(uint64(g.created))
	for _, c := range append([]*openflow.Counter{g.total}, g.buckets...) {
		// A changed group keeps some counters of the old one, and has some new ones.
		j.Counter(c, withCounters || *c == openflow.Counter{})
	}
}

// Counter writes, within a record, what Replay.Counter reads.
func (j *Journal) Counter(c *openflow.Counter, withValue bool) {
	j.Uint(address(c))
	j.counters(withValue, c.Packets, c.Bytes)
}

// Count reports a credit to a counter of a group, or one that Counter wrote.
func (j *Journal) Count(c *openflow.Counter, packets, bytes uint64) {
	j.Begin(journal.KindCount, address(c), packets, bytes)
}

// VisitCounters visits the counters of the group and of a range of its buckets.
func (g *Group) VisitCounters(begin, end int, visit func(*openflow.Counter)) {
	visit(g.total)
	for _, c := range g.buckets[begin:end] {
		visit(c)
	}
}

// VisitAccount names a table and, unless it is nil, a rule in it, for Replay.CreditAccount.
func (j *Journal) VisitAccount(t *Table, r *Rule) { j.Uint(address(t), address(r)) }

// CounterAccount likewise names a counter that Count could.
func (j *Journal) CounterAccount(c *openflow.Counter) { j.Uint(address(c), 0) }

// CountTable reports a Table.Credit.
func (j *Journal) CountTable(t *Table, lookups, matches uint64) {
	j.Begin(journal.KindCountTable, address(t), lookups, matches)
}

// CountRule reports a credit to a rule, and how its timeouts now stand.
func (j *Journal) CountRule(r *Rule, packets, bytes uint64) {
	j.Begin(journal.KindCountRule, address(r), packets, bytes)
	j.timeouts(r)
}

// ResetRule reports a Rule.ResetCounters.
func (j *Journal) ResetRule(r *Rule) { j.Begin(journal.KindResetRule, address(r)) }
