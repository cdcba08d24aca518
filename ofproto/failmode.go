package ofproto

import (
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// A standalone bridge gives up on its controllers after this many probe intervals.
const probesBeforeFailing = 3

// flush empties the tables. A standalone bridge that has no controller to fill
// them again becomes a learning switch.
func (b *Bridge) flush(why string) {
	if flows, groups, meters := b.tables.Len(), len(b.tables.Groups), len(b.tables.Meters); flows+groups+meters > 0 {
		b.log.Info("emptied the bridge's tables because "+why,
			zap.Int("flows", flows), zap.Int("groups", groups), zap.Int("meters", meters))
	}
	txn := b.tables.Begin(b.s.now())
	txn.Flush()
	b.commit(txn, origin{})
	b.failedOpen = false
	if !b.config.Secure && !b.hasPrimary() && !b.config.NoDefaultFlow {
		b.editNormalFlow(openflow.FlowAdd)
	}
}

// editNormalFlow adds or deletes the flow that makes the bridge a learning switch.
func (b *Bridge) editNormalFlow(command openflow.FlowCommand) {
	m := &openflow.FlowMod{
		Command: command, FlowFilter: *openflow.AllFlows(),
		Actions: []openflow.Action{&openflow.Output{Port: openflow.PortNormal}},
	}
	m.Table, m.OutPort = 0, openflow.PortNormal
	if err := b.flowMod(m, origin{}); err != nil {
		b.log.Warn("cannot act as a learning switch", zap.Error(err))
	}
}

// applyFailMode takes over from controllers that have been away too long, and hands back when one returns.
func (b *Bridge) applyFailMode() {
	var patience time.Duration
	connected := false
	for _, c := range b.controllers {
		if c.primary() {
			patience = max(patience, probesBeforeFailing*max(c.probeInterval(), 0), time.Nanosecond)
			connected = connected || c.admitted > 0
		}
	}
	if patience == time.Nanosecond {
		patience = probesBeforeFailing * defaultProbe
	}
	if connected || b.s.restoring {
		b.lastContact = b.s.now()
	}
	switch fail := patience > 0 && !b.config.Secure && b.s.now().Sub(b.lastContact) >= patience; {
	case fail && !b.failedOpen:
		b.log.Warn("no controller answers; acting as a learning switch", zap.Duration("after", patience))
		b.flush("its controllers are away and its fail mode is standalone")
		b.editNormalFlow(openflow.FlowAdd)
		b.failedOpen = true
	case !fail && b.failedOpen:
		b.log.Info("no longer acting as a learning switch")
		b.editNormalFlow(openflow.FlowDeleteStrict)
		b.failedOpen = false
	}
}
