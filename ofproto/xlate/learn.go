package xlate

import (
	"bytes"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// learn keeps the learnt flow alive if it is there as this packet would make it,
// and else asks for it. So cached traffic never brings back a flow that another
// packet has replaced: its megaflow goes, and only a new packet can teach again.
func (x *translation) learn(a *openflow.Learn) {
	l := &lesson{bridge: x.bridge, limit: a.Limit}
	a.Cover(&x.reads, x.bridge.TLV)
	x.reading(func() { a.FlowMod(&x.key, x.bridge.TLV, &l.mod) })
	rule := l.existing(x.version())
	lookup := Lookup{Visit: Visit{Table: l.table(), Uncounted: true}}
	learnt := uint64(1)
	if a.Limit != 0 && x.bridge.Set.Open() { // the count includes changes that may never be published
		x.result.Uncacheable = true
	}
	switch {
	case rule != nil && l.made(rule.At(x.version())):
		x.effect((*refresher)(rule))
		// Any other outcome depends on the whole table, through its limits.
		lookup.Floor, lookup.Terms = rule.Priority(), rule.AppendTerms(nil)
	case l.allowed():
		x.change(l)
	default:
		x.note("table %d has reached the learn action's limit of %d flows", a.Table, a.Limit)
		learnt = 0
	}
	x.result.Lookups = append(x.result.Lookups, lookup)
	if a.Result.Field != flow.NoField {
		x.writeUint(a.Result, learnt)
	}
}

// lesson is the Change of a learn action.
type lesson struct {
	bridge *Bridge
	mod    openflow.FlowMod
	limit  uint32
}

func (l *lesson) table() *table.Table { return &l.bridge.Set.Tables[l.mod.Table] }

func (l *lesson) existing(v table.Version) *table.Rule {
	return l.table().Find(&l.mod.Match.Key, &l.mod.Match.Mask, l.mod.Priority, v)
}

// made reports whether the lesson would leave a rule as it is.
func (l *lesson) made(rule *table.Settings) bool {
	m := &l.mod
	// Timeouts are not compared: fin_timeout may have cut them, and a modify keeps them.
	return rule.Cookie == m.NewCookie &&
		bytes.Equal(openflow.AppendActionsKey(nil, rule.Actions.List), openflow.AppendActionsKey(nil, m.Actions))
}

func (l *lesson) allowed() bool {
	return l.limit == 0 || l.table().CountCookie(l.mod.NewCookie) < int(l.limit) || l.existing(l.bridge.Set.Version()) != nil
}

func (l *lesson) Apply(time.Time) {
	if !l.bridge.postpones(l) && l.allowed() {
		// A full table refuses the flow, and the packet goes on without it.
		_ = l.bridge.Learn(&l.mod)
	}
}

// refresher is the Effect of learning a flow again.
type refresher table.Rule

func (r *refresher) Credit(_, _ uint64, now time.Time) { (*table.Rule)(r).Refresh(now) }

func (x *translation) finTimeout(a *openflow.FinTimeout) {
	const fin, rst = 1 << 0, 1 << 2
	shortens := func(to, from uint16) bool { return to != 0 && (from == 0 || to < from) }
	if x.rule == nil || !shortens(a.IdleTimeout, x.rule.IdleTimeout) && !shortens(a.HardTimeout, x.rule.HardTimeout) {
		return
	}
	if x.has(flow.NeedsTCP) && x.readBits16(&x.key.TCPFlags, fin|rst) != 0 {
		x.change(&closing{x.bridge, x.rule, a})
	}
}

// closing is the Change of a fin_timeout action.
type closing struct {
	bridge *Bridge
	rule   *table.Rule
	*openflow.FinTimeout
}

func (c *closing) Apply(time.Time) {
	if !c.bridge.postpones(c) {
		c.bridge.Set.ReduceTimeouts(c.rule, c.IdleTimeout, c.HardTimeout)
	}
}

// maxDeferred bounds the changes that wait for a bridge's tables.
const maxDeferred = 8192

// deferred holds what packets have taught while another had the turn to write.
type deferred struct {
	changes []Change
	lost    bool
}

// postpones keeps a change to the tables for ApplyDeferred, if they are busy.
func (b *Bridge) postpones(c Change) bool {
	if d := &b.deferred; b.Set.Busy() && len(d.changes) < maxDeferred {
		d.changes = append(d.changes, c)
	} else if b.Set.Busy() {
		d.lost = true
	}
	return b.Set.Busy()
}

// ApplyDeferred must be called when the bridge's set is no longer busy.
func (b *Bridge) ApplyDeferred(now time.Time) {
	d := b.deferred
	b.deferred = deferred{}
	for _, c := range d.changes {
		c.Apply(now)
	}
	if d.lost { // the megaflows that still have something to teach go, and their next packets do it
		b.Changed()
	}
}
