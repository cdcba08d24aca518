package bridge

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// Origin is the request that caused a change. It is zero for the switch's own changes.
type Origin struct {
	Session any
	XID     uint32
	Bytes   int // of the transaction's requests

	learnt bool
}

// Txn is a transaction on a bridge's tables.
type Txn struct {
	*table.Txn
	bridge *Bridge
	meters []meterChange
}

// Write runs work with the turn for the tables.
func (b *Bridge) Write(work func()) { b.Switch.Write(b.Pipeline, work) }

// Transact commits what build does, unless that fails. Packets see none of it until then.
func (b *Bridge) Transact(by Origin, build func(*Txn) error) (err error) {
	b.Write(func() {
		t := &Txn{Txn: b.Tables.Begin(b.Switch.Now()), bridge: b}
		if err = build(t); err == nil {
			b.commit(t, by)
			return
		}
		t.Abort()
		t.freeMeters()
	})
	return err
}

// FlowMod applies a transaction of one flow mod.
func (b *Bridge) FlowMod(m *openflow.FlowMod, by Origin) (err error) {
	b.Write(func() { err = b.applyFlowMod(m, by) })
	return err
}

// learn runs while a packet is handled, so it does not pause. Nobody has the turn.
func (b *Bridge) learn(m *openflow.FlowMod) error { return b.applyFlowMod(m, Origin{learnt: true}) }

func (b *Bridge) applyFlowMod(m *openflow.FlowMod, by Origin) error {
	txn := b.Tables.Begin(b.Switch.Now())
	if err := txn.FlowMod(m); err != nil {
		txn.Abort()
		return err
	}
	b.commit(&Txn{Txn: txn}, by)
	return nil
}

// Flush deletes all flows, groups and meters.
func (b *Bridge) Flush() { b.Write(func() { b.change((*table.Txn).Flush) }) }

// change makes one of the switch's own transactions. The caller has the turn.
func (b *Bridge) change(edit func(*table.Txn)) {
	txn := b.Tables.Begin(b.Switch.Now())
	edit(txn)
	b.commit(&Txn{Txn: txn}, Origin{})
}

func (b *Bridge) expireFlows() {
	if s := b.Switch; b.Tables.Due(s.Now()) {
		b.Write(func() {
			txn := b.Tables.Begin(s.Cache.CreditedUntil(s.Now()))
			txn.Expire()
			b.commit(&Txn{Txn: txn}, Origin{})
		})
	}
}

// commit ends a transaction, and passes its net difference to all that depend on the tables.
func (b *Bridge) commit(t *Txn, by Origin) {
	s, diff := b.Switch, t.Prepare()
	if j := s.Keeper.Journal; j != nil {
		j.Change(b.Tables, &diff)
	}
	// Nothing pauses between the end of the journal's part and the cache's note of it.
	t.Publish()
	s.Cache.Committed(b.Pipeline, &diff, by.learnt)
	b.publishMeters(t.meters, diff.Meters)
	if by.Session != nil {
		s.Join(&diff, by.Bytes)
	}
	for id := range diff.Tables.All {
		b.checkVacancy(id)
	}
	const perSettlement = 256
	for changes := range slices.Chunk(diff.Rules, perSettlement) {
		b.settleLater(changes)
	}
	b.Observer.RulesChanged(diff.Rules, by)
}

// settleLater reports removals and resets counters, once the megaflows have credited those rules for the last time.
func (b *Bridge) settleLater(changes []table.RuleChange) {
	var unsettled []table.RuleChange
	for _, c := range changes {
		if b.Tables.Pace(); c.Reset || c.Kind == table.Removed && c.Rule.Flags&openflow.FlowSendRemoved != 0 {
			unsettled = append(unsettled, c)
		}
	}
	if kept := unsettled; len(kept) > 0 {
		b.Switch.OnceSettled(func() { b.settle(kept) })
	}
}

func (b *Bridge) settle(changes []table.RuleChange) {
	for _, c := range changes {
		if !c.Reset {
			b.Observer.FlowRemoved(c.Rule, c.Reason)
		} else if c.Rule.ResetCounters(); b.Switch.Keeper.Journal != nil {
			b.Switch.Keeper.Journal.ResetRule(c.Rule)
		}
	}
}
