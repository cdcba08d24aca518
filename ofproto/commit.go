package ofproto

import (
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// origin is the request that caused a change. It is zero for the switch's own changes.
type origin struct {
	conn   *conn
	xid    uint32
	bytes  int // of the transaction's requests
	learnt bool
}

// unsettled is a rule whose change is finished only once the megaflows have
// credited it for the last time: its removal is reported, or its counters are reset.
type unsettled struct {
	bridge  *Bridge
	rule    *table.Rule
	removed bool
	reason  openflow.FlowRemovedReason
}

// flowMod applies a transaction of one flow mod.
func (b *Bridge) flowMod(m *openflow.FlowMod, by origin) error {
	txn := b.tables.Begin(b.s.now())
	if err := txn.FlowMod(m); err != nil {
		txn.Abort()
		return err
	}
	b.commit(txn, by)
	return nil
}

func (b *Bridge) learn(m *openflow.FlowMod) error { return b.flowMod(m, origin{learnt: true}) }

// commit ends a transaction, and passes its net difference to all that depend on the tables.
func (b *Bridge) commit(txn *table.Txn, by origin) {
	s, diff := b.s, txn.Commit()
	if s.journal != nil {
		s.journal.Change(b.tables, &diff)
	}
	for i := range diff.Rules {
		change := &diff.Rules[i]
		r, removed := change.Rule, change.Kind == table.Removed
		if change.Reset || removed && r.Flags&openflow.FlowSendRemoved != 0 {
			s.unsettled = append(s.unsettled, unsettled{b, r, removed, change.Reason})
		}
		b.checkVacancy(r.Table())
	}
	s.cache.Committed(b.pipeline, &diff, by.learnt)
	for id, old := range diff.Meters {
		b.meterChanged(id, old)
	}
	s.join(&diff, by)
	for c := range b.monitoring {
		c.reportChanges(diff.Rules, by)
	}
}

// publish sends the forwarder the effect of all commits so far.
func (s *Switch) publish() {
	if s.revalidate(); len(s.unsettled)+len(s.deadMeters) == 0 {
		return
	}
	s.cache.Sync(s.now())
	for _, u := range s.unsettled {
		if u.removed {
			u.bridge.sendFlowRemoved(u.rule, u.reason)
		} else {
			s.resetCounters(u.rule)
		}
	}
	s.unsettled = nil
	s.freeDeadMeters()
}

func (b *Bridge) expireFlows() {
	now := b.s.now()
	if !b.tables.Due(now) {
		return
	}
	txn := b.tables.Begin(b.s.cache.CreditedUntil(now))
	txn.Expire()
	b.commit(txn, origin{})
}
