package table

import (
	"errors"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/journal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

var errRecord = errors.New("a record of the journal makes no sense")

// Replay makes sets from the records of a Journal. Their tables have no limits.
type Replay struct {
	*journal.Reader
	// Sets holds the latest set of each name.
	Sets map[string]*Set

	objects map[uint64]any // by the address that they had
	rules   map[uint64]replayedRule
	current *Set
	match   flow.Match

	inOrder   []*Set
	postponed map[*Set]int              // see PostponeRules
	passes    []map[uint64]replayedRule // the rules of each LoadRules
}

type replayedRule struct {
	*Rule
	set *Set
}

// NewReplay starts on a journal.
func NewReplay(r *journal.Reader) *Replay {
	return &Replay{Reader: r, Sets: map[string]*Set{}, objects: map[uint64]any{}, rules: map[uint64]replayedRule{}, current: NewSet()}
}

// known reads an address, and returns what had it, or else a dummy: credits may
// come for what has been removed.
func known[T any](p *Replay) *T {
	if object, ok := p.objects[p.Uint()].(*T); ok {
		return object
	}
	return new(T)
}

// Record reads a record about sets, and leaves any other alone.
func (p *Replay) Record(kind journal.Kind) {
	if p.postpones(kind) {
		return
	}
	switch kind {
	case journal.KindSet:
		p.set()
	case journal.KindUseSet:
		if p.current = known[Set](p); p.current.Groups == nil {
			p.Fail(errRecord)
		}
	case journal.KindActions:
		var list []openflow.Action
		id := p.Uint()
		if p.Value(&list); p.Err() == nil {
			p.objects[id] = p.current.actions.intern(list)
		}
	case journal.KindRule:
		p.rule()
	case journal.KindRemoveRule:
		p.removeRule(p.Uint())
	case journal.KindResetRule:
		if r := p.rules[p.Uint()]; r.Rule != nil {
			r.ResetCounters()
		}
	case journal.KindCountRule:
		p.countRule()
	case journal.KindGroup:
		p.group()
	case journal.KindRemoveGroup:
		delete(p.current.Groups, uint32(p.Uint()))
	case journal.KindMeter:
		m := new(Meter)
		p.Value(m)
		p.current.Meters[m.ID] = m
	case journal.KindRemoveMeter:
		delete(p.current.Meters, uint32(p.Uint()))
	case journal.KindCountTable:
		known[Table](p).Credit(p.Uint(), p.Uint())
	case journal.KindCount:
		credit(known[openflow.Counter](p), p.Uint(), p.Uint())
	}
}

func (p *Replay) set() {
	s := NewSet()
	p.inOrder = append(p.inOrder, s)
	p.current, p.objects[p.Uint()], p.Sets[string(p.Bytes())] = s, s, s
	for i := range journalledTables {
		t := &s.Tables[i]
		p.objects[p.Uint()] = t
		t.Credit(p.Uint(), p.Uint())
	}
}

func (p *Replay) rule() {
	id := p.Uint()
	r := new(Rule)
	if old := p.removeRule(id); old != nil {
		r.Packets, r.Bytes = old.Packets, old.Bytes
	}
	r.table, p.match = uint8(p.Uint()), flow.Match{}
	priority := uint16(p.Uint())
	for range p.Count() {
		p.MatchWord(&p.match)
	}
	r.Actions, _ = p.objects[p.Uint()].(*Actions)
	r.Cookie, r.Importance, r.Flags, r.created = p.Uint(), uint16(p.Uint()), openflow.FlowFlags(p.Uint()), instant(p.Word())
	p.timeouts(r)
	p.counters(&r.Packets, &r.Bytes)
	if r.Actions == nil || int(r.table) >= NumTables {
		p.Fail(errRecord)
		return
	}
	t := &p.current.Tables[r.table]
	if t.rules.Prepare(r, &p.match.Key, &p.match.Mask, priority); t.insert(r) != nil {
		p.Fail(errRecord)
		return
	}
	p.current.index(r)
	p.rules[id] = replayedRule{r, p.current}
}

func (p *Replay) removeRule(id uint64) *Rule {
	r := p.rules[id]
	if r.Rule != nil {
		r.set.Tables[r.table].remove(r.Rule)
		r.set.unindex(r.Rule)
		delete(p.rules, id)
	}
	return r.Rule
}

func (p *Replay) timeouts(r *Rule) {
	r.IdleTimeout, r.HardTimeout = uint16(p.Uint()), uint16(p.Uint())
	r.modified, r.used = r.created+instant(p.Uint()), r.created+instant(p.Uint())
}

func (p *Replay) counters(packets, bytes *uint64) {
	if p.Uint() != 0 {
		*packets, *bytes = p.Uint(), p.Uint()
	}
}

func (p *Replay) countRule() {
	r, packets, bytes := p.rules[p.Uint()], p.Uint(), p.Uint()
	if r.Rule == nil {
		p.timeouts(new(Rule))
		return
	}
	r.Packets, r.Bytes = r.Packets+packets, r.Bytes+bytes
	r.set.stopTimer(r.Rule)
	p.timeouts(r.Rule)
	r.set.startTimer(r.Rule)
}

func (p *Replay) group() {
	g := new(Group)
	p.Value(&g.GroupDesc)
	g.created, g.total = instant(p.Word()), p.Counter()
	for range g.Buckets {
		g.buckets = append(g.buckets, p.Counter())
	}
	p.current.Groups[g.ID] = g
	p.current.noteJumps(g)
}

// Counter reads what Journal.Counter wrote. Later records may add to it.
func (p *Replay) Counter() *openflow.Counter {
	id, c := p.Uint(), new(openflow.Counter)
	if p.Uint() != 0 {
		c.Packets, c.Bytes = p.Uint(), p.Uint()
	} else if kept, ok := p.objects[id].(*openflow.Counter); ok {
		c = kept
	}
	p.objects[id] = c
	return c
}

// Account is what Journal.VisitAccount or Journal.CounterAccount named.
type Account struct{ object, rule uint64 }

// Account reads one.
func (p *Replay) Account() Account { return Account{p.Uint(), p.Uint()} }

// CreditAccount counts packets in an account, unless it has been removed.
func (p *Replay) CreditAccount(a Account, packets, bytes uint64, now time.Time) {
	switch object := p.objects[a.object].(type) {
	case *openflow.Counter:
		credit(object, packets, bytes)
	case *Table:
		object.Credit(packets, packets*min(a.rule, 1))
		if r := p.ruleAt(a.rule); r != nil {
			r.Credit(packets, bytes, now)
		}
	}
}
